package vfs

import (
	"context"
	"maps"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/upload"
)

// maxStamped is the size up to which a file is sure to be stored in one request.
// On S3 the metadata of a larger one is fixed by the time that it is closed.
const maxStamped = 8 << 20

func editAttrs(cloud backend.Cloud, edit func(*posix.Attrs)) func(backend.Metadata) {
	return func(meta backend.Metadata) {
		a := posix.Decode(maps.All(meta))
		before := a
		if edit(&a); a != before {
			a.Encode(cloud, meta)
		}
	}
}

// setMtime needs no lock.
func (fs *FS) setMtime(ctx context.Context, file *upload.File, mtime time.Time) error {
	return file.EditMeta(ctx, editAttrs(fs.traits.Cloud, func(a *posix.Attrs) { a.Mtime = mtime }))
}

// beginWrite notes that n's bytes are about to change. A stored mtime goes at the
// first write, so that the object's own time stands unless commit gives it a better one.
func (n *inode) beginWrite(ctx context.Context, file *upload.File) error {
	if !n.unstamped {
		if err := n.fs.unlocked(func() error { return n.fs.setMtime(ctx, file, time.Time{}) }); err != nil {
			return err
		}
	}
	n.written = time.Now()
	n.changed, n.unstamped = n.written, true
	n.pages.distrust()
	return nil
}

// change takes fs.mu itself, and runs edit without it.
func (h *handle) change(ctx context.Context, edit func(*upload.File) error) error {
	n, fs := h.n, h.n.fs
	if !h.writable {
		return syscall.EBADF
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	file := n.open.file
	h.bypass(true)
	// Set before, so that a chmod does not publish half of the change, and after, for a commit that overtook it.
	n.open.unflushed = true
	err := n.beginWrite(ctx, file)
	if err == nil {
		err = fs.unlocked(func() error { return edit(file) })
	}
	n.open.unflushed = true
	h.wrote.add()
	return err
}

// Write implements node.Handle.
func (h *handle) Write(ctx context.Context, p []byte, off int64) error {
	n := h.n
	if err := h.change(ctx, func(file *upload.File) error { return file.WriteAt(ctx, p, off) }); err != nil || h.caching != node.Direct {
		return err
	}
	n.fs.mu.Lock()
	kernel, watched := n.fs.kernel, n.open.handles > 1
	n.fs.mu.Unlock()
	if watched { // not every kernel keeps other handles' pages in step with a direct write
		kernel.DropPages(n, off, int64(len(p)))
	}
	return nil
}

// Allocate implements node.Handle.
func (h *handle) Allocate(ctx context.Context, mode uint32, off, length int64) error {
	if mode == unix.FALLOC_FL_KEEP_SIZE {
		return nil // there is no space to reserve
	}
	return h.change(ctx, func(file *upload.File) error { return file.Allocate(mode, off, length) })
}

// CopyFrom implements node.Handle. The bytes stay in the cloud.
func (h *handle) CopyFrom(ctx context.Context, src node.Handle, srcOff, off, length int64) (int64, error) {
	from, ok := src.(*handle)
	if !ok || from.n.fs != h.n.fs || from.n == h.n {
		return 0, syscall.ENOTSUP
	}
	obj := from.object
	if file := from.beginRead(0); file != nil {
		info := file.Info()
		if obj = info.Base; info.Dirty {
			return 0, syscall.ENOTSUP
		}
	}
	if length = min(length, obj.Size-srcOff); length <= 0 {
		return 0, nil
	}
	return length, h.change(ctx, func(file *upload.File) error { return file.CopyFrom(ctx, obj, srcOff, off, length) })
}

// Flush implements node.Handle. Only what seems to be the last close commits.
func (h *handle) Flush(ctx context.Context, stillOpen func() bool) error {
	n, fs := h.n, h.n.fs
	fs.mu.Lock()
	due := h.writable && (h.wrote.due() || n.open.unowned.due())
	if due {
		n.open.unowned.add() // the descriptor that remains may be another handle's, and be closed before stillOpen returns
	}
	fs.mu.Unlock()
	if !due || stillOpen() {
		return nil
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	h.bypass(false)
	return h.commit(ctx, n.open.file.Commit)
}

// Sync implements node.Handle.
func (h *handle) Sync(ctx context.Context) error {
	h.n.fs.mu.Lock()
	defer h.n.fs.mu.Unlock()
	if file := h.n.open.file; file != nil {
		return h.commit(ctx, file.Sync)
	}
	return nil
}

func (h *handle) commit(ctx context.Context, send func(context.Context) error) error {
	open := h.n.open
	wrote, unowned := h.wrote.owed, open.unowned.owed
	open.unflushed = false
	if err := h.n.commit(ctx, open.file, send); err != nil {
		open.unflushed = open.writers > 0
		open.unowned.add() // the next close must not pass for a success
		return err
	}
	h.wrote.pay(wrote)
	open.unowned.pay(unowned)
	return nil
}

// publish commits for a caller that cannot report a failure.
func (n *inode) publish(file *upload.File) {
	n.open.unflushed = false
	n.open.unowned.pay(n.open.unowned.owed)
	err := n.commit(n.fs.ctx, file, func(context.Context) error {
		file.Publish()
		return nil
	})
	if err != nil {
		n.fs.o.Log.Error("close failed", zap.String("url", n.fs.o.Backend.URL(n.key())), zap.Error(err))
	}
}

// commit sends the file, with its mtime wherever that costs no request now or later.
func (n *inode) commit(ctx context.Context, file *upload.File, send func(context.Context) error) error {
	fs, info, written := n.fs, file.Info(), n.written
	flagged := fs.needsFlag(info.Meta)
	stamp := n.unstamped && (fs.traits.ListsMetadata || flagged && info.Size <= maxStamped)
	n.unstamped = false
	err := fs.unlocked(func() error {
		if stamp {
			_ = fs.setMtime(ctx, file, written) // the bytes matter more, and send reports a spoilt file
		}
		if flagged {
			return together(func() error { return send(ctx) }, fs.locked(ctx, n.flagParent))
		}
		return send(ctx)
	})
	if err != nil {
		n.doubt()
	}
	return err
}

func (n *inode) flagParent(ctx context.Context) error {
	claim, err := n.hold(ctx)
	if err != nil {
		return err
	}
	defer claim.end()
	if !n.attached() {
		return nil
	}
	return n.parent.flag(ctx)
}
