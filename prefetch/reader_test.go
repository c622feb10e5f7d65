package prefetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

func (f *fixture) wantError(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Errorf("got error %v, want %v", err, want)
	}
}

func TestOptionsOutOfRangeAreRefused(t *testing.T) {
	for _, o := range []Options{{BlockSize: 100}, {BlockSize: -1}, {Memory: mib}, {Memory: -1}, {Memory: 1 << 60}} {
		if _, err := New(o); err == nil {
			t.Errorf("%+v was accepted", o)
		}
	}
}

type readerAt struct{ file }

func (r readerAt) ReadAt(p []byte, off int64) (int, error) {
	return r.Reader.ReadAt(r.f.Context(), p, off)
}

func TestReadAtBehavesLikeAFile(t *testing.T) {
	scenario(t, Options{Memory: MinMemory}, func(f *fixture) {
		small := f.open(f.put("small", 300))
		if err := iotest.TestReader(io.NewSectionReader(readerAt{small}, 0, 300), small.want); err != nil {
			f.Error(err)
		}
		big := f.open(f.put("big", 3*MinMemory))
		buf := make([]byte, 4*MinMemory)
		n, err := big.ReadAt(f.Context(), buf, 1)
		f.wantError(err, io.EOF)
		if !bytes.Equal(buf[:n], big.want[1:]) {
			f.Error("wrong bytes")
		}
		big.read(5, 2*MinMemory)
		f.wantError(big.try(f.Context(), -1, 1), os.ErrInvalid)
	})
}

func TestPinReturnsTheMetadataAndSeesAReplacement(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		obj := f.store.SetProps("k", []byte("old"), backend.Props{Meta: backend.Metadata{"mode": "1"}})
		first := f.Open(f.store, obj)
		if meta, err := first.Pin(f.Context()); err != nil || meta["mode"] != "1" {
			f.Errorf("Pin: %v, %v", meta, err)
		}
		f.put("k", 3)
		_, err := f.Open(f.store, obj).Pin(f.Context())
		f.wantError(err, backend.ErrChanged)
	})
}

func TestAHandleGetsItsOwnVersionOrErrChanged(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		old := f.open(f.put("k", 32*mib))
		old.read(0, pageSize)
		f.readAll(f.put("k", 32*mib))
		old.read(pageSize, pageSize)
		synctest.Wait()
		f.wantError(old.try(f.Context(), 20*mib, pageSize), backend.ErrChanged)
	})
}

func TestAnObjectShorterThanListedIsAnErrorNotAShortRead(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		obj := f.put("k", 1000)
		obj.Size = 2000
		f.wantError(f.open(obj).try(f.Context(), 0, 2000), backend.ErrChanged)
	})
}

func TestAReadReturnsAsSoonAsItsBytesArrive(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		f.store.SetHooks(mem.Hooks{Body: func(ctx context.Context, _ mem.Call, body io.Reader) io.Reader {
			return io.MultiReader(io.LimitReader(body, 100), readerFunc(func([]byte) (int, error) {
				return 0, sleep(ctx, time.Hour)
			}))
		}})
		f.atMost("round trips", roundTrips(func() { f.open(f.put("k", mib)).read(0, 100) }), 0)
	})
}

func TestAnInterruptedReadLeavesItsDownloadForTheNext(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r := f.open(f.put("k", 32*mib))
		ctx, cancel := context.WithTimeout(f.Context(), roundTrip/2)
		defer cancel()
		f.wantError(r.try(ctx, 10*mib, mib), context.DeadlineExceeded)
		r.read(10*mib, mib)
		f.atMost("requests", f.requests(), 2)
	})
}

func TestAFailureAheadOfTheReaderIsForgotten(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r := f.open(f.put("k", 32*mib))
		time.Sleep(time.Second)
		f.store.SetHooks(mem.Hooks{Before: func(context.Context, mem.Call) error { return backend.ErrUnavailable }})
		r.scan(0, headSize, 128*kib)
		synctest.Wait()
		f.wantError(r.try(f.Context(), headSize, mib), backend.ErrUnavailable)
		f.store.SetHooks(distant())
		f.atMost("round trips", roundTrips(func() { r.scan(headSize, 32*mib, mib) }), 12)
	})
}

func TestCloseEndsDownloadsAndCountsTheWaste(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r := f.open(f.put("k", 128*mib))
		r.scan(0, 8*mib, mib)
		r.Close()
		atClose := f.Stats().Fetched
		time.Sleep(time.Minute)
		s := f.Stats()
		f.atMost("fetched after Close", s.Fetched-atClose, 2*mib)
		if s.Wasted != s.Fetched-8*mib || s.Wasted == 0 || s.Memory != 0 {
			f.Errorf("stats: %+v", s)
		}
		f.wantError(r.try(f.Context(), 0, 1), os.ErrClosed)
	})
}

func TestLentBytesOutliveTheEngine(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r := f.open(f.put("k", mib))
		data, done, err := r.Read(f.Context(), 0, chunkSize)
		if err = errors.Join(err, f.Close()); err != nil {
			f.Fatal(err)
		}
		if !bytes.Equal(data[0], r.want[:chunkSize]) {
			f.Error("wrong bytes")
		}
		done()
		f.wantError(r.try(f.Context(), 0, 1), os.ErrClosed)
	})
}

func TestAnIdleHandleGivesItsMemoryBackToTheSystem(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r := f.open(f.put("k", 64*mib))
		r.scan(0, 8*mib, mib)
		if f.Stats().Memory == 0 {
			f.Fatal("no window opened")
		}
		time.Sleep(idleAfter + 3*tidyEvery)
		f.mu.Lock()
		if f.used != 0 || len(f.pool.warm) != 0 || f.janitor != nil {
			f.Errorf("%d bytes are used and %d chunks resident", f.used, len(f.pool.warm))
		}
		f.mu.Unlock()
		r.scan(8*mib, 56*mib, mib)
	})
}

func TestASlowReaderKeepsItsWindow(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r := f.open(f.put("k", 128*mib))
		for off := int64(0); off < 128*mib; off += mib {
			r.read(off, mib)
			time.Sleep(idleAfter / 2)
			if f.Stats().Memory > 4*DefaultBlockSize {
				f.Fatalf("it holds %d bytes", f.Stats().Memory)
			}
		}
		f.atMost("requested", f.requested(), 128*mib)
	})
}

func TestIdleHandlesMakeWayForABusyOne(t *testing.T) {
	scenario(t, Options{Memory: 32 * mib}, func(f *fixture) {
		for i := range 100 {
			f.open(f.put(fmt.Sprint(i), 2*mib))
		}
		time.Sleep(idleAfterIfNeeded)
		f.atMost("round trips", roundTrips(func() { f.readAll(f.put("busy", 64*mib)) }), 25)
	})
}

func TestDemandTakesMemoryFromSpeculation(t *testing.T) {
	scenario(t, Options{Memory: MinMemory}, func(f *fixture) {
		for i := range 14 {
			f.open(f.put(fmt.Sprint(i), 2*mib))
		}
		r := f.open(f.put("wanted", 64*mib))
		f.atMost("round trips", roundTrips(func() {
			var reads sync.WaitGroup
			for _, at := range []int64{3, 40, 11, 57, 22, 8} {
				reads.Go(func() { r.read(at*mib, mib) })
			}
			reads.Wait()
		}), 2)
	})
}

func TestAnOpenOutlastsTheEvictionOfItsFirstDownload(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		obj := f.put("k", 4*mib)
		go func() {
			time.Sleep(roundTrip / 2)
			f.mu.Lock()
			defer f.mu.Unlock()
			f.evict(0)
		}()
		f.readAll(obj)
	})
}

func TestAnOpenKeepsItsRequestHoweverLongTheStoreTakes(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		f.store.SetHooks(mem.Hooks{Before: func(ctx context.Context, _ mem.Call) error { return sleep(ctx, 3*idleAfter) }})
		f.readAll(f.put("k", 1000))
		f.atMost("requests", f.requests(), 1)
	})
}
