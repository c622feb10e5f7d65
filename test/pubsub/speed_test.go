package pubsub

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"
	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"
)

const (
	batchFiles, batchMessages = 10, 1_000_000
	batchMemory               = 300 << 20
	batchPace                 = 0.8 // of the SDK's
)

func (s *service) publishMillion() {
	padding := strings.Repeat("x", 190)
	for chunk := range slices.Chunk(numbered(batchMessages), 10_000) {
		for i := range chunk {
			chunk[i] = padding + chunk[i]
		}
		s.publish(chunk...)
	}
}

// BenchmarkBatchOfAMillion races mkdir, on default settings, against clients that
// only receive and acknowledge. It then kills the mount, and takes the batch again.
func BenchmarkBatchOfAMillion(b *testing.B) {
	for b.Loop() {
		s := newService(b)
		sdk, pulls := s.timeBareClient(receive), s.timeBareClient(pull)
		m := s.mount()
		s.publishMillion()
		began := time.Now()
		m.Sh("mkdir orders/batches/b")
		took := time.Since(began)
		files, payloads := distinct(b, m, "b")
		equal(b, [2]int{files, payloads}, [2]int{batchFiles, batchMessages})
		peak := m.PeakMemory()

		m.Kill()
		m.Start()
		m.Sh("mkdir orders/batches/again")
		files, payloads = distinct(b, m, "again")
		equal(b, [2]int{files, payloads}, [2]int{batchFiles, batchMessages})
		m.Sh("rm -r orders/batches/again")

		b.ReportMetric(batchMessages/took.Seconds(), "mount-msg/s")
		b.ReportMetric(batchMessages/sdk.Seconds(), "sdk-msg/s")
		b.ReportMetric(batchMessages/pulls.Seconds(), "pulls-msg/s")
		b.ReportMetric(float64(peak>>20), "peak-MiB")
		if pace := sdk.Seconds() / took.Seconds(); pace < batchPace || peak >= batchMemory {
			b.Errorf("%.0f%% of the SDK's rate in %d MiB misses the target", 100*pace, peak>>20)
		}
	}
}

func (s *service) timeBareClient(consume func(context.Context, *pubsub.Client, string) error) time.Duration {
	const name = "projects/shop/subscriptions/bare"
	ctx := s.t.Context()
	s.t.Setenv("PUBSUB_EMULATOR_HOST", s.Addr())
	client, err := pubsub.NewClient(ctx, "shop")
	must(s.t, err)
	_, err = client.SubscriptionAdminClient.CreateSubscription(ctx, &pb.Subscription{Name: name, Topic: orders, AckDeadlineSeconds: 60})
	must(s.t, err)
	s.publishMillion()
	began := time.Now()
	must(s.t, consume(ctx, client, name))
	took := time.Since(began)
	must(s.t, client.SubscriptionAdminClient.DeleteSubscription(ctx, &pb.DeleteSubscriptionRequest{Subscription: name}))
	must(s.t, client.Close())
	return took
}

// receive is the SDK's subscriber, with room for enough messages that it never waits for an acknowledgement.
func receive(ctx context.Context, client *pubsub.Client, name string) error {
	ctx, done := context.WithCancel(ctx)
	defer done()
	subscriber := client.Subscriber(name)
	subscriber.ReceiveSettings.MaxOutstandingMessages = 64_000
	var count atomic.Int64
	return subscriber.Receive(ctx, func(_ context.Context, m *pubsub.Message) {
		if m.Ack(); count.Add(1) == batchMessages {
			done()
		}
	})
}

// pull is the least that any client can do: parallel pulls, each acknowledged at once.
func pull(ctx context.Context, client *pubsub.Client, name string) error {
	const perPull = 1000
	var group errgroup.Group
	group.SetLimit(8)
	for range batchMessages / perPull {
		group.Go(func() error {
			response, err := client.SubscriptionAdminClient.Pull(ctx, &pb.PullRequest{Subscription: name, MaxMessages: perPull})
			if n := len(response.GetReceivedMessages()); n != perPull {
				return fmt.Errorf("pulled %d messages: %w", n, err)
			}
			ids := make([]string, perPull)
			for i, r := range response.ReceivedMessages {
				ids[i] = r.AckId
			}
			return client.SubscriptionAdminClient.Acknowledge(ctx, &pb.AcknowledgeRequest{Subscription: name, AckIds: ids})
		})
	}
	return group.Wait()
}
