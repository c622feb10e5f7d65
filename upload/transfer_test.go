package upload

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

func TestPartsGoInParallelWhileTheFileIsWritten(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		w.bucket.Set("f", []byte("old"))
		w.slow(time.Second)
		data, f := random(1, 10*testPart+1), w.open("f")
		w.ok(write(f, data, 0))
		time.Sleep(3*time.Second + time.Millisecond) // a Stat, the start, and the parts
		w.sent(10, mem.PutPart)
		w.holds("f", []byte("old"))
		w.close(f)
		w.holds("f", data)
		w.finished()
		if _, up := w.bucket.Bytes(); up != int64(len(data)) || w.bucket.Uploads() > 0 {
			t.Errorf("sent %d bytes of %d, and left %d uploads", up, len(data), w.bucket.Uploads())
		}
	})
}

func TestTheEndOfAFileGoesInSmallerParts(t *testing.T) {
	const part = 16 << 20
	onCloud(t, mem.S3(), Options{PartSize: part}, func(t *testing.T, w *world) {
		f := w.create("f", nil)
		w.ok(f.WriteAt(bg, make([]byte, part+1), 0))
		awaitParts()
		w.ok(f.WriteAt(bg, make([]byte, part), part+1))
		w.close(f)
		var sizes []int64
		for _, c := range w.bucket.Calls(mem.PutPart) {
			sizes = append(sizes, c.N)
		}
		if slices.Sort(sizes); !slices.Equal(sizes, []int64{1<<20 + 1, 5 << 20, 5 << 20, 5 << 20, part}) {
			t.Errorf("sent parts of %v", sizes)
		}
	})
}

func TestAPatchedHeaderCostsOnePart(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		data := random(1, 10*testPart+1)
		f := w.create("f", data)
		awaitParts()
		w.ok(f.WriteAt(bg, []byte("head"), 0))
		w.close(f)
		w.holds("f", slices.Concat([]byte("head"), data[4:]))
		w.sent(12, mem.PutPart)
	})
}

func TestASequentialUploadStartsAgainForAPatch(t *testing.T) {
	const part = 256 << 10
	onCloud(t, mem.GCS(), Options{PartSize: part}, func(_ *testing.T, w *world) {
		w.bucket.SetSequential(true)
		data := random(1, 3*part+1)
		f := w.create("f", data)
		awaitParts()
		w.ok(f.WriteAt(bg, []byte("head"), 0))
		w.close(f)
		f = w.open("f")
		w.ok(f.WriteAt(bg, []byte("tail"), int64(len(data))))
		w.close(f)
		w.holds("f", slices.Concat([]byte("head"), data[4:], []byte("tail")))
		w.finished()
	})
}

func TestAFileMayHaveMoreThanTheStoresNumberOfParts(t *testing.T) {
	const part = 16
	equal := mem.S3()
	equal.EqualParts = true
	for _, traits := range append(mem.Clouds(), equal) {
		traits.MinPartSize, traits.MaxParts = 1, 1000
		onCloud(t, traits, Options{PartSize: part}, func(t *testing.T, w *world) {
			data := random(1, 5*traits.MaxParts*part)
			w.close(w.create("f", data))
			w.holds("f", data)
			w.finished()
			if _, up := w.bucket.Bytes(); !traits.EqualParts && up != int64(len(data)) {
				t.Errorf("sent %d bytes of %d", up, len(data))
			}
		})
	}
}

func TestPartsOfTheDefaultSizeReachEachStoresLargestObject(t *testing.T) {
	for _, traits := range mem.Clouds() {
		s := &Store{traits: traits, partSize: defaultPartSize, ctx: bg}
		up := s.newTransfer("", "", "", newLayout())
		up.content.resize(traits.MaxSize)
		if err := up.planRest(); err != nil {
			t.Errorf("%s: %v", traits.Cloud, err)
		}
	}
}

func TestAttributesSetAfterTheFirstPartAreStored(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		f := w.create("f", random(1, 3*testPart))
		awaitParts()
		w.ok(setMeta(f, "mode", "600"))
		w.close(f)
		w.finished()
		w.sent(3, mem.PutPart)
		if got := w.object("f").Meta["mode"]; got != "600" {
			t.Errorf("mode %q", got)
		}
	})
}

func TestAnUploadThatTheStoreLostStartsAgain(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		data := random(1, 3*testPart)
		f := w.create("f", data)
		awaitParts()
		w.bucket.ExpireUploads()
		w.close(f)
		w.holds("f", data)
		w.finished()
	})
}

func TestAnAbortFollowsThePartsInFlight(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		began := time.Now()
		w.bucket.SetHooks(mem.Hooks{Before: func(ctx context.Context, c mem.Call) error {
			if c.Method == mem.AbortUpload && time.Since(began) != partHold+time.Second {
				t.Errorf("aborted after %v", time.Since(began))
			}
			if c.Method == mem.PutPart {
				return pause(ctx, time.Second)
			}
			return nil
		}})
		f := w.create("f", random(1, 3*testPart))
		awaitParts()
		w.ok(f.Remove(bg))
		f.Release()
		w.finished()
		w.sent(1, mem.AbortUpload)
	})
}

func TestASparseFileTakesNoDisk(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		f := w.create("f", nil)
		w.ok(f.WriteAt(bg, []byte("end"), 100*testPart))
		if used := w.diskUsed(); used > 64<<10 {
			t.Errorf("%d bytes on disk", used)
		}
		w.close(f)
		w.holds("f", append(make([]byte, 100*testPart), "end"...))
	})
}

func (w *world) diskUsed() (n int64) {
	entries, _ := os.ReadDir(w.state.path(spoolFolder))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			n += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return n
}

// smallDisk makes the state folder's disk seem that small, and returns the most that was ever used of it.
func (w *world) smallDisk(size int64) *atomic.Int64 {
	peak := new(atomic.Int64)
	w.space = func() (total, free uint64) {
		used := w.diskUsed()
		peak.Store(max(peak.Load(), used))
		return uint64(size), uint64(max(0, size-used))
	}
	return peak
}

func TestAFileMayBeLargerThanTheDisk(t *testing.T) {
	const part, disk = 64 << 10, 1 << 20
	data := random(1, 3*disk)
	fill := func(t *testing.T, w *world) *File {
		w.bucket.Set("f", []byte("old"))
		peak := w.smallDisk(disk)
		w.slow(time.Second)
		f := w.open("f")
		w.ok(write(f, data, 0))
		if peak.Load() > disk || w.logs.FilterMessageSnippet("nearly full").Len() != 1 {
			t.Errorf("used %d bytes of disk, and logged %v", peak.Load(), w.logs.All())
		}
		return f
	}
	t.Run("its header can be patched", func(t *testing.T) {
		eachCloud(t, Options{PartSize: part}, func(t *testing.T, w *world) {
			f := fill(t, w)
			w.ok(f.WriteAt(bg, []byte("head"), 0))
			w.close(f)
			w.holds("f", slices.Concat([]byte("head"), data[4:]))
			w.finished()
		})
	})
	t.Run("rewriting a dropped part leaves the old object", func(t *testing.T) {
		eachCloud(t, Options{PartSize: part}, func(t *testing.T, w *world) {
			f := fill(t, w)
			w.fails(f.WriteAt(bg, []byte("x"), 2*part), syscall.ENOSPC)
			w.fails(f.Commit(bg), syscall.ENOSPC)
			f.Release()
			w.holds("f", []byte("old"))
			w.finished()
		})
	})
	t.Run("losing the upload leaves the old object", func(t *testing.T) {
		eachCloud(t, Options{PartSize: part}, func(t *testing.T, w *world) {
			f := fill(t, w)
			w.bucket.ExpireUploads()
			w.fails(f.Commit(bg), backend.ErrUploadGone)
			f.Release()
			w.holds("f", []byte("old"))
			w.finished()
		})
	})
	t.Run("its commit survives a crash", func(t *testing.T) {
		eachCloud(t, Options{PartSize: part, WriteBack: true}, func(t *testing.T, w *world) {
			w.close(fill(t, w))
			w.restart()
			w.finished()
			w.holds("f", data)
		})
	})
}

// slow delays every request.
func (w *world) slow(delay time.Duration) {
	w.bucket.SetHooks(mem.Hooks{Before: func(ctx context.Context, _ mem.Call) error { return pause(ctx, delay) }})
}

func pause(ctx context.Context, delay time.Duration) error {
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
