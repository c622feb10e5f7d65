package pipeline

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

func TestLsSelectsByPrefixRegexLevelAndLimit(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s, "logs/2025-12.csv", "logs/2026-01.csv", "logs/2026-02.txt", "logs/2026-03/a.csv", "logs/empty/", "top")
		sh.prints(`objmount ls $B/logs/2026`, "B/logs/2026-01.csv B/logs/2026-02.txt B/logs/2026-03/a.csv")
		if prefixes := sh.requests(store.OpList); !slices.Equal(prefixes, []string{"logs/2026"}) {
			t.Errorf("the store was asked to list %q", prefixes)
		}
		sh.prints(`objmount ls --regex 's/2026.*csv' $B`, "B/logs/2026-01.csv B/logs/2026-03/a.csv")
		sh.prints(`objmount ls --top-level $B/logs/2026`, "B/logs/2026-01.csv B/logs/2026-02.txt")
		sh.prints(`objmount ls --limit 1 $B 2>&1`, "B/logs/2025-12.csv stopped at --limit 1; more objects may match")
		sh.prints(`objmount ls --limit 1 $B/top 2>&1; objmount ls --limit 0 $B | wc -l`, "B/top 5")
		sh.prints(`objmount ls --json $B/top | jq -r 'keys_unsorted[], .url, .key, .size'`, "url key size modified version B/top top 4")
		sh.says(`exits 2 objmount ls --regex '(' $B`, "--regex", "missing closing )")
	})
}

func TestGetWritesTheSelectionAndASecondRunOnlyWhatDiffers(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s, "d/a b+%41?.csv", "d/e/é.csv", "d/no.txt", "other.csv")
		large := harness.Bytes(1, 9<<20+1)
		s.Bucket.Add("d/large.csv", large)
		s.Bucket.Add("d/empty.csv", nil)
		sh.prints(`objmount get --dry-run $B/d/e/ out; ls`, "B/d/e/é.csv -> out/d/e/é.csv")
		sh.prints(`objmount get --regex csv $B/d out; files out; cat out/d/e/*`,
			"d/a b+%41?.csv d/e/é.csv d/empty.csv d/large.csv d/e/é.csv")
		if got, err := os.ReadFile(sh.dir + "/out/d/large.csv"); err != nil || !bytes.Equal(got, large) {
			t.Errorf("the large file has %d bytes (%v), and differs", len(got), err)
		}
		sh.requests(store.OpGet)
		sh.prints(`touch out/d/e/*; objmount get --json --regex csv $B/d out | jq -r '.outcome + " " + .path' | sort`,
			"downloaded out/d/e/é.csv skipped out/d/a b+%41?.csv skipped out/d/empty.csv skipped out/d/large.csv")
		if keys := sh.requests(store.OpGet); !slices.Equal(keys, []string{"d/e/é.csv"}) {
			t.Errorf("the second run fetched %q", keys)
		}
		sh.prints(`objmount ls --json --regex csv $B/d | objmount get --from - out 2>&1`, "4 skipped")
		sh.prints(`objmount get --flatten --limit 2 $B/d flat; files flat`, "1/a b+%41?.csv 2/é.csv")
	})
}

func TestGetRefusesAnObjectReplacedSinceItWasListed(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s, "deleted", "replaced", "same")
		sh.run(`objmount ls --json $B >pinned; objmount ls --regex 'same|repl' $B >urls`)
		s.Bucket.Add("replaced", []byte("REPLACED\n"))
		s.Bucket.Delete("deleted")
		sh.says(`exits 1 objmount get --on-error continue --from pinned out`, "B/replaced: changed", "list it again", "B/deleted: no such object")
		sh.prints(`files out`, "same")
		if keys := sh.requests(store.OpGet); !slices.Equal(keys, []string{"same"}) {
			t.Errorf("it fetched %q", keys)
		}
		sh.prints(`objmount get --from urls out; cat out/*`, "REPLACED same")
		sh.says(`exits 2 objmount get --from urls $B out`, "not both")
	})
}

func TestGetNeverMixesTwoVersions(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		s.Bucket.Add("large", harness.Bytes(1, 4<<20))
		replace := sync.OnceFunc(func() { s.Bucket.Add("large", harness.Bytes(2, 4<<20)) })
		s.SetHook(func(r store.Request) store.Fault {
			if r.Op == store.OpGet && !strings.HasPrefix(r.Range, "bytes=0-") {
				replace()
			}
			return store.Fault{}
		})
		sh.says(`exits 1 objmount get --block-size 1MiB $B out`, "B/large: changed")
		sh.prints(`files out`, "")
	})
}

func TestGetWritesNothingOutsideItsFolder(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s, "../up", "a/../../around", "good", "linked/inside", "name")
		sh.run(`mkdir -p top/out top/elsewhere; echo mine >top/victim; ln -s ../elsewhere top/out/linked; ln -s ../victim top/out/name`)
		sh.says(`exits 1 objmount get --on-error continue $B top/out`, "B/../up: ", "B/a/../../around: ", "B/linked/inside: ")
		sh.prints(`files .; cat top/victim top/out/name`, "top/out/good top/out/name top/victim mine name")
	})
}

func TestGetExitsWith75OnlyIfEveryFailureIsWorthRetrying(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s, "a", "busy", "denied", "z")
		sh.fail(store.OpGet, map[string]store.Fault{"busy": {Status: 503, Code: "SlowDown"}, "denied": {Status: 403, Code: "AccessDenied"}})
		const get = `objmount get --max-attempts 2 --retry-delay 1ms --json`
		sh.says(`exits 75 `+get+` --on-error continue --regex 'a|busy|z' $B out`, "2 downloaded", "1 failed")
		sh.prints(`jq -c 'select(.outcome == "failed") | [.url, .path, .reason != ""]' ~/stdout`, `["B/busy","out/busy",true]`)
		sh.says(`exits 1 `+get+` --on-error continue $B out`, "2 skipped, 2 failed")

		sh.fail(store.OpGet, map[string]store.Fault{"denied": {Status: 403, Code: "AccessDenied"}, "z": {Hang: true}})
		sh.says(`exits 1 `+get+` $B stopped`, "1 failed, 1 stopped")
		sh.prints(`files stopped`, "a busy")
	})
}

func TestGetKeepsNoFileThatFailsItsChecksum(t *testing.T) {
	t.Parallel()
	for _, cloud := range []backend.Cloud{backend.GCS, backend.S3} { // Azure vouches for none
		s := harness.NewStore(t, cloud)
		sh := newShell(t, s)
		padding := strings.Repeat("x", 200_000)
		for key, text := range map[string]string{"flipped": "precious", "flipped-large": padding + "precious", "sound": "x", "sound-large": padding} {
			// The store has the MD5 only of what came in a request.
			s.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/"+store.Name+"/"+key, strings.NewReader(text)))
		}
		s.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer := httptest.NewRecorder()
			s.ServeHTTP(answer, r)
			for name, values := range answer.Header() {
				w.Header()[name] = values
			}
			w.WriteHeader(answer.Code)
			_, _ = w.Write(bytes.ReplaceAll(answer.Body.Bytes(), []byte("precious"), []byte("precioUs")))
		}))
		sh.says(`exits 1 objmount get --on-error continue --block-size 64KiB $B out`, "B/flipped: the bytes", "B/flipped-large: the bytes")
		sh.prints(`files out`, "sound sound-large")
	}
}

func TestAKilledGetLeavesNoFragment(t *testing.T) {
	t.Parallel()
	s := harness.NewStore(t, backend.S3)
	sh := newShell(t, s)
	s.Bucket.Add("large", harness.Bytes(1, 3<<20))
	get := exec.Command(harness.Binary(t), "get", "--block-size", "1MiB", s.Source, sh.dir)
	get.Env = sh.env
	late := make(chan struct{})
	arrive := sync.OnceFunc(func() { close(late) })
	s.SetHook(func(r store.Request) store.Fault {
		if r.Op != store.OpGet || !strings.HasSuffix(r.Range, "-3145727") {
			return store.Fault{}
		}
		arrive()
		return store.Fault{Hang: true}
	})
	if err := get.Start(); err != nil {
		t.Fatal(err)
	}
	<-late
	_ = get.Process.Kill()
	_ = get.Wait()
	sh.prints(`ls -A`, "")
}

func TestATerminalGetsAProgressBarAndATable(t *testing.T) {
	t.Parallel()
	s := harness.NewStore(t, backend.GCS)
	sh := newShell(t, s, "d/file", "top")
	s.SetNetwork(store.Network{ReadMs: 500})
	sh.says(`script -qec '"$BINARY" get $B out' /dev/null`, "0 of 2 files", "2 downloaded")
	sh.says(`script -qec '"$BINARY" ls --top-level $B' /dev/null`, "4 B", "folder", "B/d/")
}

func TestAViewIsReadOnlyAndPinnedToItsVersions(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s, "d/a.csv", "d/b.csv", "d/no.txt", "e/no.txt")
		sh.run(`objmount ls --json --regex 'csv$' $B >listing`)
		for _, flags := range [][]string{{"--regex", "csv$"}, {"--from", sh.dir + "/listing"}} {
			sh.mount(append(flags, "--cache-ttl", "0s")...)
			s.Bucket.Add("d/b.csv", []byte("another size\n"))
			s.Bucket.Add("d/late.csv", nil)
			sh.prints(`ls $M; files $M; cat $M/d/a.csv; stat -c %s $M/d/b.csv`, "d d/a.csv d/b.csv d/a.csv 8")
			sh.says(`exits 1 cat $M/d/b.csv`, "Stale file handle")
			sh.says(`exits 1 cat $M/d/no.txt`, "No such file")
			sh.says(`exits 1 touch $M/new`, "Read-only")
			s.Bucket.Delete("d/late.csv")
		}
	})
}
