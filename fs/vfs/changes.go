package vfs

import (
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/upload"
)

// stored, removed and failed hear from upload, and take fs.mu themselves. It makes
// the step from a pending change to a cached fact invisible to see.

func (fs *FS) stored(obj backend.Object) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	prefix, _ := cache.Split(obj.Key)
	e, ino := cache.EntryOf(prefix, obj, obj.Complete || fs.traits.ListsMetadata), uint64(0)
	if n := fs.nodeAt(obj.Key); n != nil && n.entry.Kind == e.Kind {
		n.adopt(e)
		if n.folder != nil && fs.store != nil { // whose new entries inherit from it with no lookup
			if later, presence := fs.store.Pending(obj.Key); presence == upload.Present && later.Meta != nil {
				n.follow(entryOf(later))
			}
		}
		n.doubted, ino = false, n.entry.Ino
	}
	fs.cache.Stored(obj, ino)
}

func (fs *FS) removed(key string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.cache.Removed(key)
}

func (fs *FS) failed(key string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n := fs.nodeAt(key); n != nil {
		n.doubt()
	}
	fs.invalidate(key)
}

// doubt notes that a change to n may not be in the bucket.
func (n *inode) doubt() {
	n.doubted = true
	n.pages.distrust()
	if n.fs.kernel.InvalidateAttr(n); n.folder == nil {
		n.fs.kernel.InvalidateName(n.parent, n.name)
	}
}

// Changed drops what is known of key, here and in the kernel. It is a hint that
// another client wrote or deleted it.
func (fs *FS) Changed(key string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.invalidate(key)
}

func (fs *FS) invalidate(key string) {
	fs.cache.Changed(key)
	path, inside := strings.CutPrefix(key, fs.o.Prefix)
	if !inside || path == "" {
		return
	}
	dir := fs.root
	for name := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSuffix(path, posix.HadoopSuffix), "/"), "/") {
		child := dir.folder.children[name]
		if child != nil {
			fs.kernel.InvalidateAttr(child)
		}
		// A folder's name stays: dropping it would unmount whatever is mounted below.
		if child == nil || child.folder == nil {
			fs.kernel.InvalidateName(dir, name)
			return
		}
		dir = child
	}
}

// SetTTL changes how long the bucket's answers hold, and voids those so far.
func (fs *FS) SetTTL(ttl time.Duration) { fs.cache.SetTTL(ttl) }
