// Package e2e checks the promises of docs/semantics.md through real mounts.
package e2e

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// cachedForEver keeps a slow machine from running into the TTL; neverCached is a TTL that has always run out.
const (
	cachedForEver = "--cache-ttl=1h"
	neverCached   = "--cache-ttl=0s"
	writeBack     = "--write-back"
)

var modes = map[string][]string{"default": nil, "write-back": {writeBack}}

// eachMode is harness.EachCloud with and without --write-back.
func eachMode(t *testing.T, test func(*testing.T, *harness.Store)) {
	t.Parallel()
	for mode, flags := range modes {
		t.Run(mode, func(t *testing.T) {
			harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
				s.Flags = slices.Concat(s.Flags, flags)
				test(t, s)
			})
		})
	}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	f, err := os.OpenFile(path, flags, 0o644)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// finish is what a careful writer does: in every mode, the bucket has the file if it succeeds.
func finish(f *os.File) error { return errors.Join(f.Sync(), f.Close()) }

func write(f *os.File, data []byte) error {
	_, err := f.Write(data)
	return err
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: %v, want %v", what, got, want)
	}
}

func wantOutput(t *testing.T, m *harness.Mount, script, want string) {
	t.Helper()
	if got := m.Sh(script); got != want {
		t.Errorf("%s\nprinted %q\n   want %q", script, got, want)
	}
}

func wantFile(t *testing.T, path string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%q has %d bytes %.40q (%v), want %d bytes %.40q", path, len(got), got, err, len(want), want)
	}
}

func wantObject(t *testing.T, s *harness.Store, key string, want []byte) {
	t.Helper()
	if got, found := s.Bucket.Get(key); !found || !bytes.Equal(got, want) {
		t.Errorf("object %q (found: %v) has %d bytes %.40q, want %d bytes %.40q", key, found, len(got), got, len(want), want)
	}
}

func wantKeys(t *testing.T, s *harness.Store, want ...string) {
	t.Helper()
	if got := s.Keys(); !slices.Equal(got, want) {
		t.Errorf("the bucket has %q, want %q", got, want)
	}
}

// wantKept waits for a file with those bytes in the state folder, which the log names.
func wantKept(t *testing.T, m *harness.Mount, want []byte) {
	t.Helper()
	harness.Eventually(t, "the log names a file that keeps the bytes", func() (kept bool) {
		_ = filepath.WalkDir(m.StateDir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && bytes.Contains([]byte(m.Log()), []byte(path)) {
				got, _ := os.ReadFile(path)
				kept = kept || bytes.Equal(got, want)
			}
			return nil
		})
		return kept
	})
}

// changesTo picks the requests that change key.
func changesTo(requests []store.Request, key string) []store.Request {
	return slices.DeleteFunc(slices.Clone(requests), func(r store.Request) bool { return !r.Op.Changes() || r.Key != key })
}

func count(requests []store.Request, op store.Op) (n int) {
	for _, r := range requests {
		if r.Op == op {
			n++
		}
	}
	return n
}

func marker(s *harness.Store, folder string) string {
	if s.Cloud == backend.Azure {
		return folder
	}
	return folder + "/"
}
