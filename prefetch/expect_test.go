package prefetch

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

func (f *fixture) expect(obj backend.Object, n int64) (cancel func()) {
	f.Helper()
	cancel, ok := f.Expect(f.store, obj, n)
	if !ok {
		f.Fatalf("no room to expect %s", obj.Key)
	}
	return cancel
}

func TestExpectedFilesArriveTogetherAndOpenWithNoRequest(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		var objects []backend.Object
		for i := range 300 {
			objects = append(objects, f.put(fmt.Sprint(i), 10_000))
			f.expect(objects[i], mib)
		}
		f.atMost("round trips", roundTrips(func() {
			for _, obj := range objects {
				f.readAll(obj)
			}
		}), 5)
		f.atMost("requests", f.requests(), 300)
		if s := f.Stats(); s.Saved != 3_000_000 || s.Wasted != 0 {
			f.Errorf("stats: %+v", s)
		}
	})
}

func TestAnOpenedFileOvertakesThoseOnlyExpected(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		f.store.SetHooks(mem.Hooks{Before: func(ctx context.Context, c mem.Call) error {
			if c.Key == "last" {
				return nil
			}
			return sleep(ctx, time.Hour)
		}})
		for i := range 2 * maxExpectRequests {
			f.expect(f.put(fmt.Sprint(i), 10), 10)
		}
		synctest.Wait()
		f.atMost("requests", f.requests(), maxExpectRequests)
		last := f.put("last", 10)
		f.expect(last, 10)
		f.atMost("round trips", roundTrips(func() { f.readAll(last) }), 0)
	})
}

func TestALargeExpectedFileCarriesOnAsASequentialOne(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		obj := f.put("big", 64*mib)
		cancel := f.expect(obj, 8*mib)
		time.Sleep(confirmedFor / 2)
		r := f.open(obj)
		cancel()
		r.scan(0, 32*kib, 16*kib)
		synctest.Wait()
		if f.requested() < 56*mib {
			f.Errorf("only %d bytes are requested", f.requested())
		}
		r.scan(32*kib, 64*mib, mib)
		f.atMost("requested", f.requested(), 64*mib)
	})
}

func TestAnOldHeadOfAReplacedObjectFailsAtOpenNotHalfway(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		obj := f.put("big", 64*mib)
		f.expect(obj, 8*mib)
		time.Sleep(2 * confirmedFor)
		f.put("big", 64*mib)
		_, err := f.Open(f.store, obj).Pin(f.Context())
		f.wantError(err, backend.ErrChanged)
	})
}

func TestExpectedBytesAreNotServedForAnotherVersion(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		f.expect(f.put("k", 1000), 1000)
		time.Sleep(time.Second)
		f.readAll(f.put("k", 1000))
	})
}

func TestExpectLeavesRoomAndGivesItBack(t *testing.T) {
	scenario(t, Options{Memory: 16 * mib}, func(f *fixture) {
		cancel := f.expect(f.put("first", mib), mib)
		for i := range 7 {
			f.expect(f.put(fmt.Sprint(i), mib), mib)
		}
		extra := f.put("extra", mib)
		if _, ok := f.Expect(f.store, extra, mib); ok {
			f.Error("expected files took more than half of the memory")
		}
		time.Sleep(time.Second)
		cancel()
		f.expect(extra, mib)
		time.Sleep(expectFor + 2*tidyEvery)
		if s := f.Stats(); s.Memory != 0 || s.Wasted != 9*mib {
			f.Errorf("stats: %+v", s)
		}
	})
}
