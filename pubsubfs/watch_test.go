package pubsubfs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
)

// recorder is a Cache that notes its calls.
type recorder struct {
	mu    sync.Mutex
	calls []string
}

func (r *recorder) SetTTL(d time.Duration) { r.Changed(d.String()) }

func (r *recorder) Changed(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, key)
}

func (f *fixture) hears(r *recorder, want ...string) {
	f.Helper()
	var got []string
	f.eventually(fmt.Sprint("the cache hears ", want), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		got = slices.Clone(r.calls)
		return len(got) >= len(want)
	})
	f.equal(got, want)
}

func (f *fixture) watch(ttl time.Duration) (*Watcher, *recorder) {
	w, r := Watch(f.client(), WatchOptions{Topic: orders, TTL: ttl, StateDir: f.options.StateDir, Log: f.options.Log}), &recorder{}
	f.Cleanup(w.Close)
	f.eventually("the feed's state is known", func() bool { return w.Check(f.Context()) == nil || w.Stats().Error != "" })
	w.Add("data", r)
	return w, r
}

func (f *fixture) notify(bucket, key string) {
	f.must(f.server.Publish(orders.in("topics"), &pb.PubsubMessage{Attributes: map[string]string{"eventType": "OBJECT_FINALIZE", "bucketId": bucket, "objectId": key}}))
}

func TestEveryWatcherHearsOfItsOwnBucketsChanges(t *testing.T) {
	f := newFixture(t)
	w, first := f.watch(time.Hour)
	_, second := f.another().watch(time.Hour)
	f.notify("other", "a")
	f.publish("no notification")
	f.notify("data", "dir/b")
	f.hears(first, "1h0m0s", "dir/b")
	f.hears(second, "1h0m0s", "dir/b")
	f.eventually("all is acknowledged", func() bool { return f.unacknowledged() == 0 })
	w.Close()
	f.equal(len(f.server.Subscriptions()), 1)
}

func TestARoutineReconnectKeepsTheCache(t *testing.T) {
	f := newFixture(t)
	_, r := f.watch(time.Hour)
	reconnected := make(chan struct{})
	once := sync.OnceFunc(func() { close(reconnected) })
	f.server.SetHook(func(_ context.Context, method string) error {
		if method == "StreamingPull" {
			once()
		}
		return nil
	})
	f.server.BreakStreams()
	<-reconnected
	f.notify("data", "a")
	f.hears(r, "1h0m0s", "a")
}

func TestTheTTLFallsBackWhileTheFeedIsDown(t *testing.T) {
	for name, c := range map[string]struct{ cause, cure func(*fixture) }{
		"an outage": {
			func(f *fixture) { f.refuse(codes.Unavailable) },
			func(f *fixture) { f.server.SetHook(nil) },
		},
		"a deleted subscription": {func(f *fixture) {
			f.refuse(codes.Unavailable, "CreateSubscription")
			_, err := f.server.Subscriber().DeleteSubscription(f.Context(), &pb.DeleteSubscriptionRequest{Subscription: f.server.Subscriptions()[0]})
			f.must(err)
		}, func(f *fixture) { f.server.SetHook(nil) }},
		"a deleted topic": {func(f *fixture) {
			_, err := f.server.Publisher().DeleteTopic(f.Context(), &pb.DeleteTopicRequest{Topic: orders.in("topics")})
			f.must(err)
		}, func(f *fixture) { f.must(f.server.CreateTopic(orders.in("topics"))) }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			_, r := f.watch(time.Hour)
			c.cause(f)
			f.hears(r, "1h0m0s", "5s")
			c.cure(f)
			f.hears(r, "1h0m0s", "5s", "1h0m0s")
			f.notify("data", "a")
			f.hears(r, "1h0m0s", "5s", "1h0m0s", "a")
		})
	}
}

func TestTheFallbackNeverLengthensTheTTL(t *testing.T) {
	f := newFixture(t)
	f.refuse(codes.PermissionDenied, "StreamingPull")
	_, long := f.watch(time.Hour)
	_, short := f.another().watch(time.Second)
	f.hears(long, "5s")
	f.hears(short, "1s")
}
