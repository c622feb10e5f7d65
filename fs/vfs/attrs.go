package vfs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/objmount/objmount/backend/posix"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/fs/node"
)

// folderSize is what local file systems show, and so what tools expect.
const folderSize = 4096

func attrsOf(e cache.Entry) posix.Attrs {
	if e.Meta == "" {
		return posix.Attrs{}
	}
	return posix.Decode(e.Meta.All())
}

// typeOf returns the S_IFMT bits.
func typeOf(e cache.Entry) uint32 {
	switch {
	case e.Kind == cache.Subfolder:
		return syscall.S_IFDIR
	case attrsOf(e).Type == syscall.S_IFLNK:
		return syscall.S_IFLNK
	}
	return syscall.S_IFREG
}

// attr shows n as it was last seen.
func (n *inode) attr(valid time.Duration) node.Attr {
	fs, e, stored := n.fs, n.entry, attrsOf(n.entry)
	attr := node.Attr{
		Ino: e.Ino, UID: stored.UID.Or(fs.o.UID), GID: stored.GID.Or(fs.o.GID),
		Atime: stored.Atime, Unlinked: n.unlinked, Valid: valid,
	}
	dated := e.Modified()
	switch {
	case n.folder != nil:
		// A marker's time would not do: listings give it only sometimes.
		dated = cmp.Or(stored.Mtime, fs.mounted)
		attr.Mode, attr.Size = syscall.S_IFDIR|stored.Perm.Or(fs.o.DirMode), folderSize
	case stored.Type == syscall.S_IFLNK:
		attr.Mode, attr.Size = syscall.S_IFLNK|0o777, cmp.Or(int64(len(stored.Target)), e.Size)
	default:
		attr.Mode, attr.Size = syscall.S_IFREG|stored.Perm.Or(fs.o.FileMode), e.Size
	}
	attr.Mtime, attr.Ctime = cmp.Or(n.written, stored.Mtime, dated), cmp.Or(n.changed, dated)
	if n.folder != nil {
		attr.Mtime = cmp.Or(n.folder.newest, attr.Mtime)
	}
	return attr
}

// Attr implements node.Node.
func (n *inode) Attr(ctx context.Context) (node.Attr, error) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	valid, err := n.refresh(ctx)
	if err == nil {
		err = n.findNewest(ctx)
	}
	return n.attr(valid), err
}

// refresh brings n.entry up to date, and returns how long it holds. An open file
// keeps to its version, so it needs no request.
func (n *inode) refresh(ctx context.Context) (time.Duration, error) {
	if n.open != nil && n.open.file != nil {
		n.follow(entryOf(n.open.file.Info()))
	}
	if n.open != nil || n.unlinked || n.parent == nil {
		return n.fs.o.valid(), nil
	}
	claim, err := n.hold(ctx)
	if err != nil {
		return 0, err
	}
	defer claim.end()
	// The first ESTALE makes the kernel drop the name. Whoever asks after that is inside.
	told := n.folder != nil && n.folder.emptied
	s, err := n.confirm(ctx, recently)
	if told && errors.Is(err, syscall.ESTALE) && n.attached() {
		return 0, nil
	}
	return s.Valid, err
}

// adopt takes e as what n has become through this mount.
func (n *inode) adopt(e cache.Entry) {
	e.Ino, e.Kind = n.entry.Ino, n.entry.Kind
	n.entry = e
}

// follow is adopt for an entry that describes a File, whose base lags a moment
// behind what stored has already been told.
func (n *inode) follow(e cache.Entry) {
	e.Version = n.entry.Version
	n.adopt(e)
}

// findNewest serves Options.NewestDirMtime.
func (n *inode) findNewest(ctx context.Context) error {
	if !n.fs.o.NewestDirMtime || n.folder == nil || time.Now().Before(n.folder.newestBy) {
		return nil
	}
	var newest time.Time
	reader := n.read()
	err := n.fs.unlocked(func() error {
		defer reader.Close()
		for {
			e, err := reader.next(ctx)
			if err != nil {
				return err
			}
			if mtime := cmp.Or(attrsOf(e).Mtime, e.Modified()); e.Kind == cache.File && mtime.After(newest) {
				newest = mtime
			}
		}
	})
	if !errors.Is(err, io.EOF) {
		return err
	}
	n.folder.newest, n.folder.newestBy = newest, time.Now().Add(n.fs.o.valid())
	return nil
}
