package prefetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// flaky is distant, with refusals and cut downloads.
func flaky() mem.Hooks {
	hooks := distant()
	delay, pace := hooks.Before, hooks.Body
	hooks.Before = func(ctx context.Context, c mem.Call) error {
		if seeded(uint64(c.Off+time.Now().UnixNano())).IntN(20) == 0 {
			return backend.ErrUnavailable
		}
		return delay(ctx, c)
	}
	hooks.Body = func(ctx context.Context, c mem.Call, body io.Reader) io.Reader {
		if rng := seeded(uint64(c.N + time.Now().UnixNano())); rng.IntN(20) == 0 {
			body = mem.Cut(body, rng.Int64N(c.N))
		}
		return pace(ctx, c, body)
	}
	return hooks
}

// checkBooks compares the budget with the pieces and cursors that it counts.
func (f *fixture) checkBooks() {
	f.mu.Lock()
	defer f.mu.Unlock()
	var held, claimed int64
	for _, o := range f.objects {
		for i, p := range o.pieces {
			if p.dropped || p.empty() || p.off < 0 || p.end > o.size || i > 0 && o.pieces[i-1].end > p.off {
				f.Errorf("piece %v is out of place", p.span)
			}
			held += bufferCost(p.len())
		}
		for _, c := range o.cursors {
			claimed += c.claim
		}
	}
	if held > f.used || f.used > f.limit || claimed != f.claimed {
		f.Errorf("pieces hold %d and cursors claim %d, but the budget is %+v", held, claimed, f.budget)
	}
}

// wander reads r in a few patterns, with pauses and interruptions.
func (r file) wander(rng *rand.Rand) {
	size := int64(len(r.want))
	for range 3 {
		off, n := rng.Int64N(size+1)*rng.Int64N(2), oneOf[int64](rng, 1, 4096, 70_000, 128*kib, mib, 3*mib)
		step := oneOf(rng, n, n, -n, n/2, 3*n+300*kib, -2*n, n+5000)
		for i := 0; i < 20 && off >= 0 && off <= size; i, off = i+1, off+step {
			ctx, cancel := context.WithTimeout(r.f.Context(), oneOf(rng, time.Hour, time.Hour, time.Hour, time.Millisecond))
			began := time.Now()
			err := r.try(ctx, off, n)
			cancel()
			if time.Since(began) >= time.Minute {
				r.f.Errorf("a read of %d at %d starved", n, off)
			}
			if err != nil && !backend.Retryable(err) && !errors.Is(err, context.DeadlineExceeded) {
				r.f.Errorf("read %d at %d: %v", n, off, err)
			}
			r.f.checkBooks()
		}
		time.Sleep(oneOf(rng, 0, 0, idleAfterIfNeeded, 2*idleAfter))
	}
}

func TestAnyReadersGetTheRightBytesWithinTheBudget(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := seeded(seed)
			o := Options{
				Memory:        oneOf[int64](rng, MinMemory, MinMemory+12345, 64*mib),
				BlockSize:     oneOf[int64](rng, 70_000, mib+70_000, DefaultBlockSize),
				DiskCacheDir:  t.TempDir(),
				DiskCacheSize: oneOf[int64](rng, 0, 0, 4*mib),
			}
			scenario(t, o, func(f *fixture) {
				f.store.SetHooks(oneOf(rng, distant(), flaky()))
				var objects []backend.Object
				for i := range 6 {
					objects = append(objects, f.put(fmt.Sprint(i), rng.Int64N(oneOf[int64](rng, 2, 100*kib, 3*mib, 24*mib, 24*mib))))
				}
				var readers sync.WaitGroup
				for range oneOf(rng, 1, 4, 16) {
					rng := seeded(rng.Uint64())
					readers.Go(func() {
						cancel, _ := f.Expect(f.store, oneOf(rng, objects...), rng.Int64N(2*mib))
						defer cancel()
						obj := oneOf(rng, objects...)
						want, _ := f.store.Get(obj.Key)
						r := file{f.Open(f.store, obj), f, want}
						defer r.Close()
						if _, err := r.Pin(f.Context()); err != nil && !backend.Retryable(err) {
							f.Errorf("Pin: %v", err)
						}
						r.wander(rng)
					})
				}
				readers.Wait()
				time.Sleep(2 * maxDrainTime)
				down, _ := f.store.Bytes()
				if s := f.Stats(); s.Memory != 0 || s.Fetched != down || s.Wasted < 0 || s.Wasted > down {
					f.Errorf("after %d bytes were sent, the stats are %+v", down, s)
				}
			})
		})
	}
}
