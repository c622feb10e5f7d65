// Package node is the contract between the FUSE adapter and the trees that it
// serves: buckets, topics and event tables. It has no FUSE types, so every tree
// can be tested unmounted.
//
// An error that is a bare syscall.Errno is an ordinary answer. Any other is
// logged, and its errno comes from the Errno or the backend kind that it wraps.
// A context ends when its caller is interrupted for good, as by Ctrl-C, and
// must not be used once the method has returned.
package node

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

// Node is a file, folder or symlink. Embed Base, which refuses everything, and
// override what applies. The kernel keeps cached pages with a Node, so return
// the same Node for the same content, and a new one for different content.
type Node interface {
	// Link is the adapter's record of this node.
	Link() *Link
	// Attach is called on the root once it is mounted.
	Attach(Kernel)
	// Forget gives back n references. Every Node that a method below returns
	// counts as one.
	Forget(n uint64)

	Attr(ctx context.Context) (Attr, error)
	SetAttr(ctx context.Context, c Change) (Attr, error)

	Xattr(ctx context.Context, name string) ([]byte, error)
	XattrNames(ctx context.Context) ([]string, error)
	// SetXattr takes setxattr(2)'s flags.
	SetXattr(ctx context.Context, name string, value []byte, flags int) error
	RemoveXattr(ctx context.Context, name string) error

	// Open takes open(2)'s flags, and does the truncating for O_TRUNC. On ESTALE
	// the kernel looks the name up again and retries once.
	Open(ctx context.Context, flags int) (Handle, error)
	Readlink(ctx context.Context) (string, error)

	Folder
}

// Folder is the part of Node that concerns the names inside it.
type Folder interface {
	// Lookup may set Attr.Valid beside ENOENT, to let the kernel remember that.
	Lookup(ctx context.Context, name string) (Node, Attr, error)
	// Peek is Lookup for a name that was just listed. It returns nil rather than wait.
	Peek(name string) (Node, Attr)
	OpenDir(ctx context.Context) (DirReader, error)
	SyncDir(ctx context.Context) error

	Create(ctx context.Context, name string, flags int, as Creator) (Node, Attr, Handle, error)
	Mkdir(ctx context.Context, name string, as Creator) (Node, Attr, error)
	Symlink(ctx context.Context, name, target string, as Creator) (Node, Attr, error)
	Unlink(ctx context.Context, name string) error
	Rmdir(ctx context.Context, name string) error
	// Rename's destination may be wrapped (see Unwrap), or belong to another tree.
	Rename(ctx context.Context, name string, to Node, newName string, noReplace bool) error
}

// Attr is what stat(2) shows.
type Attr struct {
	Ino      uint64 // from NextIno
	Mode     uint32 // with the S_IFMT bits
	UID, GID uint32
	Size     int64
	Mtime    time.Time
	// Atime and Ctime are shown as Mtime when zero.
	Atime, Ctime time.Time
	Unlinked     bool
	// Valid is how long the kernel may answer from this without asking again.
	Valid time.Duration
}

// Change holds the attributes to set; nil leaves one alone.
type Change struct {
	Mode, UID, GID *uint32
	Size           *int64
	Atime, Mtime   *time.Time
	// ByHandle says that the change came through an open file, as ftruncate's does.
	ByHandle bool
	// Now says that the caller asked for the present, not for times of its own.
	Now bool
}

// Creator is the owner and the permissions, after umask, of a new node.
type Creator struct{ Mode, UID, GID uint32 }

// DirEntry is one name in a folder.
type DirEntry struct {
	Name string
	Ino  uint64
	Type uint32 // the S_IFMT bits, or 0 if they would cost a request
}

// DirReader is one pass over a folder, without "." and "..".
type DirReader interface {
	// Next returns io.EOF after the last entry.
	Next(ctx context.Context) (DirEntry, error)
	// Ready reports whether Next would return without waiting.
	Ready() bool
	Close()
}

// Handle is an open file. Embed BaseHandle and override what applies.
type Handle interface {
	Caching() Caching
	// Read returns len(dest) bytes, in dest or in buffers of its own. Unless the
	// handle is Direct, the kernel takes fewer for the file's end.
	Read(ctx context.Context, dest []byte, off int64) (Data, error)
	// Write takes all of p or fails, and must not keep p.
	Write(ctx context.Context, p []byte, off int64) error
	// Allocate takes fallocate(2)'s mode.
	Allocate(ctx context.Context, mode uint32, off, n int64) error
	// CopyFrom is copy_file_range(2). On ENOTSUP the kernel copies by itself.
	CopyFrom(ctx context.Context, src Handle, srcOff, off, n int64) (int64, error)
	// Flush is a close(2) of one descriptor. stillOpen, which is costly, reports
	// whether the opener verifiably has another that can write to the file.
	Flush(ctx context.Context, stillOpen func() bool) error
	Sync(ctx context.Context) error
	// Release follows the last close. Nobody hears of its failure.
	Release()
}

// Caching is how the kernel treats the pages of an open file.
type Caching uint8

// The ways of caching.
const (
	DropPages Caching = iota // cache pages, starting afresh
	KeepPages                // cache pages, and trust those of earlier opens
	Direct                   // pass every read and write through, whatever the size
)

// Data is the answer to a read. Done, if set, is called once the kernel has it.
type Data struct {
	Slices [][]byte
	Done   func()
}

// Take returns a copy of the bytes, and finishes with d.
func (d Data) Take() []byte {
	if d.Done != nil {
		defer d.Done()
	}
	return slices.Concat(d.Slices...)
}

// Kernel drops what the kernel has cached.
type Kernel interface {
	// DropPages waits for reads of the range, so call it with no lock held, and
	// from no request but a Direct write.
	DropPages(n Node, off, length int64)
	// The rest return at once and take effect soon after, so they are safe anywhere.
	InvalidateName(parent Node, name string)
	InvalidateAttr(n Node)
}

// Link belongs to the adapter.
type Link struct{ ID uint64 }

var lastIno atomic.Uint64

// NextIno returns an inode number that is larger than all before it.
func NextIno() uint64 { return lastIno.Add(1) }

// Unwrap returns the node inside any wrappers. A wrapper embeds a Node,
// overrides some of it, and has a method Unwrap that returns it.
func Unwrap(n Node) Node {
	for {
		wrapper, ok := n.(interface{ Unwrap() Node })
		if !ok {
			return n
		}
		n = wrapper.Unwrap()
	}
}
