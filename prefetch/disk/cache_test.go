package disk

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
)

const contentSize = 200_000

var contents = func() map[Key][]byte {
	all := map[Key][]byte{}
	for i, name := range []string{"a", "b", "c"} {
		all[KeyOf(name)] = make([]byte, contentSize)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(all[KeyOf(name)])
	}
	return all
}()

var a, b, c = KeyOf("a"), KeyOf("b"), KeyOf("c")

var wholeSize = extent{end: contentSize}.diskSize()

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, limit int64) *Cache {
	t.Helper()
	cache, err := Open(dir, limit, zap.NewNop())
	must(t, err)
	return cache
}

func put(cache *Cache, key Key, off, end int64) {
	cache.Write(key, off, slices.Collect(slices.Chunk(contents[key][off:end], 30_000)))
}

// hit reads, and checks the bytes unless it misses.
func hit(t *testing.T, cache *Cache, key Key, off, end int64) bool {
	t.Helper()
	got := make([]byte, end-off)
	ok := cache.Read(key, got, off)
	if ok && !bytes.Equal(got, contents[key][off:end]) {
		t.Errorf("wrong bytes from %d to %d", off, end)
	}
	return ok
}

func wantCached(t *testing.T, cache *Cache, keys ...Key) {
	t.Helper()
	for i, key := range []Key{a, b, c} {
		if got := cache.Has(key, 0, contentSize); got != slices.Contains(keys, key) {
			t.Errorf("content %d is cached: %t", i, got)
		}
	}
}

func TestAnyRangeOfWhatWasWrittenIsAHit(t *testing.T) {
	dir, rng := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	cache, written := open(t, dir, 1<<30), make([]bool, contentSize)
	for i := range 400 {
		off := rng.Int64N(contentSize)
		end := min(contentSize, off+1+rng.Int64N(40_000))
		if i%8 == 0 {
			put(cache, a, off, end)
			copy(written[off:], slices.Repeat([]bool{true}, int(end-off)))
		}
		if i%50 == 0 {
			cache = open(t, dir, 1<<30)
		}
		want := !slices.Contains(written[off:end], false)
		if hit(t, cache, a, off, end) != want || cache.Has(a, off, end-off) != want {
			t.Fatalf("from %d to %d should be a hit: %t", off, end, want)
		}
	}
}

func TestTheLeastRecentlyUsedGoesFirstEvenAfterARestart(t *testing.T) {
	dir := t.TempDir()
	cache := open(t, dir, 2*wholeSize)
	put(cache, a, 0, contentSize)
	put(cache, b, 0, contentSize)
	hit(t, cache, a, 0, 1)
	put(cache, c, 0, contentSize)
	wantCached(t, cache, a, c)

	for hours, key := range []Key{c, a} {
		then := time.Now().Add(-time.Duration(hours+1) * time.Hour)
		must(t, os.Chtimes(cache.path(extent{key, 0, contentSize}), then, then))
	}
	hit(t, open(t, dir, 2*wholeSize), a, 0, 1)
	wantCached(t, open(t, dir, wholeSize), a)
}

func TestDamageIsAMissAndIsRepaired(t *testing.T) {
	damages := map[string]func(path, other string) error{
		"removed":        func(path, _ string) error { return os.Remove(path) },
		"folder removed": func(path, _ string) error { return os.RemoveAll(filepath.Dir(path)) },
		"cut short":      func(path, _ string) error { return os.Truncate(path, contentSize/2) },
		"swapped":        func(path, other string) error { return os.Rename(other, path) },
		"zeroed": func(path, _ string) error {
			return os.WriteFile(path, make([]byte, extent{end: contentSize}.fileSize()), 0o600)
		},
		"one bit flipped": func(path, _ string) error {
			data, _ := os.ReadFile(path)
			data[contentSize-1] ^= 1
			return os.WriteFile(path, data, 0o600)
		},
	}
	for name, damage := range damages {
		for _, restart := range []bool{false, true} {
			dir := t.TempDir()
			cache := open(t, dir, 1<<30)
			put(cache, a, 0, contentSize)
			put(cache, b, 0, contentSize)
			must(t, damage(cache.path(extent{a, 0, contentSize}), cache.path(extent{b, 0, contentSize})))
			if restart {
				cache = open(t, dir, 1<<30)
			}
			if hit(t, cache, a, 0, contentSize) {
				t.Errorf("%s: still a hit", name)
			}
			put(cache, a, 0, contentSize)
			if !hit(t, cache, a, 0, contentSize) {
				t.Errorf("%s: not repaired", name)
			}
		}
	}
}

func TestOtherFilesInTheFolderAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "my-2024-01.v1")
	must(t, os.WriteFile(path, []byte("mine"), 0o600))
	put(open(t, dir, 1), a, 0, 10)
	if files, _ := filepath.Glob(filepath.Join(dir, "*")); !slices.Equal(files, []string{path}) {
		t.Errorf("the folder holds %q", files)
	}
}

func TestConcurrentUseStaysWithinTheLimit(t *testing.T) {
	dir := t.TempDir()
	cache := open(t, dir, wholeSize)
	var users sync.WaitGroup
	for seed := range uint64(4) {
		users.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 1))
			for range 200 {
				key, off := []Key{a, b, c}[rng.IntN(3)], rng.Int64N(5)*20_000
				if end := off + 20_000*(1+rng.Int64N(4)); !hit(t, cache, key, off, end) {
					put(cache, key, off, end)
				}
			}
		})
	}
	users.Wait()
	if found := open(t, dir, 1<<30).Used(); found == 0 || found > cache.Used() || cache.Used() > wholeSize {
		t.Errorf("the folder holds %d bytes, the cache counts %d, and the limit is %d", found, cache.Used(), wholeSize)
	}
}

func FuzzParseName(f *testing.F) {
	f.Add(extent{a, 0, 10}.name())
	f.Add("00--1-5.v1")
	f.Fuzz(func(t *testing.T, name string) {
		if x, ok := parseName(name); ok && (x.name() != name || x.off < 0 || x.len() <= 0) {
			t.Errorf("%q parsed as %+v", name, x)
		}
	})
}
