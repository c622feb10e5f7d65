package emulator

import (
	"cmp"
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

const snapshotLife = 7 * day

// snapshot holds what was unacknowledged when it was made, and all published since.
type snapshot struct {
	config   *pb.Snapshot
	topic    *topic
	messages []*message
}

type subscriber struct {
	pb.UnimplementedSubscriberServer
	s *Server
}

// use finds a subscription, which counts as activity against its expiry.
func (s *Server) use(name string) (*subscription, error) {
	sub, err := find(s.subscriptions, name)
	if err == nil {
		sub.lastUsed = s.now()
	}
	return sub, err
}

func (r subscriber) CreateSubscription(_ context.Context, req *pb.Subscription) (*pb.Subscription, error) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	if err := checkNew(r.s.subscriptions, "subscriptions", req.Name); err != nil {
		return nil, err
	}
	t, err := find(r.s.topics, req.Topic)
	if err != nil {
		return nil, err
	}
	config := proto.CloneOf(req)
	config.AckDeadlineSeconds = cmp.Or(config.AckDeadlineSeconds, minLease)
	config.MessageRetentionDuration = cmp.Or(config.MessageRetentionDuration, durationpb.New(7*day))
	config.ExpirationPolicy = cmp.Or(config.ExpirationPolicy, &pb.ExpirationPolicy{Ttl: durationpb.New(31 * day)})
	if err := checkSubscription(config); err != nil {
		return nil, err
	}
	sub := &subscription{config: config, topic: t, lastUsed: r.s.now(), changed: make(chan struct{})}
	r.s.reset(sub, nil)
	r.s.subscriptions[req.Name] = sub
	t.subscriptions[sub] = struct{}{}
	return proto.CloneOf(config), nil
}

func checkSubscription(config *pb.Subscription) error {
	retention, ttl := config.MessageRetentionDuration.AsDuration(), config.ExpirationPolicy.GetTtl()
	switch {
	case config.AckDeadlineSeconds < minLease || config.AckDeadlineSeconds > maxLease:
		return invalid("Invalid ack deadline given (ack_deadline=%d).", config.AckDeadlineSeconds)
	case retention < 10*time.Minute || retention > 31*day:
		return invalid("The value for message_retention_duration is out of bounds.")
	case ttl != nil && ttl.AsDuration() < max(day, retention):
		return invalid("The expiration duration must be at least one day, and no less than the message retention duration.")
	}
	return nil
}

func (r subscriber) GetSubscription(_ context.Context, req *pb.GetSubscriptionRequest) (*pb.Subscription, error) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	sub, err := r.s.use(req.Subscription)
	if err != nil {
		return nil, err
	}
	return proto.CloneOf(sub.config), nil
}

func (r subscriber) UpdateSubscription(_ context.Context, req *pb.UpdateSubscriptionRequest) (*pb.Subscription, error) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	sub, err := r.s.use(req.Subscription.GetName())
	if err != nil {
		return nil, err
	}
	config := proto.CloneOf(sub.config)
	for _, field := range req.UpdateMask.GetPaths() {
		switch field {
		case "expiration_policy":
			config.ExpirationPolicy = req.Subscription.ExpirationPolicy
		case "message_retention_duration":
			config.MessageRetentionDuration = req.Subscription.MessageRetentionDuration
		default:
			return nil, status.Errorf(codes.Unimplemented, "The emulator cannot update %s.", field)
		}
	}
	if err := checkSubscription(config); err != nil {
		return nil, err
	}
	sub.config = config
	return proto.CloneOf(config), nil
}

func (r subscriber) DeleteSubscription(_ context.Context, req *pb.DeleteSubscriptionRequest) (*emptypb.Empty, error) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	sub, err := find(r.s.subscriptions, req.Subscription)
	if err != nil {
		return nil, err
	}
	r.s.removeSubscription(sub)
	return &emptypb.Empty{}, nil
}

func (s *Server) removeSubscription(sub *subscription) {
	delete(s.subscriptions, sub.config.Name)
	delete(sub.topic.subscriptions, sub)
	sub.wake()
}

func (r subscriber) CreateSnapshot(_ context.Context, req *pb.CreateSnapshotRequest) (*pb.Snapshot, error) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	if err := checkNew(r.s.snapshots, "snapshots", req.Name); err != nil {
		return nil, err
	}
	sub, err := r.s.use(req.Subscription)
	if err != nil {
		return nil, err
	}
	messages, now := sub.backlog(), r.s.now()
	expiry := now.Add(snapshotLife)
	if len(messages) > 0 {
		expiry = time.Unix(0, messages[0].published).Add(snapshotLife)
	}
	if expiry.Sub(now) < time.Hour {
		return nil, status.Error(codes.FailedPrecondition, "The subscription's backlog is too old: the snapshot would expire within an hour.")
	}
	config := &pb.Snapshot{Name: req.Name, Topic: sub.config.Topic, Labels: req.Labels, ExpireTime: timestamppb.New(expiry)}
	snap := &snapshot{config, sub.topic, messages}
	r.s.snapshots[req.Name] = snap
	sub.topic.snapshots[snap] = struct{}{}
	return config, nil
}

func (r subscriber) GetSnapshot(_ context.Context, req *pb.GetSnapshotRequest) (*pb.Snapshot, error) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	snap, err := find(r.s.snapshots, req.Snapshot)
	if err != nil {
		return nil, err
	}
	return snap.config, nil
}

func (r subscriber) DeleteSnapshot(_ context.Context, req *pb.DeleteSnapshotRequest) (*emptypb.Empty, error) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	snap, err := find(r.s.snapshots, req.Snapshot)
	if err != nil {
		return nil, err
	}
	r.s.removeSnapshot(snap)
	return &emptypb.Empty{}, nil
}

func (s *Server) removeSnapshot(snap *snapshot) {
	delete(s.snapshots, snap.config.Name)
	delete(snap.topic.snapshots, snap)
}

// Seek makes the snapshot's messages the whole backlog. Like the service, it
// thereby also acknowledges whatever the snapshot lacks.
func (r subscriber) Seek(_ context.Context, req *pb.SeekRequest) (*pb.SeekResponse, error) {
	if req.GetTime() != nil {
		return nil, status.Error(codes.Unimplemented, "The emulator seeks only to snapshots.")
	}
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	sub, err := r.s.use(req.Subscription)
	if err != nil {
		return nil, err
	}
	snap, err := find(r.s.snapshots, req.GetSnapshot())
	if err != nil {
		return nil, err
	}
	if snap.topic != sub.topic {
		return nil, status.Error(codes.FailedPrecondition, "The subscription's topic is different from that of the snapshot.")
	}
	r.s.reset(sub, slices.Clone(snap.messages))
	return &pb.SeekResponse{}, nil
}

// reset replaces sub's backlog, and voids every acknowledgement ID given out for it.
func (s *Server) reset(sub *subscription, backlog []*message) {
	for _, d := range sub.delivered {
		d.endLease()
	}
	s.lastEpoch++
	sub.epoch, sub.fresh, sub.again, sub.delivered = s.lastEpoch, backlog, nil, map[uint64]*delivery{}
	sub.wake()
}
