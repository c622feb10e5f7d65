package vfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/upload"
)

// removalPause is the wait before a removed folder's deletes are awaited again after an outage.
const removalPause = 15 * time.Second

// Unlink implements node.Folder.
func (n *inode) Unlink(ctx context.Context, name string) error {
	at := place{n, name}
	return at.remove(ctx, func(s sight) error {
		if s.Kind == cache.Subfolder {
			return syscall.EISDIR
		}
		file := at.edit(s.Entry)
		return at.vacate(ctx, func() error {
			defer file.Release()
			return file.Remove(ctx)
		})
	})
}

// Rmdir implements node.Folder.
func (n *inode) Rmdir(ctx context.Context, name string) error {
	at := place{n, name}
	return at.remove(ctx, func(s sight) error {
		if s.Kind != cache.Subfolder {
			return syscall.ENOTDIR
		}
		if err := at.checkEmpty(ctx); err != nil {
			return err
		}
		return at.vacate(ctx, n.fs.locked(ctx, at.removeFolder))
	})
}

func (p place) remove(ctx context.Context, remove func(sight) error) error {
	fs := p.parent.fs
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if err := fs.checkWritable(); err != nil {
		return err
	}
	claim, err := fs.claim(ctx, exclusive, p)
	if err != nil {
		return err
	}
	defer claim.end()
	s, err := p.resolve(ctx, recently)
	if err != nil {
		return err
	}
	if s.Kind == cache.Missing {
		return syscall.ENOENT
	}
	if err := remove(s); err != nil {
		return p.doubt(err)
	}
	p.orphan()
	p.parent.touch()
	return nil
}

// doubt has the kernel forget p if err leaves a change to it under way, or half made.
func (p place) doubt(err error) error {
	if errors.Is(err, context.Canceled) || backend.Retryable(err) {
		p.parent.fs.kernel.InvalidateName(p.parent, p.name)
	}
	return err
}

// orphan takes the name away from the node at p, if there is one.
func (p place) orphan() {
	if n := p.occupant(); n != nil {
		n.unlinked, n.changed = true, time.Now()
		n.detach()
	}
}

func (p place) checkEmpty(ctx context.Context) error {
	fs, prefix := p.parent.fs, p.key()+"/"
	dir := p.occupant()
	if dir == nil {
		dir = &inode{fs: fs, place: p, folder: &folder{prefix: prefix}}
	}
	reader := dir.read()
	return fs.unlocked(func() error {
		defer reader.Close()
		switch _, err := reader.next(ctx); {
		case err == nil:
			return syscall.ENOTEMPTY
		case !errors.Is(err, io.EOF):
			return err
		case reader.listing.Hides():
			return fmt.Errorf("%s holds keys that cannot be file names: %w", fs.o.Backend.URL(prefix), syscall.ENOTEMPTY)
		}
		return nil
	})
}

// removeFolder deletes every marker of the empty folder at p.
func (p place) removeFolder(ctx context.Context) error {
	fs, prefix := p.parent.fs, p.key()+"/"
	for _, form := range []cache.Markers{cache.SlashMarker, cache.HadoopMarker, cache.BareMarker} {
		file, err := p.markerFile(ctx, form)
		if file != nil {
			err = fs.unlocked(func() error {
				defer file.Release()
				return file.Remove(ctx)
			})
		}
		if err != nil {
			return err
		}
	}
	fs.cache.RemovedFolder(prefix)
	if fs.o.WriteBack {
		r := &removal{done: make(chan struct{})}
		fs.removals[prefix] = r
		go fs.finishRemoval(prefix, r)
	}
	return nil
}

// markerFile returns the File of one form of the marker of the folder at p, or nil.
func (p place) markerFile(ctx context.Context, form cache.Markers) (*upload.File, error) {
	fs, key := p.parent.fs, p.key()+form.Suffix()
	if _, presence := fs.store.Pending(key); presence == upload.Absent {
		return nil, nil
	}
	if file := fs.store.Acquire(key); file != nil {
		return file, nil
	}
	var marker backend.Object
	if form == cache.SlashMarker {
		marker = fs.cache.Folder(key).ListedMarker()
	}
	if known, _ := p.parent.cached().Peek(p.name); marker.Version == "" && known.Markers&form != 0 {
		var err error
		if marker, err = p.markerBeside(ctx, known.Entry, form); err != nil {
			return nil, err
		}
	}
	if marker.Version == "" {
		return nil, nil
	}
	return fs.store.Edit(marker), nil
}

// removal hides a folder that listings show until write-back has deleted what it held.
type removal struct{ done chan struct{} }

// finishRemoval takes fs.mu itself.
func (fs *FS) finishRemoval(prefix string, r *removal) {
	defer close(r.done)
	err := fs.store.SyncFolder(fs.ctx, prefix)
	for backend.Retryable(err) {
		select {
		case <-time.After(removalPause):
			err = fs.store.SyncFolder(fs.ctx, prefix)
		case <-fs.ctx.Done():
			return
		}
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.removals[prefix] != r {
		return // it was made again
	}
	if delete(fs.removals, prefix); err == nil {
		fs.cache.RemovedFolder(prefix)
	} else {
		fs.invalidate(prefix)
	}
}

// awaitRemoval keeps a folder that is still in the bucket from hiding what takes its name.
func (p place) awaitRemoval(ctx context.Context) error {
	if r := p.parent.fs.removals[p.key()+"/"]; r != nil {
		return p.parent.fs.await(ctx, r.done)
	}
	return nil
}
