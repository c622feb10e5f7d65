package pubsubfs

import (
	"context"
	"errors"
	"sync"
	"time"

	"cloud.google.com/go/auth"
	pubsub "cloud.google.com/go/pubsub/v2/apiv1"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/objmount/objmount/backend"
)

const (
	connections = 4
	// maxResponse is well above the service's 10 MB.
	maxResponse = 64 << 20
	// attemptLimit ends a request that the service never answers.
	attemptLimit = 30 * time.Second
	// maxPause is the longest wait between two attempts.
	maxPause = 2 * time.Second
)

// pace holds the waits, which tests shorten.
type pace struct {
	brief       time.Duration // of retrying a call that costs nothing if it fails
	patient     time.Duration // of retrying one that carries the user's work
	quiet       time.Duration // without a message, after which a topic counts as drained
	heartbeat   time.Duration // between pings on a stream, and between renewals of leases
	probe       time.Duration // that a silent service has to answer
	stale       time.Duration // of silence on a stream, from a service that answers otherwise, before it is replaced
	renewBefore time.Duration // the end of a lease
	upkeep      time.Duration // between attempts to subscribe or to seek back
}

var defaultPace = pace{
	brief: time.Second, patient: 20 * time.Second, quiet: 2 * time.Second,
	heartbeat: 3 * time.Second, probe: 5 * time.Second, stale: 45 * time.Second,
	renewBefore: 8 * time.Second, upkeep: 5 * time.Second,
}

// Service says how to reach Pub/Sub.
type Service struct {
	// Emulator is the host and port of an emulator, which is used anonymously.
	Emulator string
	// Credentials is called before each request, and fails unless they have a token.
	// Left to gRPC, an outage of the token service would count as a refusal.
	Credentials func(context.Context) (*auth.Credentials, error)
}

// Client is a connection to Pub/Sub, made on first use.
//
// It uses the SDK's plain calls. The SDK's Subscriber hides outages, cannot
// tell when an acknowledgement has arrived, and spends goroutines on each message.
type Client struct {
	service Service
	pace    pace

	mu  sync.Mutex
	api *api
}

type api struct {
	topics        *pubsub.TopicAdminClient
	subscriptions *pubsub.SubscriptionAdminClient
}

// NewClient sends nothing, and looks for no credentials.
func NewClient(service Service) *Client { return &Client{service: service, pace: defaultPace} }

// Close follows the Close of everything that uses c.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.api != nil {
		// With an emulator the two share one connection, whose second Close fails.
		_, _ = c.api.topics.Close(), c.api.subscriptions.Close()
	}
}

func (c *Client) connect(ctx context.Context, a action) (*api, error) {
	var credentials *auth.Credentials
	var err error
	if c.service.Emulator == "" {
		if credentials, err = c.service.Credentials(ctx); err != nil {
			return nil, a.withoutCredentials(err)
		}
	}
	api, err := c.dial(credentials)
	return api, a.failed(err)
}

func (c *Client) dial(credentials *auth.Credentials) (*api, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.api != nil {
		return c.api, nil
	}
	ctx := context.Background()
	options, err := c.service.options(credentials)
	if err != nil {
		return nil, err
	}
	topics, err := pubsub.NewTopicAdminClient(ctx, options...)
	if err != nil {
		return nil, err
	}
	subscriptions, err := pubsub.NewSubscriptionAdminClient(ctx, options...)
	if err != nil {
		return nil, errors.Join(err, topics.Close())
	}
	// The SDK would retry for a minute in silence; call does the retrying.
	topics.CallOptions, subscriptions.CallOptions = &pubsub.TopicAdminCallOptions{}, &pubsub.SubscriptionAdminCallOptions{}
	c.api = &api{topics, subscriptions}
	return c.api, nil
}

func (s Service) options(credentials *auth.Credentials) ([]option.ClientOption, error) {
	// Left alone, gRPC waits up to two minutes before it notices that an outage is over.
	reconnect := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: maxPause},
		MinConnectTimeout: 10 * time.Second,
	})
	if s.Emulator != "" {
		conn, err := grpc.NewClient("passthrough:///"+s.Emulator, reconnect, grpc.WithNoProxy(),
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponse)))
		return []option.ClientOption{option.WithGRPCConn(conn), option.WithoutAuthentication()}, err
	}
	return []option.ClientOption{
		option.WithAuthCredentials(credentials),
		option.WithTelemetryDisabled(),
		option.WithGRPCConnectionPool(connections),
		option.WithGRPCDialOption(reconnect),
		option.WithGRPCDialOption(grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 5 * time.Minute})),
	}, nil
}

// call runs do, and again after a failure that may pass, until patience is up.
func (c *Client) call(ctx context.Context, a action, patience time.Duration, do func(context.Context, *api) error) error {
	pause, start := gax.Backoff{Initial: 50 * time.Millisecond, Max: maxPause}, time.Now()
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptLimit)
		api, err := c.connect(attempt, a)
		if err == nil {
			err = a.failed(do(attempt, api))
		}
		cancel()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if !backend.Retryable(err) || time.Since(start) >= patience {
			return err
		}
		if err := gax.Sleep(ctx, pause.Pause()); err != nil {
			return err
		}
	}
}

// within gives do a time limit, past which the service counts as unreachable.
func within(ctx context.Context, limit time.Duration, a action, do func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := do(limited)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return a.refused(backend.ErrUnavailable, "Pub/Sub did not answer within %v; check the network", limit)
	}
	return err
}
