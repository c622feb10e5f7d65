package pubsubfs

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/objmount/objmount/backend"
)

// gatherGap ends the first listing's wait, once messages have begun to arrive.
const gatherGap = 100 * time.Millisecond

// window holds the messages that messages/ shows. It pulls from its first use on.
type window struct {
	fs     *FS
	sub    *subscription
	leases leaseFile

	mu      sync.Mutex
	changed signal
	paused  bool
	feed    *feed  // nil until used, and while paused
	stop    func() // ends the feed and the renewing of leases

	held map[string]*message // by file name
	// spare are held but not shown: the service's limit starts afresh with each stream.
	spare                 []*message
	shownBytes, heldBytes int

	gathering   bool      // no listing has been answered since the feed came up
	filled      bool      // it has been full, so a backlog is likely
	expectUntil time.Time // until when a listing waits rather than be empty
	arrived     time.Time
	confirmed   time.Time // when the service last vouched for an empty listing
}

func newWindow(fs *FS, sub *subscription, leases leaseFile) *window {
	return &window{fs: fs, sub: sub, leases: leases, paused: true, held: map[string]*message{}}
}

// list returns what is shown. It is empty only if the window is paused, or the
// service answers and has had the time to send something.
func (w *window) list(ctx context.Context) (map[string]member, error) {
	feed := w.running()
	if feed == nil {
		return nil, nil
	}
	if err := feed.await(ctx); err != nil {
		return nil, err
	}
	shown, doubtful, err := w.gather(ctx)
	if err != nil || !doubtful {
		return shown, err
	}
	if err := w.sub.probe(ctx); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.confirmed = time.Now()
	return nil, nil
}

func (w *window) running() *feed {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.feed == nil && !w.paused {
		feed := (&feed{sub: w.sub, limit: w.fs.Window, deliver: w.add, report: w.report}).start()
		ctx, cancel := context.WithCancel(context.Background())
		var renewing sync.WaitGroup
		renewing.Go(func() { w.keepLeases(ctx) })
		w.feed, w.stop = feed, func() {
			cancel()
			feed.stop()
			renewing.Wait()
		}
	}
	return w.feed
}

func (w *window) gather(ctx context.Context) (shown map[string]member, doubtful bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.paused && !w.full() {
		patience := time.Until(w.expectUntil)
		if len(w.held) > 0 {
			patience = min(patience, time.Until(w.arrived.Add(gatherGap)))
		}
		if patience <= 0 || len(w.held) > 0 && !w.gathering {
			break
		}
		if err := w.changed.wait(ctx, &w.mu, time.After(patience)); err != nil {
			return nil, false, err
		}
	}
	w.gathering, w.filled = false, w.filled && len(w.held) > 0
	shown = make(map[string]member, len(w.held))
	for name, m := range w.held {
		if m.shown {
			shown[name] = m
		}
	}
	return shown, len(shown) == 0 && time.Since(w.confirmed) > w.sub.client.pace.quiet, nil
}

func (w *window) report(err error) {
	if err != nil {
		w.sub.log.Warn("messages/ gets no messages; trying again", zap.Error(err))
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gathering, w.expectUntil = true, time.Now().Add(w.sub.client.pace.quiet)
}

// full needs mu.
func (w *window) full() bool {
	return len(w.held)-len(w.spare) >= w.fs.Window || w.shownBytes >= streamBytes
}

func (w *window) add(_ context.Context, received []*pb.ReceivedMessage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.leases.add(ackIDs(received))
	w.arrived = time.Now()
	for _, r := range received {
		name := fileName(r.Message)
		m := w.held[name]
		if m == nil {
			if len(w.spare) >= w.fs.Window || w.heldBytes >= 2*streamBytes {
				continue // it comes again when its lease ends; giving it back now would loop
			}
			m = &message{entry: w.fs.file(int64(len(r.Message.GetData())), r.Message.GetPublishTime().AsTime()), body: r.Message, cost: proto.Size(r.Message)}
			w.held[name], w.spare, w.heldBytes = m, append(w.spare, m), w.heldBytes+m.cost
			w.showSpare()
		}
		m.ackID, m.leaseEnd = r.AckId, w.arrived.Add(streamLease)
	}
	w.changed.notify()
}

// showSpare needs mu.
func (w *window) showSpare() {
	for len(w.spare) > 0 && !w.full() {
		m := w.spare[0]
		w.spare[0], w.spare = nil, w.spare[1:]
		m.shown, w.shownBytes = true, w.shownBytes+m.cost
	}
	w.filled = w.filled || w.full()
}

// find returns nil unless the message is shown.
func (w *window) find(name string) *message {
	w.mu.Lock()
	defer w.mu.Unlock()
	if m := w.held[name]; m != nil && m.shown {
		return m
	}
	return nil
}

// consume acknowledges m, and stops showing it once the service has accepted that.
func (w *window) consume(ctx context.Context, m *message) error {
	w.mu.Lock()
	id := m.ackID
	w.mu.Unlock()
	err := w.sub.acknowledge(ctx, []string{id})
	if codeOf(err) == codes.InvalidArgument { // with exactly-once delivery, the lease had ended
		err = w.sub.consuming().refused(backend.ErrChanged, "message %s was no longer this mount's to remove, and will come again", m.body.MessageId)
	} else if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if name := fileName(m.body); w.held[name] == m {
		delete(w.held, name)
		w.shownBytes, w.heldBytes = w.shownBytes-m.cost, w.heldBytes-m.cost
		w.showSpare()
		if w.filled {
			w.expectUntil = time.Now().Add(w.sub.client.pace.quiet)
		}
	}
	return err
}

// pause stops pulling, and gives back what this run or a killed one holds. It needs the topic's turn.
func (w *window) pause(ctx context.Context) {
	w.mu.Lock()
	stop := w.stop
	w.paused, w.feed, w.stop = true, nil, nil
	w.changed.notify()
	w.mu.Unlock()
	if stop != nil {
		stop()
	}
	w.mu.Lock()
	ids := append(w.leases.read(), w.heldIDs()...)
	w.held, w.spare, w.shownBytes, w.heldBytes = map[string]*message{}, nil, 0, 0
	w.mu.Unlock()
	slices.Sort(ids)
	if err := w.sub.extend(ctx, slices.Compact(ids), 0); err != nil {
		w.sub.log.Warn("the messages that were shown come again only when their leases end", zap.Error(err))
		return
	}
	w.leases.replace(nil)
}

func (w *window) resume() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paused = false
}

func (w *window) state() (shown int, failure error) {
	w.mu.Lock()
	shown, feed := len(w.held)-len(w.spare), w.feed
	w.mu.Unlock()
	if feed != nil {
		failure = feed.failure()
	}
	return shown, failure
}
