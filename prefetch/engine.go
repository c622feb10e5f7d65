// Package prefetch reads objects ahead of their readers, within one memory budget.
//
// All readers of one version share an object, which holds pieces: buffers that
// a fetch is filling or has filled. A piece is freed as soon as it has been
// read, since keeping data is the job of the kernel's page cache. Cursors follow
// the reads, and decide what to fetch ahead of them.
package prefetch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/prefetch/disk"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// The default and the bounds of Options.
const (
	DefaultBlockSize = 8 * mib
	MinBlockSize     = 4 * kib
	MinMemory        = 8 * mib
)

// Options configures an Engine. The zero value gives the defaults.
type Options struct {
	BlockSize int64 // the largest request
	Memory    int64 // for the buffers of all readers together
	// DiskCacheSize, if positive, keeps that many downloaded bytes in DiskCacheDir.
	DiskCacheDir  string
	DiskCacheSize int64
	Log           *zap.Logger
}

// DefaultMemory is 512 MiB, or a quarter of the cgroup's limit if that is less.
func DefaultMemory() int64 {
	const usual = 512 * mib
	limit, err := memlimit.FromCgroup()
	if err != nil {
		return usual
	}
	return max(MinMemory, int64(min(usual, limit/4)))
}

// Stats counts bytes since the Engine was made.
type Stats struct {
	Fetched int64 `json:"fetched_bytes"` // downloaded
	Saved   int64 `json:"saved_bytes"`   // requested ahead of a reader, then read
	Wasted  int64 `json:"wasted_bytes"`  // downloaded, and dropped unread

	Memory      int64 `json:"memory_bytes"` // in buffers now, or promised to downloads
	MemoryLimit int64 `json:"memory_limit_bytes"`

	DiskHits int64 `json:"disk_cache_hit_bytes"` // read from the disk cache
	DiskUsed int64 `json:"disk_cache_bytes"`     // in the disk cache now
}

// Engine serves every reader of a process, from any number of buckets.
type Engine struct {
	blockSize int64
	log       *zap.Logger
	disk      *disk.Cache // nil without a disk cache

	ctx         context.Context // of every fetch
	stop        context.CancelFunc
	fetches     sync.WaitGroup
	expectSlots chan struct{}
	diskSlots   chan struct{}

	// mu guards the rest, and every object, piece, cursor and fetch. It is never
	// held while waiting or copying. The disk cache's own lock comes after it.
	mu      sync.Mutex
	objects map[identity]*object
	pool    *pool
	budget
	habits  habits
	stats   Stats
	janitor *time.Timer // nil while there is nothing to tidy
	closed  bool
}

// New returns an Engine, which the caller closes.
func New(o Options) (*Engine, error) {
	if o.Memory == 0 {
		o.Memory = DefaultMemory()
	}
	e := &Engine{
		blockSize:   cmp.Or(o.BlockSize, DefaultBlockSize),
		log:         cmp.Or(o.Log, zap.NewNop()),
		expectSlots: make(chan struct{}, maxExpectRequests),
		diskSlots:   make(chan struct{}, maxDiskWriters),
		objects:     map[identity]*object{},
		budget:      budget{limit: o.Memory},
	}
	if e.blockSize < MinBlockSize {
		return nil, fmt.Errorf("a block of %d bytes is too small: set --block-size to %s or more", e.blockSize, humanize.IBytes(MinBlockSize))
	}
	if e.limit < MinMemory {
		return nil, fmt.Errorf("%d bytes are too few to read with: set --memory to %s or more", e.limit, humanize.IBytes(MinMemory))
	}
	var err error
	if o.DiskCacheSize > 0 {
		if e.disk, err = disk.Open(o.DiskCacheDir, o.DiskCacheSize, e.log); err != nil {
			e.log.Warn("reading without the disk cache", zap.Error(err))
		}
	}
	if e.pool, err = newPool(e.limit); err != nil {
		return nil, fmt.Errorf("reserve %s for reading: %w; lower --memory", humanize.IBytes(uint64(e.limit)), err)
	}
	e.ctx, e.stop = context.WithCancel(context.Background())
	return e, nil
}

// Close ends every download, and waits for the disk cache's writes. Slices that
// Read has lent stay valid until they are given back.
func (e *Engine) Close() error {
	e.mu.Lock()
	e.closed = true
	for _, o := range e.objects {
		o.discard()
	}
	if e.janitor != nil {
		e.janitor.Stop()
	}
	e.memoryFreed()
	e.mu.Unlock()

	e.stop()
	e.fetches.Wait()
	return nil
}

// Stats returns the current figures.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats := e.stats
	stats.Memory, stats.MemoryLimit = e.used, e.limit
	if e.disk != nil {
		stats.DiskUsed = e.disk.Used()
	}
	return stats
}

// Open returns a reader of that version of obj. It sends no request.
func (e *Engine) Open(b backend.Backend, obj backend.Object) *Reader {
	id := identify(b, obj)
	e.mu.Lock()
	defer e.mu.Unlock()
	o := e.object(b, obj.Key, id)
	o.handles++
	r := &Reader{o: o, expected: o.expectation != nil}
	o.endExpectation()
	return r
}

var errClosed = fmt.Errorf("read: %w", os.ErrClosed)

// await waits for ready with mu released.
func (e *Engine) await(ctx context.Context, ready <-chan struct{}) error {
	e.mu.Unlock()
	defer e.mu.Lock()
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
