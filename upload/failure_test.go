package upload

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

func TestTheLoserOfARaceKeepsItsBytes(t *testing.T) {
	for name, size := range map[string]int{"small": 10, "large": 3 * testPart} {
		t.Run(name, func(t *testing.T) {
			eachCloud(t, Options{}, func(t *testing.T, w *world) {
				w.bucket.Set("edited", []byte("old"))
				data := random(1, size)
				for key, f := range map[string]*File{"edited": w.open("edited"), "created": w.create("created", nil)} {
					w.ok(write(f, data, 0))
					awaitParts()
					w.bucket.Set(key, []byte("rival"))
					err := f.Commit(bg)
					w.fails(err, backend.ErrChanged)
					if !strings.Contains(err.Error(), w.state.path(keptFolder)) {
						t.Errorf("the error does not say where the bytes are: %v", err)
					}
					f.Release()
					w.holds(key, []byte("rival"))
					w.keeps(key, data)
				}
				w.finished()
			})
		})
	}
}

func TestDeletesAndRenamesSpareARivalsVersion(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		w.bucket.Set("f", []byte("old"))
		f := w.open("f")
		w.bucket.Set("f", []byte("rival"))
		w.fails(f.Remove(bg), backend.ErrChanged)
		w.fails(f.Rename(bg, "g", nil), backend.ErrChanged)
		f.Release()
		w.hasKeys("f")

		f = w.open("f")
		w.bucket.Set("g", []byte("theirs"))
		w.fails(f.Rename(bg, "g", nil), backend.ErrChanged)
		f.Release()
		w.finished()
		w.holds("f", []byte("rival"))
		w.holds("g", []byte("theirs"))
	})
}

func TestAFailedCommitKeepsTheBytes(t *testing.T) {
	for _, kind := range []error{backend.ErrDenied, backend.ErrUnavailable} {
		t.Run(kind.Error(), func(t *testing.T) {
			eachCloud(t, Options{}, func(_ *testing.T, w *world) {
				w.refuse(kind, mem.Put, mem.PutPart)
				for key, data := range map[string][]byte{"small": []byte("hi"), "large": random(1, 3*testPart)} {
					f := w.create(key, data)
					w.fails(f.Commit(bg), kind)
					f.Publish()
					f.Release()
					w.keeps(key, data)
				}
				w.finished()
				w.hasKeys()
			})
		})
	}
}

func TestASyncThatMetAnOutageCanBeRepeated(t *testing.T) {
	lose := func(w *world) {
		w.bucket.SetHooks(mem.Hooks{After: func(_ context.Context, c mem.Call) error {
			if c.Method == mem.Put || c.Method == mem.CompleteUpload {
				return backend.ErrUnavailable
			}
			return nil
		}})
	}
	for name, fault := range map[string]func(*world){"unsent": func(w *world) { w.refuse(backend.ErrUnavailable) }, "unanswered": lose} {
		t.Run(name, func(t *testing.T) {
			eachCloud(t, Options{}, func(_ *testing.T, w *world) {
				for key, data := range map[string][]byte{"small": []byte("hi"), "large": random(1, 3*testPart)} {
					fault(w)
					f := w.create(key, data[:len(data)-1])
					w.fails(f.Sync(bg), backend.ErrUnavailable)
					w.heal()
					w.ok(f.WriteAt(bg, data[len(data)-1:], int64(len(data)-1)))
					w.close(f)
					w.holds(key, data)
					w.finished() // or the next outage would put off this one's clean-up
				}
			})
		})
	}
}

func TestAnInterruptedCommitGoesOn(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		w.slow(time.Minute)
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		f := w.create("f", []byte("hi"))
		w.fails(f.Commit(ctx), context.DeadlineExceeded)
		f.Release()
		w.finished()
		w.holds("f", []byte("hi"))
	})
}

func TestAFileThatMetAFullDiskIsNeverPublished(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		w.bucket.Set("f", []byte("old"))
		f := w.open("f")
		w.ok(f.WriteAt(bg, []byte("start"), 0))
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		w.ok(err)
		disk := f.spool.file
		f.spool.file = full
		err = f.WriteAt(bg, []byte("middle"), 5)
		f.spool.file = disk
		w.ok(full.Close())
		w.fails(err, syscall.ENOSPC)
		if !strings.Contains(err.Error(), "--state-dir") {
			t.Errorf("no remedy in %q", err)
		}
		w.fails(f.WriteAt(bg, []byte("end"), 11), syscall.ENOSPC)
		w.fails(f.Commit(bg), syscall.ENOSPC)
		f.Publish()
		f.Release()
		w.holds("f", []byte("old"))
		w.keeps("f", []byte("start"))
		w.nothingLeftOnceIdle()
	})
}

func TestBytesThatChangedOnDiskAreNotPublished(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		f := w.create("f", []byte("right"))
		w.ok(os.WriteFile(f.spool.file.Name(), []byte("wrong"), 0o600))
		w.fails(f.Commit(bg), backend.ErrInvalid)
		f.Release()
		w.hasKeys()
	})
}

func TestKeepingAShorterFileSparesItsEarlierCommit(t *testing.T) {
	eachCloud(t, Options{WriteBack: true}, func(_ *testing.T, w *world) {
		f := w.create("f", []byte("committed"))
		w.ok(f.Commit(bg))
		w.ok(f.Truncate(3))
		f.Release()
		w.finished()
		w.holds("f", []byte("committed"))
		w.keeps("f", []byte("com"))
	})
}

func TestARefusedFolderRenameChangesNothing(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		w.bucket.Set("a/x", []byte("x"))
		w.bucket.Set("a/y", []byte("y"))
		w.refuse(backend.ErrDenied, mem.Copy, mem.Move)
		w.fails(w.MoveFolder(bg, "a/", "b/"), backend.ErrDenied)
		w.finished()
		w.hasKeys("a/x", "a/y")
	})
}

func TestAFolderRenameOutlastsAnOutage(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		w.bucket.Set("a/x", []byte("x"))
		w.bucket.Set("a/y", []byte("y"))
		w.bucket.SetHooks(mem.Hooks{Before: func(_ context.Context, c mem.Call) error {
			if c.Key == "b/y" {
				return backend.ErrUnavailable
			}
			return nil
		}})
		w.fails(w.MoveFolder(bg, "a/", "b/"), backend.ErrUnavailable)
		w.fails(w.Drain(bg), backend.ErrUnavailable)
		w.heal()
		time.Sleep(retryPause + time.Second)
		w.finished()
		w.hasKeys("b/x", "b/y")
	})
}

func (w *world) nothingLeftOnceIdle() {
	w.t.Helper()
	synctest.Wait()
	w.nothingLeft()
}
