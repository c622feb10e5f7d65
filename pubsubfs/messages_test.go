package pubsubfs

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/objmount/objmount/backend"
)

func TestAMessageIsAFileWithItsPayloadTimeAndAttributes(t *testing.T) {
	f := newFixture(t).start()
	longKey := strings.Repeat("k", 256)
	sent := &pb.PubsubMessage{Data: []byte("\x00\xff\r\n"), OrderingKey: "k1", Attributes: map[string]string{"a/b c": "ü", longKey: "v"}}
	f.must(f.server.Publish(orders.in("topics"), sent, &pb.PubsubMessage{Attributes: map[string]string{"only": "this"}}))

	names := f.shown(2)
	f.equal(names[0], sent.PublishTime.AsTime().Format("20060102T150405.000000000Z-")+sent.MessageId)
	f.equal(f.payloads(2), []string{"\x00\xff\r\n", ""})
	file := f.at(inbox + names[0])
	attr, err := file.Attr(t.Context())
	f.must(err)
	f.equal([]any{attr.Size, attr.Mtime}, []any{4, sent.PublishTime.AsTime()})
	want := map[string]string{
		"user.pubsub.id": sent.MessageId, "user.pubsub.ordering_key": "k1", "user.pubsub.attr.a/b c": "ü",
		"user.pubsub.publish_time": sent.PublishTime.AsTime().Format(time.RFC3339Nano),
		"user.pubsub.attributes":   `{"a/b c":"ü","` + longKey + `":"v"}`,
	}
	xattrs, err := file.XattrNames(t.Context())
	f.must(err)
	got := map[string]string{}
	for _, name := range xattrs {
		value, err := file.Xattr(t.Context(), name)
		f.must(err)
		got[name] = string(value)
	}
	f.equal(got, want)
	_, err = file.Open(t.Context(), os.O_WRONLY)
	f.fails(err, syscall.EACCES)
}

func TestReadingNeverAcknowledgesAndRemovingDoes(t *testing.T) {
	f := newFixture(t).start()
	f.publish("a", "b")
	f.payloads(2)
	f.equal(f.unacknowledged(), 2)
	first := f.shown(2)[0]

	f.refuse(codes.Unavailable, "Acknowledge")
	f.fails(f.at(inbox).Unlink(t.Context(), first), backend.ErrUnavailable)
	f.equal(f.payloads(2), []string{"a", "b"})

	f.server.SetHook(nil)
	f.must(f.at(inbox).Unlink(t.Context(), first))
	f.equal(f.unacknowledged(), 1)
	f.equal(f.payloads(1), []string{"b"})
	f.fails(f.at(inbox).Unlink(t.Context(), first), syscall.ENOENT)
}

func TestMovingAcknowledgesOnlyAfterTheObjectIsStored(t *testing.T) {
	f := newFixture(t).start()
	large := strings.Repeat("0123456789", copyChunk/4)
	f.publish(large)
	name, b := f.shown(1)[0], &bucket{stored: map[string]string{"taken": "old"}}
	move := func(newName string, noReplace bool) error {
		return f.at(inbox).Rename(t.Context(), name, foreign{b}, newName, noReplace)
	}

	f.fails(move("taken", true), syscall.EEXIST)
	f.fails(f.at(inbox).Rename(t.Context(), name, f.at("orders"), "publish", false), syscall.EPERM)
	b.writeErr = syscall.ENOSPC
	f.fails(move("new", false), syscall.ENOSPC)
	b.writeErr, b.onSync = nil, func() error { return backend.ErrUnavailable }
	f.fails(move("new", false), backend.ErrUnavailable)
	f.equal(f.unacknowledged(), 1)

	b.onSync = nil
	f.must(move("taken", false))
	f.equal(b.stored, map[string]string{"taken": large})
	f.equal(f.unacknowledged(), 0)
}

func TestLeasesAreExtendedForAsLongAsAFileIsShown(t *testing.T) {
	f := newFixture(t)
	f.pace.renewBefore = time.Hour
	f.start().publish("a")
	f.shown(1)
	var renewals atomic.Int64
	f.server.SetHook(func(_ context.Context, method string) error {
		if method == "ModifyAckDeadline" {
			renewals.Add(1)
		}
		return nil
	})
	ackID := func() []string {
		w := f.fs.topic(orders).window
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.heldIDs()
	}
	before := ackID()
	for range 10 {
		since := renewals.Load()
		f.eventually("the lease is renewed", func() bool { return renewals.Load() >= since+2 })
		f.server.Advance(heldLease / 2)
	}
	f.equal(ackID(), before)
}

func TestARedeliveryIsTheSameFile(t *testing.T) {
	f := newFixture(t).start()
	f.publish("a")
	name := f.shown(1)[0]
	file := f.at(inbox + name)
	f.server.Advance(time.Hour)
	f.publish("b") // follows the redelivery
	f.equal(f.payloads(2), []string{"a", "b"})
	f.equal(f.at(inbox+name) == file, true)
	f.must(f.at(inbox).Unlink(t.Context(), name))
	f.equal(f.unacknowledged(), 1)
}

func TestTheWindowIsBoundedAndRefills(t *testing.T) {
	f := newFixture(t)
	f.options.Window, f.pace.quiet = 7, time.Minute
	f.start().publish(numbered(50)...)
	var got []string
	for len(got) < 50 {
		names := f.list(inbox) // never empty while there is a backlog
		if len(names) == 0 || len(names) > 7 {
			t.Fatalf("%d files are shown after %d", len(names), len(got))
		}
		for _, name := range names {
			got = append(got, f.read(inbox+name))
			f.must(f.at(inbox).Unlink(t.Context(), name))
		}
	}
	slices.Sort(got)
	f.equal(got, numbered(50))
}

func TestTheWindowStaysBoundedWhenTheStreamIsReplaced(t *testing.T) {
	f := newFixture(t)
	f.options.Window = 5
	f.start().publish(numbered(50)...)
	names := f.shown(5)
	for _, want := range []int{10, 15} {
		f.server.BreakStreams()
		f.eventually("the new stream has sent its share", func() bool { _, leased := f.server.Backlog(); return leased >= want })
	}
	f.equal(f.list(inbox), names)
	f.must(f.at(inbox).Unlink(t.Context(), names[0]))
	f.shown(5)
}

func TestTheWindowIsBoundedInBytes(t *testing.T) {
	f := newFixture(t).start()
	f.publish(slices.Repeat([]string{strings.Repeat("x", 9<<20)}, 10)...)
	f.shown(8)
	_, leased := f.server.Backlog()
	f.equal(leased, 8)
}

func TestARestartContinuesWhereTheMountStopped(t *testing.T) {
	for name, stop := range map[string]func(*fixture){
		"after unmounting":                       func(f *fixture) { f.must(f.fs.Close()) },
		"after a crash, with no wait for leases": (*fixture).crash,
		"under a new host name":                  func(f *fixture) { f.crash(); f.options.Identity = "renamed" },
		"without the state folder":               func(f *fixture) { f.must(f.fs.Close()); f.options.StateDir = f.TempDir() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).start()
			f.publish("a", "b")
			names := f.shown(2)
			f.must(f.at(inbox).Unlink(t.Context(), names[0]))
			stop(f)
			f.pace.quiet = time.Minute
			f.start()
			_, leased := f.server.Backlog()
			f.equal(leased, 0)
			f.equal(f.read(inbox+names[1]), "b") // with no listing before it
			f.publish("c")
			f.equal(f.payloads(2), []string{"b", "c"})
			f.equal(len(f.server.Subscriptions()), 1)
		})
	}
}

func TestFailuresAreNeverShownAsAnEmptyFolder(t *testing.T) {
	for name, c := range map[string]struct {
		cause func(*fixture)
		kind  error
		says  string
	}{
		"a deleted topic": {func(f *fixture) {
			_, err := f.server.Publisher().DeleteTopic(f.Context(), &pb.DeleteTopicRequest{Topic: orders.in("topics")})
			f.must(err)
		}, backend.ErrNotFound, "shop/orders was deleted"},
		"a withdrawn permission": {func(f *fixture) {
			f.refuse(codes.PermissionDenied, "StreamingPull", "Pull")
			f.server.BreakStreams()
		}, backend.ErrDenied, "grant roles/pubsub.subscriber"},
		"a stopped service": {func(f *fixture) { f.server.Close() }, backend.ErrUnavailable, "unreachable"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).start()
			f.equal(len(f.list(inbox)), 0)
			c.cause(f)
			var err error
			f.eventually("listing fails", func() bool { _, err = f.tryList(inbox); return err != nil })
			for _, err := range []error{err, f.mkdir("b")} {
				f.fails(err, c.kind)
				if !strings.Contains(err.Error(), c.says) {
					t.Errorf("%q does not say %q", err, c.says)
				}
			}
		})
	}
}

func TestASilentServiceIsAnOutageAndItsEndIsNoticed(t *testing.T) {
	f := newFixture(t)
	f.pace.probe = 200 * time.Millisecond
	f.start().publish("a")
	f.shown(1)
	f.server.SetHook(func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() })
	f.eventually("status shows the outage", func() bool { return strings.Contains(f.fs.Stats()[0].Error, "did not answer") })
	_, err := f.tryList(inbox)
	f.fails(err, backend.ErrUnavailable)
	f.server.SetHook(nil)
	f.shown(1)
}

func TestTheBacklogOfADeletedTopicCanStillBeConsumed(t *testing.T) {
	f := newFixture(t).start()
	f.publish("a")
	f.must(f.fs.Close())
	_, err := f.server.Publisher().DeleteTopic(t.Context(), &pb.DeleteTopicRequest{Topic: orders.in("topics")})
	f.must(err)
	f.equal(f.start().payloads(1), []string{"a"})
}

func TestAStreamThatFallsSilentIsReplaced(t *testing.T) {
	f := newFixture(t)
	f.pace.stale = 100 * time.Millisecond
	var streams atomic.Int64
	f.server.SetHook(func(ctx context.Context, method string) error {
		if method == "StreamingPull" && streams.Add(1) == 1 {
			<-ctx.Done()
		}
		return nil
	})
	f.start().publish("a")
	f.equal(f.payloads(1), []string{"a"})
}
