package meter_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/meter"
)

func TestTheMeterKeepsTheContractAndCountsEveryRequestInItsClass(t *testing.T) {
	m, store := meter.New(), mem.New(mem.Small(mem.GCS()))
	t.Run("contract", func(t *testing.T) { backendtest.Run(t, m.Backend(store), backendtest.Options{}) })
	count := func(methods ...mem.Method) int64 { return int64(store.Count(methods...)) }
	want := meter.Requests{
		Read: count(mem.Stat, mem.Read), List: count(mem.List, mem.StoredParts), Delete: count(mem.Delete, mem.AbortUpload),
		Write: count(mem.Put, mem.Copy, mem.Move, mem.Update, mem.BeginUpload, mem.PutPart, mem.CopyPart, mem.CompleteUpload),
	}
	down, _ := store.Bytes()
	if got := m.Stats(); got.Requests != want || got.Downloaded != down || len(got.Transfers) != 0 {
		t.Errorf("got %+v\nwant %+v and %d bytes down", got, want, down)
	}
}

func TestATransferShowsItsProgressAndRecentRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, store := meter.New(), mem.New(mem.S3())
		b, obj := m.Backend(store), store.Set("k", make([]byte, 4000))
		first, err1 := b.Read(t.Context(), "k", obj.Version, 0, 2000)
		second, err2 := b.Read(t.Context(), "k", obj.Version, 2000, 2000)
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
		done := int64(0)
		for _, n := range []int64{1000, 300, 0} {
			time.Sleep(time.Second)
			if _, err := io.CopyN(io.Discard, second, n); err != nil {
				t.Fatal(err)
			}
			done += n
			got := m.Stats().Transfers
			if len(got) != 1 || got[0].URL != b.URL("k") || got[0].Requests != 2 || got[0].Done != done || got[0].Size != 4000 || got[0].Rate != n {
				t.Errorf("after %d bytes: %+v", done, got)
			}
		}
		if err := errors.Join(first.Close(), second.Close()); err != nil || len(m.Stats().Transfers) != 0 {
			t.Errorf("%v, %+v", err, m.Stats())
		}
	})
}

func TestHealthFollowsTheStoresAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, store := meter.New(), mem.New(mem.S3())
		for i, step := range []struct {
			answer error
			after  time.Duration
			want   meter.Health
		}{
			{backend.ErrNotFound, 0, meter.OK},
			{backend.ErrUnavailable, 0, meter.Degraded},
			{backend.ErrUnavailable, 0, meter.Degraded},
			{backend.ErrUnavailable, time.Hour, meter.Unreachable},
			{nil, 0, meter.OK},
			{backend.ErrThrottled, 29 * time.Second, meter.Degraded},
			{nil, time.Second, meter.OK},
			{backend.ErrDenied, 0, meter.OK},
			{backend.ErrDenied, 0, meter.OK},
			{backend.ErrDenied, 0, meter.Denied},
		} {
			store.SetHooks(mem.Hooks{Before: func(context.Context, mem.Call) error { return step.answer }})
			_, _ = m.Backend(store).List(t.Context(), backend.Query{})
			if time.Sleep(step.after); m.Stats().Health != step.want {
				t.Errorf("step %d: %s, want %s", i, m.Stats().Health, step.want)
			}
		}
		if got := m.Stats().Errors; len(got) != 3 || got[0].Count != 3 || got[0].Class != "communication" || got[2].Class != "forbidden" {
			t.Errorf("errors: %+v", got)
		}
	})
}

func TestATimeoutIsAFailureButACallerThatLeftIsNot(t *testing.T) {
	for cause, want := range map[error]int64{context.Canceled: 0, backend.ErrUnavailable: 1} {
		m := meter.New()
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(cause)
		if _, err := m.Backend(mem.New(mem.S3())).Stat(ctx, "k"); err == nil || m.Stats().Failed != want {
			t.Errorf("%v: %v, %+v", cause, err, m.Stats())
		}
	}
}

func TestOnlyTheLatestErrorsAreKept(t *testing.T) {
	m, store := meter.New(), mem.New(mem.S3())
	store.SetHooks(mem.Hooks{Before: func(_ context.Context, c mem.Call) error { return errors.New(c.Key) }})
	for i := range 100 {
		_, _ = m.Backend(store).Stat(t.Context(), fmt.Sprint(i))
	}
	if got := m.Stats(); got.Failed != 100 || len(got.Errors) != 20 || got.Errors[19].Reason != "99" {
		t.Errorf("%+v", got)
	}
}

func TestProgressStandsStillInAnOutage(t *testing.T) {
	m, store := meter.New(), mem.New(mem.S3())
	put := func() int64 {
		_, _ = m.Backend(store).Put(t.Context(), backend.Write{Key: "k", Replaces: backend.AnyVersion}, mem.NewData([]byte("abc")))
		return m.Progress()
	}
	if first := put(); put() <= first || m.Stats().Uploaded != 6 {
		t.Errorf("no progress: %+v", m.Stats())
	}
	store.SetHooks(mem.Hooks{After: func(context.Context, mem.Call) error { return backend.ErrUnavailable }})
	if first := put(); put() != first {
		t.Error("a failed attempt counts as progress")
	}
}
