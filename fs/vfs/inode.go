package vfs

import (
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/upload"
)

// inode is a folder, or one line of a file's versions. The mount's own changes
// continue the line; another client's start a new inode under the same number,
// so that the kernel never mixes the pages of two versions.
type inode struct {
	node.Base
	fs *FS
	// place is where the node is or, once it is detached, where it last was.
	place
	entry    cache.Entry // as last seen
	refs     uint64      // the kernel's
	unlinked bool        // removed or replaced through this mount
	doubted  bool        // a change to it failed, so the kernel may hold what the bucket does not

	// written and changed are the mtime and ctime that this mount's changes gave
	// it. They keep both from jumping when the bucket dates the object.
	written, changed time.Time
	unstamped        bool // its metadata lacks the time of the last write

	folder *folder    // nil for a file
	open   *openState // nil while it has no handle
	pages  pageState
	target string // of a symlink, once it has been read
}

// place is a name in a folder. The root's has no parent.
type place struct {
	parent *inode
	name   string
}

func (p place) key() string { return p.parent.folder.prefix + p.name }

// occupant is the node at p, if the kernel knows one.
func (p place) occupant() *inode { return p.parent.folder.children[p.name] }

type folder struct {
	prefix   string
	children map[string]*inode
	emptied  bool      // by another client, and the kernel has been told
	newest   time.Time // see Options.NewestDirMtime
	newestBy time.Time // when that expires
}

// Attach implements node.Node.
func (n *inode) Attach(kernel node.Kernel) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	n.fs.kernel = kernel
}

// Forget implements node.Node.
func (n *inode) Forget(refs uint64) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	n.refs -= refs
	n.collect()
}

// collect drops n, and then each folder above it, if nothing needs it.
func (n *inode) collect() {
	for ; n.parent != nil && n.refs == 0 && n.open == nil && (n.folder == nil || n.folder.children == nil); n = n.parent {
		n.detach()
	}
}

func (n *inode) attached() bool { return n.parent == nil || n.occupant() == n }

func (n *inode) attach(at place) {
	if at.parent.folder.children == nil {
		at.parent.folder.children = map[string]*inode{}
	}
	n.place, at.parent.folder.children[at.name] = at, n
	n.walk(func(below *inode) {
		if below.folder != nil {
			below.folder.prefix = below.key() + "/"
		}
	})
}

func (n *inode) detach() {
	if in := n.parent.folder; n.attached() {
		if delete(in.children, n.name); len(in.children) == 0 {
			in.children = nil // a map never gives memory back
		}
	}
}

// walk visits n and all below it, parents first.
func (n *inode) walk(visit func(*inode)) {
	visit(n)
	if n.folder != nil {
		for _, child := range n.folder.children {
			child.walk(visit)
		}
	}
}

// nodeAt returns the node of the file or folder that key stands for, if there is one.
func (fs *FS) nodeAt(key string) *inode {
	if key == fs.cache.RootMarkerKey() {
		return fs.root
	}
	path, inside := strings.CutPrefix(key, fs.o.Prefix)
	if !inside {
		return nil
	}
	n := fs.root
	for name := range strings.SplitSeq(strings.TrimSuffix(path, "/"), "/") {
		if n == nil || n.folder == nil {
			return nil
		}
		at := place{n, name}
		if n = fs.arriving[at]; n == nil {
			n = at.occupant()
		}
	}
	return n
}

// cached is what the bucket last said of a folder. Nodes do not hold it, so that
// a listing's memory does not wait for the kernel to forget the folder.
func (n *inode) cached() *cache.Folder { return n.fs.cache.Folder(n.folder.prefix) }

// object is the version of the file that e describes.
func (p place) object(e cache.Entry) backend.Object {
	e.Name = p.name
	return p.parent.cached().Object(e)
}

// touch notes a change to a folder's entries.
func (n *inode) touch() {
	n.written = time.Now()
	n.changed, n.folder.newestBy = n.written, time.Time{}
}

// edit returns the File through which to change the file at p, which e
// describes. The caller releases it.
func (p place) edit(e cache.Entry) *upload.File {
	if n := p.occupant(); n != nil && n.open != nil {
		file := n.share()
		file.Retain()
		return file
	}
	return p.latest(e)
}

// latest returns a File for the file at p, which e described a moment ago. If a
// change was pending then, it may have been confirmed since, with a new version.
func (p place) latest(e cache.Entry) *upload.File {
	store := p.parent.fs.store
	if file := store.Acquire(p.key()); file != nil {
		if file.Info().Dirty {
			return file
		}
		defer file.Release()
	}
	if known, _ := p.parent.cached().Peek(p.name); known.Kind == cache.File {
		e = known.Entry
	}
	return store.Edit(p.object(e))
}

// share has an open file's handles go through a File from now on, which follows
// the bytes wherever a write, a rename or a delete takes them.
func (n *inode) share() *upload.File {
	if n.open.file == nil {
		n.open.file = n.fs.store.Edit(n.object(n.entry))
	}
	return n.open.file
}
