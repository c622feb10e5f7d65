package systemd

import (
	"crypto/rand"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/objmount/objmount/test/rig/store"
	"github.com/objmount/objmount/test/sandbox"
)

// manager is the service manager's end of a notify socket.
type manager struct {
	t      *testing.T
	socket net.PacketConn
}

// startService runs a mount as Type=notify would. Its exit code goes to the file exit.
func startService(t *testing.T, sh sandbox.Shell, flags string) manager {
	socket, err := net.ListenPacket("unixgram", "@objmount-test-"+rand.Text())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	sh.With("NOTIFY_SOCKET="+socket.LocalAddr().String(), "WATCHDOG_USEC=300000").
		Run("set +e; { objmount --foreground -o $REACH " + flags + " s3://bench /mnt/new & echo $! >pid; wait $!; echo $? >exit; } >log 2>&1 &")
	return manager{t, socket}
}

// await returns all that it hears until a message holds phrase.
func (m manager) await(phrase string) (heard string) {
	m.t.Helper()
	err := m.socket.SetReadDeadline(time.Now().Add(2 * time.Minute))
	for message := make([]byte, 4096); err == nil; {
		var n int
		n, _, err = m.socket.ReadFrom(message)
		if heard += string(message[:n]) + "\n"; strings.Contains(string(message[:n]), phrase) {
			return heard
		}
	}
	m.t.Fatalf("waited for %s: %v; heard:\n%s", phrase, err, heard)
	return heard
}

func outage(store.Request) store.Fault { return store.Fault{Drop: true} }

func wantExit(sh sandbox.Shell, code string) {
	sh.Await("test -s exit")
	sh.Want("cat exit; test $(<exit) = "+code+" || cat log", code)
	sh.WantNothingLeft()
}

func TestAServiceIsReadyOnlyOnceItsMountAnswers(t *testing.T) {
	sh, s := start(t)
	s.SetHook(outage)
	m := startService(t, sh, "--max-attempts 1")
	heard := m.await("waiting for the store") + m.await("waiting for the store")
	if strings.Contains(heard, "READY") || !strings.Contains(heard, "EXTEND_TIMEOUT_USEC=") {
		t.Errorf("while the store was away:\n%s", heard)
	}
	s.SetHook(nil)
	m.await("READY=1")
	sh.Want("cat /mnt/new/hello.txt; kill $(<pid)", "hello")
	m.await("STOPPING=1")
	wantExit(sh, "0")
}

func TestTheWatchdogIsFedThroughAnOutageAndAStopWaitsForUploads(t *testing.T) {
	sh, s := start(t)
	m := startService(t, sh, "--write-back --max-attempts 0 --retry-delay 50ms --max-retry-delay 50ms")
	m.await("READY=1")
	s.SetHook(func(r store.Request) store.Fault { return store.Fault{Drop: r.Op.Changes()} })
	sh.Run("echo one >/mnt/new/one; echo two >/mnt/new/two")
	m.await("2 uploads")
	s.SetHook(outage)
	for range 3 {
		m.await("WATCHDOG=1")
	}

	sh.Run("kill $(<pid)")
	m.await("STOPPING=1")
	if heard := m.await("stopping: "); strings.Contains(heard, "EXTEND") {
		t.Errorf("the timeout grew though nothing moved:\n%s", heard)
	}
	s.SetHook(func(r store.Request) store.Fault { return store.Fault{Drop: r.Key == "two"} })
	m.await("EXTEND_TIMEOUT_USEC=")
	s.SetHook(nil)
	wantExit(sh, "0")
	wantObject(t, s, "one", "one\n")
	wantObject(t, s, "two", "two\n")
}

func TestALastingFailureIsInTheStatusLineAndIsNotRestarted(t *testing.T) {
	sh, s := start(t)
	s.SetHook(func(store.Request) store.Fault { return store.Fault{Status: 403, Code: "InvalidAccessKeyId"} })
	startService(t, sh, "").await("access denied")
	wantExit(sh, "1")
}
