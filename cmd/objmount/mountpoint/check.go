package mountpoint

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"

	"golang.org/x/sys/unix"
)

const fuseDevice = "/dev/fuse"

// Check says why this user could not mount on a resolved path, and what to do
// about it. The kernel and fusermount3 would give no remedy.
func Check(path string, allowOther bool) error {
	if err := checkFolder(path); err != nil {
		return err
	}
	device, err := os.OpenFile(fuseDevice, os.O_RDWR, 0)
	switch {
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("%w; let users mount with: sudo chmod 666 %s", err, fuseDevice)
	case err != nil:
		return fmt.Errorf("%w; run: sudo modprobe fuse, or start the container with --device %s --cap-add SYS_ADMIN", err, fuseDevice)
	}
	if err := device.Close(); err != nil || os.Geteuid() == 0 {
		return err
	}
	if _, err := exec.LookPath("fusermount3"); err != nil {
		return errors.New("only root can mount without fusermount3; install the package fuse3")
	}
	if err := unix.Access(path, unix.W_OK); err != nil {
		return fmt.Errorf("you cannot write to the mount point %s; choose a folder of your own, or run: sudo chown $USER on it", path)
	}
	if conf, err := os.ReadFile("/etc/fuse.conf"); allowOther && !errors.Is(err, unix.EACCES) && !userAllowOther.Match(conf) {
		return errors.New("only root may use allow_other here; add the line user_allow_other to /etc/fuse.conf")
	}
	return nil
}

var userAllowOther = regexp.MustCompile(`(?m)^\s*user_allow_other\s*(#|$)`)

func checkFolder(path string) error {
	if m, err := Mounted(path); err != nil {
		return err
	} else if m != nil {
		command := "umount"
		if m.FSType == Type {
			command = "objmount unmount"
		}
		return fmt.Errorf("the mount point %s is busy: %s is already mounted there; run %s on it, or choose another folder",
			path, m.Source, command)
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return Missing(path)
	case err != nil:
		return fmt.Errorf("%w; choose a mount point that you can reach", err)
	case !info.IsDir():
		return fmt.Errorf("the mount point %s is not a folder; name an empty folder", path)
	}
	return nil
}

// Missing is the error for a mount point that does not exist.
func Missing(path string) error {
	return fmt.Errorf("the mount point %s does not exist; create it with mkdir -p", path)
}
