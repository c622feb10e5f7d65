package prefetch

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

// roundTrip is the latency of the tests' store, on synctest's clock.
const roundTrip = 20 * time.Millisecond

var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 129*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

// fixture is an engine on a distant store.
type fixture struct {
	*testing.T
	*Engine
	store *mem.Bucket
	made  int64
}

// scenario runs test on a fake clock, and checks that all memory comes back.
func scenario(t *testing.T, o Options, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, store: mem.New(mem.Azure())}
		f.store.SetHooks(distant())
		f.start(o)
		defer f.stop()
		test(f)
	})
}

func (f *fixture) start(o Options) {
	if o.Memory == 0 {
		o.Memory = 512 * mib
	}
	var err error
	if f.Engine, err = New(o); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) stop() {
	if err := f.Close(); err != nil {
		f.Error(err)
	}
	if f.used != 0 || f.claimed != 0 || f.claimants != 0 || f.expected != 0 || len(f.objects) != 0 || f.pool.mapping != nil {
		f.Errorf("a closed engine still has %+v and %d objects", f.budget, len(f.objects))
	}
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

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// distant delays each answer by roundTrip, and streams it at 100 MB/s.
func distant() mem.Hooks {
	return mem.Hooks{
		Before: func(ctx context.Context, _ mem.Call) error { return sleep(ctx, roundTrip) },
		Body: func(ctx context.Context, _ mem.Call, body io.Reader) io.Reader {
			return readerFunc(func(p []byte) (int, error) {
				p = p[:min(len(p), 200*kib)]
				if err := sleep(ctx, time.Duration(len(p))*10*time.Nanosecond); err != nil {
					return 0, err
				}
				return body.Read(p)
			})
		},
	}
}

// put stores an object whose bytes differ from those of the others.
func (f *fixture) put(key string, size int64) backend.Object {
	f.made++
	return f.store.Set(key, noise()[f.made:][:size])
}

// file is an open object and the bytes that it must have.
type file struct {
	*Reader
	f    *fixture
	want []byte
}

func (f *fixture) open(obj backend.Object) file {
	f.Helper()
	want, _ := f.store.Get(obj.Key)
	r := f.Open(f.store, obj)
	if _, err := r.Pin(f.Context()); err != nil {
		f.Errorf("Pin: %v", err)
	}
	return file{r, f, want}
}

// try reads, and checks the bytes unless the read fails.
func (r file) try(ctx context.Context, off, n int64) error {
	data, done, err := r.Read(ctx, off, int(n))
	if err != nil {
		return err
	}
	defer done()
	size := int64(len(r.want))
	rest := r.want[min(off, size):min(off+n, size)]
	for _, part := range data {
		var ok bool
		if rest, ok = bytes.CutPrefix(rest, part); !ok {
			r.f.Errorf("wrong bytes in a read of %d at %d", n, off)
			return nil
		}
	}
	if len(rest) > 0 {
		r.f.Errorf("a read of %d at %d is %d bytes short", n, off, len(rest))
	}
	return nil
}

func (r file) read(off, n int64) {
	if err := r.try(r.f.Context(), off, n); err != nil {
		r.f.Errorf("read %d at %d: %v", n, off, err)
	}
}

// scan reads n bytes from off, step by step.
func (r file) scan(off, n, step int64) {
	for end := off + n; off < end; off += step {
		r.read(off, min(step, end-off))
	}
}

// burst reads n bytes from off as the kernel does: in parts, at once, in any order.
func (r file) burst(rng *rand.Rand, off, n, part int64) {
	var reads sync.WaitGroup
	for _, i := range rng.Perm(int(n / part)) {
		reads.Go(func() { r.read(off+int64(i)*part, part) })
		synctest.Wait()
	}
	reads.Wait()
}

func (f *fixture) readAll(obj backend.Object) {
	r := f.open(obj)
	defer r.Close()
	r.scan(0, obj.Size, 512*kib)
}

func (f *fixture) requests() int64 { return int64(f.store.Count(mem.Read)) }

// requested is the sum of the ranges asked for, whether or not they arrived.
func (f *fixture) requested() (total int64) {
	for _, call := range f.store.Calls(mem.Read) {
		total += call.N
	}
	return total
}

func (f *fixture) atMost(what string, got, limit int64) {
	f.Helper()
	if got > limit {
		f.Errorf("%s: %d, want at most %d", what, got, limit)
	}
}

// roundTrips measures work on the fake clock.
func roundTrips(work func()) int64 {
	began := time.Now()
	work()
	return int64(time.Since(began) / roundTrip)
}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }
