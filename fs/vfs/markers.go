package vfs

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/upload"
)

// markerAttempts is how often an edit of a marker starts again because another mount was quicker.
const markerAttempts = 3

// markerKey is the object that holds a folder's attributes, or would.
func (n *inode) markerKey() string {
	switch {
	case n.parent == nil:
		return n.fs.cache.RootMarkerKey()
	case n.entry.Marker == cache.BareMarker:
		return n.key()
	}
	return posix.MarkerKey(n.fs.traits.Cloud, n.folder.prefix)
}

// blankMarker is the metadata of a marker that says nothing but that its folder exists.
func (fs *FS) blankMarker() backend.Metadata {
	meta := backend.Metadata{}
	posix.Attrs{Type: syscall.S_IFDIR}.Encode(fs.traits.Cloud, meta)
	return meta
}

// openMarker returns the File of n's marker, new if there is none, unless suffices
// accepts the marker as it is. The caller has a claim inside n.
func (n *inode) openMarker(ctx context.Context, suffices func(backend.Metadata) bool) (*upload.File, error) {
	fs, key := n.fs, n.markerKey()
	info, presence := fs.store.Pending(key)
	marker := info.Base
	if presence == upload.Unchanged {
		var err error
		if marker, err = n.findMarker(ctx, key); err != nil {
			return nil, err
		}
		info, presence = fs.store.Pending(key)
	}
	switch {
	case presence == upload.Present && suffices(info.Meta), presence == upload.Unchanged && marker.Version != "" && suffices(marker.Meta):
		return nil, nil
	case presence == upload.Present:
		if file := fs.store.Acquire(key); file != nil {
			return file, nil
		}
		return n.openMarker(ctx, suffices) // it has just been stored
	case presence == upload.Unchanged && marker.Version != "":
		return fs.store.Edit(marker), nil
	}
	return fs.store.Create(key, fs.blankMarker())
}

// findMarker returns the marker with that key, or an object with no version.
func (n *inode) findMarker(ctx context.Context, key string) (backend.Object, error) {
	if n.parent == nil || key == n.folder.prefix {
		cached := n.cached()
		err := n.fs.unlocked(func() error {
			_, err := cached.Marker(ctx)
			return err
		})
		return cached.ListedMarker(), err
	}
	s, err := n.resolve(ctx, recently)
	if err != nil || s.Markers&cache.BareMarker == 0 {
		return backend.Object{}, err
	}
	return n.markerBeside(ctx, s.Entry, cache.BareMarker)
}

// markerBeside returns the marker, in one of its forms, of the folder at p.
func (p place) markerBeside(ctx context.Context, e cache.Entry, form cache.Markers) (marker backend.Object, err error) {
	if e.Marker == form && e.Version != "" {
		return p.object(e), nil
	}
	fs, key := p.parent.fs, p.key()+form.Suffix()
	err = fs.unlocked(func() error {
		marker, err = fs.o.Backend.Stat(ctx, key)
		return err
	})
	if errors.Is(err, backend.ErrNotFound) || marker.Size > 0 {
		return backend.Object{}, nil
	}
	return marker, err
}

// editMarker stores n's marker with edit applied, unless suffices accepts it as it is.
func (n *inode) editMarker(ctx context.Context, suffices func(backend.Metadata) bool, edit func(backend.Metadata)) (err error) {
	for range markerAttempts {
		var file *upload.File
		if file, err = n.openMarker(ctx, suffices); file == nil {
			return err
		}
		var info upload.Info
		err = n.fs.unlocked(func() error {
			defer file.Release()
			err := file.EditMeta(ctx, func(meta backend.Metadata) {
				edit(meta)
				n.fs.flagOwn(meta)
			})
			if err == nil {
				err = file.Commit(ctx)
			}
			info = file.Info()
			return err
		})
		if err == nil {
			n.follow(entryOf(info))
		}
		if !errors.Is(err, backend.ErrChanged) {
			break
		}
		n.fs.cache.Changed(n.markerKey())
	}
	return err
}

func (n *inode) amendFolder(ctx context.Context, change amendment) error {
	claim, err := n.fs.claim(ctx, shared, place{parent: n})
	if err != nil {
		return err
	}
	defer claim.end()
	if n.unlinked {
		return syscall.ENOENT
	}
	var refusal error
	edit := n.rewrite(change, &refusal)
	store := func(ctx context.Context) error {
		return cmp.Or(n.editMarker(ctx, func(backend.Metadata) bool { return false }, edit), refusal)
	}
	if n.parent == nil {
		return store(ctx)
	}
	parent := n.parent
	return n.fs.unlocked(func() error { return together(n.fs.locked(ctx, store), n.fs.locked(ctx, parent.flag)) })
}

// needsFlag reports whether an entry with that metadata would be shown wrongly
// in a folder that is not flagged.
func (fs *FS) needsFlag(meta backend.Metadata) bool {
	return !fs.traits.ListsMetadata && posix.HasAttrs(meta)
}

// flagOwn flags a marker that has attributes of its own: whoever gives a folder
// some gives its files some too.
func (fs *FS) flagOwn(marker backend.Metadata) {
	if fs.needsFlag(marker) {
		posix.Flag(marker)
	}
}

// flag tells other mounts, where listings carry no metadata, that entries of n
// have attributes. The caller has a claim inside n.
func (n *inode) flag(ctx context.Context) error {
	if n.fs.traits.ListsMetadata || n.unlinked {
		return nil
	}
	return n.editMarker(ctx, posix.IsFlagged, posix.Flag)
}

// outlive gives n a marker if it would vanish with the entry that is leaving.
// The caller has claimed that entry. A failure is not the removal's.
func (n *inode) outlive(ctx context.Context, leaving string) {
	if n.parent == nil || n.unlinked {
		return
	}
	cached := n.cached()
	stays := func(e cache.Entry) bool { return e.Name != leaving && !n.fs.isLeaving(cached.Prefix()+e.Name) }
	endures := func() bool { return n.entry.Markers != 0 || cached.ListedMarker().Version != "" || cached.Knows(stays) }
	if endures() {
		return
	}
	err := n.fs.unlocked(func() error { return cached.Warm(ctx) })
	if err == nil && !endures() {
		err = n.editMarker(ctx, func(backend.Metadata) bool { return true }, func(backend.Metadata) {})
	}
	if err != nil {
		n.fs.o.Log.Warn("a folder may vanish with its last entry, since its marker was not stored",
			zap.String("url", n.fs.o.Backend.URL(n.folder.prefix)), zap.Error(err))
	}
}

// isLeaving reports whether the file or folder at key is being deleted.
func (fs *FS) isLeaving(key string) bool {
	_, presence := fs.store.Pending(key)
	return presence == upload.Absent || fs.removals[key+"/"] != nil
}

// vacate runs remove, which takes the entry at p away, and sees to it that p's folder stays.
func (p place) vacate(ctx context.Context, remove func() error) error {
	fs := p.parent.fs
	return fs.unlocked(func() error {
		return together(remove, fs.locked(ctx, func(ctx context.Context) error {
			p.parent.outlive(ctx, p.name)
			return nil
		}))
	})
}
