package vfs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/upload"
)

// checkNew refuses a name that would not read back as itself.
func (p place) checkNew() error {
	fs := p.parent.fs
	switch err := fs.checkWritable(); {
	case err != nil:
		return err
	case p.parent.unlinked:
		return syscall.ENOENT
	case !utf8.ValidString(p.name):
		return fmt.Errorf("%q: a key must be UTF-8: %w", p.key(), syscall.EILSEQ)
	case p.isReserved():
		return fmt.Errorf("%s: objmount keeps its temporary objects under that name: %w", fs.o.Backend.URL(p.key()), syscall.EPERM)
	case strings.HasSuffix(p.name, posix.HadoopSuffix):
		return fmt.Errorf("%s: a name that ends in %s marks a folder: %w", fs.o.Backend.URL(p.key()), posix.HadoopSuffix, syscall.EINVAL)
	}
	return nil
}

// reserve claims p for something new, and fails with EEXIST if it is taken.
func (p place) reserve(ctx context.Context, when ask) (*claim, error) {
	claim, err := p.parent.fs.claim(ctx, exclusive, p)
	if err != nil {
		return nil, err
	}
	var s sight
	if err = p.checkNew(); err == nil {
		s, err = p.resolve(ctx, when)
	}
	if err == nil && s.Kind != cache.Missing {
		err = syscall.EEXIST
	}
	if err != nil {
		claim.end()
		return nil, err
	}
	p.orphan() // a folder that another client emptied
	return claim, nil
}

// storedType is posix.Attrs.Type for a node of that mode. A type that is already stored stands.
func storedType(mode, stored uint32) uint32 {
	if kind := mode & syscall.S_IFMT; kind != syscall.S_IFREG {
		return kind
	}
	return stored
}

// metaFor returns the metadata of a new entry of n. The usual owner and
// permissions are left out, so that plain files cost no reader a request.
func (n *inode) metaFor(kind uint32, as node.Creator) backend.Metadata {
	fs, usual := n.fs, n.fs.o.FileMode
	if parent := n.attr(0); parent.Mode&syscall.S_ISGID != 0 {
		if as.GID = parent.GID; kind == syscall.S_IFDIR {
			as.Mode |= syscall.S_ISGID
		}
	}
	if kind == syscall.S_IFDIR {
		usual = fs.o.DirMode
	}
	a := posix.Attrs{Type: storedType(kind, 0)}
	// Another mount's defaults must not open up what is private.
	if kind == syscall.S_IFLNK || as.Mode&0o044 != 0o044 || as != (node.Creator{Mode: usual, UID: fs.o.UID, GID: fs.o.GID}) {
		a.Perm, a.UID, a.GID = posix.Is(as.Mode), posix.Is(as.UID), posix.Is(as.GID)
	}
	if kind != syscall.S_IFREG && (a.Perm.Set || fs.traits.ListsMetadata) {
		a.Mtime = time.Now()
	}
	meta := backend.Metadata{}
	a.Encode(fs.traits.Cloud, meta)
	if kind == syscall.S_IFDIR {
		fs.flagOwn(meta)
	}
	return meta
}

// add makes the node of the new file or marker at p.
func (p place) add(file *upload.File) *inode {
	s := sight{Fact: cache.Fact{Entry: entryOf(file.Info())}}
	if known, _ := p.parent.cached().Peek(p.name); known.Kind == s.Kind && known.Version == s.Version {
		s.Ino = known.Ino
	}
	n := p.introduce(s)
	p.parent.touch()
	n.changed = time.Now()
	if attrsOf(n.entry).Mtime.IsZero() {
		n.written = n.changed
	}
	return n
}

// Create implements node.Folder. Nothing reaches the bucket until the file is closed or synced.
func (n *inode) Create(ctx context.Context, name string, flags int, as node.Creator) (node.Node, node.Attr, node.Handle, error) {
	fs, at, when := n.fs, place{n, name}, recently
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if flags&syscall.O_APPEND != 0 {
		when = now
	}
	claim, err := at.reserve(ctx, when)
	if errors.Is(err, syscall.EEXIST) && flags&syscall.O_EXCL == 0 {
		err = syscall.ESTALE // the kernel looks again, checks the permissions, and opens it
	}
	if err != nil {
		return nil, node.Attr{}, nil, err
	}
	defer claim.end()
	if err := at.awaitRemoval(ctx); err != nil {
		return nil, node.Attr{}, nil, err
	}
	file, err := fs.store.Create(at.key(), n.metaFor(syscall.S_IFREG, as))
	if err != nil {
		return nil, node.Attr{}, nil, err
	}
	child := at.add(file)
	child.open = &openState{file: file, unflushed: true}
	child.unstamped = true
	h := child.newHandle(flags|syscall.O_TRUNC, true)
	h.wrote.add()
	return child, child.attr(fs.o.valid()), h, nil
}

// Mkdir implements node.Folder.
func (n *inode) Mkdir(ctx context.Context, name string, as node.Creator) (node.Node, node.Attr, error) {
	return place{n, name}.make(ctx, syscall.S_IFDIR, as, "")
}

// Symlink implements node.Folder.
func (n *inode) Symlink(ctx context.Context, name, target string, as node.Creator) (node.Node, node.Attr, error) {
	return place{n, name}.make(ctx, syscall.S_IFLNK, as, target)
}

// make stores a folder's marker or a symlink, which are whole at once.
func (p place) make(ctx context.Context, kind uint32, as node.Creator, content string) (node.Node, node.Attr, error) {
	fs := p.parent.fs
	fs.mu.Lock()
	defer fs.mu.Unlock()
	claim, err := p.reserve(ctx, recently)
	if err != nil {
		return nil, node.Attr{}, err
	}
	defer claim.end()
	key, prefix, meta := p.key(), p.key()+"/", p.parent.metaFor(kind, as)
	if kind == syscall.S_IFDIR {
		key = posix.MarkerKey(fs.traits.Cloud, prefix)
	} else if err := p.awaitRemoval(ctx); err != nil {
		return nil, node.Attr{}, err
	}
	file, err := fs.store.Create(key, meta)
	if err != nil {
		return nil, node.Attr{}, err
	}
	defer fs.release(file)
	delete(fs.removals, prefix)
	store := func() error {
		if err := file.WriteAt(ctx, []byte(content), 0); err != nil {
			return err
		}
		return file.Commit(ctx)
	}
	err = fs.unlocked(func() error {
		if fs.needsFlag(meta) {
			return together(store, fs.locked(ctx, p.parent.flag))
		}
		return store()
	})
	if errors.Is(err, backend.ErrChanged) {
		err = syscall.EEXIST
	}
	if err != nil {
		return nil, node.Attr{}, err
	}
	if kind == syscall.S_IFDIR {
		fs.cache.AddedFolder(prefix)
	}
	child := p.add(file)
	child.target = content
	return child, child.attr(fs.o.valid()), nil
}
