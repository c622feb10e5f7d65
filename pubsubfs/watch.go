package pubsubfs

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/zap"
)

// FallbackTTL is the longest that a watched mount caches while it hears nothing.
const FallbackTTL = 5 * time.Second

// Cache is what a Watcher keeps fresh.
type Cache interface {
	// Changed drops what is cached about an object, given its whole key.
	Changed(key string)
	// SetTTL also drops what was cached under a longer one.
	SetTTL(time.Duration)
}

// WatchOptions describe a Watcher.
type WatchOptions struct {
	// Topic gets the buckets' notifications.
	Topic Name
	// TTL applies while they arrive.
	TTL      time.Duration
	StateDir string
	Log      *zap.Logger
}

// Watcher follows GCS's notifications on a subscription of its own. It takes each
// only as a hint to look again, so their order and number do not matter.
type Watcher struct {
	WatchOptions
	scratch *scratch
	feed    *feed
	stop    context.CancelFunc
	sweeper sync.WaitGroup

	mu     sync.Mutex
	caches map[string]Cache // by bucket
	ttl    time.Duration
}

// Watch subscribes in the background, and keeps trying until Close.
func Watch(client *Client, o WatchOptions) *Watcher {
	o.Log = cmp.Or(o.Log, zap.NewNop())
	w := &Watcher{WatchOptions: o, caches: map[string]Cache{}, ttl: min(o.TTL, FallbackTTL)}
	w.scratch = newScratch(client, filepath.Join(o.StateDir, "pubsub", "watches"), o.Log)
	sub := w.scratch.add("watch", o.Topic.Project, o.Topic)
	w.feed = &feed{sub: sub, limit: scratchOutstanding, autoAck: true, deliver: w.deliver, report: w.report}
	w.feed.start()
	var life context.Context
	life, w.stop = context.WithCancel(context.Background())
	w.sweeper.Go(func() { w.scratch.sweep(life) })
	return w
}

// Add starts keeping a bucket's cache fresh, and sets its TTL.
func (w *Watcher) Add(bucket string, cache Cache) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.caches[bucket] = cache
	cache.SetTTL(w.ttl)
}

// Check says whether notifications can arrive now.
func (w *Watcher) Check(ctx context.Context) error {
	return within(ctx, startLimit, w.feed.sub.subscribing(), w.feed.await)
}

// Close deletes the subscription.
func (w *Watcher) Close() {
	w.stop()
	w.feed.stop()
	w.sweeper.Wait()
	w.scratch.remove(context.Background(), w.feed.sub)
}

// WatchStats is what status shows of a Watcher.
type WatchStats struct {
	Topic string `json:"topic"`
	TTL   string `json:"ttl"`
	Error string `json:"error,omitempty"`
}

// Stats describes the feed as it is now.
func (w *Watcher) Stats() WatchStats {
	stats := WatchStats{Topic: w.Topic.String()}
	if err := w.feed.failure(); err != nil {
		stats.Error = err.Error()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	stats.TTL = w.ttl.String()
	return stats
}

func (w *Watcher) deliver(_ context.Context, received []*pb.ReceivedMessage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range received {
		event := r.Message.GetAttributes()
		if cache, key := w.caches[event["bucketId"]], event["objectId"]; cache != nil && key != "" {
			cache.Changed(key)
		}
	}
}

func (w *Watcher) report(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.ttl = w.TTL
		w.feed.sub.log.Info("watching the bucket's notifications", zap.Duration("ttl", w.ttl))
	} else {
		w.ttl = min(w.TTL, FallbackTTL)
		w.feed.sub.log.Error("the bucket's notifications do not arrive; caching briefly until they do", zap.Duration("ttl", w.ttl), zap.Error(err))
	}
	for _, cache := range w.caches {
		cache.SetTTL(w.ttl)
	}
}
