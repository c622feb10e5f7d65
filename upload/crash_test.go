package upload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

type files map[string][]byte

// crashCase is a change from one content of the bucket to another.
type crashCase struct {
	before, after files
	change        func(*world) error
}

func save(w *world, key string, data []byte, off int64) (err error) {
	f := w.open(key)
	if f == nil {
		if f, err = w.Create(key, nil); err != nil {
			return err
		}
	}
	defer f.Release()
	if err := write(f, data, off); err != nil {
		return err
	}
	awaitParts()
	return errors.Join(setMeta(f, "mode", "600"), f.Commit(bg))
}

func crashCases() map[string]crashCase {
	old, large := random(1, 3*testPart), random(2, 4*testPart+7)
	tree, moved := files{"a/": nil}, files{"b/": nil}
	for i := range 9 { // two pages
		name := fmt.Sprintf("%d/f%d", i%2, i)
		tree["a/"+name], moved["b/"+name] = random(uint64(i), 10), random(uint64(i), 10)
	}
	return map[string]crashCase{
		"small file": {files{"f": []byte("old")}, files{"f": []byte("newer")}, func(w *world) error { return save(w, "f", []byte("newer"), 0) }},
		"large file": {files{"f": old}, files{"f": large}, func(w *world) error { return save(w, "f", large, 0) }},
		"append": {files{"f": old}, files{"f": slices.Concat(old, []byte("more"))},
			func(w *world) error { return save(w, "f", []byte("more"), int64(len(old))) }},
		"rename": {files{"f": large, "g": old}, files{"g": large}, func(w *world) error { return w.rename("f", "g") }},
		"remove while open": {files{"f": old}, files{}, func(w *world) error {
			defer w.open("f").Release()
			return w.remove("f")
		}},
		"folder rename": {tree, moved, func(w *world) error { return w.MoveFolder(bg, "a/", "b/") }},
	}
}

func (w *world) contents() files {
	all := files{}
	for _, key := range w.bucket.Keys() {
		if !strings.HasPrefix(key, w.scratch()) {
			all[key], _ = w.bucket.Get(key)
		}
	}
	return all
}

func (a files) equal(b files) bool { return maps.EqualFunc(a, b, bytes.Equal) }

func (a files) has(key string, data []byte) bool {
	mine, ok := a[key]
	return ok && bytes.Equal(mine, data)
}

func (a files) hasAnywhere(data []byte) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(a)), func(mine []byte) bool { return bytes.Equal(mine, data) })
}

func TestACrashAtAnyStepLeavesTheOldOrTheNew(t *testing.T) {
	for name, test := range crashCases() {
		for _, traits := range mem.Clouds() {
			for _, o := range []Options{{}, writeBack} {
				t.Run(fmt.Sprintf("%s on %s with write-back %v", name, traits.Cloud, o.WriteBack), func(t *testing.T) {
					for step, more := int64(0), true; more && !t.Failed(); step++ {
						onCloud(t, mem.Small(traits), o, func(t *testing.T, w *world) { more = test.run(t, w, step) })
					}
				})
			}
		}
	}
}

// run crashes at that step and again during recovery, and reports whether there was such a step.
func (test crashCase) run(t *testing.T, w *world, step int64) bool {
	for key, data := range test.before {
		w.bucket.Set(key, data)
	}
	killed := w.killAt(step)
	acknowledged := test.change(w) == nil
	_ = w.Drain(bg) // fails if killed
	for range 2 {
		w.kill()
		now := w.contents()
		for key, data := range now {
			if !test.before.has(key, data) && !test.after.has(key, data) {
				t.Fatalf("step %d: %s is neither old nor new", step, key)
			}
		}
		for key, data := range test.before {
			if test.after.hasAnywhere(data) && !now.hasAnywhere(data) {
				t.Fatalf("step %d: %s was deleted before its copy existed", step, key)
			}
		}
		w.slow(1)
		w.start()
		w.killAt(step % 5)
		_ = w.Drain(bg)
	}
	w.restart()
	w.finished()
	if now := w.contents(); !now.equal(test.after) && (acknowledged || !now.equal(test.before)) {
		t.Fatalf("step %d (acknowledged: %v): the bucket has %q", step, acknowledged, w.bucket.Keys())
	}
	// An upload whose start was never answered has no name to abort it by, and no parts.
	if left := w.bucket.Uploads(); left > 0 && w.bucket.Count(mem.BeginUpload) == w.bucket.Count(mem.AbortUpload) {
		t.Fatalf("step %d: %d uploads are left", step, left)
	}
	return killed.Load()
}

func TestStoredPartsAreNotSentAgain(t *testing.T) {
	eachCloud(t, writeBack, func(t *testing.T, w *world) {
		w.bucket.SetHooks(mem.Hooks{Before: func(ctx context.Context, c mem.Call) error {
			if c.Part == 3 || c.Part == 6 {
				<-ctx.Done()
			}
			return nil
		}})
		data := random(1, 8*testPart)
		w.close(w.create("f", data))
		awaitParts()
		w.bucket.ResetCounts()
		w.restart()
		w.finished()
		w.holds("f", data)
		w.sent(2, mem.PutPart)
		w.sent(0, mem.BeginUpload)
	})
}

func TestAFileThatWasOpenIsKeptAndNotPublished(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		data := random(1, 3*testPart)
		w.create("d/f", data)
		awaitParts()
		w.restart()
		w.finished()
		w.hasKeys()
		w.restart()
		w.keeps("d/f", data)
		if w.bucket.Uploads() > 0 {
			t.Error("its upload was not aborted")
		}
		w.ok(os.Remove(w.Stats().Kept[0].Path))
		w.restart()
		if left, _ := os.ReadDir(w.state.path(keptFolder)); len(left) > 0 {
			t.Errorf("%v outlived the file", left)
		}
	})
}

func TestAKeptEditSaysThatItIsNotTheWholeFile(t *testing.T) {
	onCloud(t, mem.S3(), Options{}, func(t *testing.T, w *world) {
		for _, key := range []string{"refused", "open", "rewritten"} {
			w.bucket.Set(key, []byte("old"))
			f := w.open(key)
			if key == "rewritten" {
				w.ok(f.Truncate(0))
			}
			w.ok(f.WriteAt(bg, []byte("new"), f.Info().Size))
			if key == "refused" {
				f.Release()
			}
		}
		w.restart()
		w.keeps("refused", []byte("\x00\x00\x00new"))
		w.keeps("open", []byte("\x00\x00\x00new"))
		w.keeps("rewritten", []byte("new"))
		for _, k := range w.Stats().Kept {
			if strings.HasSuffix(k.Reason, partialWarning) == (k.Key == "rewritten") {
				t.Errorf("%s: %s", k.Key, k.Reason)
			}
		}
	})
}

func TestRecoveryCleansUpOnlyItsOwn(t *testing.T) {
	eachCloud(t, Options{Prefix: "p"}, func(t *testing.T, w *world) {
		const theirs = "p/.objmount/another-mount/00001"
		w.bucket.Set(theirs, []byte("part"))
		_, err := w.bucket.BeginUpload(bg, backend.Write{Key: "p/f"}, "p/.objmount/another-mount/upload/")
		w.ok(err)
		w.bucket.Set("p/open", []byte("old"))
		w.open("p/open")
		w.ok(w.remove("p/open"))
		w.create("p/f", random(1, 3*testPart))
		awaitParts()
		w.restart()
		w.finished()
		w.hasKeys(theirs)
		if n := w.bucket.Uploads(); n != 1 {
			t.Errorf("%d uploads are left, want the other client's", n)
		}
	})
}

func TestASpoolThatLostBytesIsNotPublished(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		f := w.create("f", []byte("right"))
		spool := f.spool.file.Name()
		w.close(f)
		w.kill()
		w.ok(os.WriteFile(spool, make([]byte, 5), 0o600))
		w.start()
		w.fails(w.Drain(bg), ErrFailedLate)
		w.hasKeys()
	})
}

func TestADamagedJournalPublishesNothingAndKeepsEverything(t *testing.T) {
	eachCloud(t, writeBack, func(_ *testing.T, w *world) {
		w.close(w.create("f", []byte("first")))
		w.close(w.create("g", []byte("second")))
		w.kill()
		path := w.state.path(journalFile)
		text, err := os.ReadFile(path)
		w.ok(err)
		text[20]++
		w.ok(os.WriteFile(path, text, 0o600))
		w.start()
		w.finished()
		w.hasKeys()
		w.keeps("f", []byte("first"))
		w.keeps("g", []byte("second"))
	})
}
