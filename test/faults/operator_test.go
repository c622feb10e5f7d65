package faults_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend/meter"
	"github.com/objmount/objmount/cmd/objmount/status"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

var writeBack = append([]string{"--write-back"}, untimed...)

func TestStatusCountsWhatTheStoreBills(t *testing.T) {
	onEachCloud(t, map[string]string{"d/f": "text"}, []string{"--hedge=false", "--cache-ttl", "1h"}, func(s *site) {
		s.Sh("ls -l d; cat d/f")
		var r status.Report
		total := func(q meter.Requests) int { return int(q.Read + q.List + q.Write + q.Delete) }
		// A mount's first write has it try out the store in the background.
		harness.Eventually(s.T, "status and the store count a round of changes alike", func() bool {
			before := total(s.report().Requests)
			s.store.TakeRequests()
			s.Sh("echo hello >d/new; mv d/new d/moved; rm d/moved")
			r = s.report()
			return total(r.Requests)-before == len(s.store.TakeRequests())
		})
		if r.Source != s.store.Source || r.PID != s.PID() || r.StateDir != s.StateDir || r.Health != meter.OK ||
			r.Downloaded != 4 || r.Uploaded < 6 || r.Cache.Hits == 0 {
			s.Errorf("%+v", r)
		}
		all, _ := s.objmount("status")
		s.expectWords("the status of all mounts", all, s.store.Source+" on "+s.Dir+"\n  health     ok\n")
	})
}

func TestStatusTellsAStoppedProcessFromADeadOne(t *testing.T) {
	onOneCloud(t, nil, nil, func(s *site) {
		if err := syscall.Kill(s.PID(), syscall.SIGSTOP); err != nil {
			s.Fatal(err)
		}
		unmount := s.start(s.Command("unmount", s.Dir))
		if got := s.report().Health; got != status.Silent || unmount.wait() != 1 {
			s.Errorf("a stopped process is %s, and unmount says: %s", got, &unmount.output)
		}
		if err := syscall.Kill(s.PID(), syscall.SIGKILL); err != nil {
			s.Fatal(err)
		}
		_ = s.Wait()
		if got := s.report().Health; got != status.Dead {
			s.Errorf("a killed process is %s", got)
		}
		if said, code := s.objmount("unmount", s.Dir); code != 0 || s.Mounted() || !strings.Contains(said, "cleared") {
			s.Errorf("unmount exits with %d: %s", code, said)
		}
	})
}

// terminal runs objmount on a new pseudo-terminal.
func (s *site) terminal(args ...string) *program {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _ = master.Close() })
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0) != nil {
		s.Fatal("cannot set up a terminal", err)
	}
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		s.Fatal(err)
	}
	defer slave.Close()
	cmd := s.Command(args...)
	cmd.Stdout, cmd.Stderr = slave, slave
	p := s.start(cmd)
	go func() { _, _ = io.Copy(&p.output, master) }()
	return p
}

func TestStatusIsLiveOnATerminalAndShowsNamesAsText(t *testing.T) {
	onOneCloud(t, nil, writeBack, func(s *site) {
		live := s.terminal("status", s.Dir)
		live.awaitOutput("health")
		s.hold(changes)
		if err := os.WriteFile(s.Path("a\x1b]0;title\a"), []byte("text"), 0o644); err != nil {
			s.Fatal(err)
		}
		live.awaitOutput(`a\x1b]0;title\a`)
		if live.signal(syscall.SIGINT); live.wait() != 0 || strings.Contains(live.output.String(), "\a") {
			s.Errorf("%v: %q", live.err, &live.output)
		}
		if once := s.terminal("status", "--once", s.Dir); once.wait() != 0 {
			s.Errorf("%v: %s", once.err, &once.output)
		}
	})
}

func TestStatusAndUnmountExplainAWrongPath(t *testing.T) {
	onOneCloud(t, nil, nil, func(s *site) {
		for _, command := range []string{"status", "unmount"} {
			for path, want := range map[string]string{
				s.Scratch: "nothing is mounted", s.Path("d"): "name the mount point, " + s.Dir, s.store.Source: "name the folder",
			} {
				if said, code := s.objmount(command, path); code == 0 || !strings.Contains(said, want) {
					s.Errorf("%s %s exits with %d: %s", command, path, code, said)
				}
			}
		}
	})
}

func TestUnmountShowsProgressUntilUploadsHaveFinished(t *testing.T) {
	onOneCloud(t, nil, writeBack, func(s *site) {
		_, release := s.hold(only("f", changes))
		s.Sh("echo text >f")

		impatient := s.start(s.Command("unmount", s.Dir))
		impatient.awaitOutput("1 upload pending")
		if impatient.signal(syscall.SIGINT); impatient.wait() != 1 || s.Sh("cat f") != "text\n" {
			s.Errorf("an interrupted unmount: %s", &impatient.output)
		}

		unmount := s.terminal("unmount", s.Dir)
		unmount.awaitOutput("1 upload pending")
		if release(); unmount.wait() != 0 || s.Mounted() {
			s.Errorf("%v: %s", unmount.err, &unmount.output)
		}
		s.expectStored("f", "text\n")
		if err := s.Wait(); err != nil {
			s.Error(err)
		}
	})
}

func TestUnmountFailsIfAChangeDidNotReachTheBucket(t *testing.T) {
	t.Run("for good", func(t *testing.T) {
		onOneCloud(t, nil, writeBack, func(s *site) {
			s.faultIf(only("f", changes), store.Fault{Status: http.StatusForbidden})
			s.Sh("echo text >f")
			harness.Eventually(s.T, "the file is kept", func() bool { return len(s.report().Uploads.Kept) == 1 })
			kept := s.report().Uploads.Kept[0].Path
			said, code := s.objmount("unmount", s.Dir)
			if text, err := os.ReadFile(kept); code != 1 || s.Mounted() || string(text) != "text\n" {
				s.Errorf("exit code %d; %s holds %q (%v)", code, kept, text, err)
			}
			s.expectWords("unmount's output", said, "not every change reached the bucket", kept, "access denied")
		})
	})
	t.Run("in an outage", func(t *testing.T) {
		onOneCloud(t, nil, writeBack, func(s *site) {
			s.faultIf(only("f", changes), store.Fault{Drop: true})
			s.Sh("echo text >f")
			if said, code := s.objmount("unmount", s.Dir); code != 75 || s.Mounted() {
				s.Errorf("exit code %d: %s", code, said)
			}
			_ = s.Wait()
			s.heal()
			s.Start()
			if said, code := s.objmount("unmount", s.Dir); code != 0 {
				s.Errorf("the next mount's unmount exits with %d: %s", code, said)
			}
			s.expectStored("f", "text\n")
		})
	})
}

func TestUnmountNamesWhoKeepsTheMountBusy(t *testing.T) {
	onOneCloud(t, map[string]string{"f": "text"}, nil, func(s *site) {
		user := s.run("bash", "-c", `exec <"$0"; echo ready; exec sleep 600`, s.Path("f"))
		user.awaitOutput("ready")
		said, code := s.objmount("unmount", s.Dir)
		if code != 1 || s.Sh("cat f; echo more >g") != "text" {
			s.Errorf("exit code %d: %s", code, said)
		}
		s.expectWords("unmount's output", said, fmt.Sprintf("(pid %d) has %s open", user.Process.Pid, s.Path("f")))
		user.signal(syscall.SIGKILL)
		user.wait()
		if said, code := s.objmount("unmount", s.Dir); code != 0 || s.Mounted() {
			s.Errorf("exit code %d: %s", code, said)
		}
		s.Start() // the state folder is free at once
	})
}

func TestMetricsAndProfilesAreOptInAndOnLoopback(t *testing.T) {
	onOneCloud(t, map[string]string{"private-name": "text"}, nil, func(s *site) {
		if url := s.report().Metrics; url != "" {
			s.Errorf("metrics are at %s by default", url)
		}
		for flag, profiles := range map[string]int{"--metrics=0": http.StatusNotFound, "--pprof": http.StatusOK} {
			s.Flags = []string{flag}
			s.Remount()
			s.Sh("cat private-name")
			url := s.report().Metrics
			metrics, _ := s.fetch(url)
			s.expectWords("the metrics", metrics, `objmount_health{state="ok"} 1`, `objmount_transferred_bytes_total{direction="download"} 4`, "go_goroutines")
			_, code := s.fetch(strings.TrimSuffix(url, "metrics") + "debug/pprof/goroutine")
			if !strings.HasPrefix(url, "http://127.0.0.1:") || code != profiles || strings.Contains(metrics, "private-name") {
				s.Errorf("%s: metrics are at %s, and profiles answer %d", flag, url, code)
			}
		}
	})
}
