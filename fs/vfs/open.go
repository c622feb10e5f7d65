package vfs

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/upload"
)

// openState is what the handles of one file share.
type openState struct {
	handles, writers int
	// No handle reads through the kernel's pages while a writer bypasses them: it
	// could get the zeros past a page's old end where that one has just appended.
	paged, bypassing int
	// file is nil while they read the version that they opened, where they found it.
	file      *upload.File
	unflushed bool // it has changes that wait for a close
	unowned   debt // some came through no handle in particular, so any writer's close stores them
}

// debt counts the changes that a close must see stored. Only a commit that has
// succeeded pays it, so a close that overlaps another's waits for the same answer.
type debt struct{ owed, paid uint64 }

func (d *debt) add()            { d.owed++ }
func (d *debt) due() bool       { return d.paid < d.owed }
func (d *debt) pay(upTo uint64) { d.paid = max(d.paid, upTo) }

func (n *inode) isUnflushed() bool { return n.open != nil && n.open.unflushed }

// pageState says whether the pages that the kernel holds of a file can be trusted.
type pageState struct {
	edits   uint32 // counts whatever may have made them wrong
	trusted uint32 // edits, when they were last dropped
	served  int64  // bytes read since
}

func (p *pageState) distrust() { p.edits, p.served = p.edits+1, 0 }

// isServed reports whether the kernel has probably kept the whole file.
func (n *inode) isServed() bool {
	return n.pages.edits == n.pages.trusted && n.pages.served >= n.entry.Size
}

// served takes fs.mu itself.
func (fs *FS) served(key string, version backend.Version) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n := fs.nodeAt(key)
	return n != nil && n.entry.Version == version && n.isServed()
}

// handle is an open file.
type handle struct {
	n        *inode
	writable bool
	caching  node.Caching
	object   backend.Object // as it was opened
	edits    uint32         // of the pages, then
	sources  sources

	// fs.mu guards the rest.
	wrote     debt
	bypasses  bool
	read      int64
	announced bool // to the predictor
}

func changes(flags int) bool { return flags&(syscall.O_ACCMODE|syscall.O_TRUNC) != syscall.O_RDONLY }

func (n *inode) newHandle(flags int, dirty bool) *handle {
	if n.open == nil {
		n.open = new(openState)
	}
	h := &handle{n: n, writable: changes(flags), sources: sources{fs: n.fs}}
	h.object = backend.Object{Key: n.key(), Version: n.entry.Version, Size: n.entry.Size}
	if n.open.handles++; h.writable {
		n.open.writers++
	}
	switch {
	case flags&syscall.O_ACCMODE == syscall.O_WRONLY && n.open.paged == 0, n.open.bypassing > 0:
		h.caching = node.Direct // this spares a copy of every byte written
	case n.pages.edits == n.pages.trusted:
		h.caching = node.KeepPages
	}
	if h.bypass(h.writable); h.caching != node.Direct {
		n.open.paged++
	}
	if h.edits = n.pages.edits; dirty {
		n.pages.distrust() // what it reads may never be stored
	}
	return h
}

// bypass notes whether h may still write. That ends at its last close, so that the
// next open can be mapped on any kernel, however late RELEASE comes.
func (h *handle) bypass(writing bool) {
	if writing = writing && h.caching == node.Direct; writing == h.bypasses {
		return
	}
	if h.bypasses = writing; writing {
		h.n.open.bypassing++
	} else {
		h.n.open.bypassing--
	}
}

func (h *handle) Caching() node.Caching { return h.caching }

// Open implements node.Node.
func (n *inode) Open(ctx context.Context, flags int) (node.Handle, error) {
	h, err := n.openHandle(ctx, flags)
	if err != nil {
		return nil, err
	}
	if flags&syscall.O_TRUNC != 0 {
		err = h.change(ctx, func(file *upload.File) error { return file.Truncate(0) })
	} else if !h.writable {
		err = h.pin(ctx)
	}
	if err != nil {
		h.Release()
		return nil, err
	}
	return h, nil
}

// openHandle takes fs.mu itself. A writer starts from the object as it is now.
func (n *inode) openHandle(ctx context.Context, flags int) (*handle, error) {
	fs, when := n.fs, recently
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n.folder != nil {
		return nil, syscall.EISDIR
	}
	if changes(flags) {
		if when = now; fs.store == nil {
			return nil, syscall.EROFS
		}
	}
	claim, err := n.hold(ctx)
	if err != nil {
		return nil, err
	}
	defer claim.end()
	if n.unlinked && n.open != nil && n.open.file != nil { // through /proc/self/fd
		return n.newHandle(flags, true), nil
	}
	s, err := n.confirm(ctx, when)
	if err != nil {
		return nil, err
	}
	h := n.newHandle(flags, s.pending)
	if s.pending && n.open.file == nil {
		n.open.file = n.latest(s.Entry)
	} else if h.writable {
		n.share()
	}
	return h, nil
}

// pin has the first download check the version, while the kernel can still retry the open.
func (h *handle) pin(ctx context.Context) error {
	n, fs := h.n, h.n.fs
	fs.mu.Lock()
	local, served := n.open.file != nil, n.isServed()
	h.announced = !local
	fs.mu.Unlock()
	if local {
		return nil
	}
	source := h.sources.use(h.object)
	defer h.sources.leave(source)
	if fs.ahead.Opened(h.object.Key, h.object.Size); served {
		return nil
	}
	meta, err := source.Pin(ctx)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	switch {
	case n.open.file != nil && errors.Is(err, backend.ErrChanged):
		return nil // this mount changed it meanwhile
	case errors.Is(err, backend.ErrChanged):
		fs.cache.Changed(h.object.Key)
		return syscall.ESTALE
	case err == nil && !n.entry.Described && fs.needsFlag(meta):
		return n.learn(meta)
	}
	return err
}

// learn takes in attributes that no listing had given a sign of.
func (n *inode) learn(meta backend.Metadata) error {
	cached := n.parent.cached()
	cached.Learn(n.name, n.entry.Version, meta)
	if !n.attached() || n.isChanging() {
		return nil
	}
	if s, _ := n.see(cached); s.Described && s.Version == n.entry.Version {
		n.reconcile(&s)
		n.fs.kernel.InvalidateAttr(n)
	}
	if !n.attached() {
		return syscall.ESTALE // it is a symlink
	}
	return nil
}

// Release implements node.Handle.
func (h *handle) Release() {
	n, fs := h.n, h.n.fs
	h.sources.close()
	fs.mu.Lock()
	open := n.open
	if h.writable {
		// Writes through a mapping can follow the last close.
		open.writers--
		if h.wrote.due() {
			open.unowned.add()
		}
		if open.writers == 0 && open.unflushed {
			n.publish(open.file)
		}
	}
	if h.bypass(false); h.caching != node.Direct {
		open.paged--
	}
	if open.handles--; open.handles == 0 {
		n.close()
	}
	announced, read := h.announced, h.read
	fs.mu.Unlock()
	if announced {
		fs.ahead.Closed(h.object.Key, h.object.Size, read)
	}
}

func (n *inode) close() {
	file := n.open.file
	if file != nil && n.attached() {
		if info := file.Info(); !info.Dirty {
			n.adopt(entryOf(info))
		}
	}
	n.open = nil
	n.collect()
	if file != nil {
		n.fs.release(file)
	}
}

// Readlink implements node.Node.
func (n *inode) Readlink(ctx context.Context) (string, error) {
	n.fs.mu.Lock()
	e, known := n.entry, n.target
	n.fs.mu.Unlock()
	switch stored := attrsOf(e); {
	case stored.Type != syscall.S_IFLNK:
		return "", syscall.EINVAL
	case known != "" || stored.Target != "":
		return known + stored.Target, nil
	case e.Size >= unix.PathMax:
		return "", fmt.Errorf("%s is marked as a symlink, but has %d bytes: %w", e.Name, e.Size, syscall.ENAMETOOLONG)
	}
	h, err := n.Open(ctx, syscall.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer h.Release()
	data, err := h.Read(ctx, make([]byte, e.Size), 0)
	if err != nil {
		return "", err
	}
	target := string(data.Take())
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	n.target = target
	return target, nil
}
