package fs

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

const (
	// A mount is briefly busy after its last use, so Unmount tries for about 150 ms.
	firstUnmountPause, lastUnmountPause = 5 * time.Millisecond, 80 * time.Millisecond
	// hangUpLimit is how long the kernel gets to end the connection. It never does
	// while a bind mount or a container has a copy of the mount.
	hangUpLimit = time.Second
)

// Wait returns once the tree is unmounted, by anyone.
func (s *Server) Wait() { <-s.served.Done() }

// Unmount fails while the mount is in use.
func (s *Server) Unmount() error {
	err := unmount(s.mountpoint, 0, "-u")
	for pause := firstUnmountPause; err != nil && pause <= lastUnmountPause; pause *= 2 {
		time.Sleep(pause)
		err = unmount(s.mountpoint, 0, "-u")
	}
	if err != nil {
		return err
	}
	select {
	case <-s.served.Done():
	case <-time.After(hangUpLimit):
		s.log.Warn("a bind mount or a container still has a copy of the mount, which will stop working", zap.String("mountpoint", s.mountpoint))
		s.end()
	}
	return nil
}

// Detach takes a mount out of the file tree even while it is in use. Files
// that are open keep working until they are closed.
func Detach(mountpoint string) error { return unmount(mountpoint, unix.MNT_DETACH, "-uz") }

// unmount takes umount(2)'s flags, and fusermount3's for the same.
func unmount(mountpoint string, flags int, helperFlags string) error {
	if os.Geteuid() == 0 {
		return os.NewSyscallError("umount "+mountpoint, unix.Unmount(mountpoint, flags))
	}
	if out, err := exec.Command("fusermount3", helperFlags, mountpoint).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(out)))
	}
	return nil
}
