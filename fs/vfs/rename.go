package vfs

import (
	"context"
	"syscall"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/upload"
)

// justWritten is the age up to which a renamed file may take the time of its
// copy. That spares a file which is written and then renamed from needing attributes.
const justWritten = 2 * time.Second

// move is one rename.
type move struct {
	fs       *FS
	from, to place
	source   sight
	target   sight
	node     *inode // of the source
}

// Rename implements node.Folder.
func (n *inode) Rename(ctx context.Context, name string, to node.Node, newName string, noReplace bool) error {
	fs := n.fs
	dir, ok := node.Unwrap(to).(*inode)
	if !ok || dir.fs != fs {
		return syscall.EXDEV
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	m := &move{fs: fs, from: place{n, name}, to: place{dir, newName}}
	claim, err := fs.claim(ctx, exclusive, m.from, m.to)
	if err != nil {
		return err
	}
	defer claim.end()
	if err := m.check(ctx, noReplace); err != nil || m.from == m.to {
		return err
	}
	m.node = m.from.introduce(m.source)
	defer func() {
		m.node.refs--
		m.node.collect()
	}()
	if m.source.Kind == cache.Subfolder {
		err = m.folder(ctx)
	} else {
		err = m.file(ctx)
	}
	if err != nil {
		if target := m.to.occupant(); target != nil && target.folder == nil && target.open == nil {
			target.detach() // the move may yet be made, and must not inherit these pages
		}
		return m.to.doubt(m.from.doubt(err))
	}
	m.to.orphan()
	m.node.detach()
	m.node.attach(m.to)
	m.node.changed = time.Now()
	fs.cache.Renumber(m.to.key(), m.node.entry.Ino)
	n.touch()
	dir.touch()
	return nil
}

func (m *move) check(ctx context.Context, noReplace bool) (err error) {
	if err := m.to.checkNew(); err != nil {
		return err
	}
	if m.source, err = m.from.resolve(ctx, recently); err != nil {
		return err
	}
	if m.target, err = m.to.resolve(ctx, recently); err != nil {
		return err
	}
	switch {
	case m.source.Kind == cache.Missing:
		return syscall.ENOENT
	case m.target.Kind != cache.Missing && noReplace:
		return syscall.EEXIST
	case m.from == m.to:
		return nil
	case m.to.isWithin(m.from):
		return syscall.EINVAL
	case m.source.Kind == cache.File && m.target.Kind == cache.Subfolder:
		return syscall.EISDIR
	case m.source.Kind == cache.Subfolder && m.target.Kind == cache.File:
		return syscall.ENOTDIR
	case m.target.Kind == cache.Subfolder:
		if err := m.to.checkEmpty(ctx); err != nil {
			return err
		}
		if err := m.to.removeFolder(ctx); err != nil {
			return err
		}
	}
	return m.to.awaitRemoval(ctx)
}

// run makes the move in the bucket, with what keeps both folders right.
func (m *move) run(ctx context.Context, meta backend.Metadata, move func() error) error {
	if m.fs.needsFlag(meta) {
		if err := m.to.parent.flag(ctx); err != nil {
			return err
		}
	}
	m.fs.arriving[m.to] = m.node
	defer delete(m.fs.arriving, m.to)
	if m.to.isWithin(m.from.parent.place) {
		return m.fs.unlocked(move)
	}
	return m.from.vacate(ctx, move)
}

func (m *move) file(ctx context.Context) error {
	file := m.from.edit(m.source.Entry)
	defer m.fs.release(file)
	var replaced *upload.File
	if m.target.Kind == cache.File {
		replaced = m.to.edit(m.target.Entry)
		defer m.fs.release(replaced)
	}
	dated, err := m.keepMtime(ctx, file)
	if err != nil {
		return err
	}
	key := m.to.key()
	return m.run(ctx, file.Info().Meta, func() error {
		if err := file.Rename(ctx, key, replaced); err != nil || !dated {
			return err
		}
		return file.Commit(ctx)
	})
}

// keepMtime spells out an mtime that is only the object's own time, which a copy would lose.
func (m *move) keepMtime(ctx context.Context, file *upload.File) (edited bool, err error) {
	n := m.node
	if n.isUnflushed() || !attrsOf(n.entry).Mtime.IsZero() {
		return false, nil
	}
	mtime := n.attr(0).Mtime
	if time.Since(mtime) < justWritten {
		n.written = mtime
		return false, nil
	}
	edit := editAttrs(m.fs.traits.Cloud, func(a *posix.Attrs) {
		if a.Mtime.IsZero() {
			a.Mtime = mtime
		}
	})
	return true, m.fs.unlocked(func() error { return file.EditMeta(ctx, edit) })
}

func (m *move) folder(ctx context.Context) error {
	fs, from, to := m.fs, m.from.key()+"/", m.to.key()+"/"
	// What moves is the bucket's latest version, which may not be the one that the kernel has.
	sizes := map[*inode]int64{}
	m.node.walk(func(below *inode) {
		if below.open != nil {
			below.share()
		} else {
			sizes[below] = below.entry.Size
		}
		below.pages.distrust()
		below.target = ""
	})
	defer func() {
		for below, size := range sizes {
			if below.folder == nil && below.entry.Size != size {
				below.doubt()
			}
		}
	}()
	var markers []backend.Object
	for _, form := range []cache.Markers{cache.HadoopMarker, cache.BareMarker} {
		if m.source.Marker == form && !m.source.pending {
			markers = append(markers, m.from.object(m.source.Entry))
		} else if m.source.Markers&form != 0 {
			markers = append(markers, backend.Object{Key: m.from.key() + form.Suffix()})
		}
	}
	fs.cache.ChangedTree(to)
	err := m.run(ctx, m.source.Meta.Map(), func() error { return fs.store.MoveFolder(ctx, from, to, markers...) })
	fs.cache.ChangedTree(from)
	if err != nil {
		fs.invalidate(from)
		fs.invalidate(to)
		return err
	}
	fs.cache.RemovedFolder(from)
	return nil
}
