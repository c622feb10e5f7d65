package pipeline

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// numbered is a shell function that prints the events from one number to another.
const numbered = `numbered() { seq -f '{"n":%.0f}' "$1" "$2"; }; `

var batchStart = regexp.MustCompile(`_(\d{13})_`)

// expectKeys compares the bucket's keys, with @ for each batch's start, and their numbers of lines.
func (sh *shell) expectKeys(want ...string) {
	sh.Helper()
	var got []string
	for _, key := range sh.Keys() {
		data, _ := sh.Bucket.Get(key)
		got = append(got, fmt.Sprint(batchStart.ReplaceAllString(key, "_@_"), " ", strings.Count(string(data), "\n")))
	}
	if !slices.Equal(got, want) {
		sh.Errorf("the bucket holds %q, want %q", got, want)
	}
}

// expectEachOnce checks that the bucket holds the events from 1 to last, and no others.
func (sh *shell) expectEachOnce(last int) {
	sh.Helper()
	sh.run(numbered + `objmount get $B stored; find stored -type f -exec cat {} + | sort | cmp - <(numbered 1 ` + strconv.Itoa(last) + ` | sort)`)
}

func TestEventsAreStoredInFilesOfTenThousandAtUnmount(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		m := sh.mount("--events", "ev", "--events-interval", "1h")
		sh.prints(numbered+`for i in 0 1 2 3 4; do numbered $((i * 5000 + 1)) $((i * 5000 + 5000)) >>$M/.events/clicks & done; wait; ls -A $M`, "")
		sh.expectKeys()
		if said, err := m.Unmount(); err != nil {
			t.Fatal(said, err)
		}
		sh.expectKeys("ev/clicks_@_1.ndjson 10000", "ev/clicks_@_2.ndjson 10000", "ev/clicks_@_3.ndjson 5000")
		sh.expectEachOnce(25_000)
	})
}

func TestFsyncStoresABatchWhichTheMountThenShows(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		sh.mount("--cache-ttl", "1h", "--events", "ev/[DATE]/[TIMESTAMP]", "--events-format", "csv", "--events-gzip", "--events-key", "id")
		sh.prints(`ls $M; test ! -e $M/ev
			printf '%s\n' '{"id":1,"v":"old"}' '{"id":2,"v":"a,b"}' '{"id":1,"v":"new"}' >>$M/.events/t
			sync $M/.events/t
			objmount ls $B/ev/ | grep -q csv.gz
			until test -e $M/ev; do sleep 0.01; done # the kernel forgets a missing name a moment later
			zcat $M/ev/*/*/t_*_1.csv.gz`, `id,v 2,"a,b" 1,new`)
		key := s.Keys()[0]
		millis, _ := strconv.ParseInt(batchStart.FindStringSubmatch(key)[1], 10, 64)
		if start := time.UnixMilli(millis).UTC(); !strings.HasPrefix(key, fmt.Sprintf("ev/%s/%d/t_", start.Format(time.DateOnly), start.Unix())) {
			t.Errorf("the key is %s", key)
		}
	})
}

func TestABatchEndsByItselfAfterItsInterval(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		sh.mount("--events", "ev", "--events-interval", "50ms")
		sh.run(`echo {} >>$M/.events/t`)
		harness.Eventually(t, "the batch is stored", func() bool { return len(s.Keys()) > 0 })
		sh.expectKeys("ev/t_@_1.ndjson 1")
	})
}

func TestARouteCannotClimbAndBadLinesAreRejectedWithTheirReason(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Source += "/mounted"
		sh := newShell(t, s)
		sh.mount("--events", "ev", "--events-route", `(.timestamp[:10]) + "/events"`)
		sh.run(`printf '%s\n' '{"timestamp":"2026-01-01T10:00"}' 'not json' '{"timestamp":"../../../x"}' '{"timestamp":7}' \
			'{"timestamp":"2026-01-02T10:00"}' >>$M/.events/in; sync $M/.events/in`)
		sh.expectKeys("mounted/ev/2026-01-01/events_@_1.ndjson 1", "mounted/ev/2026-01-02/events_@_1.ndjson 1", "mounted/ev/_rejects/in_@_1.ndjson 3")
		sh.says(`jq -r '.line + ": " + .reason' $M/ev/_rejects/*`, "not json: it is not JSON", `no part of it may be ".."`, "the route failed")
		sh.says(`exits 2 objmount --events ../up $B nowhere`, "--events")
		sh.says(`mkdir point; exits 2 objmount --events ev --read-only $B point`, "--read-only")
	})
}

func TestAfterKill9EachAcknowledgedEventIsStoredOnce(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		m := sh.mount("--events", "ev", "--events-interval", "1h", "--events-per-file", "10")
		sh.run(numbered + `numbered 1 95 >>$M/.events/t`)
		m.Kill()
		killed := time.Now()

		// The next daemon dies too, once a file is stored and before it hears so.
		stored := make(chan struct{})
		tell := sync.OnceFunc(func() { close(stored) })
		s.SetHook(func(r store.Request) store.Fault {
			switch {
			case r.Op == store.OpPut && strings.HasSuffix(r.Key, "_3.ndjson"):
				return store.Fault{Lost: true, Then: tell}
			case r.Op == store.OpStat && strings.HasSuffix(r.Key, "_3.ndjson"), strings.HasSuffix(r.Key, "_7.ndjson"):
				return store.Fault{Hang: true}
			}
			return store.Fault{}
		})
		m.Start()
		<-stored
		harness.Eventually(t, "it has mounted", func() bool { return strings.Count(m.Log(), " mounted ") == 2 })
		m.Kill()

		s.SetHook(nil)
		m.Flags = nil // a mount that takes no events still stores those that were left
		m.Start()
		if err := m.Stop(); err != nil {
			t.Fatal(err)
		}
		sh.expectEachOnce(95)
		for _, key := range s.Keys() {
			if start, _ := strconv.ParseInt(batchStart.FindStringSubmatch(key)[1], 10, 64); start > killed.UnixMilli() {
				t.Errorf("%s has lost its batch's start", key)
			}
		}
	})
}

func TestTwoMountsNeverOverwriteEachOthersEvents(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		flags := []string{"--events", "ev", "--events-per-file", "10"}
		one, other := s.Mount(t, flags...), s.Mount(t, flags...)
		// Batches seldom start in one millisecond, so a rival also takes a name just ahead of them.
		var rival sync.Once
		s.SetHook(func(r store.Request) store.Fault {
			if r.Op == store.OpPut && strings.HasPrefix(r.Key, "ev/") {
				rival.Do(func() { s.Bucket.Add(r.Key, []byte(`{"n":101}`+"\n")) })
			}
			return store.Fault{}
		})
		tables := one.Path(".events/t") + " " + other.Path(".events/t")
		sh.run(numbered + `set -- ` + tables + `; numbered 1 50 >>$1 & numbered 51 100 >>$2; wait; sync $1 & sync $2; wait $!`)
		sh.expectEachOnce(101)
	})
}

func TestEventsThatCannotBeStoredFailFsyncAndUnmountAndAreKept(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		m := sh.mount("--events", "ev")
		s.SetHook(func(r store.Request) store.Fault {
			if r.Op.Changes() {
				return store.Fault{Status: 403, Code: "AccessDenied"}
			}
			return store.Fault{}
		})
		sh.says(numbered+`numbered 1 3 >>$M/.events/t; exits 1 sync $M/.events/t`, "Permission denied")
		if said, err := m.Command("status", m.Dir).CombinedOutput(); !strings.Contains(string(said), "ev/t_") {
			t.Errorf("status does not show the batch: %v: %s", err, said)
		}
		if said, err := m.Unmount(); err == nil || !strings.Contains(said, m.StateDir) {
			t.Errorf("unmount: %v: %s", err, said)
		}
		s.SetHook(nil)
		m.Start()
		sh.run(`sync $M/.events`)
		sh.expectEachOnce(3)
	})
}
