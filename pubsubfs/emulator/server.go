// Package emulator is a Pub/Sub service in memory, for the demo and for tests.
// Unlike the SDK's pstest it has snapshots, seeking, expiry, flow control and
// the service's size limits. It has no push delivery, filters, ordering,
// dead-lettering or seeking to a time.
package emulator

import (
	"context"
	"maps"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	day           = 24 * time.Hour
	sweepInterval = 200 * time.Millisecond
)

// Server is a running service on a loopback port.
type Server struct {
	addr string
	grpc *grpc.Server
	done chan struct{}

	// mu guards everything below, and every topic, subscription and snapshot.
	mu            sync.Mutex
	topics        map[string]*topic
	subscriptions map[string]*subscription
	snapshots     map[string]*snapshot
	lastID        uint64
	lastEpoch     uint64
	skew          time.Duration
	hook          Hook
	streams       map[*stream]struct{}
}

// Hook runs before each call, with a method name such as "Seek". It may block
// until ctx ends, and an error becomes the call's answer. The pings on a stream
// are calls of "Ping".
type Hook func(ctx context.Context, method string) error

// Start serves until Close.
func Start() (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{
		addr:          listener.Addr().String(),
		done:          make(chan struct{}),
		topics:        map[string]*topic{},
		subscriptions: map[string]*subscription{},
		snapshots:     map[string]*snapshot{},
		streams:       map[*stream]struct{}{},
		lastID:        1e15, // the service's IDs are numbers of about this length
	}
	s.grpc = grpc.NewServer(grpc.MaxRecvMsgSize(2*maxPublishBytes), grpc.UnaryInterceptor(s.intercept))
	pb.RegisterPublisherServer(s.grpc, publisher{s: s})
	pb.RegisterSubscriberServer(s.grpc, subscriber{s: s})
	go func() { _ = s.grpc.Serve(listener) }() // it fails only once stopped
	go s.every(sweepInterval, func() { s.Advance(0) })
	return s, nil
}

// Addr is the value for PUBSUB_EMULATOR_HOST.
func (s *Server) Addr() string { return s.addr }

// Close stops the server and breaks its connections. It may be repeated.
func (s *Server) Close() {
	s.grpc.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.done:
	default:
		close(s.done)
	}
}

// SetHook replaces the hook; nil removes it.
func (s *Server) SetHook(hook Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// BreakStreams ends every streaming pull, as the service does now and then.
func (s *Server) BreakStreams() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for st := range s.streams {
		st.end(status.Error(codes.Unavailable, "The service was unable to fulfill your request. Please try again."))
	}
}

// Advance moves the server's clock forward, and lets everything that is due expire.
func (s *Server) Advance(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skew += d
	now := s.now()
	for st := range s.streams {
		st.sub.lastUsed = now
	}
	for _, sub := range s.subscriptions {
		if ttl := sub.config.ExpirationPolicy.GetTtl(); ttl != nil && now.Sub(sub.lastUsed) > ttl.AsDuration() {
			s.removeSubscription(sub)
			continue
		}
		sub.expire(now)
	}
	for _, snap := range s.snapshots {
		if now.After(snap.config.ExpireTime.AsTime()) {
			s.removeSnapshot(snap)
		}
	}
}

// Subscriptions returns the full names of all subscriptions, sorted.
func (s *Server) Subscriptions() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.subscriptions))
}

// Snapshots returns the full names of all snapshots, sorted.
func (s *Server) Snapshots() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.snapshots))
}

// Backlog counts the unacknowledged messages of all subscriptions, and those of
// them that a client holds.
func (s *Server) Backlog() (unacknowledged, leased int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.subscriptions {
		unacknowledged += len(sub.fresh) + len(sub.delivered)
		for _, d := range sub.delivered {
			if d.leased() {
				leased++
			}
		}
	}
	return unacknowledged, leased
}

// Publisher is the topics' API, to call with no connection and no hook.
func (s *Server) Publisher() pb.PublisherServer { return publisher{s: s} }

// Subscriber is the subscriptions' API, to call with no connection and no hook.
func (s *Server) Subscriber() pb.SubscriberServer { return subscriber{s: s} }

func (s *Server) now() time.Time { return time.Now().Add(s.skew) }

func (s *Server) every(interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-s.done:
			return
		}
	}
}

func (s *Server) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if err := s.runHook(ctx, path.Base(info.FullMethod)); err != nil {
		return nil, err
	}
	return next(ctx, req)
}

func (s *Server) runHook(ctx context.Context, method string) error {
	s.mu.Lock()
	hook := s.hook
	s.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(ctx, method)
}

var resourceName = regexp.MustCompile(`^projects/[^/]+/([a-z]+)/([A-Za-z][-\w.~+%]{2,254})$`)

// checkNew says why name cannot be added to a collection such as "topics".
func checkNew[T any](existing map[string]T, collection, name string) error {
	m := resourceName.FindStringSubmatch(name)
	if m == nil || m[1] != collection || strings.HasPrefix(m[2], "goog") {
		return invalid("Invalid resource name given (name=%s).", name)
	}
	if _, ok := existing[name]; ok {
		return status.Errorf(codes.AlreadyExists, "Resource already exists in the project (resource=%s).", m[2])
	}
	return nil
}

func find[T any](existing map[string]*T, name string) (*T, error) {
	if found := existing[name]; found != nil {
		return found, nil
	}
	return nil, notFound(name)
}

func notFound(name string) error {
	return status.Errorf(codes.NotFound, "Resource not found (resource=%s).", path.Base(name))
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
