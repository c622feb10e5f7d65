package vfs

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/fs/node"
)

// pass is one reading of a folder: the bucket's listing, corrected by the mount's
// unconfirmed changes. Its methods take fs.mu themselves.
type pass struct {
	dir     *inode
	cached  *cache.Folder
	listing *cache.Reader
	local   map[string]bool // names that those changes bear on, and that have not come up yet
	tail    []string        // those of them that the listing lacked
}

func (n *inode) read() *pass {
	p := &pass{dir: n, cached: n.cached()}
	p.listing = p.cached.Read()
	if n.fs.store == nil {
		return p
	}
	present, keys := n.fs.store.PendingIn(n.folder.prefix)
	for _, info := range present {
		keys = append(keys, info.Key)
	}
	p.local = map[string]bool{}
	for _, key := range slices.AppendSeq(keys, maps.Keys(n.fs.removals)) {
		path, inside := strings.CutPrefix(key, n.folder.prefix)
		if name, _, _ := strings.Cut(path, "/"); inside && cache.IsName(name) {
			p.local[name] = true
		}
	}
	return p
}

// next returns io.EOF after the last entry.
func (p *pass) next(ctx context.Context) (cache.Entry, error) {
	for {
		e, err := p.listing.Next(ctx)
		if errors.Is(err, io.EOF) && len(p.local) > 0 {
			if p.tail == nil {
				p.tail = slices.Sorted(maps.Keys(p.local))
			}
			e.Name, p.tail, err = p.tail[0], p.tail[1:], nil
		}
		if err != nil || !p.local[e.Name] {
			return e, err
		}
		delete(p.local, e.Name)
		p.dir.fs.mu.Lock()
		s, _ := place{p.dir, e.Name}.see(p.cached)
		p.dir.fs.mu.Unlock()
		if s.Kind != cache.Missing {
			return s.Entry, nil
		}
	}
}

func (p *pass) Close() { p.listing.Close() }

// dirReader lists nothing until it is read: programs also open folders to sync
// them, or to name files relative to them.
type dirReader struct {
	dir  *inode
	pass *pass
}

// OpenDir implements node.Folder.
func (n *inode) OpenDir(context.Context) (node.DirReader, error) {
	if n.folder == nil {
		return nil, syscall.ENOTDIR
	}
	return &dirReader{dir: n}, nil
}

func (r *dirReader) start(ctx context.Context) error {
	fs := r.dir.fs
	fs.mu.Lock()
	defer fs.mu.Unlock()
	claim, err := fs.claim(ctx, shared, place{parent: r.dir})
	if err != nil {
		return err
	}
	claim.end()
	if r.dir.unlinked {
		return io.EOF
	}
	r.pass = r.dir.read()
	return nil
}

func (r *dirReader) Next(ctx context.Context) (node.DirEntry, error) {
	fs := r.dir.fs
	if r.pass == nil {
		if err := r.start(ctx); err != nil {
			return node.DirEntry{}, err
		}
		fs.ahead.Listed(r.pass.cached.Prefix())
	}
	e, err := r.pass.next(ctx)
	if err != nil {
		return node.DirEntry{}, err
	}
	entry := node.DirEntry{Name: e.Name, Ino: e.Ino, Type: typeOf(e)}
	if e.Kind == cache.File && r.pass.cached.MayHaveAttrs(e) {
		entry.Type = 0 // it may be a symlink
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if known := r.dir.folder.children[e.Name]; known != nil && known.entry.Kind == e.Kind {
		entry.Ino = known.entry.Ino
	} else if entry.Ino == 0 {
		entry.Ino = node.NextIno()
	}
	return entry, nil
}

func (r *dirReader) Ready() bool { return r.pass != nil && r.pass.listing.Ready() }

func (r *dirReader) Close() {
	if r.pass != nil {
		r.pass.Close()
	}
}

// SyncDir implements node.Folder.
func (n *inode) SyncDir(ctx context.Context) error {
	if n.fs.store == nil {
		return nil
	}
	n.fs.mu.Lock()
	prefix := n.folder.prefix
	n.fs.mu.Unlock()
	return n.fs.store.SyncFolder(ctx, prefix)
}
