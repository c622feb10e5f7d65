package retry_test

import (
	"context"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/retry"
)

var (
	errDown      = &backend.Error{Kind: backend.ErrUnavailable, URL: "mem://k", Reason: "connection reset"}
	errThrottled = &backend.Error{Kind: backend.ErrThrottled, URL: "mem://k", Reason: "SlowDown"}
)

// fixture is a retry layer over a bucket in memory, on a fake clock.
type fixture struct {
	*testing.T
	backend.Backend
	store *mem.Bucket
	layer *retry.Layer
	logs  *observer.ObservedLogs
	began time.Time

	mu    sync.Mutex
	times []time.Duration // of the requests that met the script
}

// unhedged keeps request counts exact.
func unhedged() retry.Options {
	o := retry.Defaults()
	o.Hedge = false
	return o
}

func onFakeClock(t *testing.T, traits backend.Traits, o retry.Options, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.DebugLevel)
		f := &fixture{T: t, store: mem.New(traits), layer: retry.New(o, zap.New(core)), logs: logs, began: time.Now()}
		f.Backend = f.layer.Backend(f.store)
		test(f)
	})
}

func (f *fixture) elapsed() time.Duration { return time.Since(f.began) }

// script decides each request's fate, by its number from 1.
func (f *fixture) script(fate func(ctx context.Context, n int) error) {
	f.store.SetHooks(mem.Hooks{Before: func(ctx context.Context, _ mem.Call) error {
		f.mu.Lock()
		f.times = append(f.times, f.elapsed())
		n := len(f.times)
		f.mu.Unlock()
		return fate(ctx, n)
	}})
}

func (f *fixture) sent() []time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.times)
}

func always(err error) func(context.Context, int) error {
	return func(context.Context, int) error { return err }
}

func hang(ctx context.Context, _ int) error {
	<-ctx.Done()
	return ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type readerFunc func([]byte) (int, error)

func (r readerFunc) Read(p []byte) (int, error) { return r(p) }

// stallAfter is a body that stands still after n bytes.
func stallAfter(ctx context.Context, body io.Reader, n int64) io.Reader {
	return io.MultiReader(io.LimitReader(body, n), readerFunc(func([]byte) (int, error) { return 0, hang(ctx, 0) }))
}

func (f *fixture) readAll(obj backend.Object) (string, error) {
	body, err := f.Read(f.Context(), obj.Key, obj.Version, 0, obj.Size)
	if err != nil {
		return "", err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(body)
	return string(data), err
}
