// Package ahead predicts the folders and files that programs will ask for next,
// and fetches them early.
package ahead

import (
	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/prefetch"
)

// Options configure a Predictor.
type Options struct {
	Cache  *cache.Cache
	Engine *prefetch.Engine
	// Backend is the one that files are opened with in Engine.
	Backend backend.Backend
	// Prefix is the mounted folder. Nothing outside it is fetched.
	Prefix string
	// Served reports whether the kernel already holds that version's pages.
	Served func(key string, v backend.Version) bool
	Log    *zap.Logger
}

// Predictor is safe for concurrent use. No method waits for the bucket.
type Predictor struct{ Options }

// New sends no request.
func New(o Options) *Predictor { return &Predictor{o} }

// Listed notes that a program began to read the folder with that prefix.
func (p *Predictor) Listed(prefix string) {}

// Opened notes that a program is opening a file to read it.
func (p *Predictor) Opened(key string, size int64) {}

// Closed notes how many bytes were read through a handle.
func (p *Predictor) Closed(key string, size, read int64) {}

// Close drops what was fetched and not yet asked for.
func (p *Predictor) Close() {}
