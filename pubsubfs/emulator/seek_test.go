package emulator

import (
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// The rules are those of CreateSnapshotRequest and Snapshot in the service's API.
func TestASnapshotHoldsTheBacklogAndAllLaterMessagesForAWeek(t *testing.T) {
	const topic, sub, snapshot = "projects/p/topics/topic", "projects/p/subscriptions/sub", "projects/p/snapshots/snap"
	s, err := Start()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(err)
	defer s.Close()
	ctx, api := t.Context(), s.Subscriber()
	publish := func(text string) { must(s.Publish(topic, &pb.PubsubMessage{Data: []byte(text)})) }
	consume := func() string {
		encoded, err := api.Pull(ctx, &pb.PullRequest{Subscription: sub, MaxMessages: 10})
		must(err)
		var response pb.PullResponse
		must(proto.Unmarshal(encoded.ProtoReflect().GetUnknown(), &response))
		var texts []string
		for _, r := range response.ReceivedMessages {
			texts = append(texts, string(r.Message.Data))
			_, err := api.Acknowledge(ctx, &pb.AcknowledgeRequest{Subscription: sub, AckIds: []string{r.AckId}})
			must(err)
		}
		slices.Sort(texts)
		return strings.Join(texts, " ")
	}
	seek := func() error {
		_, err := api.Seek(ctx, &pb.SeekRequest{Subscription: sub, Target: &pb.SeekRequest_Snapshot{Snapshot: snapshot}})
		return err
	}

	must(s.CreateTopic(topic))
	_, err = api.CreateSubscription(ctx, &pb.Subscription{Name: sub, Topic: topic})
	must(err)
	publish("acknowledged")
	consume()
	publish("backlog")
	s.Advance(6 * day)
	_, err = api.CreateSnapshot(ctx, &pb.CreateSnapshotRequest{Name: snapshot, Subscription: sub})
	must(err)
	publish("later")
	for range 2 {
		if got := consume(); got != "backlog later" {
			t.Fatalf("got %q", got)
		}
		must(seek())
	}
	s.Advance(day + time.Minute)
	if err := seek(); status.Code(err) != codes.NotFound {
		t.Fatalf("a week after its oldest message, got %v", err)
	}
}
