package pubsub

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/objmount/objmount/test/harness"
)

func TestEachLineWrittenIsPublished(t *testing.T) {
	s := newService(t)
	m := s.mount()
	m.Sh(`cd orders
		echo a > publish
		echo b >> publish
		printf 'c\r\n\nd' | tee publish
		{ printf e; /bin/printf e; /bin/echo e; } > publish
		printf '\xef\xbb\xbff\ng' > $SCRATCH/lines; cp $SCRATCH/lines publish; cat $SCRATCH/lines > publish`)
	equal(t, s.unacknowledged(), 9)
	shown(t, m, "orders/messages", 9)
	equal(t, m.Sh("paste orders/messages/*"), "a\tb\tc\td\teee\tf\tg\tf\tg\n")
	m.Sh("seq 25000 > orders/publish")
	equal(t, s.unacknowledged(), 25009)
}

func TestAFailureToPublishReachesTheWriter(t *testing.T) {
	s := newService(t)
	m := s.mount()
	fails(t, m, "head -c 10000001 /dev/zero > $SCRATCH/huge; cp $SCRATCH/huge orders/publish", "Message too long")
	contains(t, m.Log(), "line 1 is longer than")
	s.refuse(codes.PermissionDenied, "Publish")
	fails(t, m, "echo a > orders/publish", "Permission denied")
	contains(t, m.Log(), "grant roles/pubsub.publisher")
	equal(t, s.unacknowledged(), 0)
}

// follow starts cat on the tail, and returns once that is open.
func follow(t *testing.T, s *service, m *harness.Mount) (*exec.Cmd, *bufio.Reader) {
	cat := exec.CommandContext(t.Context(), "bash", "-c", `exec <"$0"; echo open; exec cat`, m.Path("orders/tail"))
	output, err := cat.StdoutPipe()
	must(t, err)
	must(t, cat.Start())
	lines := bufio.NewReader(output)
	_, err = lines.ReadString('\n')
	must(t, err)
	equal(t, len(s.Subscriptions()), 2)
	return cat, lines
}

func TestTailFollowsUntilItIsInterrupted(t *testing.T) {
	s := newService(t)
	m := s.mount()
	s.publish("old")
	cat, lines := follow(t, s, m)
	for _, text := range []string{"one", "two"} {
		s.publish(text)
		line, err := lines.ReadString('\n')
		must(t, err)
		contains(t, line, `"data":"`+text+`"`)
	}
	must(t, cat.Process.Signal(os.Interrupt))
	if exit, ok := errors.AsType[*exec.ExitError](cat.Wait()); !ok || exit.Sys().(syscall.WaitStatus).Signal() != os.Interrupt {
		t.Fatalf("cat ended with %v", exit)
	}
	harness.Eventually(t, "the tail's subscription is deleted", func() bool { return len(s.Subscriptions()) == 1 })
	equal(t, s.unacknowledged(), 3)
}

func TestHeadCanStopReadingTail(t *testing.T) {
	m := newService(t).mount()
	contains(t, m.Sh("cd orders; exec < tail; seq 3 > publish; head -1"), `"data":"1"`)
}

func TestAFollowerDoesNotKeepTheMountFromEnding(t *testing.T) {
	s := newService(t)
	m := s.mount()
	cat, lines := follow(t, s, m)
	must(t, m.Stop())
	_, err := io.ReadAll(lines)
	must(t, err)
	_ = cat.Wait() // it meets the end of the file, or of the mount
	equal(t, len(s.Subscriptions()), 1)
}
