package emulator

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// The service's limits on pulling. Leases are in seconds.
const (
	minLease        = 10
	maxLease        = 600
	maxPullMessages = 1000
	maxPullBytes    = 10_000_000
	maxStreamBytes  = 1 << 20 // in one response
	maxAckBytes     = 512 << 10
	longPoll        = 20 * time.Second
)

// stream is one streaming pull.
type stream struct {
	sub             *subscription
	end             context.CancelCauseFunc
	lease           time.Duration
	messages, bytes int // outstanding
	pinged          bool
}

func (r subscriber) Pull(ctx context.Context, req *pb.PullRequest) (*pb.PullResponse, error) {
	if req.MaxMessages <= 0 {
		return nil, invalid("The value for max_messages must be positive.")
	}
	response, timeout := &pb.PullResponse{}, time.After(longPoll)
	for ctx.Err() == nil {
		r.s.mu.Lock()
		sub, err := r.s.use(req.Subscription)
		if err != nil {
			r.s.mu.Unlock()
			return nil, err
		}
		deadline := r.s.now().Add(time.Duration(sub.config.AckDeadlineSeconds) * time.Second)
		wire, changed := sub.lease(min(int(req.MaxMessages), maxPullMessages), maxPullBytes, deadline, nil), sub.changed
		r.s.mu.Unlock()
		if len(wire) > 0 {
			response.ProtoReflect().SetUnknown(wire)
			return response, nil
		}
		select {
		case <-changed:
		case <-timeout:
			return response, nil
		case <-ctx.Done():
		}
	}
	return nil, status.FromContextError(ctx.Err()).Err()
}

func (r subscriber) Acknowledge(_ context.Context, req *pb.AcknowledgeRequest) (*emptypb.Empty, error) {
	return r.withAckIDs(req, func(sub *subscription) error { return sub.acknowledge(req.AckIds) })
}

func (r subscriber) ModifyAckDeadline(_ context.Context, req *pb.ModifyAckDeadlineRequest) (*emptypb.Empty, error) {
	return r.withAckIDs(req, func(sub *subscription) error { return sub.extend(req.AckIds, req.AckDeadlineSeconds, r.s.now()) })
}

type ackRequest interface {
	proto.Message
	GetSubscription() string
	GetAckIds() []string
}

func (r subscriber) withAckIDs(req ackRequest, do func(*subscription) error) (*emptypb.Empty, error) {
	if len(req.GetAckIds()) == 0 {
		return nil, invalid("You have not specified an ack ID in the request.")
	}
	if proto.Size(req) > maxAckBytes {
		return nil, invalid("Request payload size exceeds the limit: %d bytes.", maxAckBytes)
	}
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	sub, err := r.s.use(req.GetSubscription())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, do(sub)
}

func (r subscriber) StreamingPull(conn pb.Subscriber_StreamingPullServer) error {
	ctx, end := context.WithCancelCause(conn.Context())
	defer end(nil)
	if err := r.s.runHook(ctx, "StreamingPull"); err != nil {
		return err
	}
	first, err := conn.Recv()
	if err != nil {
		return err
	}
	st := &stream{end: end}
	if err := r.s.openStream(st, first); err != nil {
		return err
	}
	defer func() {
		r.s.mu.Lock()
		defer r.s.mu.Unlock()
		delete(r.s.streams, st)
	}()
	go func() { end(r.s.receive(ctx, st, conn, first.ProtocolVersion > 0)) }()

	for ctx.Err() == nil {
		response, changed, err := r.s.nextResponse(st, first)
		if err != nil {
			return err
		}
		if response == nil {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		} else if err := conn.Send(response); err != nil {
			return err
		}
	}
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (s *Server) openStream(st *stream, first *pb.StreamingPullRequest) (err error) {
	seconds := first.StreamAckDeadlineSeconds
	if seconds < minLease || seconds > maxLease {
		return invalid("Invalid stream ack deadline given (stream_ack_deadline_seconds=%d).", seconds)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if st.sub, err = s.use(first.Subscription); err != nil {
		return err
	}
	st.lease = time.Duration(seconds) * time.Second
	s.streams[st] = struct{}{}
	return nil
}

// nextResponse returns what to send now, or else a channel to wait on.
func (s *Server) nextResponse(st *stream, first *pb.StreamingPullRequest) (*pb.StreamingPullResponse, <-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subscriptions[first.Subscription] != st.sub {
		return nil, nil, notFound(first.Subscription)
	}
	count := min(room(first.MaxOutstandingMessages, st.messages), maxPullMessages)
	size := min(room(first.MaxOutstandingBytes, st.bytes), maxStreamBytes)
	wire := st.sub.lease(count, size, s.now().Add(st.lease), st)
	if len(wire) == 0 && !st.pinged {
		return nil, st.sub.changed, nil
	}
	st.pinged = false
	response := &pb.StreamingPullResponse{}
	response.ProtoReflect().SetUnknown(wire)
	return response, nil, nil
}

func room(limit int64, used int) int {
	if limit <= 0 {
		return math.MaxInt
	}
	return int(limit) - used
}

// receive applies the client's requests until the stream ends.
func (s *Server) receive(ctx context.Context, st *stream, conn pb.Subscriber_StreamingPullServer, answersPings bool) error {
	for {
		req, err := conn.Recv()
		if err != nil {
			return err
		}
		ping := answersPings && proto.Size(req) == 0
		if ping {
			if err := s.runHook(ctx, "Ping"); err != nil {
				return err
			}
		}
		if err := s.apply(st, req, ping); err != nil {
			return err
		}
	}
}

func (s *Server) apply(st *stream, req *pb.StreamingPullRequest, ping bool) error {
	if len(req.ModifyDeadlineAckIds) != len(req.ModifyDeadlineSeconds) {
		return invalid("modify_deadline_seconds and modify_deadline_ack_ids differ in size.")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	st.pinged = st.pinged || ping
	for i, seconds := range req.ModifyDeadlineSeconds {
		if err := st.sub.extend(req.ModifyDeadlineAckIds[i:i+1], seconds, s.now()); err != nil {
			return err
		}
	}
	return st.sub.acknowledge(req.AckIds)
}
