package retry_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/retry"
)

func TestTheLayerKeepsTheContract(t *testing.T) {
	for _, traits := range mem.Clouds() {
		t.Run(string(traits.Cloud), func(t *testing.T) {
			backendtest.Run(t, retry.New(retry.Defaults(), zap.NewNop()).Backend(mem.New(mem.Small(traits))), backendtest.Options{})
		})
	}
}

func TestSixAttemptsAreMadeWithDelaysThatDoubleFromOneSecond(t *testing.T) {
	onFakeClock(t, mem.S3(), unhedged(), func(f *fixture) {
		f.script(always(errDown))
		_, err := f.Stat(f.Context(), "k")
		if !errors.Is(err, backend.ErrUnavailable) || !strings.HasSuffix(err.Error(), "giving up") {
			f.Errorf("error: %v", err)
		}
		sent := f.sent()
		if len(sent) != 6 || f.elapsed() != sent[5] {
			f.Fatalf("attempts at %v, ended at %v", sent, f.elapsed())
		}
		for i, most := range []time.Duration{1, 2, 4, 8, 16} {
			if delay := sent[i+1] - sent[i]; delay > most*time.Second || delay < most*time.Second/2 {
				f.Errorf("delay %d is %v", i+1, delay)
			}
		}
		logs := f.logs.All()
		if len(logs) != 6 || !strings.HasSuffix(logs[5].Message, "giving up") {
			f.Fatalf("logs: %v", logs)
		}
		for _, line := range logs {
			for name, want := range map[string]any{
				"url": f.URL("k"), "cause": errDown.Error(), "connect_timeout": 20 * time.Second, "read_timeout": 20 * time.Second,
				"attempt_timeout": 50 * time.Second, "total_timeout": 50 * time.Minute,
			} {
				if got := line.ContextMap()[name]; got != want {
					f.Errorf("%q has %s=%v, want %v", line.Message, name, got, want)
				}
			}
		}
	})
}

func TestUnlimitedAttemptsWaitAtMost32SecondsAndEndWithin50Minutes(t *testing.T) {
	o := unhedged()
	o.MaxAttempts = 0
	onFakeClock(t, mem.S3(), o, func(f *fixture) {
		f.script(always(errDown))
		_, err := f.List(f.Context(), backend.Query{})
		if left := 50*time.Minute - f.elapsed(); left < 0 || left > 32*time.Second || !strings.HasSuffix(err.Error(), "giving up") {
			f.Errorf("ended after %v with %v", f.elapsed(), err)
		}
		sent, delays := f.sent(), map[time.Duration]bool{}
		for i := 6; i < len(sent); i++ {
			delay := sent[i] - sent[i-1]
			if delays[delay] = true; delay > 32*time.Second || delay < 16*time.Second {
				f.Errorf("delay %d is %v", i, delay)
			}
		}
		if len(delays) < 50 {
			f.Errorf("only %d different delays", len(delays))
		}
	})
}

func TestAnAttemptThatStandsStillTimesOut(t *testing.T) {
	const s = time.Second
	for name, test := range map[string]struct {
		change func(*retry.Options)
		want   []time.Duration
	}{
		"after 50s":                     {func(*retry.Options) {}, []time.Duration{50 * s, 50 * s, 50 * s}},
		"later each time, to a longest": {func(o *retry.Options) { o.AttemptTimeout, o.AttemptTimeoutMultiplier = 15*s, 2 }, []time.Duration{15 * s, 30 * s, 50 * s}},
		"never sooner than the first":   {func(o *retry.Options) { o.AttemptTimeout = 70 * s }, []time.Duration{70 * s, 70 * s, 70 * s}},
		"with the total timeout":        {func(o *retry.Options) { o.TotalTimeout = 9 * s }, []time.Duration{9 * s}},
	} {
		o := unhedged()
		o.MaxAttempts = 3
		test.change(&o)
		onFakeClock(t, mem.S3(), o, func(f *fixture) {
			var took []time.Duration
			f.script(func(ctx context.Context, n int) error {
				defer func(began time.Time) { took = append(took, time.Since(began)) }(time.Now())
				return hang(ctx, n)
			})
			_, err := f.Stat(f.Context(), "k")
			if !slices.Equal(took, test.want) || !backend.Retryable(err) || !strings.Contains(err.Error(), "timed out") {
				f.Errorf("%s: attempts took %v, and ended in %v", name, took, err)
			}
		})
	}
}

func TestOnlyFailuresToCommunicateAreRetried(t *testing.T) {
	for _, kind := range []error{backend.ErrNotFound, backend.ErrDenied, backend.ErrChanged, backend.ErrArchived, backend.ErrInvalid, errors.New("disk")} {
		onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
			f.script(always(kind))
			if _, err := f.Put(f.Context(), backend.Write{Key: "k"}, mem.NewData(nil)); !errors.Is(err, kind) || len(f.sent()) != 1 {
				f.Errorf("%v: %d requests, %v", kind, len(f.sent()), err)
			}
		})
	}
}

func TestACallerThatLeavesIsFreedAtOnce(t *testing.T) {
	for _, fate := range []func(context.Context, int) error{hang, always(errDown), always(errThrottled)} {
		onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
			f.script(fate)
			ctx, cancel := context.WithCancel(f.Context())
			time.AfterFunc(3*time.Second, cancel)
			if _, err := f.Stat(ctx, "k"); !errors.Is(err, context.Canceled) || f.elapsed() != 3*time.Second {
				f.Errorf("%v after %v", err, f.elapsed())
			}
		})
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	onFakeClock(t, mem.S3(), unhedged(), func(f *fixture) {
		f.script(func(_ context.Context, n int) error {
			if n == 1 {
				return &backend.Error{Kind: backend.ErrThrottled, RetryAfter: 45 * time.Second}
			}
			return nil
		})
		if _, err := f.List(f.Context(), backend.Query{}); err != nil || f.elapsed() != 45*time.Second {
			f.Errorf("%v after %v", err, f.elapsed())
		}
	})
}

func TestAStormIsSummarisedWithCounts(t *testing.T) {
	onFakeClock(t, mem.S3(), unhedged(), func(f *fixture) {
		f.script(func(context.Context, int) error {
			if f.elapsed() == 0 {
				return errDown
			}
			return nil
		})
		f.inParallel(500, func() { _, _ = f.List(f.Context(), backend.Query{}) })
		time.Sleep(time.Minute)
		summary := f.logs.FilterMessage("many requests are failing").All()
		if f.logs.Len() != 21 || len(summary) != 1 || summary[0].ContextMap()["retried"] != int64(500) {
			f.Errorf("%d lines, summary %v", f.logs.Len(), summary)
		}
	})
}

func (f *fixture) inParallel(n int, call func()) {
	var calls sync.WaitGroup
	for range n {
		calls.Go(call)
	}
	calls.Wait()
}

func TestThrottlingNarrowsEveryBucketOfTheMountUntilItStops(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		var inFlight, refused, capacity atomic.Int64
		capacity.Store(16)
		hooks := mem.Hooks{Before: func(ctx context.Context, _ mem.Call) error {
			n := inFlight.Add(1)
			defer inFlight.Add(-1)
			time.Sleep(20 * time.Millisecond)
			if n > capacity.Load() {
				refused.Add(1)
				return errThrottled
			}
			return nil
		}}
		other := mem.New(mem.S3())
		f.store.SetHooks(hooks)
		other.SetHooks(hooks)
		account := f.layer.Account(mem.Account{"a": f.store, "b": other})
		work := func() {
			for i := range 20 {
				if _, err := account.Bucket("ab"[i%2:][:1]).List(f.Context(), backend.Query{}); err != nil {
					f.Error(err)
				}
			}
		}
		f.inParallel(200, work)
		if limit := f.layer.Stats().Concurrency; limit == 0 || refused.Load() > 4000/4 {
			f.Errorf("the limit is %d, and %d of 4000 were refused", limit, refused.Load())
		}

		capacity.Store(200)
		time.Sleep(10 * time.Second)
		began := time.Now()
		if f.inParallel(200, work); time.Since(began) != 20*20*time.Millisecond {
			f.Errorf("after the calm, the work took %v", time.Since(began))
		}
	})
}

func TestStuckObjectsDoNotShutOutOthersUnderThrottling(t *testing.T) {
	onFakeClock(t, mem.S3(), unhedged(), func(f *fixture) {
		f.script(func(ctx context.Context, n int) error {
			switch n {
			case 1:
				return errThrottled
			case 3, 4:
				return hang(ctx, n)
			}
			return nil
		})
		list := func() { _, _ = f.List(f.Context(), backend.Query{}) }
		list()
		go list()
		go list()
		time.Sleep(time.Millisecond)
		began := time.Now()
		if list(); time.Since(began) == 0 || time.Since(began) > 2*time.Second {
			f.Errorf("waited %v at a limit of %d", time.Since(began), f.layer.Stats().Concurrency)
		}
	})
}

func TestSettingsThatMakeNoSenseAreRefusedByName(t *testing.T) {
	if err := retry.Defaults().Validate(); err != nil {
		t.Error(err)
	}
	for flag, change := range map[string]func(*retry.Options){
		"--max-attempts":     func(o *retry.Options) { o.MaxAttempts = -1 },
		"--retry-delay":      func(o *retry.Options) { o.Delay = 0 },
		"--retry-multiplier": func(o *retry.Options) { o.DelayMultiplier = 0.5 },
		"--total-timeout":    func(o *retry.Options) { o.TotalTimeout = 0 },
		"--attempt-timeout":  func(o *retry.Options) { o.AttemptTimeout = 0 },
	} {
		o := retry.Defaults()
		change(&o)
		if err := o.Validate(); err == nil || !strings.HasPrefix(err.Error(), flag+" ") {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

type instant struct{ backend.Backend }

func (instant) Stat(context.Context, string) (backend.Object, error) { return backend.Object{}, nil }

// BenchmarkOverhead is what the layer adds to a request that goes well.
func BenchmarkOverhead(b *testing.B) {
	store := retry.New(retry.Defaults(), zap.NewNop()).Backend(instant{})
	b.ReportAllocs()
	for b.Loop() {
		if _, err := store.Stat(b.Context(), "k"); err != nil {
			b.Fatal(err)
		}
	}
}
