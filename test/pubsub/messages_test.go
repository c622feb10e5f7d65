package pubsub

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/objmount/objmount/test/harness"
)

func TestAMessageIsAFileUntilItIsRemoved(t *testing.T) {
	s := newService(t)
	m := s.mount()
	sent := &pb.PubsubMessage{Data: harness.Bytes(1, 3<<20), Attributes: map[string]string{"region": "north"}, OrderingKey: "k"}
	must(t, s.Publish(orders, sent))
	shown(t, m, "orders/messages", 1)

	equal(t, m.Sh("ls . orders"), ".:\norders\n\norders:\nbatches\nmessages\npublish\ntail\n")
	equal(t, m.Sh("cat orders/messages/*"), string(sent.Data))
	equal(t, m.Sh("stat -c %.3Y orders/messages/*-"+sent.MessageId), fmt.Sprintf("%.3f\n", float64(sent.PublishTime.AsTime().UnixMilli())/1000))
	contains(t, m.Sh("getfattr -d orders/messages/*"),
		`user.pubsub.attr.region="north"`, `user.pubsub.ordering_key="k"`, `user.pubsub.id="`+sent.MessageId+`"`)
	fails(t, m, "echo x | tee orders/messages/*", "Permission denied")
	fails(t, m, "touch orders/messages/new", "not permitted")
	fails(t, m, "mv orders/messages/* orders/messages/other", "not permitted")
	equal(t, s.unacknowledged(), 1)

	// A reader that has the file open keeps its bytes.
	equal(t, m.Sh("f=(orders/messages/*); exec 3<$f; rm $f; test ! -e $f; cat <&3"), string(sent.Data))
	equal(t, s.unacknowledged(), 0)
}

func TestMovingToLocalDiskConsumes(t *testing.T) {
	s := newService(t)
	m := s.mount()
	s.publish("a", "b")
	shown(t, m, "orders/messages", 2)
	equal(t, m.Sh("mv orders/messages/* $SCRATCH; cat $SCRATCH/*"), "ab")
	equal(t, s.unacknowledged(), 0)
}

func TestARestartContinuesWhereTheMountStopped(t *testing.T) {
	s := newService(t)
	m := s.mount()
	s.publish("a", "b")
	shown(t, m, "orders/messages", 2)
	m.Sh("f=(orders/messages/*); rm $f")
	said, err := m.Unmount()
	must(t, err)
	equal(t, m.Mounted(), false)
	if _, leased := s.Backlog(); leased != 0 {
		t.Fatalf("%d messages were not given back: %s", leased, said)
	}

	s.publish("c")
	must(t, os.RemoveAll(m.StateDir))
	m.Start()
	shown(t, m, "orders/messages", 2)
	equal(t, m.Sh("cat orders/messages/*"), "bc")
	equal(t, len(s.Subscriptions()), 1)
	equal(t, m.Sh("getfattr --only-values -n user.pubsub.subscription orders"), s.Subscriptions()[0])
}

func TestWorkersShareANamedSubscription(t *testing.T) {
	s := newService(t)
	_, err := s.Subscriber().CreateSubscription(t.Context(), &pb.Subscription{Name: "projects/shop/subscriptions/workers", Topic: orders})
	must(t, err)
	one := s.mount("--pubsub-subscription", "workers", "--pubsub-window", "3")
	other := s.mount("--pubsub-subscription", "orders=shop/workers", "--pubsub-window", "2", "--read-only")
	s.publish(numbered(5)...)
	shown(t, one, "orders/messages", 3)
	shown(t, other, "orders/messages", 2)
	const consume = "cat orders/messages/*; rm orders/messages/*"
	equal(t, one.Sh(consume)+other.Sh(consume), strings.Join(numbered(5), ""))
	equal(t, s.unacknowledged(), 0)
	equal(t, len(s.Subscriptions()), 1)
	fails(t, other, "echo x > orders/publish", "Read-only file system")
}

func TestListingAProjectCreatesNothing(t *testing.T) {
	s := newService(t)
	must(t, s.CreateTopic(topics+"refunds"))
	must(t, s.CreateTopic("projects/depot/topics/orders"))
	m := harness.Target{Source: "pubsub://shop", Env: s.env()}.Mount(t, "--pubsub", "depot")
	equal(t, m.Sh("ls -l * >/dev/null; ls"), "depot:orders\norders\nrefunds\n")
	fails(t, m, "ls missing", "No such file")
	equal(t, len(s.Subscriptions()), 0)
	m.Sh("ls refunds/batches")
	equal(t, len(s.Subscriptions()), 1)
}

func TestEveryMessageIsHandledThoughTheMountIsKilled(t *testing.T) {
	// What is in flight at a kill comes again only when its lease ends.
	s := newService(t)
	consumeWithKills(t, s, 150, 4, func() { s.Advance(time.Minute) })
}

func BenchmarkConsumingWithKills(b *testing.B) {
	for b.Loop() {
		twice := consumeWithKills(b, newService(b), 10_000, 25, func() {})
		b.ReportMetric(float64(twice), "handled-twice")
	}
}

// consumeWithKills runs the usual loop until the topic is drained, kills the mount
// at random points of its progress, and returns how many messages were repeated.
func consumeWithKills(t testing.TB, s *service, messages, kills int, afterKill func()) int {
	const loop = `handle() { cat "$1" >> $SCRATCH/handled; }
		cd orders; shopt -s nullglob
		for f in messages/*; do handle "$f" && rm "$f"; done`
	m := s.mount()
	s.publish(numbered(messages)...)
	random := rand.New(rand.NewPCG(1, 2))
	points := random.Perm(messages)[:kills]
	slices.Sort(points)
	for deadline := time.Now().Add(10 * time.Minute); s.unacknowledged() > 0; {
		if time.Now().After(deadline) {
			t.Fatalf("%d messages never came", s.unacknowledged())
		}
		pass := make(chan struct{})
		go func() {
			defer close(pass)
			_, _ = m.TrySh("trap - ERR; exec 2>/dev/null; " + loop) // it fails under a kill
		}()
		for running := true; running; {
			select {
			case <-pass:
				running = false
			case <-time.After(time.Duration(random.Int64N(int64(10 * time.Millisecond)))):
				if len(points) > 0 && messages-s.unacknowledged() >= points[0] {
					time.Sleep(time.Duration(random.Int64N(int64(50 * time.Millisecond)))) // or it would always follow an rm
					m.Kill()
					<-pass
					points = points[1:]
					m.Start()
					afterKill()
				}
			}
		}
	}
	if len(points) == kills {
		t.Fatal("the mount was never killed")
	}
	text, err := os.ReadFile(filepath.Join(m.Scratch, "handled"))
	must(t, err)
	handled := slices.Sorted(strings.Lines(string(text)))
	equal(t, strings.Join(slices.Compact(slices.Clone(handled)), ""), strings.Join(numbered(messages), ""))
	return len(handled) - messages
}
