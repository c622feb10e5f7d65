package upload

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/upload/journal"
)

const testPart = 4 << 10

var bg = context.Background()

// TestMain seeds the property tests, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// world is a Store on a bucket in memory.
type world struct {
	t tester
	*Store
	bucket  *mem.Bucket
	dir     string
	options Options
	logs    *observer.ObservedLogs
}

func newWorld(t tester, traits backend.Traits, o Options) *world {
	// Thousands of restarts each sync the journal, which is slow on a disk.
	dir, err := os.MkdirTemp("/dev/shm", "objmount-state")
	if err != nil {
		dir, err = os.MkdirTemp("", "objmount-state")
	}
	core, logs := observer.New(zap.InfoLevel)
	o.Log = zap.New(core)
	if o.PartSize == 0 {
		o.PartSize = testPart
	}
	w := &world{t: t, bucket: mem.New(traits), dir: dir, options: o, logs: logs}
	w.ok(err)
	w.start()
	t.Cleanup(func() {
		w.kill()
		w.ok(os.RemoveAll(dir))
	})
	return w
}

// eachCloud runs a test on a fake clock with each cloud's traits.
func eachCloud(t *testing.T, o Options, test func(*testing.T, *world)) {
	for _, traits := range mem.Clouds() {
		t.Run(string(traits.Cloud), func(t *testing.T) { onCloud(t, mem.Small(traits), o, test) })
	}
}

func onCloud(t *testing.T, traits backend.Traits, o Options, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, traits, o)) })
}

func (w *world) start() {
	w.t.Helper()
	state, err := OpenState(w.dir, "mem://bucket")
	w.ok(err)
	w.Store, err = New(state, w.bucket, w.options)
	w.ok(err)
}

// kill leaves the state folder as kill -9 would, since Close finishes nothing.
func (w *world) kill() {
	w.ok(w.Close())
	_ = w.state.Close() // may be the second time
}

func (w *world) restart() {
	w.kill()
	w.bucket.SetHooks(mem.Hooks{})
	w.start()
}

// killAt kills the store just before or just after a request: step 0 is before the first.
func (w *world) killAt(step int64) (killed *atomic.Bool) {
	var steps atomic.Int64
	killed, s := new(atomic.Bool), w.Store
	hook := func(context.Context, mem.Call) error {
		if steps.Add(1) <= step {
			return nil
		}
		killed.Store(true)
		s.mu.Lock()
		s.closed = true
		s.mu.Unlock()
		s.stop()
		return context.Canceled
	}
	w.bucket.SetHooks(mem.Hooks{Before: hook, After: hook})
	return killed
}

// refuse fails the requests of some methods with an error of that kind.
func (w *world) refuse(kind error, methods ...mem.Method) {
	w.bucket.SetHooks(mem.Hooks{Before: func(_ context.Context, c mem.Call) error {
		if len(methods) == 0 || slices.Contains(methods, c.Method) {
			return &backend.Error{Kind: kind, URL: c.Key}
		}
		return nil
	}})
}

func (w *world) heal() { w.bucket.SetHooks(mem.Hooks{}) }

func (w *world) ok(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("unexpected error: %v", err)
	}
}

func (w *world) fails(err, want error) {
	w.t.Helper()
	if !errors.Is(err, want) {
		w.t.Fatalf("got error %v, want %v", err, want)
	}
}

func random(seed uint64, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // never fails
	return data
}

// write writes data in the pieces that a program would.
func write(f *File, data []byte, off int64) error {
	for piece := range slices.Chunk(data, max(1000, len(data)/200)) {
		if err := f.WriteAt(bg, piece, off); err != nil {
			return err
		}
		off += int64(len(piece))
	}
	return nil
}

// create returns an open file that holds data.
func (w *world) create(key string, data []byte) *File {
	w.t.Helper()
	f, err := w.Create(key, nil)
	w.ok(err)
	w.ok(write(f, data, 0))
	return f
}

// awaitParts lets the finished parts of open files go.
func awaitParts() {
	time.Sleep(partHold)
	synctest.Wait()
}

func (w *world) close(f *File) {
	w.t.Helper()
	w.ok(f.Commit(bg))
	f.Release()
}

// open returns the key's File as the filesystem would, from a listing, or nil.
func (w *world) open(key string) *File {
	if f := w.Acquire(key); f != nil {
		return f
	}
	_, presence := w.Pending(key)
	obj, ok := w.bucket.Object(key)
	if !ok || presence == Absent {
		return nil
	}
	listed := backend.Object{Key: key, Version: obj.Version, Size: obj.Size, Modified: obj.Modified}
	if w.traits.ListsMetadata {
		listed.Meta, listed.Checksum = obj.Meta, obj.Checksum
	}
	return w.Edit(listed)
}

func (w *world) rename(from, to string) error {
	f, replaced := w.open(from), w.open(to)
	defer f.Release()
	if replaced != nil {
		defer replaced.Release()
	}
	return f.Rename(bg, to, replaced)
}

func (w *world) remove(key string) error {
	f := w.open(key)
	defer f.Release()
	return f.Remove(bg)
}

func setMeta(f *File, name, value string) error {
	return f.EditMeta(bg, func(meta backend.Metadata) { meta[name] = value })
}

func (w *world) readStored(ctx context.Context, obj backend.Object, p []byte, off int64) error {
	body, err := w.bucket.Read(ctx, obj.Key, obj.Version, off, int64(len(p)))
	if err != nil {
		return err
	}
	_, err = io.ReadFull(body, p)
	return errors.Join(err, body.Close())
}

func (w *world) reads(f *File, want []byte) {
	w.t.Helper()
	got := make([]byte, len(want)+10)
	n, err := f.ReadAt(bg, got, 0, w.readStored)
	w.ok(err)
	if !bytes.Equal(got[:n], want) {
		w.t.Fatalf("%s reads as %d wrong bytes, want %d", f.Info().Key, n, len(want))
	}
}

func (w *world) holds(key string, want []byte) {
	w.t.Helper()
	if got, ok := w.bucket.Get(key); !ok || !bytes.Equal(got, want) {
		w.t.Fatalf("the bucket has %d wrong bytes at %s (exists: %v), want %d", len(got), key, ok, len(want))
	}
}

func (w *world) object(key string) backend.Object {
	w.t.Helper()
	obj, ok := w.bucket.Object(key)
	if !ok {
		w.t.Fatalf("the bucket has no %s", key)
	}
	return obj
}

// hasKeys ignores temporary objects.
func (w *world) hasKeys(want ...string) {
	w.t.Helper()
	got := slices.DeleteFunc(w.bucket.Keys(), func(key string) bool { return strings.HasPrefix(key, w.scratch()) })
	if !slices.Equal(got, want) {
		w.t.Fatalf("the bucket has %q, want %q", got, want)
	}
}

func (w *world) sent(want int, methods ...mem.Method) {
	w.t.Helper()
	if calls := w.bucket.Calls(methods...); len(calls) != want {
		w.t.Fatalf("sent %d requests of %v, want %d: %v", len(calls), methods, want, calls)
	}
}

// keeps checks that key's bytes are kept, and that the log says where.
func (w *world) keeps(key string, want []byte) {
	w.t.Helper()
	for _, k := range w.Stats().Kept {
		got, err := os.ReadFile(k.Path)
		w.ok(err)
		if k.Key == key && bytes.Equal(got, want) && w.logs.FilterField(zap.String("kept", k.Path)).Len() > 0 {
			return
		}
	}
	w.t.Fatalf("%s is not kept and logged: %+v", key, w.Stats().Kept)
}

// finished drains, and checks that nothing is left over anywhere.
func (w *world) finished() {
	w.t.Helper()
	w.ok(w.Drain(bg))
	w.nothingLeft()
}

func (w *world) nothingLeft() {
	w.t.Helper()
	spools, err := os.ReadDir(w.state.path(spoolFolder))
	w.ok(err)
	table, _, err := journal.Read(w.state.path(journalFile))
	w.ok(err)
	temporary := slices.DeleteFunc(w.bucket.Keys(), func(key string) bool { return !strings.HasPrefix(key, w.scratch()) })
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(spools)+len(table)+len(temporary)+len(w.origins)+w.slots.Len() > 0 || w.backlog+w.cached != 0 {
		w.t.Fatalf("left over: spools %v, journal %s, objects %v, origins %v, keys %v, bytes %d and %d",
			spools, table, temporary, w.origins, w.slots.Keys(), w.backlog, w.cached)
	}
}
