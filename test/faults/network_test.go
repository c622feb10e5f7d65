package faults_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend/meter"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// persistent makes a run of bad luck too long to happen.
var persistent = []string{"--max-attempts", "40"}

const choreRounds = 8

// choreFiles hold from 64 bytes to 1 MiB.
var choreFiles = func() map[string]string {
	files := map[string]string{}
	for i := range choreRounds {
		files[fmt.Sprint("old", i)], files[fmt.Sprint("junk", i)] = string(harness.Bytes(byte(i), 64<<(2*i))), "junk"
	}
	return files
}()

// chores runs cat, >>, mv and rm on choreFiles, and checks that each had its effect once.
func chores(s *site) {
	for i := range choreRounds {
		text := choreFiles[fmt.Sprint("old", i)]
		got := s.Sh(fmt.Sprintf(`cat old%[1]d; echo one >>old%[1]d; mv old%[1]d moved%[1]d; echo two >>moved%[1]d; rm junk%[1]d`, i))
		if got != text {
			s.Errorf("cat of file %d gave %d wrong bytes", i, len(got))
		}
		s.expectStored(fmt.Sprint("moved", i), text+"one\ntwo\n")
	}
	if keys := s.store.Keys(); len(keys) != choreRounds {
		s.Errorf("the bucket holds %q", keys)
	}
}

func TestToolsSucceedOnceWhenFortyPercentOfDownloadsAreCut(t *testing.T) {
	onEachCloud(t, choreFiles, persistent, func(s *site) {
		s.faultIf(share(0.4, downloads), store.Fault{Cut: true})
		chores(s)
		if r := s.report(); r.Retry.Resumes == 0 || r.Retry.GaveUp != 0 {
			s.Errorf("%+v", r.Retry)
		}
	})
}

func TestToolsSucceedOnceWhenWriteAnswersAreLost(t *testing.T) {
	for name, lost := range map[string]func() func(store.Request) bool{
		"15 percent": func() func(store.Request) bool { return share(0.15, changes) },
		"every other": func() func(store.Request) bool {
			var n atomic.Int64
			return func(r store.Request) bool { return changes(r) && n.Add(1)%2 == 1 }
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachCloud(t, choreFiles, persistent, func(s *site) {
				s.faultIf(lost(), store.Fault{Lost: true})
				chores(s)
				s.Sh("mkdir d; ln -s target d/link; touch d/f; chmod 600 d/f; mv d e; test $(stat -c %a e/f) = 600; rm -r e")
				if r := s.report(); r.Retry.Retries == 0 || r.Retry.GaveUp != 0 || len(r.Uploads.Kept) != 0 {
					s.Errorf("%+v, %+v", r.Retry, r.Uploads)
				}
			})
		})
	}
}

func TestALargeFileIsStoredOnceWhenEachStepLosesItsFirstAnswer(t *testing.T) {
	onEachCloud(t, nil, nil, func(s *site) {
		var seen syncSet
		s.faultIf(func(r store.Request) bool { return changes(r) && seen.add(fmt.Sprint(r.Op, r.Key)) }, store.Fault{Lost: true})
		data := harness.Bytes(1, twoParts)
		if err := os.WriteFile(s.Path("big"), data, 0o644); err != nil {
			s.Fatal(err)
		}
		s.Sh("echo more >>big")
		s.expectStored("big", string(data)+"more\n")
	})
}

func TestAnOutageIsNeverAnEmptyFolderOrAMissingFile(t *testing.T) {
	files := map[string]string{"seen/f": "text", "unseen/f": "text"}
	onEachCloud(t, files, []string{"--cache-ttl", "0s", "--max-attempts", "2"}, func(s *site) {
		s.Sh("ls -l seen")
		for name, outage := range map[string]store.Fault{
			"connections drop": {Drop: true},
			"errors":           {Status: http.StatusInternalServerError, Code: "InternalError"},
			"throttling":       {Status: http.StatusServiceUnavailable, Code: "SlowDown"},
			"a proxy fails":    {Status: http.StatusBadGateway},
		} {
			s.faultIf(everything, outage)
			for _, path := range []string{"", "seen", "unseen"} {
				if entries, err := os.ReadDir(s.Path(path)); !errors.Is(err, syscall.EIO) {
					s.Errorf("%s: listing %q gives %v, %v", name, path, entries, err)
				}
			}
			for _, path := range []string{"seen/f", "unseen/f", "absent"} {
				if _, err := os.Stat(s.Path(path)); !errors.Is(err, syscall.EIO) {
					s.Errorf("%s: stat of %s gives %v", name, path, err)
				}
			}
		}
		s.expectWords("the last failure", s.xattr("", "error"), "communication: ", "giving up")

		s.heal()
		if got := s.Sh("ls . seen unseen | xargs; cat seen/f unseen/f; echo back >new"); got != ".: seen unseen seen: f unseen: f\ntexttext" {
			s.Errorf("after the outage: %q", got)
		}
		s.expectStored("new", "back\n")
	})
}

func TestWithUnlimitedAttemptsProgramsWaitOutAnOutage(t *testing.T) {
	onEachCloud(t, map[string]string{"d/f": "text"}, []string{"--max-attempts", "0"}, func(s *site) {
		s.faultIf(everything, store.Fault{Drop: true})
		tools := s.run("bash", "-c", `cd "$0" && ls d && cat d/f && echo more >>d/f`, s.Dir)
		harness.Eventually(s.T, "status shows the outage", func() bool {
			r := s.report()
			return r.Health == meter.Unreachable && r.Retry.Retries > 10 && len(r.Errors) > 0
		})
		s.heal()
		if tools.wait() != 0 || tools.output.String() != "f\ntext" {
			s.Errorf("%v: %s", tools.err, &tools.output)
		}
		s.expectStored("d/f", "textmore\n")
		if health := s.report().Health; health == meter.Unreachable {
			s.Errorf("the mount is still %s", health)
		}
	})
}

func TestAStalledServerIsGivenUpAfterItsAttempts(t *testing.T) {
	flags := []string{"--read-timeout", "300ms", "--max-attempts", "3", "--hedge=false", "--cache-ttl", "1h"}
	onEachCloud(t, map[string]string{"f": "text"}, flags, func(s *site) {
		harness.Eventually(s.T, "the file shows", func() bool { _, err := os.Stat(s.Path("f")); return err == nil })
		s.faultIf(downloads, store.Fault{Hang: true})
		began := time.Now()
		if _, err := os.ReadFile(s.Path("f")); !errors.Is(err, syscall.EIO) || time.Since(began) < 3*300*time.Millisecond {
			s.Errorf("%v after %v", err, time.Since(began))
		}
		s.expectWords("the log", s.Log(), "read failed; retrying", s.store.Source+"/f", "no byte moved for 300ms",
			`"read_timeout": "300ms"`, `"connect_timeout": "20s"`, "attempt 3 of 3; giving up")
		s.heal()
		harness.Eventually(s.T, "the file can be read", func() bool { text, _ := os.ReadFile(s.Path("f")); return string(text) == "text" })
	})
}

func TestWithNoReadTimeoutTheTotalTimeoutEndsAStalledRead(t *testing.T) {
	onEachCloud(t, map[string]string{"f": "text"}, []string{"--read-timeout", "0", "--total-timeout", "700ms", "--cache-ttl", "1h"}, func(s *site) {
		harness.Eventually(s.T, "the file shows", func() bool { _, err := os.Stat(s.Path("f")); return err == nil })
		s.faultIf(downloads, store.Fault{Hang: true})
		began := time.Now()
		if _, err := os.ReadFile(s.Path("f")); !errors.Is(err, syscall.EIO) || time.Since(began) < 700*time.Millisecond {
			s.Errorf("%v after %v", err, time.Since(began))
		}
		s.expectWords("the last failure", s.xattr("", "error"), "communication: ", "giving up")
	})
}

func TestADownloadThatStallsHalfwayResumesAtItsLastByte(t *testing.T) {
	text := string(harness.Bytes(1, 64<<10))
	onEachCloud(t, map[string]string{"f": text}, append([]string{"--read-timeout", "300ms", "--hedge=false"}, persistent...), func(s *site) {
		s.faultIf(func(r store.Request) bool { return downloads(r) && !strings.Contains(r.Range, "=32768-") }, store.Fault{Stall: true})
		if got := s.Sh("cat f"); got != text {
			s.Errorf("read %d wrong bytes", len(got))
		}
		if r := s.report(); r.Retry.Resumes == 0 {
			s.Errorf("%+v", r.Retry)
		}
	})
}

func TestASlowRequestIsHedged(t *testing.T) {
	onEachCloud(t, map[string]string{"f": "text"}, []string{"--read-timeout", "0", "--attempt-timeout", "1h"}, func(s *site) {
		var gets atomic.Int64
		s.faultIf(func(r store.Request) bool { return downloads(r) && gets.Add(1) == 1 }, store.Fault{Hang: true})
		// On a loaded machine the first hedges may be spent on others, and later requests earn more.
		cat := s.run("cat", s.Path("f"))
		for i := 0; cat.output.String() == "" && i < 10_000; i++ {
			_, _ = os.Stat(s.Path(fmt.Sprint("absent", i)))
			time.Sleep(10 * time.Millisecond)
		}
		if cat.wait() != 0 || cat.output.String() != "text" || s.report().Retry.HedgesWon == 0 {
			s.Errorf("%v: %s; %+v", cat.err, &cat.output, s.report().Retry)
		}
	})
}

func TestThrottlingIsObeyedAndShown(t *testing.T) {
	onEachCloud(t, map[string]string{"f": "text"}, []string{"--hedge=false"}, func(s *site) {
		var gets atomic.Int64
		s.faultIf(func(r store.Request) bool { return downloads(r) && gets.Add(1) == 1 },
			store.Fault{Status: http.StatusTooManyRequests, Code: "TooManyRequests", RetryAfter: time.Second})
		began := time.Now()
		if got := s.Sh("cat f"); got != "text" || time.Since(began) < time.Second {
			s.Errorf("read %q after %v", got, time.Since(began))
		}
		s.expectWords("the log", s.Log(), "the store is throttling", `"delay": "1s"`)
	})
}
