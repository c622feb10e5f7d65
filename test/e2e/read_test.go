package e2e

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// large is several blocks and parts. The store shares it, so nothing may change it.
var large = harness.Bytes(0, 40*mib)

func TestReadsCostOnlyWhatTheyNeed(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		for _, key := range []string{"head/f", "random/f", "whole/f"} {
			s.Bucket.Add(key, large)
		}
		m := s.Mount(t, cachedForEver, "--hedge=false")
		cost := func(read func()) (gets int, bytes int64) {
			s.TakeRequests()
			read()
			for _, r := range s.TakeRequests() {
				if r.Op == store.OpGet {
					first, last := int64(0), int64(len(large)-1)
					_, _ = fmt.Sscanf(r.Range, "bytes=%d-%d", &first, &last) // without a range, it is everything
					gets, bytes = gets+1, bytes+last+1-first
				}
			}
			return gets, bytes
		}
		if _, bytes := cost(func() { wantOutput(t, m, "head -c 100 head/f", string(large[:100])) }); bytes > 8*mib {
			t.Errorf("head asked for %d bytes, which is over a block", bytes)
		}
		const reads = 50
		gets, size := cost(func() {
			f, random, page := open(t, m.Path("random/f"), os.O_RDONLY), rand.New(rand.NewPCG(1, 1)), make([]byte, 4*kib)
			for range reads {
				at := random.IntN(len(large)/len(page)) * len(page)
				if _, err := f.ReadAt(page, int64(at)); err != nil || !bytes.Equal(page, large[at:at+len(page)]) {
					t.Fatalf("wrong bytes at %d (%v)", at, err)
				}
			}
		})
		if gets > reads+1 || size > 8*mib {
			t.Errorf("%d random reads made %d requests for %d bytes", reads, gets, size)
		}
		if _, bytes := cost(func() { wantFile(t, m.Path("whole/f"), large) }); bytes > int64(len(large)) {
			t.Errorf("reading %d bytes asked for %d", len(large), bytes)
		}
	})
}

func TestAnUnchangedFileIsNotDownloadedAgainAfterTheTTL(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("f", large[:4*mib])
		m := s.Mount(t, neverCached)
		wantFile(t, m.Path("f"), large[:4*mib])
		s.TakeRequests()
		// The machine may evict a page at any time, but not before each of several reads.
		var sent []store.Request
		for range 5 {
			wantFile(t, m.Path("f"), large[:4*mib])
			if sent = s.TakeRequests(); count(sent, store.OpGet) == 0 {
				return
			}
		}
		t.Errorf("every read downloaded again, the last with %v", sent)
	})
}

func TestAListingAnswersLookupsAndAnIdleMountIsSilent(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		for i := range 1500 {
			s.Bucket.Add(fmt.Sprintf("flat/f%d", i), []byte("text"))
		}
		m := s.Mount(t, cachedForEver)
		s.TakeRequests()
		wantOutput(t, m, "ls -l flat | grep -c ' 4 .* f'; for i in {1..200}; do test ! -e flat/missing$i; done", "1500\n")
		if sent := s.TakeRequests(); len(sent) >= 40 || count(sent, store.OpGet) > 0 {
			t.Errorf("%d requests, starting with %v", len(sent), sent[:min(len(sent), 50)])
		}

		m.Flags = []string{"--cache-ttl=20ms"}
		m.Remount()
		m.Sh("ls")
		s.TakeRequests()
		time.Sleep(200 * time.Millisecond)
		if sent := s.TakeRequests(); len(sent) > 0 {
			t.Errorf("an idle mount sent %v", sent)
		}
	})
}

func TestManyReadersShareASmallBudget(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		const readers = 64
		content := func(i int) []byte { return large[i*kib:][:mib+i] }
		for i := range readers {
			s.Bucket.Add(fmt.Sprint(i), content(i))
		}
		m := s.Mount(t, "--memory=8MiB", "--block-size=256KiB")
		var all sync.WaitGroup
		for i := range readers {
			all.Go(func() { wantFile(t, m.Path(fmt.Sprint(i)), content(i)) })
		}
		all.Wait()
	})
}

func TestAnObjectReplacedFromOutsideNeverReadsMixed(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		old := large[:2*mib]
		for _, ttl := range []string{cachedForEver, neverCached} {
			m := s.Mount(t, ttl, "--block-size=128KiB")
			replacements := map[string][]byte{"longer": large[1:][:3*mib], "shorter": large[2:][:mib], "same": large[3:][:len(old)], "empty": {}}
			for name := range replacements {
				for _, use := range []string{"listed", "read", "open"} {
					s.Bucket.Add(use+"/"+name, old)
				}
			}
			m.Remount()
			for name, fresh := range replacements {
				m.Sh("ls -l listed")
				wantFile(t, m.Path("read/"+name), old)
				held, start := open(t, m.Path("open/"+name), os.O_RDONLY), make([]byte, 100)
				_, err := io.ReadFull(held, start)
				must(t, err)

				for _, use := range []string{"listed", "read", "open"} {
					key := use + "/" + name
					s.Bucket.Add(key, fresh)
					got, err := os.ReadFile(m.Path(key))
					if err != nil || !bytes.Equal(got, fresh) && (ttl == neverCached || !bytes.Equal(got, old)) {
						t.Errorf("%s, %s: read %d bytes of no allowed version (%v)", ttl, key, len(got), err)
					}
				}
				_, _ = held.Stat() // must not give the old handle the new size
				rest, err := io.ReadAll(held)
				if got := append(start, rest...); !bytes.HasPrefix(old, got) || len(got) < len(old) && !errors.Is(err, syscall.ESTALE) {
					t.Errorf("%s, %s: the open file read %d bytes (%v), want its own version or ESTALE", ttl, name, len(got), err)
				}
			}
		}
	})
}

func TestOutsideChangesShowAfterTheTTL(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		for _, key := range []string{"deleted", "to-folder", "to-file/f", "vanishes/f"} {
			s.Bucket.Add(key, []byte("old"))
		}
		m := s.Mount(t, "--cache-ttl=50ms")
		m.Sh("ls -lR; cat deleted; test ! -e added")
		for _, key := range s.Keys() {
			s.Bucket.Delete(key)
		}
		for _, key := range []string{"added", "to-folder/f", "to-file"} {
			s.Bucket.Add(key, []byte("new"))
		}
		time.Sleep(100 * time.Millisecond)
		wantOutput(t, m, "test ! -e deleted -a ! -e vanishes; cat added to-folder/f to-file; ls", "newnewnewadded\nto-file\nto-folder\n")
	})
}

func TestAGzipEncodedObjectReadsAsItsStoredBytes(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		var stored bytes.Buffer
		zipper := gzip.NewWriter(&stored)
		_, err := zipper.Write(large[:mib])
		must(t, err, zipper.Close())
		s.Bucket.Put("f", stored.Bytes(), store.Props{ContentEncoding: "gzip"})
		wantFile(t, s.Mount(t, "--block-size=128KiB").Path("f"), stored.Bytes())
	})
}

func TestAnArchivedObjectFailsAtOnceWithTheReasonLogged(t *testing.T) {
	t.Parallel()
	for cloud, class := range map[backend.Cloud]string{backend.S3: "GLACIER", backend.Azure: "Archive"} { // GCS serves every class
		s := harness.NewStore(t, cloud)
		s.Bucket.Put("f", []byte("text"), store.Props{StorageClass: class})
		m := s.Mount(t, "--hedge=false")
		_, err := os.ReadFile(m.Path("f"))
		wantError(t, class, err, syscall.ENODATA)
		if gets := count(s.TakeRequests(), store.OpGet); gets > 2 || !strings.Contains(m.Log(), "archiv") {
			t.Errorf("%s: %d downloads were tried, and the log is %q", class, gets, m.Log())
		}
	}
}

func TestTheDiskCacheOutlivesARemountButNeverServesOldOrDamagedBytes(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		old, fresh, cache := large[:3*mib], large[1:][:3*mib], t.TempDir()
		s.Bucket.Add("f", old)
		m := s.Mount(t, "--disk-cache=64MiB", "--disk-cache-dir", cache)
		wantFile(t, m.Path("f"), old)
		m.Remount()
		s.TakeCounts()
		wantFile(t, m.Path("f"), old)
		if again := s.TakeCounts().BytesDown; again > kib {
			t.Errorf("%d bytes were downloaded again", again)
		}

		s.Bucket.Add("f", fresh)
		m.Remount()
		wantFile(t, m.Path("f"), fresh)

		must(t, m.Stop())
		_, err := harness.Sh(cache, `find . -type f -size +64k | grep . | while read -r f; do echo damage | dd of="$f" bs=1 seek=50000 conv=notrunc; done`)
		must(t, err)
		m.Start()
		wantFile(t, m.Path("f"), fresh)
	})
}
