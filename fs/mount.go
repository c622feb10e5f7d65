// Package fs serves a tree of nodes to the kernel through go-fuse. Handlers
// convert, call and map the error; the rules live in the trees.
package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/hanwen/go-fuse/v2/fuse"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/fs/node"
)

const (
	maxTransfer   = 1 << 20 // of one READ or WRITE, and the most the kernel allows
	maxBackground = 64      // read-ahead requests in flight
	readAheadKiB  = 4096
)

// Options describe a mount.
type Options struct {
	// Source is what the mount table shows.
	Source   string
	ReadOnly bool
	// AllowOther lets every user in, and has the kernel enforce modes.
	AllowOther bool
	// Flags are generic options of mount(8), such as noexec, and options for the
	// kernel's FUSE module, such as default_permissions.
	Flags []string
	Log   *zap.Logger
}

// Server is a mounted tree.
type Server struct {
	mountpoint string
	log        *zap.Logger
	served     context.Context // until the kernel hangs up, or Unmount stops waiting for that
	end        context.CancelFunc
}

// Mount serves root at mountpoint, and returns once the mount answers.
func Mount(root node.Node, mountpoint string, o Options) (*Server, error) {
	mountpoint, err := filepath.Abs(mountpoint)
	if err != nil {
		return nil, err
	}
	if o.Log == nil {
		o.Log = zap.NewNop()
	}
	a := newAdapter(root, o.Log)
	if a.server, err = fuse.NewServer(a, mountpoint, o.forFuse()); err != nil {
		return nil, fmt.Errorf("mount %s: %w", mountpoint, err)
	}
	root.Attach(a)
	s := &Server{mountpoint: mountpoint, log: o.Log}
	s.served, s.end = context.WithCancel(context.Background())
	go func() {
		defer s.end()
		a.server.Serve()
	}()
	// NewServer has answered the kernel's INIT. WaitMount would go on to open a file
	// in the mount, and a process killed while it has one there can never exit.
	top, err := identify(mountpoint)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("mount %s: %w", mountpoint, err), Detach(mountpoint))
	}
	a.device.Store(top.device)
	go a.prune(s.served)

	// The kernel lets a FUSE server only lower its 128 KiB of read-ahead; root can raise it here.
	setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", unix.Major(top.device), unix.Minor(top.device))
	if err := os.WriteFile(setting, []byte(strconv.Itoa(readAheadKiB)), 0); err != nil {
		o.Log.Debug("the kernel's read-ahead stays at its default", zap.Error(err))
	}
	return s, nil
}

// Ping makes a round trip through the kernel that needs no bucket.
func (s *Server) Ping() error { return unix.Statfs(s.mountpoint, new(unix.Statfs_t)) }

// mountFlags are the generic options that mount(2) takes as bits.
var mountFlags = map[string]struct{ set, clear uintptr }{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"noatime": {set: unix.MS_NOATIME}, "atime": {clear: unix.MS_NOATIME},
	"nodiratime": {set: unix.MS_NODIRATIME}, "diratime": {clear: unix.MS_NODIRATIME},
	"relatime": {set: unix.MS_RELATIME}, "norelatime": {clear: unix.MS_RELATIME},
	"strictatime": {set: unix.MS_STRICTATIME}, "nostrictatime": {clear: unix.MS_STRICTATIME},
	"lazytime": {set: unix.MS_LAZYTIME}, "nolazytime": {clear: unix.MS_LAZYTIME},
	"sync": {set: unix.MS_SYNCHRONOUS}, "async": {clear: unix.MS_SYNCHRONOUS},
	"dirsync": {set: unix.MS_DIRSYNC}, "nosymfollow": {set: unix.MS_NOSYMFOLLOW},
}

func (o Options) forFuse() *fuse.MountOptions {
	words := slices.Clone(o.Flags)
	if o.ReadOnly {
		words = append(words, "ro")
	}
	if o.AllowOther {
		words = append(words, "default_permissions")
	}
	m := &fuse.MountOptions{
		FsName:                   o.Source,
		Name:                     "objmount",
		AllowOther:               o.AllowOther,
		MaxWrite:                 maxTransfer,
		MaxBackground:            maxBackground,
		ExplicitDataCacheControl: true,
		// Without the first, O_TRUNC arrives as a change of its own; without the
		// second, every write is preceded by a GETXATTR. The third lets a file be mapped
		// while it is being written.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
		DisableSplice:     true,
		Logger:            zap.NewStdLog(o.Log),
		// A handler that panicked may hold a lock. The journal makes dying safe; living on is not.
		PanicHandler: func(cause any) fuse.Status {
			o.Log.Fatal("internal error", zap.Any("cause", cause), zap.Stack("stack"))
			return fuse.EIO
		},
	}
	if os.Geteuid() != 0 {
		m.Options = words // fusermount3 reads them
		return m
	}
	m.DirectMountStrict = true
	// MS_SILENT keeps the bits from being zero, which go-fuse takes for its own defaults.
	m.DirectMountFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_SILENT
	for _, word := range words {
		if flag, ok := mountFlags[word]; ok {
			m.DirectMountFlags = m.DirectMountFlags&^flag.clear | flag.set
		} else {
			m.Options = append(m.Options, word)
		}
	}
	return m
}
