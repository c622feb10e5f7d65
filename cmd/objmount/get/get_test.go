package get

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/view"
	"github.com/objmount/objmount/prefetch"
)

// fixture is a bucket whose objects hold their own keys, and a folder to download to.
type fixture struct {
	*testing.T
	*mem.Bucket
	Options
}

func newFixture(t *testing.T, keys ...string) *fixture {
	engine, err := prefetch.New(prefetch.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = engine.Close() })
	f := &fixture{t, mem.New(mem.GCS()), Options{Folder: filepath.Join(t.TempDir(), "out"), BlockSize: prefetch.DefaultBlockSize, Engine: engine}}
	for _, key := range keys {
		f.Set(key, []byte(key))
	}
	return f
}

// expect downloads entries, or else every object, and compares the outcomes in that order.
func (f *fixture) expect(want string, entries ...view.Entry) map[string]Result {
	f.Helper()
	results := map[string]Result{}
	f.Report = func(r Result) { results[strings.TrimPrefix(r.URL, f.URL(""))] = r }
	job := New(f.Options)
	var keys, outcomes []string
	for _, entry := range entries {
		job.AddEntry(f.Bucket, entry)
		keys = append(keys, entry.Key)
	}
	if entries == nil {
		keys = f.Keys()
		for _, key := range keys {
			obj, _ := f.Object(key)
			job.AddObject(f.Bucket, obj)
		}
	}
	if err := job.Run(f.Context()); err != nil {
		f.Fatal(err)
	}
	for _, key := range keys {
		outcomes = append(outcomes, string(results[key].Outcome))
	}
	if got := strings.Join(outcomes, " "); got != want {
		f.Fatalf("got %s, want %s: %+v", got, want, results)
	}
	return results
}

// expectFiles compares everything beside and below the folder.
func (f *fixture) expectFiles(want map[string]string) {
	f.Helper()
	got := map[string]string{}
	err := filepath.WalkDir(filepath.Dir(f.Folder), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var text []byte
			text, err = os.ReadFile(path)
			got[strings.TrimPrefix(path, f.Folder+"/")] = string(text)
		}
		return err
	})
	if err != nil || !maps.Equal(got, want) {
		f.Errorf("the folder holds %q (%v), want %q", got, err, want)
	}
}

func (f *fixture) must(errs ...error) {
	f.Helper()
	if err := errors.Join(errs...); err != nil {
		f.Fatal(err)
	}
}

func TestASecondRunSkipsOnlyFilesWithTheSizeAndTime(t *testing.T) {
	f := newFixture(t, "d/e/same", "grown", "touched")
	f.expect("downloaded downloaded downloaded")
	grown, _ := f.Object("grown")
	f.must(os.WriteFile(f.Folder+"/grown", []byte("longer"), 0o600), os.Chtimes(f.Folder+"/grown", time.Time{}, grown.Modified),
		os.WriteFile(f.Folder+"/touched", []byte("TOUCHED"), 0o600), os.Chtimes(f.Folder+"/touched", time.Time{}, time.Unix(1, 0)))
	f.ResetCounts()
	f.expect("skipped downloaded downloaded")
	f.expectFiles(map[string]string{"d/e/same": "d/e/same", "grown": "grown", "touched": "touched"})
	if f.Count() != 2 {
		t.Errorf("requests: %+v", f.Calls())
	}
}

func TestAnObjectReplacedSinceItWasListedIsNeverFetched(t *testing.T) {
	f := newFixture(t, "pinned", "free")
	old, _ := f.Object("pinned")
	f.Set("pinned", []byte("new"))
	f.Set("free", []byte("new"))
	f.KeepGoing = true
	results := f.expect("failed downloaded", view.EntryOf(f, old), view.Entry{Key: "free", Size: view.UnknownSize})
	if !errors.Is(results["pinned"].Err, backend.ErrChanged) || f.Count(mem.Read) != 1 {
		t.Errorf("got %v after %+v", results["pinned"].Err, f.Calls())
	}
	f.expectFiles(map[string]string{"free": "new"})
}

func TestAWrongSizeInAListingCutsNothing(t *testing.T) {
	f := newFixture(t, "whole")
	obj, _ := f.Object("whole")
	obj.Size = 2
	f.expect("downloaded", view.EntryOf(f, obj))
	f.expectFiles(map[string]string{"whole": "whole"})
}

func TestNoKeyWritesOutsideTheFolder(t *testing.T) {
	f := newFixture(t, "../up", "/rooted", "a/../../up", "file-link", "link/through", "link/deeper/through")
	outside := filepath.Dir(f.Folder)
	f.must(os.Mkdir(f.Folder, 0o700), os.Symlink(outside, f.Folder+"/link"), os.Symlink(outside+"/target", f.Folder+"/file-link"))
	f.KeepGoing = true
	f.expect("failed downloaded failed downloaded failed failed")
	f.expectFiles(map[string]string{"rooted": "/rooted", "file-link": "file-link"})
}

func TestKeysThatWantOnePathAreReportedAndFlattenKeepsThemAll(t *testing.T) {
	f := newFixture(t, "a", "a//b", "a/b")
	f.KeepGoing = true
	f.expect("failed downloaded failed")
	f.expectFiles(map[string]string{"a/b": "a//b"})
	f.must(os.RemoveAll(f.Folder))
	f.Flatten = true
	f.expect("downloaded downloaded downloaded")
	f.expectFiles(map[string]string{"1/a": "a", "2/b": "a//b", "3/b": "a/b"})
}

func TestAFileAppearsOnlyWholeAndVerified(t *testing.T) {
	for name, body := range map[string]func(io.Reader) io.Reader{
		"cut":     func(r io.Reader) io.Reader { return mem.Cut(r, 2) },
		"altered": func(io.Reader) io.Reader { return strings.NewReader("DATA") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "data")
			f.must(os.Mkdir(f.Folder, 0o700), os.WriteFile(f.Folder+"/data", []byte("old"), 0o600))
			f.SetHooks(mem.Hooks{Body: func(_ context.Context, _ mem.Call, r io.Reader) io.Reader { return body(r) }})
			f.expect("failed")
			f.expectFiles(map[string]string{"data": "old"})
		})
	}
}

func TestAFailureStopsLaterObjectsAndLetsEarlierOnesFinish(t *testing.T) {
	f := newFixture(t, "1", "2", "3")
	laterBegan, laterEnded := make(chan struct{}), make(chan struct{})
	f.SetHooks(mem.Hooks{Before: func(ctx context.Context, c mem.Call) error {
		switch c.Key {
		case "1":
			<-laterEnded
			return nil
		case "2":
			<-laterBegan
			return &backend.Error{Kind: backend.ErrDenied}
		}
		close(laterBegan)
		<-ctx.Done()
		close(laterEnded)
		return ctx.Err()
	}})
	f.expect("downloaded failed stopped")
	f.expectFiles(map[string]string{"1": "1"})
}

func TestADryRunWritesNothing(t *testing.T) {
	f := newFixture(t, "d/x")
	f.DryRun = true
	if got := f.expect("planned")["d/x"].Path; got != f.Folder+"/d/x" || f.Count() > 0 {
		t.Errorf("got %s after %+v", got, f.Calls())
	}
	if _, err := os.Stat(f.Folder); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder: %v", err)
	}
}

func TestTooLittleSpaceIsReportedBeforeStarting(t *testing.T) {
	f := newFixture(t)
	job := New(f.Options)
	job.AddObject(f.Bucket, backend.Object{Key: "huge", Size: 1 << 60})
	if err := job.Run(t.Context()); !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "needs 1.0 EiB") || f.Count() > 0 {
		t.Errorf("got %v after %+v", err, f.Calls())
	}
}

func TestTheBarFitsItsTerminal(t *testing.T) {
	p := Progress{Files: 1, TotalFiles: 4, Bytes: 1 << 20, TotalBytes: 2 << 20}
	if got, want := p.Bar(time.Second, 72), "[#########---------]  50%  1.0 MiB of 2.0 MiB  1 of 4 files  1.0 MiB/s"; !strings.HasSuffix(got, want[19:]) || got[1] != '#' {
		t.Errorf("got %q, want about %q", got, want)
	}
	for width := 1; width < 200; width++ {
		if got := p.Bar(0, width); len(got) >= width {
			t.Errorf("%d columns: %s", width, got)
		}
	}
}
