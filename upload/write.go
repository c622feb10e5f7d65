package upload

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend"
)

// WriteAt writes all of p at off. Unless ctx ended, a failure is final: the file
// will not be published.
func (f *File) WriteAt(ctx context.Context, p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	f.io.Lock()
	defer f.io.Unlock()
	if err := f.watchRoom(ctx, int64(len(p))); err != nil {
		return err
	}
	err := f.spoolBytes(p, off)
	if isFull(err) {
		if err := f.makeRoom(ctx); err != nil {
			return err
		}
		err = f.spoolBytes(p, off)
	}
	if err == nil {
		return nil
	}
	s := f.s
	s.mu.Lock()
	defer s.unlock()
	if f.err != nil {
		return f.err
	}
	if isFull(err) {
		err = fmt.Errorf("%w; free space in %s or point --state-dir at a larger disk", err, s.state.dir)
	}
	return f.spoil(err)
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// spoil makes sure that a file which lacks some of what was written is never published.
func (f *File) spoil(cause error) error {
	f.dirty, f.err = true, fmt.Errorf("write %s: %w", f.s.bucket.URL(f.key), cause)
	f.dropTransfer()
	return f.err
}

func (f *File) spoolBytes(data []byte, off int64) error {
	s, n := f.s, int64(len(data))
	s.mu.Lock()
	if err := f.touch(off, n); err != nil {
		s.unlock()
		return err
	}
	f.writing = true
	p := f.spool
	var err error
	if p == nil || off < p.frozen {
		s.unlock()
		p, err = s.newSpool()
		s.mu.Lock()
		if err == nil {
			f.spool, f.spools = p, append(f.spools, p)
		}
	}
	if err == nil {
		if !p.open {
			p.open = true
			f.recordSpool(p)
		}
		s.unlock()
		err = p.write(data, off)
		s.mu.Lock()
	}
	defer s.unlock()
	f.writing = false
	if err != nil {
		return err
	}
	if f.err != nil {
		return f.err // an earlier commit failed meanwhile
	}
	if f.transfer != nil {
		f.transfer.invalidate(off, off+n) // again, since an upload that began meanwhile may have sent them
	}
	appended := off >= f.content.size
	f.content.set(extent{off: off, n: n, src: p})
	f.unsealed += n
	f.stream(off, off+n, appended)
	return nil
}

// touch prepares for a change to n bytes at off.
func (f *File) touch(off, n int64) error {
	s := f.s
	switch {
	case f.err != nil:
		return f.err
	case off < 0 || n < 0:
		return syscall.EINVAL
	case off > s.traits.MaxSize-n:
		return fmt.Errorf("%s: the store's largest object has %d bytes: %w", s.bucket.URL(f.key), s.traits.MaxSize, syscall.EFBIG)
	case f.transfer != nil && !f.transfer.invalidate(off, off+n):
		return f.spoil(fmt.Errorf("the bytes at %d were uploaded and then dropped, since %s was nearly full, and cannot be changed: %w",
			off, s.state.dir, syscall.ENOSPC))
	}
	f.dirty, f.edited, f.written, f.refused = true, true, time.Now(), nil
	return nil
}

// change runs an edit of the layout that needs no disk.
func (f *File) change(edit func() error) error {
	f.io.Lock()
	defer f.io.Unlock()
	f.s.mu.Lock()
	defer f.s.unlock()
	return edit()
}

// Truncate sets the size. New bytes are zeros, and take no space on local disk.
func (f *File) Truncate(size int64) error { return f.change(func() error { return f.truncate(size) }) }

func (f *File) truncate(size int64) error {
	old := f.content.size
	if size == old && size > 0 {
		return f.err
	}
	if size == 0 && f.err == nil {
		f.dropTransfer()
		f.spool, f.unsealed = nil, 0
	}
	if err := f.touch(min(size, old), max(size, old)-min(size, old)); err != nil {
		return err
	}
	f.content.resize(size)
	if size == 0 {
		f.collect()
	}
	return nil
}

// Allocate is fallocate(2). It reserves nothing, since a file may outgrow the disk.
func (f *File) Allocate(mode uint32, off, n int64) error {
	keepSize := mode&unix.FALLOC_FL_KEEP_SIZE != 0
	zero := mode &^ unix.FALLOC_FL_KEEP_SIZE
	if zero != 0 && zero != unix.FALLOC_FL_PUNCH_HOLE && zero != unix.FALLOC_FL_ZERO_RANGE {
		return syscall.EOPNOTSUPP
	}
	if off < 0 || n <= 0 || off+n < 0 {
		return syscall.EINVAL
	}
	return f.change(func() error {
		if !keepSize && off+n > f.content.size {
			if err := f.truncate(off + n); err != nil {
				return err
			}
		}
		n = min(n, f.content.size-off)
		if zero == 0 || n <= 0 {
			return f.err
		}
		if err := f.touch(off, n); err != nil {
			return err
		}
		f.content.set(extent{off: off, n: n})
		return nil
	})
}

// CopyFrom writes n bytes of src, from srcOff, at off. They stay in the cloud:
// the commit copies them server-side wherever the store can. While src's key has
// a queued change it fails with ENOTSUP, and the caller copies by itself.
func (f *File) CopyFrom(_ context.Context, src backend.Object, srcOff, off, n int64) error {
	if srcOff < 0 || n < 0 || srcOff > src.Size-n {
		return syscall.EINVAL
	}
	return f.change(func() error {
		if at, ok := f.s.slots.Get(src.Key); ok && len(at.changes) > 0 {
			return syscall.ENOTSUP
		}
		if n == 0 {
			return nil
		}
		if err := f.touch(off, n); err != nil {
			return err
		}
		f.content.set(extent{off: off, n: n, src: f.use(src), shift: srcOff - off})
		return nil
	})
}
