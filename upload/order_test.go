package upload

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

// before runs do ahead of every request.
func (w *world) before(do func(ctx context.Context, c mem.Call) error) {
	w.bucket.SetHooks(mem.Hooks{Before: do})
}

// deny refuses a request after a second.
func deny(ctx context.Context) error {
	if err := pause(ctx, time.Second); err != nil {
		return err
	}
	return backend.ErrDenied
}

func TestAFailureBetweenTwoChangesOfAKeyKeepsTheirOrder(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		w.refuse(backend.ErrUnavailable)
		w.close(w.create("f", []byte("oldest")))
		w.fails(w.Drain(bg), backend.ErrUnavailable)
		w.before(func(ctx context.Context, c mem.Call) error {
			if c.Key == "g" {
				return deny(ctx)
			}
			return nil
		})
		w.close(w.create("g", []byte("refused")))
		time.Sleep(2 * ordinaryHold)
		w.ok(w.rename("g", "f"))
		w.bucket.Set("h", []byte("newest"))
		w.ok(w.rename("h", "f"))
		time.Sleep(2 * retryPause)
		w.holds("f", []byte("newest"))
	})
}

func TestARivalsEditThatKeptOurTokenIsNotOurWrite(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		w.killAt(1)
		w.close(w.create("f", []byte("mine")))
		time.Sleep(time.Second)
		w.bucket.SetProps("f", []byte("a rival's edit"), w.object("f").Props)
		w.restart()
		err := w.Drain(bg)
		w.holds("f", []byte("a rival's edit"))
		w.fails(err, ErrFailedLate)
		w.keeps("f", []byte("mine"))
	})
}

func TestRecoveryLetsASourceBeSavedBeforeItIsCopied(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		source := w.bucket.Set("source", []byte("bytes"))
		w.slow(time.Hour)
		f := w.create("copy", nil)
		w.ok(f.CopyFrom(bg, source, 0, 0, source.Size))
		w.ok(w.remove("source"))
		w.close(f)
		w.kill()
		w.before(func(ctx context.Context, c mem.Call) error {
			switch {
			case c.Method != mem.Copy:
				return nil
			case c.Key == "copy":
				return pause(ctx, time.Minute)
			}
			return pause(ctx, time.Second)
		})
		w.start()
		w.finished()
		w.holds("copy", []byte("bytes"))
	})
}

func TestARenameThatFailsWithAnEarlierSyncIsUndone(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		w.bucket.Set("g", []byte("not replaced"))
		w.before(func(ctx context.Context, _ mem.Call) error {
			_ = pause(ctx, time.Second) // fails either way
			return backend.ErrUnavailable
		})
		f, synced := w.create("f", []byte("mine")), make(chan error, 1)
		go func() { synced <- f.Sync(bg) }()
		synctest.Wait()
		w.fails(w.rename("f", "g"), backend.ErrUnavailable)
		w.fails(<-synced, backend.ErrUnavailable)
		w.heal()
		w.close(f)
		w.finished()
		w.holds("g", []byte("not replaced"))
		w.holds("f", []byte("mine"))
	})
}

// retouched stores a file under a temporary name, and then gives it a mode.
func (w *world) retouched(key string) {
	w.t.Helper()
	f := w.create(key, []byte("hi"))
	defer f.Release()
	w.ok(f.Commit(bg))
	w.ok(setMeta(f, "mode", "600"))
	w.ok(f.Retouch(bg))
}

func (w *world) hasMode(key string) {
	w.t.Helper()
	if meta := w.object(key).Meta; meta["mode"] != "600" {
		w.t.Fatalf("%s has lost its mode: %v", key, meta)
	}
}

func TestARetouchIsStoredWhateverFollows(t *testing.T) {
	for name, follow := range map[string]func(*world) (key string){
		"nothing": func(*world) string {
			time.Sleep(2 * retouchHold)
			return ".f"
		},
		"a crash": func(w *world) string {
			w.restart()
			w.finished()
			return ".f"
		},
		"a rename": func(w *world) string {
			w.ok(w.rename(".f", "f"))
			w.sent(0, mem.Update)
			return "f"
		},
		"a refused rename": func(w *world) string {
			w.refuse(backend.ErrDenied, mem.Copy)
			w.fails(w.rename(".f", "f"), backend.ErrDenied)
			time.Sleep(2 * retouchHold)
			return ".f"
		},
		"a rename that is repeated after a conflict": func(w *world) string {
			w.bucket.Set("f", []byte("rival"))
			f := w.open(".f")
			w.fails(f.Rename(bg, "f", nil), backend.ErrChanged)
			f.Release()
			w.ok(w.rename(".f", "f"))
			return "f"
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachCloud(t, Options{}, func(_ *testing.T, w *world) {
				w.retouched(".f")
				key := follow(w)
				w.hasMode(key)
				w.finished()
				w.hasKeys(key)
			})
		})
	}
}

// It runs on the real clock, since it holds a write up with a mutex.
func TestAWriteThatOverlapsTheStartOfASequentialUploadIsStored(t *testing.T) {
	const part = 256 << 10
	w := newWorld(t, mem.GCS(), Options{PartSize: part})
	w.bucket.SetSequential(true)
	begin := make(chan struct{})
	w.before(func(context.Context, mem.Call) error {
		<-begin
		return nil
	})
	f, want := w.create("f", nil), append(make([]byte, part), random(1, 2*part)...)
	w.ok(f.WriteAt(bg, want[part:], part))
	await := func(holds func() bool) {
		for done := false; !done; runtime.Gosched() {
			w.mu.Lock()
			done = holds()
			w.mu.Unlock()
		}
	}

	p, written := f.spool, make(chan error)
	p.mu.Lock()
	go func() { written <- f.WriteAt(bg, want[:copy(want, "header")], 0) }()
	await(func() bool { return f.writing })
	close(begin)
	await(func() bool { return f.transfer.begun })
	p.mu.Unlock()
	w.ok(<-written)
	w.close(f)
	w.holds("f", want)
}

func TestALostAnswerIsRecognisedAfterFurtherFailures(t *testing.T) {
	for name, second := range map[string]func(*File) error{
		"a sync": func(f *File) error { return f.Sync(bg) },
		"an interrupted sync": func(f *File) error {
			ctx, cancel := context.WithTimeout(bg, time.Millisecond)
			defer cancel()
			return f.Sync(ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachCloud(t, Options{}, func(t *testing.T, w *world) {
				w.bucket.SetHooks(mem.Hooks{After: func(context.Context, mem.Call) error { return backend.ErrUnavailable }})
				f := w.create("f", []byte("one"))
				w.fails(f.Sync(bg), backend.ErrUnavailable)
				w.before(func(ctx context.Context, _ mem.Call) error {
					_ = pause(ctx, time.Second) // fails either way
					return backend.ErrUnavailable
				})
				if second(f) == nil {
					t.Fatal("a sync worked during an outage")
				}
				time.Sleep(2 * time.Second)
				w.heal()
				w.ok(f.WriteAt(bg, []byte(" two"), 3))
				w.close(f)
				w.finished()
				w.holds("f", []byte("one two"))
			})
		})
	}
}
