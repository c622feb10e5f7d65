package pubsubfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/objmount/objmount/backend"
)

const (
	// defaultRetention is the service's, and the longest that a snapshot can cover.
	defaultRetention = 7 * day
	// pullLease covers the time from a batch's pull to its acknowledgement.
	pullLease = 20 * time.Second
	// idsPerRequest keeps a request under the service's 512 KiB.
	idsPerRequest = 1000
	parallelAcks  = 8
	// deletedTopic is what a subscription names once its topic is gone.
	deletedTopic = "_deleted-topic_"
)

// errTopicDeleted marks a subscription that works but will get no new message.
var errTopicDeleted = fmt.Errorf("the topic was deleted: %w", backend.ErrNotFound)

// origin says who creates and deletes a subscription.
type origin int

const (
	mountsOwn origin = iota // created on demand, and left for the next run
	usersOwn                // never created, changed or deleted
	temporary               // deleted after use
)

type subscription struct {
	client      *Client
	log         *zap.Logger
	name, topic Name
	origin      origin
	expiry      time.Duration
	retention   atomic.Int64 // as last heard, or 0
}

func (s *subscription) path() string { return s.name.in("subscriptions") }

func (s *subscription) subscribing() action {
	return action{"subscribe to topic", s.topic.String(), roleEditor + " on project " + s.name.Project + " and " + roleSubscriber + " on the topic"}
}

func (s *subscription) consuming() action {
	return action{"consume subscription", s.name.String(), roleSubscriber}
}

func (s *subscription) get(ctx context.Context) (config *pb.Subscription, err error) {
	a := s.subscribing()
	if s.origin == usersOwn {
		a = s.consuming()
	}
	err = s.client.call(ctx, a, s.client.pace.brief, func(ctx context.Context, api *api) (err error) {
		config, err = api.subscriptions.GetSubscription(ctx, &pb.GetSubscriptionRequest{Subscription: s.path()})
		return err
	})
	if err == nil {
		s.retention.Store(int64(config.MessageRetentionDuration.AsDuration()))
	}
	return config, err
}

// keeps is how long the subscription keeps a message.
func (s *subscription) keeps() time.Duration {
	return cmp.Or(time.Duration(s.retention.Load()), defaultRetention)
}

// ensure makes the subscription exist as it should.
func (s *subscription) ensure(ctx context.Context) error {
	config, err := s.get(ctx)
	switch code := codeOf(err); {
	case s.origin == usersOwn && code == codes.PermissionDenied:
		return nil // the subscriber role may consume without looking
	case s.origin != usersOwn && (code == codes.NotFound || code == codes.PermissionDenied):
		return s.create(ctx)
	case err != nil:
		return err
	case config.Topic == deletedTopic && s.origin == temporary:
		if err := s.delete(ctx); err != nil {
			return err
		}
		return s.create(ctx)
	case config.Topic == deletedTopic:
		return nil // its backlog can still be consumed
	case path.Base(config.Topic) != s.topic.ID:
		return s.consuming().refused(backend.ErrInvalid, "it belongs to %s, not to %s; correct --pubsub-subscription", config.Topic, s.topic)
	case s.origin == mountsOwn && config.ExpirationPolicy.GetTtl().AsDuration() != s.expiry:
		s.updateExpiry(ctx)
	}
	return nil
}

// config keeps messages for no longer than the expiry, as the service demands.
func (s *subscription) config(retention time.Duration) *pb.Subscription {
	return &pb.Subscription{
		Name:                     s.path(),
		Topic:                    s.topic.in("topics"),
		AckDeadlineSeconds:       int32(pullLease / time.Second),
		MessageRetentionDuration: durationpb.New(min(retention, s.expiry)),
		ExpirationPolicy:         &pb.ExpirationPolicy{Ttl: durationpb.New(s.expiry)},
		Labels:                   map[string]string{"created-by": "objmount"},
	}
}

func (s *subscription) create(ctx context.Context) error {
	config := s.config(defaultRetention)
	err := s.client.call(ctx, s.subscribing(), s.client.pace.brief, func(ctx context.Context, api *api) error {
		_, err := api.subscriptions.CreateSubscription(ctx, config)
		return err
	})
	if codeOf(err) == codes.AlreadyExists {
		return nil
	}
	if err == nil && s.origin == mountsOwn {
		s.retention.Store(int64(config.MessageRetentionDuration.AsDuration()))
		s.log.Info("subscribed; messages published from now on are kept", zap.String("subscription", s.path()))
	}
	return err
}

// updateExpiry keeps a longer retention that the user has set. Failing is no reason not to consume.
func (s *subscription) updateExpiry(ctx context.Context) {
	request := &pb.UpdateSubscriptionRequest{
		Subscription: s.config(max(s.keeps(), defaultRetention)),
		UpdateMask:   &fieldmaskpb.FieldMask{Paths: []string{"expiration_policy", "message_retention_duration"}},
	}
	err := s.client.call(ctx, action{"change the expiry of", s.name.String(), roleEditor}, s.client.pace.brief, func(ctx context.Context, api *api) error {
		_, err := api.subscriptions.UpdateSubscription(ctx, request)
		return err
	})
	if err != nil {
		s.log.Warn("the subscription keeps its old expiry", zap.Error(err))
		return
	}
	s.retention.Store(int64(request.Subscription.MessageRetentionDuration.AsDuration()))
}

func (s *subscription) delete(ctx context.Context) error {
	err := s.client.call(ctx, action{"delete subscription", s.name.String(), roleEditor}, s.client.pace.brief, func(ctx context.Context, api *api) error {
		return api.subscriptions.DeleteSubscription(ctx, &pb.DeleteSubscriptionRequest{Subscription: s.path()})
	})
	if codeOf(err) == codes.NotFound {
		return nil
	}
	return err
}

// probe tells a quiet topic from an outage or a deleted topic, which are just as silent.
func (s *subscription) probe(ctx context.Context) error {
	return within(ctx, s.client.pace.probe, s.consuming(), func(ctx context.Context) error {
		config, err := s.get(ctx)
		if code := codeOf(err); code == codes.PermissionDenied || code == codes.ResourceExhausted {
			return nil // a refusal to show it is an answer too
		}
		if config.GetTopic() == deletedTopic {
			return s.consuming().refused(errTopicDeleted, "its topic %s was deleted; once the topic is back, delete the subscription so that it can be made anew", s.topic)
		}
		return err
	})
}

// reachable is probe for when there may be a backlog to consume.
func (s *subscription) reachable(ctx context.Context) error {
	if err := s.probe(ctx); s.origin == temporary || !errors.Is(err, errTopicDeleted) {
		return err
	}
	return nil
}

// acknowledge returns once the service has accepted every ID.
func (s *subscription) acknowledge(ctx context.Context, ids []string) error {
	return s.inChunks(ctx, ids, s.client.pace.patient, func(ctx context.Context, api *api, ids []string) error {
		return api.subscriptions.Acknowledge(ctx, &pb.AcknowledgeRequest{Subscription: s.path(), AckIds: ids})
	})
}

// extend makes leases end in d from now. Zero gives the messages back.
func (s *subscription) extend(ctx context.Context, ids []string, d time.Duration) error {
	return s.inChunks(ctx, ids, s.client.pace.brief, func(ctx context.Context, api *api, ids []string) error {
		err := api.subscriptions.ModifyAckDeadline(ctx, &pb.ModifyAckDeadlineRequest{Subscription: s.path(), AckIds: ids, AckDeadlineSeconds: int32(d / time.Second)})
		if status.Code(err) == codes.InvalidArgument {
			return nil // with exactly-once delivery: some of the leases had ended
		}
		return err
	})
}

func (s *subscription) inChunks(ctx context.Context, ids []string, patience time.Duration, send func(context.Context, *api, []string) error) error {
	var group errgroup.Group
	group.SetLimit(parallelAcks)
	for chunk := range slices.Chunk(ids, idsPerRequest) {
		group.Go(func() error {
			return s.client.call(ctx, s.consuming(), patience, func(ctx context.Context, api *api) error { return send(ctx, api, chunk) })
		})
	}
	return group.Wait()
}
