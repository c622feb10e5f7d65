package pubsubfs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/objmount/objmount/backend"
)

const (
	// streamLease is the shortest that the service allows, so that what is lost in flight soon comes again.
	streamLease = 10 * time.Second
	// streamBytes bounds the messages that one stream has outstanding.
	streamBytes = 64 << 20
	// stopGrace lets a closed stream hand over the messages that were on their way.
	stopGrace = time.Second
	// auditBeats apart, a stream that seems well is checked for a deleted topic.
	auditBeats = 20
	// pingProtocol is the first version in which the service answers pings.
	pingProtocol = 1
)

// stream is one connection of a feed.
type stream struct {
	*feed
	established    func()
	endedRoutinely bool

	conn    pb.Subscriber_StreamingPullClient
	sending sync.Mutex
	heard   atomic.Bool // since the last heartbeat
	busy    atomic.Bool // in deliver, and so not listening
}

func (s *stream) run(ctx context.Context, clientID string) error {
	api, err := s.sub.client.connect(ctx, s.sub.consuming())
	if err != nil {
		return err
	}
	open, abort := context.WithCancel(context.Background())
	defer abort()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, abort) })()
	if s.conn, err = api.subscriptions.StreamingPull(open); err != nil {
		return s.sub.consuming().failed(err)
	}
	s.send(&pb.StreamingPullRequest{
		Subscription: s.sub.path(), ClientId: clientID, ProtocolVersion: pingProtocol,
		StreamAckDeadlineSeconds: int32(streamLease / time.Second),
		MaxOutstandingMessages:   int64(s.limit), MaxOutstandingBytes: streamBytes,
	})
	s.send(&pb.StreamingPullRequest{})

	answered, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- s.receive(ctx, sync.OnceFunc(func() { close(answered) })) }()
	pace := s.sub.client.pace
	heartbeat := time.NewTicker(pace.heartbeat)
	defer heartbeat.Stop()
	// An emulator may never answer a ping; then the lack of a refusal must do.
	first, unrefused, up := (<-chan struct{})(answered), time.After(pace.quiet), false
	for beats, silent := 0, 0; ; {
		select {
		case <-first:
		case <-unrefused:
		case err := <-ended:
			err = s.sub.consuming().failed(err)
			s.endedRoutinely = up && errors.Is(err, backend.ErrUnavailable)
			return err
		case <-ctx.Done():
			s.sending.Lock()
			_ = s.conn.CloseSend() // never fails
			s.sending.Unlock()
			return <-ended
		case <-heartbeat.C:
			beats, silent = beats+1, silent+1
			if s.heard.Swap(false) || s.busy.Load() {
				silent = 0
			}
			if silent > 0 || beats%auditBeats == 0 && s.sub.origin == temporary {
				err = s.sub.reachable(ctx)
			}
			if ctx.Err() == nil && (err != nil || time.Duration(silent)*pace.heartbeat >= pace.stale) {
				s.endedRoutinely = err == nil
				abort()
				<-ended
				return err
			}
			s.ping()
			continue
		}
		first, unrefused, up = nil, nil, true
		s.established()
	}
}

func (s *stream) receive(ctx context.Context, answered func()) error {
	for {
		response, err := s.conn.Recv()
		if err != nil {
			return err
		}
		s.heard.Store(true)
		answered()
		if received := response.ReceivedMessages; len(received) > 0 {
			if s.autoAck {
				s.send(&pb.StreamingPullRequest{AckIds: ackIDs(received)})
			}
			s.busy.Store(true)
			s.deliver(ctx, received)
			s.busy.Store(false)
		}
	}
}

// send leaves a failure to receive, which alone learns its cause.
func (s *stream) send(request *pb.StreamingPullRequest) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = s.conn.Send(request)
}

// ping does not queue behind a send that a dead network has stalled.
func (s *stream) ping() {
	if s.sending.TryLock() {
		defer s.sending.Unlock()
		_ = s.conn.Send(&pb.StreamingPullRequest{})
	}
}

func ackIDs(received []*pb.ReceivedMessage) []string {
	ids := make([]string, len(received))
	for i, r := range received {
		ids[i] = r.AckId
	}
	return ids
}
