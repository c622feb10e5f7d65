package watchdog_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/meter"
	"github.com/objmount/objmount/backend/retry"
	"github.com/objmount/objmount/watchdog"
)

func TestTheWholeStackKeepsTheContract(t *testing.T) {
	for _, traits := range mem.Clouds() {
		t.Run(string(traits.Cloud), func(t *testing.T) {
			o, log := retry.Defaults(), zap.NewNop()
			account := watchdog.New(o, log).Account(retry.New(o, log).Account(meter.New().Account(mem.Account{"b": mem.New(mem.Small(traits))})))
			if names, err := account.Buckets(t.Context()); err != nil || !slices.Equal(names, []string{"b"}) {
				t.Errorf("buckets: %v, %v", names, err)
			}
			backendtest.Run(t, account.Bucket("b"), backendtest.Options{})
		})
	}
}

type fixture struct {
	*testing.T
	backend.Backend
	store *mem.Bucket
	dog   *watchdog.Watchdog
	logs  *observer.ObservedLogs
	began time.Time
}

func onFakeClock(t *testing.T, o retry.Options, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.DebugLevel)
		f := &fixture{T: t, store: mem.New(mem.S3()), dog: watchdog.New(o, zap.New(core)), logs: logs, began: time.Now()}
		f.Backend = f.dog.Backend(f.store)
		test(f)
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fixture) delayRequests(d time.Duration) {
	f.store.SetHooks(mem.Hooks{Before: func(ctx context.Context, _ mem.Call) error { return sleep(ctx, d) }})
}

// expectLog compares the log with lines of seconds and message.
func (f *fixture) expectLog(want ...string) {
	f.Helper()
	var got []string
	for _, line := range f.logs.All() {
		got = append(got, fmt.Sprintf("%.0f %s", line.Time.Sub(f.began).Seconds(), line.Message))
		if line.ContextMap()["url"] != f.URL("k") {
			f.Errorf("%q has no URL", line.Message)
		}
	}
	if !slices.Equal(got, want) {
		f.Errorf("logged %q\nwant %q", got, want)
	}
}

func TestAReadThatStandsStillIsReportedEachPeriodAndThenEnded(t *testing.T) {
	const s = time.Second
	for name, test := range map[string]struct {
		change     func(*retry.Options)
		every, end int // seconds
	}{
		"by default":                     {func(*retry.Options) {}, 60, 271},
		"three read timeouts":            {func(o *retry.Options) { o.ReadTimeout = 30 * s }, 90, 331},
		"at least a minute":              {func(o *retry.Options) { o.ReadTimeout = s }, 60, 157},
		"delays stop growing":            {func(o *retry.Options) { o.MaxAttempts = 8 }, 60, 8*40 + 31 + 2*32},
		"at most the total timeout":      {func(o *retry.Options) { o.TotalTimeout = 100 * s }, 60, 100},
		"unlimited attempts":             {func(o *retry.Options) { o.MaxAttempts = 0 }, 60, 3000},
		"a billion attempts":             {func(o *retry.Options) { o.MaxAttempts = 1e9 }, 60, 3000},
		"no connect timeout":             {func(o *retry.Options) { o.ConnectTimeout = 0 }, 60, 3000},
		"no read timeout":                {func(o *retry.Options) { o.ReadTimeout = 0 }, 60, 3000},
		"reported and ended in one line": {func(o *retry.Options) { o.ReadTimeout, o.TotalTimeout = 0, 10*s }, 60, 10},
	} {
		t.Run(name, func(t *testing.T) {
			o := retry.Defaults()
			test.change(&o)
			onFakeClock(t, o, func(f *fixture) {
				f.delayRequests(24 * time.Hour)
				_, err := f.Read(f.Context(), "k", "v", 0, 1)
				if !errors.Is(err, backend.ErrUnavailable) || !strings.HasSuffix(err.Error(), "giving up") || len(f.dog.Stalls()) != 0 {
					f.Errorf("%v, with stalls %v", err, f.dog.Stalls())
				}
				var want []string
				for at := test.every; at < test.end; at += test.every {
					want = append(want, fmt.Sprint(at, " read is stalled"))
				}
				f.expectLog(append(want, fmt.Sprint(test.end, " read is stalled; giving up"))...)
			})
		})
	}
}

func TestStatsAndListingsAreEndedLikeReads(t *testing.T) {
	onFakeClock(t, retry.Defaults(), func(f *fixture) {
		f.delayRequests(time.Hour)
		_, statErr := f.Stat(f.Context(), "k")
		_, listErr := f.List(f.Context(), backend.Query{})
		if !backend.Retryable(statErr) || !backend.Retryable(listErr) || time.Since(f.began) != 2*271*time.Second {
			f.Errorf("%v and %v after %v", statErr, listErr, time.Since(f.began))
		}
	})
}

type readerFunc func([]byte) (int, error)

func (r readerFunc) Read(p []byte) (int, error) { return r(p) }

func TestABodyIsTimedFromItsLastByteAndOnlyWhileSomebodyWaits(t *testing.T) {
	onFakeClock(t, retry.Defaults(), func(f *fixture) {
		obj := f.store.Set("k", []byte("abcd"))
		pauses := []time.Duration{59, 59, 130, 1000}
		f.store.SetHooks(mem.Hooks{Body: func(ctx context.Context, _ mem.Call, body io.Reader) io.Reader {
			return readerFunc(func(p []byte) (int, error) {
				err := sleep(ctx, pauses[0]*time.Second)
				if pauses = pauses[1:]; err != nil {
					return 0, err
				}
				return body.Read(p[:1])
			})
		}})
		body, err := f.Read(f.Context(), "k", obj.Version, 0, obj.Size)
		if err != nil {
			f.Fatal(err)
		}
		time.Sleep(882 * time.Second)
		got, err := io.ReadAll(body)
		if string(got) != "abc" || !backend.Retryable(err) || body.Close() != nil {
			f.Errorf("%q, %v", got, err)
		}
		f.expectLog("1060 read is stalled", "1120 read is stalled", "1130 read is moving again",
			"1190 read is stalled", "1250 read is stalled", "1310 read is stalled", "1370 read is stalled", "1401 read is stalled; giving up")
	})
}

func TestAPartSlowerThan100KiBASecondIsReportedAndNeverEnded(t *testing.T) {
	onFakeClock(t, retry.Defaults(), func(f *fixture) {
		u, err := f.BeginUpload(f.Context(), backend.Write{Key: "k"}, "s/")
		if err != nil {
			f.Fatal(err)
		}
		f.delayRequests(400 * time.Second)
		time.AfterFunc(200*time.Second, func() {
			if s := f.dog.Stalls(); len(s) != 1 || s[0].URL != f.URL("k") || !s[0].Since.Equal(f.began) {
				f.Errorf("stalls: %v", s)
			}
		})
		if _, err := f.PutPart(f.Context(), u, 1, 0, mem.NewData(make([]byte, 16<<20))); err != nil || len(f.dog.Stalls()) != 0 {
			f.Errorf("%v, with stalls %v", err, f.dog.Stalls())
		}
		f.expectLog("164 upload of a part is slow; still waiting", "328 upload of a part is slow; still waiting", "400 upload of a part is moving again")
	})
}

func TestNoWriteIsEverEnded(t *testing.T) {
	onFakeClock(t, retry.Defaults(), func(f *fixture) {
		f.delayRequests(2 * time.Hour)
		obj, putErr := f.Put(f.Context(), backend.Write{Key: "k"}, mem.NewData([]byte("a")))
		_, copyErr := f.Copy(f.Context(), obj, backend.Write{Key: "copy"})
		obj, updateErr := f.Update(f.Context(), obj, nil)
		if err := errors.Join(putErr, copyErr, updateErr, f.Delete(f.Context(), "k", obj.Version)); err != nil {
			f.Error(err)
		}
		if n := f.logs.FilterMessageSnippet("moving again").Len(); n != 4 {
			f.Errorf("%d of 4 writes were reported", n)
		}
	})
}
