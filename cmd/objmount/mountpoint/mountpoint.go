// Package mountpoint finds out what is mounted where, without waiting on a
// mount that is stuck and without setting off an automount.
package mountpoint

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/fs"
)

// Type is what the mount table calls objmount's mounts.
const Type = "fuse.objmount"

const (
	maxLinks = 40 // as in the kernel
	// answerTime is ample for a dead mount, which the kernel answers for at once.
	answerTime = 2 * time.Second
)

// Resolve spells path as the mount table would. Its last name need not exist.
func Resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	for range maxLinks {
		parent, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			return "", err
		}
		path = filepath.Join(parent, filepath.Base(path))
		// Unlike lstat, readlink asks a mounted folder's filesystem nothing.
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(parent, target)
		}
		path = filepath.Clean(target)
	}
	return "", &os.PathError{Op: "resolve", Path: path, Err: unix.ELOOP}
}

// Mounted returns the topmost mount at a resolved path, or nil. An automount's
// placeholder is no mount.
func Mounted(path string) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if err != nil || len(mounts) == 0 || mounts[len(mounts)-1].FSType == "autofs" {
		return nil, err
	}
	return mounts[len(mounts)-1], nil
}

// Dead reports whether a crashed objmount left its mount at a resolved path. One
// that is stuck is not dead.
func Dead(path string) bool {
	if m, _ := Mounted(path); m == nil || m.FSType != Type {
		return false
	}
	answer := make(chan error, 1)
	go func() { answer <- unix.Statfs(path, new(unix.Statfs_t)) }()
	select {
	case err := <-answer:
		return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
	case <-time.After(answerTime):
		return false
	}
}

// ClearDead removes a mount that is Dead, and reports whether there was one.
func ClearDead(path string) (bool, error) {
	if !Dead(path) {
		return false, nil
	}
	return true, fs.Detach(path)
}

// Inside reports whether path is folder or lies under it. Both are resolved.
func Inside(path, folder string) bool {
	rest, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(rest)
}
