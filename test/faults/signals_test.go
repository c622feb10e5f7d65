package faults_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// untimed leaves nothing but a signal or the store to end a wait.
var untimed = []string{"--read-timeout", "0", "--attempt-timeout", "1h"}

func TestAKilledWriterDoesNotWaitForItsUploadButOneThatExitsDoes(t *testing.T) {
	onOneCloud(t, nil, untimed, func(s *site) {
		_, release := s.hold(changes)
		const script = `exec 3>"$0"; echo text >&3; echo ready; exec sleep "$1"`
		exiting, killed := s.run("bash", "-c", script, s.Path("exiting"), "0"), s.run("bash", "-c", script, s.Path("killed"), "600")
		exiting.awaitOutput("ready")
		killed.awaitOutput("ready")
		killed.signal(syscall.SIGINT)
		killed.wait()
		select {
		case <-exiting.ended:
			s.Error("a writer exited before its file was stored")
		case <-time.After(200 * time.Millisecond):
		}
		release()
		exiting.wait()
		s.expectStored("exiting", "text\n")
		if said, err := s.Unmount(); err != nil {
			s.Error(err, said)
		}
		s.expectStored("killed", "text\n")
	})
}

func lookups(r store.Request) bool { return r.Op == store.OpList || r.Op == store.OpStat }

func TestCtrlCFreesAProgramThatWaitsOnTheNetwork(t *testing.T) {
	files := map[string]string{}
	for _, name := range strings.Fields("read list stat write append remove rename") {
		files[name+"/f"] = "text"
	}
	onEachCloud(t, files, untimed, func(s *site) {
		for name, test := range map[string]struct {
			waitsOn func(store.Request) bool
			script  string
		}{
			"read":   {downloads, "exec cat read/f"},
			"list":   {lookups, "exec ls list"},
			"stat":   {lookups, "exec stat stat/f"},
			"write":  {changes, "exec dd if=/dev/zero of=write/new count=1 conv=fsync"},
			"append": {changes, "exec dd if=/dev/zero of=append/f count=1 oflag=append conv=notrunc"},
			"remove": {changes, "exec rm remove/f"},
			"rename": {changes, "exec mv rename/f rename/g"},
		} {
			awaitRequest, release := s.hold(func(r store.Request) bool { return strings.HasPrefix(r.Key, name+"/") && test.waitsOn(r) })
			p := s.run("bash", "-c", `cd "$0"; `+test.script, s.Dir)
			awaitRequest()
			p.signal(syscall.SIGINT)
			if p.wait() == 0 {
				s.Errorf("%s succeeded with no answer from the store", name)
			}
			release()
		}
		if got := s.Sh("cat read/f; ls list"); got != "textf\n" {
			s.Errorf("afterwards: %q", got)
		}
	})
}

// restless calls libc directly, since Python itself repeats a call that ends in EINTR.
const restless = `
import ctypes, os, signal, sys
libc = ctypes.CDLL(None, use_errno=True)
def must(name, *args):
    result = getattr(libc, name)(*args)
    if result < 0:
        sys.exit(f"{name}: {os.strerror(ctypes.get_errno())}")
    return result
for harmless in signal.SIGURG, signal.SIGCHLD, signal.SIGALRM, signal.SIGWINCH, signal.SIGUSR1:
    signal.signal(harmless, lambda *_: None)
os.chdir(sys.argv[1])
print("ready", flush=True)
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
text = ctypes.create_string_buffer(100)
n = must("read", must("open", b"d/f", os.O_RDONLY), text, 100)
out = must("open", b"d/new", os.O_WRONLY | os.O_CREAT, 0o644)
must("write", out, text, n)
must("fsync", out)
must("write", out, text, n)
must("close", out)
must("rename", b"d/new", b"d/moved")
must("unlink", b"d/f")
must("mkdir", b"d/e", 0o755)
signal.setitimer(signal.ITIMER_REAL, 0)
`

func TestHarmlessSignalsFailNothingAndRepeatNoUpload(t *testing.T) {
	onEachCloud(t, map[string]string{"d/f": "text"}, nil, func(s *site) {
		s.store.SetNetwork(store.Network{ReadMs: 50, WriteMs: 50, ListMs: 50})
		p := s.run("python3", "-c", restless, s.Dir)
		p.awaitOutput("ready")
		harmless := []os.Signal{syscall.SIGURG, syscall.SIGCHLD, syscall.SIGWINCH}
		for i := 0; p.Process.Signal(harmless[i%len(harmless)]) == nil; i++ {
			time.Sleep(5 * time.Millisecond)
		}
		if p.wait() != 0 {
			s.Fatalf("%v: %s", p.err, &p.output)
		}
		s.expectStored("d/moved", "texttext")
		puts := 0
		for _, r := range s.store.TakeRequests() {
			if r.Op == store.OpPut && r.Key == "d/new" {
				puts++
			}
		}
		if puts != 2 {
			s.Errorf("%d uploads for one fsync and one close", puts)
		}
	})
}

func TestOneStuckObjectBlocksNoOther(t *testing.T) {
	files := map[string]string{"d/stuck": string(harness.Bytes(1, 4<<20)), "d/free": "text", "e/free": "text"}
	onEachCloud(t, files, untimed, func(s *site) {
		var seen syncSet
		_, release := s.hold(func(r store.Request) bool {
			stuck := r.Key == "d/stuck" && downloads(r) || r.Key == "d/unsent" && changes(r)
			if stuck {
				seen.add(r.Key)
			}
			return stuck
		})
		waiting := []*program{s.run("bash", "-c", `echo late >"$0"`, s.Path("d/unsent"))}
		for i := range 8 {
			waiting = append(waiting, s.run("dd", "if="+s.Path("d/stuck"), "of=/dev/null", "bs=128K", fmt.Sprint("skip=", 4*i)))
		}
		harness.Eventually(s.T, "both objects are stuck", func() bool { return seen.has("d/stuck") && seen.has("d/unsent") })

		got := s.Sh("cat d/free e/free; echo new >d/new; mv d/new d/moved; rm d/free; mkdir d/sub; stat -c %s d/stuck; ls -l d >/dev/null; ls d | xargs")
		if want := "texttext4194304\nmoved stuck sub unsent\n"; got != want {
			s.Errorf("got %q, want %q", got, want)
		}
		r := s.report()
		if len(r.Transfers) != 2 || len(r.Uploads.Pending) != 1 || r.Uploads.Pending[0].Key != "d/unsent" {
			s.Errorf("status shows %+v and %+v", r.Transfers, r.Uploads)
		}

		release()
		for _, p := range waiting {
			if p.wait() != 0 {
				s.Errorf("%v: %s", p.err, &p.output)
			}
		}
		s.expectStored("d/unsent", "late\n")
	})
}
