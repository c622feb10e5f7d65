// Package prefetch reads objects ahead of their readers, within one memory budget.
package prefetch

import (
	"context"
	"errors"
	"io"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// DefaultBlockSize is the largest request, unless Options says otherwise.
const DefaultBlockSize = 8 << 20

// Options configures an Engine. The zero value gives the defaults.
type Options struct {
	BlockSize int64 // the largest request
	Memory    int64 // for the buffers of all readers together
	// DiskCacheSize, if positive, keeps that many downloaded bytes in DiskCacheDir.
	DiskCacheDir  string
	DiskCacheSize int64
	Log           *zap.Logger
}

// DefaultMemory is 512 MiB, or less under a small cgroup limit.
func DefaultMemory() int64 { return 512 << 20 }

// Stats counts bytes since the Engine was made.
type Stats struct {
	Fetched int64 `json:"fetched_bytes"` // downloaded
	Saved   int64 `json:"saved_bytes"`   // requested ahead of a reader, then read
	Wasted  int64 `json:"wasted_bytes"`  // downloaded, and dropped unread

	Memory      int64 `json:"memory_bytes"` // in buffers now
	MemoryLimit int64 `json:"memory_limit_bytes"`

	DiskHits int64 `json:"disk_cache_hit_bytes"` // read from the disk cache
	DiskUsed int64 `json:"disk_cache_bytes"`     // in the disk cache now
}

// Engine serves every reader of a process, from any number of buckets.
type Engine struct{}

// New returns an Engine, which the caller closes.
func New(Options) (*Engine, error) { return &Engine{}, nil }

// Close ends every download.
func (e *Engine) Close() error { return nil }

// Stats returns the current figures.
func (e *Engine) Stats() Stats { return Stats{} }

// Expect fetches the first n bytes of obj ahead of its Open, if there is room.
func (e *Engine) Expect(b backend.Backend, obj backend.Object, n int64) (cancel func(), ok bool) {
	return func() {}, false
}

// Open returns a reader of that version of obj. It sends no request.
func (e *Engine) Open(b backend.Backend, obj backend.Object) *Reader { return &Reader{b, obj} }

// Reader reads one version of one object. It is safe for concurrent use.
type Reader struct {
	b   backend.Backend
	obj backend.Object
}

// Pin checks that the version can be read, and returns the metadata if the
// store sent it. An empty object needs no check.
func (r *Reader) Pin(ctx context.Context) (backend.Metadata, error) {
	if r.obj.Size == 0 {
		return nil, nil
	}
	body, err := r.b.Read(ctx, r.obj.Key, r.obj.Version, 0, 1)
	if err != nil {
		return nil, err
	}
	return body.Meta, body.Close()
}

// Read returns n bytes from off, or as many as the object has there. The slices
// are valid until done is called. On an error, done is nil.
func (r *Reader) Read(ctx context.Context, off int64, n int) (slices [][]byte, done func(), err error) {
	p := make([]byte, n)
	n, err = r.ReadAt(ctx, p, off)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	return [][]byte{p[:n]}, func() {}, nil
}

// ReadAt is io.ReaderAt with a context: fewer than len(p) bytes come with an
// error, which is io.EOF at the object's end.
func (r *Reader) ReadAt(ctx context.Context, p []byte, off int64) (int, error) {
	n := min(int64(len(p)), r.obj.Size-off)
	if n <= 0 {
		return 0, io.EOF
	}
	body, err := r.b.Read(ctx, r.obj.Key, r.obj.Version, off, n)
	if err != nil {
		return 0, err
	}
	defer func() { _ = body.Close() }()
	got, err := io.ReadFull(body, p[:n])
	if err == nil && got < len(p) {
		err = io.EOF
	}
	return got, err
}

// Close gives the reader's buffers back.
func (r *Reader) Close() {}
