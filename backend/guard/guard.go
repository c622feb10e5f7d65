// Package guard makes up for S3-compatible stores that ignore or refuse the
// conditions on a write. It finds out which they honour, and checks the others
// itself just before writing. That leaves a rival one round trip to go unseen.
package guard

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// Options say where the probe may work.
type Options struct {
	// Scratch is a prefix under which nobody else uses names that start with "probe".
	Scratch string
	// Note is a local file that exists while the probe's objects may, so that they
	// are deleted even after a crash.
	Note string
	Log  *zap.Logger
}

// Guard is a Backend whose conditions hold. It goes under the retry layer, so
// that every attempt is checked.
type Guard struct {
	backend.Backend
	Options

	trusted    atomic.Pointer[trust] // nil until a probe has its answers
	early      atomic.Int64          // the writes that came before that
	firstProbe context.Context       // done when the first probe ends, however it does
	endFirst   func()

	working   sync.Mutex // held by whoever probes or sweeps
	nextProbe time.Time
}

// New sends nothing, unless a crash has left objects to delete. The first write
// starts the probe.
func New(b backend.Backend, o Options) *Guard {
	g := &Guard{Backend: b, Options: o}
	g.firstProbe, g.endFirst = context.WithCancel(context.Background())
	if _, err := os.Stat(o.Note); err == nil {
		g.start(func() { _ = g.sweep() }) // Close tries again, and reports
	}
	return g
}

// Prepare starts the probe now, for a mount that is sure to write, so that its
// first burst of changes need not wait.
func (g *Guard) Prepare() { g.start(g.learn) }

// check returns ErrChanged unless key is at version v, or absent if v is empty.
func (g *Guard) check(ctx context.Context, key string, v backend.Version) error {
	if v == backend.AnyVersion {
		return nil
	}
	current, err := g.Stat(ctx, key)
	if err != nil && !errors.Is(err, backend.ErrNotFound) {
		return err
	}
	if current.Version != v {
		return g.changed(key)
	}
	return nil
}

// write sends w with its condition, and without it if the store refuses to take one.
func (g *Guard) write(ctx context.Context, w backend.Write, trusted bool, send func(backend.Write) (backend.Object, error)) (backend.Object, error) {
	if !trusted {
		if err := g.check(ctx, w.Key, w.Replaces); err != nil {
			return backend.Object{}, err
		}
	}
	o, err := send(w)
	if trusted || w.Replaces == backend.AnyVersion || !errors.Is(err, backend.ErrUnsupported) {
		return o, err
	}
	w.Replaces = backend.AnyVersion
	return send(w)
}

// Put implements backend.Backend.
func (g *Guard) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	known := g.trust(ctx)
	trusted := known.replace
	if w.Replaces == "" {
		trusted = known.create
	}
	return g.write(ctx, w, trusted, func(w backend.Write) (backend.Object, error) { return g.Backend.Put(ctx, w, data) })
}

// Copy implements backend.Backend.
func (g *Guard) Copy(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	known := g.trust(ctx)
	if err := g.checkSource(ctx, known, src); err != nil {
		return backend.Object{}, err
	}
	return g.write(ctx, w, known.copy, func(w backend.Write) (backend.Object, error) { return g.Backend.Copy(ctx, src, w) })
}

func (g *Guard) checkSource(ctx context.Context, known trust, src backend.Object) error {
	if known.source {
		return nil
	}
	return g.check(ctx, src.Key, src.Version)
}

// Update implements backend.Backend. On S3 it is a copy onto itself, which the
// condition on either end protects.
func (g *Guard) Update(ctx context.Context, old backend.Object, meta backend.Metadata) (backend.Object, error) {
	known := g.trust(ctx)
	if err := g.checkSource(ctx, known, old); err != nil {
		return backend.Object{}, err
	}
	o, err := g.Backend.Update(ctx, old, meta)
	if known.copy || old.Size > g.Traits().MaxCopySize || !errors.Is(err, backend.ErrUnsupported) {
		return o, err
	}
	w := backend.Write{Key: old.Key, Replaces: backend.AnyVersion, Props: old.Props}
	w.Props.Meta = meta
	return g.Backend.Copy(ctx, old, w)
}

// Delete implements backend.Backend.
func (g *Guard) Delete(ctx context.Context, key string, v backend.Version) error {
	if v == "" || g.trust(ctx).delete {
		return g.Backend.Delete(ctx, key, v)
	}
	current, err := g.Stat(ctx, key)
	switch {
	case errors.Is(err, backend.ErrNotFound):
		return nil
	case err != nil:
		return err
	case current.Version != v:
		return g.changed(key)
	}
	if err := g.Backend.Delete(ctx, key, v); !errors.Is(err, backend.ErrUnsupported) {
		return err
	}
	return g.Backend.Delete(ctx, key, "")
}

// BeginUpload implements backend.Backend.
func (g *Guard) BeginUpload(ctx context.Context, w backend.Write, scratch string) (backend.Upload, error) {
	g.trust(ctx) // so that the probe runs while the parts do
	return g.Backend.BeginUpload(ctx, w, scratch)
}

// CopyPart implements backend.Backend. It checks the source afterwards, which
// leaves no gap: nobody sees the part until the upload is complete.
func (g *Guard) CopyPart(ctx context.Context, u backend.Upload, number int, src backend.Object, srcOff, n int64) (backend.Part, error) {
	part, err := g.Backend.CopyPart(ctx, u, number, src, srcOff, n)
	if err == nil {
		err = g.checkSource(ctx, g.trust(ctx), src)
	}
	return part, err
}

// CompleteUpload implements backend.Backend. It always checks: that costs little
// beside an upload, and a probe could leave parts behind for the user to pay for.
func (g *Guard) CompleteUpload(ctx context.Context, u backend.Upload, w backend.Write, parts []backend.Part) (backend.Object, error) {
	return g.write(ctx, w, false, func(w backend.Write) (backend.Object, error) { return g.Backend.CompleteUpload(ctx, u, w, parts) })
}

func (g *Guard) changed(key string) error {
	return &backend.Error{Kind: backend.ErrChanged, URL: g.URL(key), Reason: "seen in the check before writing"}
}
