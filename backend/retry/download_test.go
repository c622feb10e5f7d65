package retry_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/retry"
)

const alphabet = "abcdefghijklmnopqrstuvwxyz"

func (f *fixture) wrapBodies(wrap func(ctx context.Context, c mem.Call, body io.Reader) io.Reader) {
	f.store.SetHooks(mem.Hooks{Body: wrap})
}

func TestACutDownloadResumesAtOnceAtItsLastByte(t *testing.T) {
	for _, cut := range []func(io.Reader) io.Reader{
		func(body io.Reader) io.Reader { return mem.Cut(body, 3) },
		func(body io.Reader) io.Reader { return iotest.DataErrReader(mem.Cut(body, 3)) },
	} {
		onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
			obj := f.store.Set("k", []byte(alphabet))
			f.wrapBodies(func(_ context.Context, _ mem.Call, body io.Reader) io.Reader { return cut(body) })
			if got, err := f.readAll(obj); got != alphabet || err != nil || f.elapsed() != 0 {
				f.Errorf("%q, %v after %v", got, err, f.elapsed())
			}
			for i, c := range f.store.Calls() {
				if c.Off != int64(3*i) || c.Off+c.N != obj.Size {
					f.Errorf("request %d is for %d bytes at %d", i, c.N, c.Off)
				}
			}
			if n := f.logs.FilterMessageSnippet("resuming").Len(); n != 8 {
				f.Errorf("%d lines in the log", n)
			}
		})
	}
}

func TestAnAttemptThatDeliveredBytesResetsTheCountAndTheDelay(t *testing.T) {
	onFakeClock(t, mem.S3(), unhedged(), func(f *fixture) {
		obj := f.store.Set("k", []byte(alphabet))
		f.wrapBodies(func(_ context.Context, _ mem.Call, body io.Reader) io.Reader {
			if f.store.Count()%6 == 0 {
				return mem.Cut(body, 10)
			}
			return mem.Cut(body, 0)
		})
		if got, err := f.readAll(obj); got != alphabet || err != nil || f.elapsed() > 3*31*time.Second {
			f.Errorf("%q, %v after %v", got, err, f.elapsed())
		}
	})
}

func TestADownloadThatDeliversNothingIsGivenUp(t *testing.T) {
	onFakeClock(t, mem.S3(), unhedged(), func(f *fixture) {
		obj := f.store.Set("k", []byte(alphabet))
		f.wrapBodies(func(ctx context.Context, _ mem.Call, body io.Reader) io.Reader { return stallAfter(ctx, body, 0) })
		if _, err := f.readAll(obj); !backend.Retryable(err) || !strings.HasSuffix(err.Error(), "giving up") || f.store.Count() != 6 {
			f.Errorf("%v after %d requests", err, f.store.Count())
		}
	})
}

func TestAResumedDownloadNeverMixesVersions(t *testing.T) {
	for _, pinned := range []bool{true, false} {
		onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
			obj := f.store.Set("k", []byte(alphabet))
			if !pinned {
				obj.Version = ""
			}
			f.wrapBodies(func(_ context.Context, _ mem.Call, body io.Reader) io.Reader {
				f.store.Set("k", []byte(strings.ToUpper(alphabet)))
				return mem.Cut(body, 20)
			})
			if got, err := f.readAll(obj); got != alphabet[:20] || !errors.Is(err, backend.ErrChanged) {
				f.Errorf("%q, %v", got, err)
			}
		})
	}
}

func TestNoTimeoutCutsADownloadThatMovesOrASlowReader(t *testing.T) {
	o := unhedged()
	o.TotalTimeout = 2 * time.Minute
	onFakeClock(t, mem.S3(), o, func(f *fixture) {
		obj := f.store.Set("k", []byte(alphabet))
		f.wrapBodies(func(ctx context.Context, _ mem.Call, body io.Reader) io.Reader {
			return readerFunc(func(p []byte) (int, error) {
				if err := sleep(ctx, 49*time.Second); err != nil {
					return 0, err
				}
				return body.Read(p[:1])
			})
		})
		body, err := f.Read(f.Context(), "k", obj.Version, 0, obj.Size)
		if err != nil {
			f.Fatal(err)
		}
		time.Sleep(time.Hour)
		got, err := io.ReadAll(body)
		if err = errors.Join(err, body.Close()); string(got) != alphabet || err != nil || f.store.Count() != 1 {
			f.Errorf("%q, %v in %d requests", got, err, f.store.Count())
		}
	})
}

// lateRequests makes those requests take a second, and all others 20 ms.
func (f *fixture) lateRequests(late func(n int) bool) {
	f.script(func(ctx context.Context, n int) error {
		if late(n) {
			return sleep(ctx, time.Second)
		}
		return sleep(ctx, 20*time.Millisecond)
	})
}

func TestAReadStatOrListingFarSlowerThanItsPeersIsHedged(t *testing.T) {
	for name, test := range map[string]struct {
		call func(*fixture, backend.Object) error
		most time.Duration
	}{
		"read": {func(f *fixture, o backend.Object) error { _, err := f.readAll(o); return err }, 100 * time.Millisecond},
		"stat": {func(f *fixture, o backend.Object) error { _, err := f.Stat(f.Context(), o.Key); return err }, 100 * time.Millisecond},
		"probe": {func(f *fixture, _ backend.Object) error {
			_, err := f.List(f.Context(), backend.Query{Limit: 1})
			return err
		}, 100 * time.Millisecond},
		"page": {func(f *fixture, _ backend.Object) error { _, err := f.List(f.Context(), backend.Query{}); return err }, 520 * time.Millisecond},
	} {
		for _, late := range []int{1, 2, 100} {
			onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
				obj := f.store.Set("k", []byte(alphabet))
				f.lateRequests(func(n int) bool { return n == late })
				most := test.most
				if late == 1 { // it has no peers
					most = max(most, 270*time.Millisecond)
				}
				for i := range 120 {
					began := time.Now()
					if err := test.call(f, obj); err != nil || time.Since(began) > most {
						f.Fatalf("%s %d took %v: %v", name, i+1, time.Since(began), err)
					}
				}
				if s := f.layer.Stats(); len(f.sent()) != 121 || s.Hedges != 1 || s.HedgesWon != 1 {
					f.Errorf("%s: %d requests, %+v", name, len(f.sent()), s)
				}
			})
		}
	}
}

func TestHedgesStayUnderFivePercentOfRequests(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		f.lateRequests(func(n int) bool { return n%11 == 0 })
		for calls := 1; calls <= 2000; calls++ {
			_, _ = f.Stat(f.Context(), "k")
			if hedges := len(f.sent()) - calls; hedges > max(4, calls/20) {
				f.Fatalf("%d hedges for %d requests", hedges, calls)
			}
		}
		if s := f.layer.Stats(); s.Hedges < 80 {
			f.Errorf("%+v", s)
		}
	})
}

func TestAStoreThatIsSlowThroughoutIsHardlyHedged(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		f.lateRequests(func(int) bool { return true })
		for range 200 {
			_, _ = f.Stat(f.Context(), "k")
		}
		if n := len(f.sent()); n != 201 {
			f.Errorf("%d requests", n)
		}
	})
}

func TestHedgesStopUnderThrottlingAndNeverRepeatAWrite(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		f.script(func(ctx context.Context, n int) error {
			if n == 2 {
				return errThrottled
			}
			return sleep(ctx, 5*time.Second)
		})
		_, putErr := f.Put(f.Context(), backend.Write{Key: "k"}, mem.NewData(nil))
		if _, err := f.Stat(f.Context(), "k"); err != nil || putErr != nil || len(f.sent()) != 3 {
			f.Errorf("requests at %v: %v, %v", f.sent(), putErr, err)
		}
	})
}

func TestAHedgeThatFailsDoesNotFailItsRequest(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		obj := f.store.Set("k", []byte(alphabet))
		f.script(func(ctx context.Context, n int) error {
			if n == 1 {
				return sleep(ctx, time.Second)
			}
			return errDown
		})
		if got, err := f.readAll(obj); got != alphabet || err != nil || f.elapsed() != time.Second {
			f.Errorf("%q, %v after %v", got, err, f.elapsed())
		}
	})
}

func TestABodyThatStandsStillIsHedgedFromWhereItStands(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		obj := f.store.Set("k", []byte(alphabet))
		f.wrapBodies(func(ctx context.Context, c mem.Call, body io.Reader) io.Reader {
			if c.Off < 20 {
				return stallAfter(ctx, body, 10)
			}
			return body
		})
		got, err := f.readAll(obj)
		offsets := []int64{}
		for _, c := range f.store.Calls() {
			offsets = append(offsets, c.Off)
		}
		if got != alphabet || err != nil || f.elapsed() > 2*time.Second || !slices.Equal(offsets, []int64{0, 10, 20}) {
			f.Errorf("%q, %v after %v, from offsets %v", got, err, f.elapsed(), offsets)
		}
	})
}

// counted tracks the bodies that are open.
type counted struct {
	backend.Backend
	open *atomic.Int64
}

type countedBody struct {
	io.ReadCloser
	open *atomic.Int64
}

func (c counted) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	body, err := c.Backend.Read(ctx, key, v, off, n)
	if err == nil {
		c.open.Add(1)
		body.ReadCloser = countedBody{body.ReadCloser, c.open}
	}
	return body, err
}

func (b countedBody) Close() error {
	b.open.Add(-1)
	return b.ReadCloser.Close()
}

func TestDownloadsSurviveAnyMixOfDelaysCutsAndStalls(t *testing.T) {
	o := retry.Defaults()
	o.MaxAttempts = 0
	onFakeClock(t, mem.S3(), o, func(f *fixture) {
		var open atomic.Int64
		f.Backend = f.layer.Backend(counted{f.store, &open})
		obj := f.store.Set("k", []byte(alphabet))
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, 2))
		roll := func(n int) int {
			mu.Lock()
			defer mu.Unlock()
			return random.IntN(n)
		}
		// These make answers arrive just as timers ring, even after their context has ended.
		pause := func() {
			if roll(25) == 0 {
				time.Sleep([]time.Duration{75, 150, 600, 675, 50_000}[roll(5)] * time.Millisecond)
			}
		}
		f.store.SetHooks(mem.Hooks{
			After: func(context.Context, mem.Call) error { pause(); return nil },
			Body: func(ctx context.Context, _ mem.Call, body io.Reader) io.Reader {
				return readerFunc(func(p []byte) (int, error) {
					switch pause(); roll(60) {
					case 0, 1, 2, 3, 4, 5:
						return 0, errDown
					case 6:
						return 0, hang(ctx, 0)
					}
					return body.Read(p[:min(len(p), 9)])
				})
			},
		})
		f.inParallel(8, func() {
			for range 300 {
				if got, err := f.readAll(obj); got != alphabet || err != nil {
					f.Errorf("%q, %v", got, err)
				}
			}
		})
		time.Sleep(time.Hour)
		if s := f.layer.Stats(); open.Load() != 0 || s.HedgesWon == 0 || s.Resumes == 0 {
			f.Errorf("%d bodies left open; %+v", open.Load(), s)
		}
	})
}
