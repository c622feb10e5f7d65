package status

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Registry is the folders that may hold one user's sockets. A mount takes the
// first that it can, and a client looks in all.
type Registry struct {
	UID     int
	Folders []string
}

// RegistryOf prefers folders that do not depend on the environment and outlast
// a login, so that a shell finds what systemd, fstab or cron has mounted.
func RegistryOf(uid int) Registry {
	name := fmt.Sprintf("objmount-%d", uid)
	session := fmt.Sprintf("/run/user/%d/objmount", uid)
	folders := []string{filepath.Join("/tmp", name), session}
	if uid == 0 {
		folders = []string{"/run/objmount", session, filepath.Join("/tmp", name)}
	}
	if own := filepath.Join(os.TempDir(), name); !slices.Contains(folders, own) {
		folders = append(folders, own)
	}
	return Registry{uid, folders}
}

// socketStem starts the name of every socket for a mount point. There may be
// two while a detached mount finishes its uploads.
func socketStem(point string) string {
	sum := sha256.Sum256([]byte(point))
	return fmt.Sprintf("%x-", sum[:8])
}

func (g Registry) checkPrivate(folder string) error {
	info, err := os.Lstat(folder)
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Mode().Perm()&0o077 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != g.UID {
		return fmt.Errorf("%s is not a folder of user %d alone", folder, g.UID)
	}
	return nil
}

func (g Registry) listen(point string) (net.Listener, error) {
	var failures []error
	for _, folder := range g.Folders {
		listener, err := g.listenIn(folder, socketStem(point)+rand.Text()[:8]+".sock")
		if err == nil {
			return listener, nil
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

// listenIn names the socket only once it listens. So one that refuses a
// connection is dead, and anybody may remove it.
func (g Registry) listenIn(folder, name string) (net.Listener, error) {
	if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	if err := g.checkPrivate(folder); err != nil {
		return nil, err
	}
	path := filepath.Join(folder, name)
	unnamed := strings.TrimSuffix(path, ".sock") + ".temp"
	listener, err := net.Listen("unix", unnamed)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(unnamed, 0o600), os.Rename(unnamed, path)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return socket{listener, path}, nil
}

type socket struct {
	net.Listener
	path string
}

func (s socket) Close() error {
	_ = os.Remove(s.path) // a cleaner of /tmp may have been first
	return s.Listener.Close()
}

// sockets lists the live ones whose names start with stem, newest first, and
// removes those that crashed mounts have left.
func (g Registry) sockets(stem string) (paths []string) {
	made := map[string]int64{}
	for _, folder := range g.Folders {
		if g.checkPrivate(folder) != nil {
			continue
		}
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			path := filepath.Join(folder, entry.Name())
			if !strings.HasPrefix(entry.Name(), stem) || filepath.Ext(path) != ".sock" {
				continue
			}
			if info, err := entry.Info(); err == nil && alive(path) {
				paths, made[path] = append(paths, path), info.ModTime().UnixNano()
			}
		}
	}
	slices.SortFunc(paths, func(a, b string) int { return cmp.Compare(made[b], made[a]) })
	return paths
}

func alive(path string) bool {
	conn, err := net.Dial("unix", path)
	switch {
	case err == nil:
		_ = conn.Close()
	case errors.Is(err, syscall.ECONNREFUSED):
		_ = os.Remove(path)
		return false
	}
	return !errors.Is(err, os.ErrNotExist)
}
