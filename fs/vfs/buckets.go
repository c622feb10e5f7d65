package vfs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/fs/node"
)

// Buckets shows every bucket of an account as a folder. A bucket's tree is made
// when it is first looked up.
type Buckets struct {
	node.Base
	account backend.Account
	open    func(name string) (*FS, error)
	o       Options
	attr    node.Attr

	mu       sync.Mutex // never held across a request
	kernel   node.Kernel
	names    []string
	listedAt time.Time
	trees    map[string]*FS
}

// NewBuckets takes the TTL and the folders' defaults from o.
func NewBuckets(account backend.Account, open func(name string) (*FS, error), o Options) *Buckets {
	return &Buckets{
		account: account, open: open, o: o, kernel: unmounted{}, trees: map[string]*FS{},
		attr: node.Attr{
			Ino: node.NextIno(), Mode: syscall.S_IFDIR | o.DirMode, UID: o.UID, GID: o.GID,
			Size: folderSize, Mtime: time.Now(), Valid: maxValid,
		},
	}
}

// Root is the mounted folder.
func (b *Buckets) Root() node.Node { return b }

// Attr implements node.Node.
func (b *Buckets) Attr(context.Context) (node.Attr, error) { return b.attr, nil }

// Attach implements node.Node.
func (b *Buckets) Attach(kernel node.Kernel) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kernel = kernel
	for _, fs := range b.trees {
		fs.root.Attach(kernel)
	}
}

func (b *Buckets) list(ctx context.Context) ([]string, error) {
	b.mu.Lock()
	names, fresh := b.names, time.Since(b.listedAt) < b.o.TTL
	b.mu.Unlock()
	if fresh {
		return names, nil
	}
	asked := time.Now()
	names, err := b.account.Buckets(ctx)
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.names, b.listedAt = names, asked
	}
	return names, err
}

// Check lists the buckets.
func (b *Buckets) Check(ctx context.Context) error {
	_, err := b.list(ctx)
	return err
}

// exists asks the bucket itself only if the account cannot be listed: a name that
// a tool probes for, such as "objects", may be a stranger's public bucket.
func (b *Buckets) exists(ctx context.Context, name string) (bool, error) {
	names, err := b.list(ctx)
	if err == nil || backend.Retryable(err) || ctx.Err() != nil {
		return slices.Contains(names, name), err
	}
	_, err = b.account.Bucket(name).List(ctx, backend.Query{Shallow: true, Limit: 1})
	if errors.Is(err, backend.ErrNoBucket) || errors.Is(err, backend.ErrInvalid) {
		return false, nil
	}
	return err == nil, err
}

// Resume opens a bucket now, so that what its state folder holds is finished.
func (b *Buckets) Resume(name string) error {
	_, err := b.tree(name)
	return err
}

func (b *Buckets) tree(name string) (*FS, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if fs := b.trees[name]; fs != nil {
		return fs, nil
	}
	fs, err := b.open(name)
	if err == nil {
		fs.root.Attach(b.kernel)
		b.trees[name] = fs
	}
	return fs, err
}

// Trees returns the buckets that are open, by name.
func (b *Buckets) Trees() map[string]*FS {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.trees)
}

// Lookup implements node.Folder.
func (b *Buckets) Lookup(ctx context.Context, name string) (node.Node, node.Attr, error) {
	fs := b.Trees()[name]
	if fs == nil {
		exists, err := b.exists(ctx, name)
		if err != nil {
			return nil, node.Attr{}, err
		} else if !exists {
			return nil, node.Attr{Valid: b.o.valid()}, syscall.ENOENT
		}
		if fs, err = b.tree(name); err != nil {
			return nil, node.Attr{}, err
		}
		if err := fs.readRootMarker(ctx); err != nil {
			return nil, node.Attr{}, err
		}
	}
	attr, err := fs.root.Attr(ctx)
	return fs.root, attr, err
}

// OpenDir implements node.Folder.
func (b *Buckets) OpenDir(ctx context.Context) (node.DirReader, error) {
	names, err := b.list(ctx)
	trees := b.Trees()
	entries := make([]node.DirEntry, len(names))
	for i, name := range names {
		entries[i] = node.DirEntry{Name: name, Type: syscall.S_IFDIR}
		if fs := trees[name]; fs != nil {
			entries[i].Ino = fs.rootIno
		}
	}
	return node.Entries(entries), err
}

// Drain waits until every bucket has its changes.
func (b *Buckets) Drain(ctx context.Context) (err error) {
	for _, fs := range b.Trees() {
		err = errors.Join(err, fs.Drain(ctx))
	}
	return err
}

// Close stops at once.
func (b *Buckets) Close() (err error) {
	for _, fs := range b.Trees() {
		err = errors.Join(err, fs.Close())
	}
	return err
}

// Stats sums up the open buckets. Keys start with their bucket's name.
func (b *Buckets) Stats() (all Stats) {
	trees := b.Trees()
	for _, name := range slices.Sorted(maps.Keys(trees)) {
		stats := trees[name].Stats()
		all.Cache.Hits += stats.Cache.Hits
		all.Cache.Misses += stats.Cache.Misses
		for _, p := range stats.Upload.Pending {
			p.Key = name + "/" + p.Key
			all.Upload.Pending = append(all.Upload.Pending, p)
		}
		for _, f := range stats.Upload.Failures {
			f.Key = name + "/" + f.Key
			all.Upload.Failures = append(all.Upload.Failures, f)
		}
		for _, k := range stats.Upload.Kept {
			k.Key = name + "/" + k.Key
			all.Upload.Kept = append(all.Upload.Kept, k)
		}
	}
	return all
}
