package get

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// draft is a file that gets its name only once it is whole. Until then it has
// none, so that not even kill -9 leaves anything behind. On file systems that
// cannot do that, such as NFS, it has a hidden one.
type draft struct {
	*os.File
	folder    *os.File
	name      string
	temporary string // its name now, if any
}

// newDraft makes the folders of name, which root keeps from leading outside it.
func newDraft(root *os.Root, name string) (*draft, error) {
	folder, err := root.OpenFile(path.Dir(name), unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if err = root.MkdirAll(path.Dir(name), 0o777); err == nil {
			folder, err = root.OpenFile(path.Dir(name), unix.O_DIRECTORY, 0)
		}
	}
	if err != nil {
		return nil, err
	}
	d := &draft{folder: folder, name: path.Base(name)}
	fd, err := unix.Openat(d.at(), ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o666)
	if errors.Is(err, unix.EOPNOTSUPP) {
		d.temporary = hiddenName()
		fd, err = unix.Openat(d.at(), d.temporary, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0o666)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create %s: %w", name, err), folder.Close())
	}
	d.File = os.NewFile(uintptr(fd), name)
	return d, nil
}

func hiddenName() string { return ".objmount-" + rand.Text() }

func (d *draft) at() int { return int(d.folder.Fd()) }

// publish replaces whatever has the name, without following it if it is a symlink.
func (d *draft) publish(modified time.Time) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("write %s: %w", d.Name(), err)
		}
	}()
	self := "/proc/self/fd/" + strconv.Itoa(int(d.Fd()))
	if err := os.Chtimes(self, time.Time{}, modified); err != nil {
		return err
	}
	if d.temporary == "" {
		link := func(name string) error { return unix.Linkat(unix.AT_FDCWD, self, d.at(), name, unix.AT_SYMLINK_FOLLOW) }
		if err := link(d.name); !errors.Is(err, fs.ErrExist) {
			return err
		}
		d.temporary = hiddenName()
		if err := link(d.temporary); err != nil {
			return err
		}
	}
	if err := d.Close(); err != nil { // where a network file system reports a failed write
		return err
	}
	if err := unix.Renameat(d.at(), d.temporary, d.at(), d.name); err != nil {
		return err
	}
	d.temporary = ""
	return nil
}

// discard frees the draft, and removes it unless it was published.
func (d *draft) discard() {
	_ = d.Close()
	if d.temporary != "" {
		_ = unix.Unlinkat(d.at(), d.temporary, 0)
	}
	_ = d.folder.Close()
}
