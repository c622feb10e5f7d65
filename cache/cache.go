// Package cache remembers what a bucket's folders hold, for a limited time.
//
// Every fact is dated by when its request was sent, or by when the bucket
// confirmed our own change, and the newest fact about a name wins. So a listing
// that was in flight during a change cannot undo it.
package cache

import (
	"context"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/dgraph-io/ristretto/v2"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/objmount/objmount/backend"
)

const (
	maxEntries = 2_000_000 // kept for folders that nobody is using
	hugeFolder = 50_000    // entries
	// An expired listing still knows inode numbers, attributes and the order of
	// names, so it lingers; a huge one gives its memory back sooner.
	linger     = 10 * time.Minute
	hugeLinger = 5 * time.Second
)

// Options configure a Cache.
type Options struct {
	// Prefix is the mounted folder, whose reserved folder is hidden.
	Prefix     string
	TTL        time.Duration
	Attributes AttrPolicy
	// NextIno numbers entries as they are first seen, so in listing order.
	NextIno func() uint64
	Log     *zap.Logger
}

// Stats counts the lookups and listings that needed no request, and the others.
type Stats struct {
	Hits   int64 `json:"hits"`
	Misses int64 `json:"misses"`
}

// instant is a time on the monotonic clock, from the cache's start. Zero is never.
type instant = time.Duration

// Cache is safe for concurrent use. A Folder's mu is taken before the Cache's.
type Cache struct {
	Options
	bucket backend.Backend
	traits backend.Traits

	ctx     context.Context // of requests, which callers share and so cannot cancel
	stop    context.CancelFunc
	flights singleflight.Group

	epoch        time.Time
	latest       atomic.Int64
	ttl, floor   atomic.Int64 // facts older than floor are void
	hits, misses atomic.Int64

	// folders finds every Folder that anything still refers to, so a change always
	// reaches the one that a request in flight will fill. ristretto, which may drop
	// or delay any entry, only decides how long unused ones live.
	mu       sync.Mutex
	folders  map[string]weak.Pointer[Folder]
	retained *ristretto.Cache[string, *Folder]
	pinned   map[*Folder]bool // see pinChanges
	pinners  int

	omitsFolders atomic.Bool // deep pages are of no use in this bucket

	complete completeObjects
	attrs    attrState
}

// New sends no request.
func New(bucket backend.Backend, o Options) (*Cache, error) {
	retained, err := ristretto.NewCache(&ristretto.Config[string, *Folder]{
		NumCounters: 1 << 18, MaxCost: maxEntries, BufferItems: 64, IgnoreInternalCost: true,
		OnEvict: func(item *ristretto.Item[*Folder]) {
			if item.Cost >= hugeFolder {
				time.AfterFunc(time.Second, debug.FreeOSMemory) // an idle process rarely collects
			}
		},
	})
	if err != nil {
		return nil, err
	}
	c := &Cache{
		Options: o, bucket: bucket, traits: bucket.Traits(), epoch: time.Now().Add(-1),
		folders: map[string]weak.Pointer[Folder]{}, retained: retained,
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.attrs.slots = make(chan struct{}, describeParallelism)
	c.ttl.Store(int64(o.TTL))
	c.floor.Store(1)
	return c, nil
}

// Close ends the requests in flight.
func (c *Cache) Close() {
	c.stop()
	c.mu.Lock()
	retained := c.retained
	c.retained = nil
	c.mu.Unlock()
	retained.Close()
}

// Stats may be called at any time.
func (c *Cache) Stats() Stats { return Stats{c.hits.Load(), c.misses.Load()} }

// SetTTL changes the TTL, and voids all that was learnt under the old one.
func (c *Cache) SetTTL(ttl time.Duration) {
	c.floor.Store(int64(c.now()))
	c.ttl.Store(int64(ttl))
}

// now never returns the same instant twice.
func (c *Cache) now() instant {
	for {
		last := c.latest.Load()
		if next := max(int64(time.Since(c.epoch)), last+1); c.latest.CompareAndSwap(last, next) {
			return instant(next)
		}
	}
}

// Folder returns the record of the folder with that prefix, whether or not the
// folder exists. What it learns is kept at least while the caller holds it.
func (c *Cache) Folder(prefix string) *Folder {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.folders[prefix].Value()
	if f == nil {
		f = &Folder{cache: c, prefix: strings.Clone(prefix)}
		c.folders[f.prefix] = weak.Make(f)
		runtime.AddCleanup(f, c.unindex, f.prefix)
	}
	return f
}

func (c *Cache) unindex(prefix string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.folders[prefix].Value() == nil {
		delete(c.folders, prefix)
	}
}

func (c *Cache) retain(f *Folder, entries int) {
	const overhead = 8 // of a Folder, in entries
	keep := linger
	if entries >= hugeFolder {
		keep = hugeLinger
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retained.SetWithTTL(f.prefix, f, int64(min(entries+overhead, maxEntries/2)), time.Duration(c.ttl.Load())+keep)
}

// share runs fetch once for all who ask for name at a time. ctx ends only the wait.
func (c *Cache) share(ctx context.Context, name string, fetch func() error) error {
	select {
	case result := <-c.flights.DoChan(name, func() (any, error) { return nil, fetch() }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Split returns the prefix of the folder that holds key, and the name in it.
// A key that ends in a slash names a folder.
func Split(key string) (prefix, name string) {
	key = strings.TrimSuffix(key, "/")
	cut := strings.LastIndexByte(key, '/') + 1
	return key[:cut], key[cut:]
}
