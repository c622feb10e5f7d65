// Package vfs holds the rules that make a bucket a file tree. A name is what the
// mount's unconfirmed changes (package upload) say it is, and otherwise what the
// bucket last said (package cache). It has no FUSE types.
package vfs

import (
	"cmp"
	"context"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/fs/vfs/ahead"
	"github.com/objmount/objmount/prefetch"
	"github.com/objmount/objmount/upload"
)

// Options describe one mounted bucket.
type Options struct {
	Backend backend.Backend
	// Prefix is empty, or ends in a slash.
	Prefix string
	Engine *prefetch.Engine
	// State keeps changes until the bucket has them. Without it the tree is read-only.
	State     *upload.State
	WriteBack bool
	// PartSize is upload's default unless set.
	PartSize int64
	TTL      time.Duration

	// The owner and permissions of whatever does not store its own.
	UID, GID          uint32
	FileMode, DirMode uint32
	Attributes        cache.AttrPolicy
	// NewestDirMtime gives a folder the mtime of its newest file, at the cost of listing it.
	NewestDirMtime bool

	Log *zap.Logger
}

// Stats is what status shows of a bucket.
type Stats struct {
	Cache  cache.Stats
	Upload upload.Stats
}

// FS is a bucket, or a prefix of one, as a tree of nodes.
type FS struct {
	o       Options
	traits  backend.Traits
	cache   *cache.Cache
	store   *upload.Store // nil if read-only
	ahead   *ahead.Predictor
	root    *inode
	rootIno uint64
	mounted time.Time

	ctx  context.Context // of work that outlives its call
	stop context.CancelFunc

	// mu guards every inode and handle, and all below. It comes before the locks
	// of cache, upload and prefetch, and is released around every wait: see
	// unlocked. Unexported methods expect it held unless they say otherwise.
	mu     sync.Mutex
	kernel node.Kernel
	claims []*claim
	// arriving holds the nodes that are being renamed, by their destination.
	arriving map[place]*inode
	// removals holds the folders, by prefix, whose deletes the bucket has yet to confirm.
	removals map[string]*removal
}

// New sends no request of its own, but resumes what the state folder holds.
func New(o Options) (*FS, error) {
	o.Log = cmp.Or(o.Log, zap.NewNop())
	fs := &FS{
		o: o, traits: o.Backend.Traits(), rootIno: node.NextIno(), mounted: time.Now(), kernel: unmounted{},
		arriving: map[place]*inode{}, removals: map[string]*removal{},
	}
	fs.root = &inode{fs: fs, entry: cache.Entry{Kind: cache.Subfolder, Ino: fs.rootIno}, folder: &folder{prefix: o.Prefix}}
	var err error
	fs.cache, err = cache.New(o.Backend, cache.Options{Prefix: o.Prefix, TTL: o.TTL, Attributes: o.Attributes, NextIno: node.NextIno, Log: o.Log})
	if err != nil {
		return nil, err
	}
	if o.State != nil {
		store, err := upload.New(o.State, o.Backend, upload.Options{
			Prefix: o.Prefix, WriteBack: o.WriteBack, PartSize: o.PartSize, Log: o.Log,
			Stored: fs.stored, Removed: fs.removed, Failed: fs.failed,
		})
		if err != nil {
			fs.cache.Close()
			return nil, err
		}
		fs.mu.Lock() // resumed changes are reporting already
		fs.store = store
		fs.mu.Unlock()
	}
	fs.ctx, fs.stop = context.WithCancel(context.Background())
	fs.ahead = ahead.New(ahead.Options{Cache: fs.cache, Engine: o.Engine, Backend: o.Backend, Prefix: o.Prefix, Served: fs.served, Log: o.Log})
	return fs, nil
}

// Root is the mounted folder.
func (fs *FS) Root() node.Node { return fs.root }

// Check reads the root's attributes and first entries. Call it before mounting:
// the root's stat never waits for the bucket, so that a mount can be seen and
// unmounted during an outage.
func (fs *FS) Check(ctx context.Context) error {
	cached := fs.cache.Folder(fs.o.Prefix)
	return together(func() error { return cached.Warm(ctx) }, func() error { return fs.readRootMarker(ctx) })
}

// readRootMarker takes fs.mu itself.
func (fs *FS) readRootMarker(ctx context.Context) error {
	marker, err := fs.cache.Folder(fs.o.Prefix).Marker(ctx)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if err == nil && fs.root.entry.Version == "" {
		fs.root.adopt(cache.EntryOf("", marker, true))
	}
	return err
}

// Drain waits until the bucket has every change: see upload.Store.Drain.
func (fs *FS) Drain(ctx context.Context) error {
	if fs.store == nil {
		return nil
	}
	return fs.store.Drain(ctx)
}

// Close stops at once. What is unfinished stays in the state folder.
func (fs *FS) Close() (err error) {
	fs.stop()
	fs.ahead.Close()
	if fs.store != nil {
		err = fs.store.Close()
	}
	fs.cache.Close()
	return err
}

// Stats sends no request.
func (fs *FS) Stats() Stats {
	stats := Stats{Cache: fs.cache.Stats()}
	if fs.store != nil {
		stats.Upload = fs.store.Stats()
	}
	return stats
}

func (fs *FS) checkWritable() error {
	if fs.store == nil {
		return syscall.EROFS
	}
	return nil
}

// unlocked runs wait without fs.mu. Afterwards, only what a claim covers is as it was.
func (fs *FS) unlocked(wait func() error) error {
	fs.mu.Unlock()
	defer fs.mu.Lock()
	return wait()
}

// release drops a reference without fs.mu, since the last one may set bytes aside.
func (fs *FS) release(file *upload.File) {
	fs.mu.Unlock()
	defer fs.mu.Lock()
	file.Release()
}

// together runs both in one round trip's time. first's failure is the one to report.
func together(first, second func() error) error {
	done := make(chan error, 1)
	go func() { done <- second() }()
	return cmp.Or(first(), <-done)
}

// locked turns a method that expects fs.mu into one for together.
func (fs *FS) locked(ctx context.Context, do func(context.Context) error) func() error {
	return func() error {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		return do(ctx)
	}
}

// unmounted is the kernel of a tree that none serves.
type unmounted struct{}

func (unmounted) InvalidateName(node.Node, string)  {}
func (unmounted) InvalidateAttr(node.Node)          {}
func (unmounted) DropPages(node.Node, int64, int64) {}
