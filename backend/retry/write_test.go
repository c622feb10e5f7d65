package retry_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/retry"
)

// write puts "new" at the key "to", which holds old. The object src holds "new" too.
type write struct {
	method mem.Method
	send   func(f *fixture, src, old backend.Object) (backend.Object, error)
}

var writes = map[string]write{
	"put": {mem.Put, func(f *fixture, _, old backend.Object) (backend.Object, error) {
		return f.Put(f.Context(), backend.Write{Key: "to", Replaces: old.Version}, mem.NewData([]byte("new")))
	}},
	"copy": {mem.Copy, func(f *fixture, src, old backend.Object) (backend.Object, error) {
		return f.Copy(f.Context(), src, backend.Write{Key: "to", Replaces: old.Version})
	}},
	"copy with no token or checksum": {mem.Copy, func(f *fixture, src, old backend.Object) (backend.Object, error) {
		src.Checksum = backend.Checksum{}
		return f.Copy(f.Context(), src, backend.Write{Key: "to", Replaces: old.Version, KeepProps: true})
	}},
	"copy with no token": {mem.Copy, func(f *fixture, src, old backend.Object) (backend.Object, error) {
		return f.Copy(f.Context(), src, backend.Write{Key: "to", Replaces: old.Version, KeepProps: true})
	}},
	"move": {mem.Move, func(f *fixture, src, old backend.Object) (backend.Object, error) {
		return f.Move(f.Context(), src, "to", old.Version)
	}},
	"upload that another process completes": {mem.CompleteUpload, func(f *fixture, _, old backend.Object) (backend.Object, error) {
		w := backend.Write{Key: "to", Replaces: old.Version}
		earlier := retry.New(retry.Defaults(), zap.NewNop()).Backend(f.store)
		u, err := earlier.BeginUpload(f.Context(), w, ".objmount/u/")
		if err != nil {
			f.Fatal(err)
		}
		part, err := earlier.PutPart(f.Context(), u, 1, 0, mem.NewData([]byte("new")))
		if err != nil {
			f.Fatal(err)
		}
		return f.CompleteUpload(f.Context(), u, w, []backend.Part{part})
	}},
}

func eachWrite(t *testing.T, test func(*fixture, mem.Method, func() (backend.Object, error))) {
	for _, traits := range mem.Clouds() {
		for name, w := range writes {
			if w.method == mem.Move && traits.Cloud != backend.GCS {
				continue
			}
			t.Run(string(traits.Cloud)+"/"+name, func(t *testing.T) {
				onFakeClock(t, traits, retry.Defaults(), func(f *fixture) {
					src, old := f.store.Set("from", []byte("new")), f.store.Set("to", []byte("old"))
					test(f, w.method, func() (backend.Object, error) { return w.send(f, src, old) })
				})
			})
		}
	}
}

// failOnce is a hook that fails the first call of a method, after doing then.
func failOnce(method mem.Method, err error, then func()) func(context.Context, mem.Call) error {
	var once sync.Once
	return func(_ context.Context, c mem.Call) (failure error) {
		if c.Method == method {
			once.Do(func() { failure = err; then() })
		}
		return failure
	}
}

func (f *fixture) content(key string) string {
	data, _ := f.store.Get(key)
	return string(data)
}

func TestAWriteWhoseAnswerWasLostSucceedsExactlyOnce(t *testing.T) {
	eachWrite(t, func(f *fixture, method mem.Method, send func() (backend.Object, error)) {
		var first backend.Object
		f.store.SetHooks(mem.Hooks{After: failOnce(method, errDown, func() { first, _ = f.store.Object("to") })})
		got, err := send()
		if now, _ := f.store.Object("to"); err != nil || got.Version != first.Version || now.Version != first.Version || !got.Complete {
			f.Errorf("got %+v, %v; the first attempt made %q", got, err, first.Version)
		}
		if f.content("to") != "new" || f.layer.Stats().LostAnswers != 1 {
			f.Errorf("%q, %+v", f.content("to"), f.layer.Stats())
		}
	})
}

func TestARivalIsNeverTakenForALostAnswer(t *testing.T) {
	eachWrite(t, func(f *fixture, method mem.Method, send func() (backend.Object, error)) {
		f.store.SetHooks(mem.Hooks{Before: failOnce(method, errDown, func() { f.store.Set("to", []byte("two")) })})
		if _, err := send(); err == nil || backend.Retryable(err) || f.content("to") != "two" {
			f.Errorf("%v, and the key holds %q", err, f.content("to"))
		}
	})
}

func TestARivalThatKeptOurTokenIsStillARival(t *testing.T) {
	eachWrite(t, func(f *fixture, method mem.Method, send func() (backend.Object, error)) {
		f.store.SetHooks(mem.Hooks{After: failOnce(method, errDown, func() {
			ours, _ := f.store.Object("to")
			f.store.SetProps("to", []byte("new and more"), ours.Props)
		})})
		if got, err := send(); err == nil {
			f.Errorf("took %+v for ours", got)
		}
	})
}

func TestAnOutageAfterALostAnswerIsNotReportedAsAConflict(t *testing.T) {
	eachWrite(t, func(f *fixture, method mem.Method, send func() (backend.Object, error)) {
		f.store.SetHooks(mem.Hooks{After: failOnce(method, errDown, func() {}), Before: func(_ context.Context, c mem.Call) error {
			if c.Method == mem.Stat {
				return errDown
			}
			return nil
		}})
		if _, err := send(); !backend.Retryable(err) || errors.Is(err, backend.ErrChanged) {
			f.Errorf("error: %v", err)
		}
	})
}

func TestAnUpdateGetsATokenOfItsOwn(t *testing.T) {
	for _, lost := range []bool{true, false} {
		onFakeClock(t, mem.Azure(), retry.Defaults(), func(f *fixture) {
			props := backend.Props{Meta: backend.Metadata{backend.TokenKey: "earlier"}}
			old := f.store.SetProps("k", []byte("old"), props)
			if lost {
				f.store.SetHooks(mem.Hooks{After: failOnce(mem.Update, errDown, func() {})})
			} else {
				f.store.SetHooks(mem.Hooks{Before: failOnce(mem.Update, errDown, func() { f.store.SetProps("k", []byte("two"), props) })})
			}
			got, err := f.Update(f.Context(), old, backend.Metadata{backend.TokenKey: "earlier", "mode": "600"})
			if lost && (err != nil || got.Meta["mode"] != "600") || !lost && !errors.Is(err, backend.ErrChanged) {
				f.Errorf("lost answer %v: %+v, %v", lost, got, err)
			}
		})
	}
}

func TestTheCallersTokenIsKeptAndItsMetadataIsNotTouched(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		for _, meta := range []backend.Metadata{{"a": "b"}, {backend.TokenKey: "mine"}} {
			got, err := f.Put(f.Context(), backend.Write{Key: "k", Replaces: backend.AnyVersion, Props: backend.Props{Meta: meta}}, mem.NewData(nil))
			token := got.Meta[backend.TokenKey]
			if mine, given := meta[backend.TokenKey]; err != nil || len(meta) != 1 || token == "" || given && token != mine {
				f.Errorf("gave %v, got %v, %v", meta, got.Meta, err)
			}
		}
	})
}

func TestARetriedDeleteWhoseFirstTryWorkedIsASuccess(t *testing.T) {
	for _, test := range []struct{ conditional, recreated bool }{{true, false}, {true, true}, {false, false}} {
		onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
			v := f.store.Set("k", []byte("old")).Version
			if !test.conditional {
				v = ""
			}
			f.store.SetHooks(mem.Hooks{After: failOnce(mem.Delete, errDown, func() {
				if test.recreated {
					f.store.Set("k", []byte("two"))
				}
			})})
			if err := f.Delete(f.Context(), "k", v); err != nil || test.recreated != (f.content("k") == "two") {
				f.Errorf("%+v: %v, and the key holds %q", test, err, f.content("k"))
			}
		})
	}
}

func TestAWriteWithNoConditionIsRepeatedOnlyWhenThatIsSafeOrAllowed(t *testing.T) {
	for name, test := range map[string]struct {
		key      string
		failure  error
		allowed  bool
		repeated bool
	}{
		"by default":             {"k", errDown, false, false},
		"with the option":        {"k", errDown, true, true},
		"after a plain refusal":  {"k", errThrottled, false, true},
		"of the mount's own key": {"p/.objmount/id/part", errDown, false, true},
	} {
		o := retry.Defaults()
		o.RetryUnsafeWrites = test.allowed
		onFakeClock(t, mem.S3(), o, func(f *fixture) {
			f.store.SetHooks(mem.Hooks{Before: failOnce(mem.Put, test.failure, func() {})})
			_, putErr := f.Put(f.Context(), backend.Write{Key: test.key, Replaces: backend.AnyVersion}, mem.NewData(nil))
			f.store.Set(test.key, nil)
			f.store.SetHooks(mem.Hooks{Before: failOnce(mem.Delete, test.failure, func() {})})
			for _, err := range []error{putErr, f.Delete(f.Context(), test.key, "")} {
				if test.repeated != (err == nil) || err != nil && !strings.Contains(err.Error(), "--retry-unsafe-writes") {
					f.Errorf("%s: %v", name, err)
				}
			}
		})
	}
}

// slowLink reads an upload a piece at a time.
type slowLink struct{ backend.Backend }

func (s slowLink) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	piece := make([]byte, 32<<10)
	for off := int64(0); off < data.Size; off += int64(len(piece)) {
		if _, err := data.ReadAt(piece, off); err != nil {
			return backend.Object{}, err
		}
		if err := sleep(ctx, 49*time.Second); err != nil {
			return backend.Object{}, err
		}
	}
	return s.Backend.Put(ctx, w, data)
}

func TestNoTimeoutCutsAnUploadThatMoves(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		_, err := f.layer.Backend(slowLink{f.store}).Put(f.Context(), backend.Write{Key: "k"}, mem.NewData(make([]byte, 100*32<<10)))
		if err != nil || f.elapsed() != 100*49*time.Second {
			f.Errorf("%v after %v", err, f.elapsed())
		}
	})
}

func TestAStoreMayTakeMinutesToCompleteAnUpload(t *testing.T) {
	onFakeClock(t, mem.S3(), retry.Defaults(), func(f *fixture) {
		f.store.SetHooks(mem.Hooks{Before: func(ctx context.Context, c mem.Call) error {
			if c.Method != mem.CompleteUpload {
				return nil
			}
			return sleep(ctx, 10*time.Minute)
		}})
		_, err := writes["upload that another process completes"].send(f, backend.Object{}, backend.Object{})
		if err != nil || f.store.Count(mem.CompleteUpload) != 1 {
			f.Errorf("%v after %d attempts", err, f.store.Count(mem.CompleteUpload))
		}
	})
}
