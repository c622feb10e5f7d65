package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/mountpoint"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/upload"
)

const (
	systemState = "/var/lib/objmount"
	// handoverTime lets a mount that was just unmounted or killed release its state folder.
	handoverTime = 3 * time.Second
)

// identity is the source, spelled one way with or without its last slash.
func (m *mount) identity() string {
	src := m.source
	src.Prefix = strings.TrimSuffix(src.Folder(), "/")
	return src.String()
}

func (m *mount) openState(ctx context.Context) (err error) {
	dir := cmp.Or(m.mounting.stateDir, m.defaultStateDir())
	for _, own := range []struct{ flag, path string }{
		{"--state-dir", dir}, {"--disk-cache-dir", m.reading.DiskCacheDir}, {"--key-file", m.cloud.keyFile},
	} {
		path := own.path
		if resolved, err := mountpoint.Resolve(path); err == nil && path != "" {
			path = resolved
		}
		if mountpoint.Inside(path, m.point) {
			return option.Usagef("%s would be hidden by the mount on %s, which needs it; point %s elsewhere", own.path, m.point, own.flag)
		}
	}
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		m.state, err = upload.OpenState(dir, m.identity())
		if !errors.Is(err, upload.ErrStateBusy) || time.Since(began) > handoverTime || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return err
	}
	m.onClose(m.state.Close)
	return nil
}

var notInFolderName = regexp.MustCompile(`[^\w.]+`)

// defaultStateDir names a folder for people, and tells it apart by a hash. The
// store is part of the hash: uploads left for one must never go to a bucket of
// the same name on another.
func (m *mount) defaultStateDir() string {
	var where string
	switch m.source.Cloud() {
	case backend.GCS:
		where = cmp.Or(m.gcsOptions().Endpoint, os.Getenv("STORAGE_EMULATOR_HOST"))
	case backend.S3:
		where = cmp.Or(m.s3Options().Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	case backend.Azure:
		where = cmp.Or(m.azureOptions().Endpoint, m.azureOptions().Account, os.Getenv("AZURE_STORAGE_ACCOUNT"))
	}
	sum := sha256.Sum256([]byte(m.identity() + "\x00" + m.point + "\x00" + strings.TrimSuffix(where, "/")))
	name := notInFolderName.ReplaceAllString(m.source.Scheme+"-"+m.source.Bucket+"-"+filepath.Base(m.point), "-")
	return filepath.Join(m.stateHome(), fmt.Sprintf("%.80s-%x", name, sum[:6]))
}

func (m *mount) stateHome() string {
	root := os.Geteuid() == 0
	// A line of fstab must find the same folder at boot as under sudo, which sets HOME.
	if root && m.request != nil {
		return systemState
	}
	if home := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, "objmount")
	}
	home := os.Getenv("HOME")
	if u, err := user.Current(); home == "" && !root && err == nil {
		home = u.HomeDir
	}
	if !filepath.IsAbs(home) {
		return systemState
	}
	return filepath.Join(home, ".local", "state", "objmount")
}
