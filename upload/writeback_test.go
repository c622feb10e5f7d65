package upload

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

var writeBack = Options{WriteBack: true}

func TestATemporaryFileReachesTheBucketAsOnePut(t *testing.T) {
	eachCloud(t, writeBack, func(t *testing.T, w *world) {
		w.close(w.create(".page.html.x1Yz", []byte("hi")))
		time.Sleep(time.Second)
		f := w.open(".page.html.x1Yz")
		w.ok(setMeta(f, "mode", "600"))
		w.close(f)
		w.ok(w.rename(".page.html.x1Yz", "page.html"))
		time.Sleep(time.Second)
		w.sent(1)
		w.holds("page.html", []byte("hi"))
		if obj := w.object("page.html"); obj.Meta["mode"] != "600" || obj.ContentType != "text/html" {
			t.Errorf("stored with %+v", obj.Props)
		}
		w.finished()
	})
}

func TestAFileDeletedInTimeIsNeverSent(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		w.close(w.create("f", []byte("hi")))
		w.ok(w.remove("f"))
		w.finished()
		w.sent(0)
	})
}

func TestAFileThatKeepsChangingIsStillSent(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		f := w.create("f.tmp", nil)
		for i := range int64(7) {
			w.ok(f.WriteAt(bg, []byte("x"), i))
			w.ok(f.Commit(bg))
			time.Sleep(900 * time.Millisecond)
		}
		w.sent(1, mem.Put)
		f.Release()
	})
}

func TestChangesGoInParallelAndSyncWaitsForThem(t *testing.T) {
	eachCloud(t, writeBack, func(t *testing.T, w *world) {
		w.slow(time.Second)
		began := time.Now()
		for i := range 100 {
			w.close(w.create(fmt.Sprint("d/", i), []byte("hi")))
		}
		returned := time.Since(began)
		w.ok(w.SyncFolder(bg, "d/"))
		if stored := time.Since(began); returned != 0 || stored != time.Second || len(w.bucket.Keys()) != 100 {
			t.Errorf("returned after %v, and stored %d files after %v", returned, len(w.bucket.Keys()), stored)
		}
		f := w.create("f", []byte("hi"))
		w.ok(f.Sync(bg))
		w.holds("f", []byte("hi"))
		f.Release()
	})
}

func TestASignalFollowsTheFilesClosedBeforeIt(t *testing.T) {
	for _, signal := range []string{"out/_SUCCESS", "job.done", "out/manifest.json", "out/_delta_log/0001.json"} {
		onCloud(t, mem.S3(), writeBack, func(t *testing.T, w *world) {
			w.bucket.SetHooks(mem.Hooks{Before: func(ctx context.Context, c mem.Call) error {
				if c.Key != signal {
					return pause(ctx, time.Minute)
				}
				if keys := w.bucket.Keys(); len(keys) != 2 {
					t.Errorf("%s was sent when the bucket held %v", signal, keys)
				}
				return nil
			}})
			w.close(w.create("out/part-0", []byte("hi")))
			w.close(w.create("out/.part-1.tmp", []byte("hi")))
			w.ok(w.rename("out/.part-1.tmp", "out/part-1"))
			w.close(w.create(signal, nil))
			w.restartWithHooks()
			w.finished()
			w.holds(signal, nil)
		})
	}
}

func TestASignalIsHeldBackIfAFileBeforeItFailed(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		w.close(w.create("out/part-0", []byte("mine")))
		w.bucket.Set("out/part-0", []byte("rival"))
		w.close(w.create("out/_SUCCESS", nil))
		w.fails(w.Drain(bg), ErrFailedLate)
		w.hasKeys("out/part-0")
	})
}

func TestALateFailureIsReportedAndItsBytesKept(t *testing.T) {
	eachCloud(t, writeBack, func(t *testing.T, w *world) {
		w.refuse(backend.ErrDenied)
		w.close(w.create("f", []byte("hi")))
		w.fails(w.Drain(bg), ErrFailedLate)
		w.keeps("f", []byte("hi"))
		if failures := w.Stats().Failures; len(failures) != 1 || failures[0].Key != "f" {
			t.Errorf("status has %v", failures)
		}
		w.nothingLeftOnceIdle()
	})
}

func TestALateFailureOfARenameLeavesItsSource(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		w.bucket.Set("log", []byte("only copy"))
		w.bucket.SetHooks(mem.Hooks{Before: func(_ context.Context, c mem.Call) error {
			if c.Key == "log.1" {
				return backend.ErrDenied
			}
			return nil
		}})
		w.ok(w.rename("log", "log.1"))
		w.close(w.create("log", []byte("new")))
		w.fails(w.Drain(bg), ErrFailedLate)
		w.holds("log", []byte("only copy"))
		w.keeps("log", []byte("new"))
	})
}

func TestAcknowledgedChangesOutlastAnOutage(t *testing.T) {
	eachCloud(t, writeBack, func(t *testing.T, w *world) {
		w.refuse(backend.ErrUnavailable)
		w.close(w.create("f", []byte("hi")))
		w.fails(w.Drain(bg), backend.ErrUnavailable)
		if pending := w.Stats().Pending; len(pending) != 1 || pending[0] != (Progress{"f", "storing", 2, 0}) {
			t.Errorf("status has %v", pending)
		}
		w.heal()
		time.Sleep(retryPause + time.Second)
		w.holds("f", []byte("hi"))
		w.finished()
	})
}

func TestTheBacklogIsBounded(t *testing.T) {
	onCloud(t, mem.S3(), writeBack, func(t *testing.T, w *world) {
		w.slow(time.Second)
		for i := range maxBacklogChanges + 500 {
			w.close(w.create(fmt.Sprint(i), nil))
			w.mu.Lock()
			queued := w.changes.Len()
			w.mu.Unlock()
			if queued > maxBacklogChanges {
				t.Fatalf("%d changes are queued", queued)
			}
		}
		w.finished()
	})
}

func (w *world) restartWithHooks() {
	w.kill()
	w.start()
}
