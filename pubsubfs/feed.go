package pubsubfs

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
)

// feed keeps a streaming pull open, and knows whether it works.
type feed struct {
	sub   *subscription
	limit int // of outstanding messages
	// autoAck acknowledges messages as they arrive.
	autoAck bool
	// deliver may block until its context ends.
	deliver func(context.Context, []*pb.ReceivedMessage)
	// report hears of the first state, and then of each outage and its end. The
	// service's routine closing of a stream is no outage.
	report func(error)

	cancel  context.CancelFunc
	stopped chan struct{}
	hurry   chan struct{}

	mu         sync.Mutex
	changed    signal
	connecting bool
	err        error
}

func (f *feed) start() *feed {
	ctx, cancel := context.WithCancel(context.Background())
	f.cancel, f.stopped, f.hurry, f.connecting = cancel, make(chan struct{}), make(chan struct{}, 1), true
	go f.run(ctx)
	return f
}

// stop returns after the last deliver and report.
func (f *feed) stop() {
	f.cancel()
	<-f.stopped
}

// await says whether the feed works now, trying again at once if it did not.
func (f *feed) await(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil && !f.connecting {
		f.connecting = true
		select {
		case f.hurry <- struct{}{}:
		default:
		}
	}
	for f.connecting {
		if err := f.changed.wait(ctx, &f.mu, nil); err != nil {
			return err
		}
	}
	return f.err
}

// failure is the cause of the present outage, if there is one.
func (f *feed) failure() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

func (f *feed) set(connecting bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.connecting, f.err = connecting, err
	f.changed.notify()
}

func (f *feed) run(ctx context.Context) {
	defer close(f.stopped)
	defer f.set(false, nil)
	var pause gax.Backoff
	clientID, working, reported := rand.Text(), false, false
	for {
		// Only a subscription that stayed has missed nothing, so making one anew must count as an outage.
		check := f.sub.ensure
		if working {
			check = f.sub.reachable
		}
		s := &stream{feed: f, established: func() {
			if !working {
				f.report(nil)
			}
			working, reported, pause = true, false, gax.Backoff{}
			f.set(false, nil)
		}}
		err := within(ctx, 3*f.sub.client.pace.probe, f.sub.consuming(), check) // subscribing takes up to three requests
		if err == nil {
			err = s.run(ctx, clientID)
		}
		if ctx.Err() != nil {
			return
		}
		wait := routinePause
		if s.endedRoutinely {
			f.set(true, nil)
		} else {
			if !reported {
				f.report(err)
			}
			working, reported = false, true
			f.set(false, err)
			pause.Initial, pause.Max = routinePause, f.sub.client.pace.upkeep
			wait += pause.Pause()
		}
		select {
		case <-ctx.Done():
			return
		case <-f.hurry:
		case <-time.After(wait):
		}
	}
}

// routinePause keeps a service that closes every stream at once from causing a busy loop.
const routinePause = 50 * time.Millisecond
