// Package pubsubfs shows Google Pub/Sub topics as folders, and follows a
// bucket's notifications to keep a mount's cache fresh.
//
//	TOPIC/messages/  a file for each waiting message   window.go, messages.go
//	TOPIC/batches/   files of many messages            batch.go, pull.go, spool.go
//	TOPIC/tail       follows new messages              tail.go
//	TOPIC/publish    publishes each line               publish.go
//
// A message is acknowledged only when it is removed, stored in a bucket, or
// synced to a batch's spool.
//
// A topic's turn is held across requests; no mutex is. The turn comes first,
// and mutexes do not nest.
package pubsubfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/fs/node"
)

// Defaults and limits of the Options.
const (
	DefaultExpiryDays    = 31
	MaxExpiryDays        = 365
	DefaultWindow        = 1000
	MaxWindow            = 100_000
	DefaultBatchFiles    = 10
	MaxBatchFiles        = 99_999
	DefaultBatchMessages = 100_000
	MaxBatchMessages     = 1_000_000_000
)

const (
	day = 24 * time.Hour
	// startLimit and closeLimit bound what an outage adds to mounting and unmounting.
	startLimit = 15 * time.Second
	closeLimit = 10 * time.Second
	// keepAlive is well within the shortest expiry of a subscription.
	keepAlive = 6 * time.Hour
)

// Options describe the tree. Zero numbers and modes mean the defaults.
type Options struct {
	// Names are the projects and topics to show. Subscriptions are made in the first one's project.
	Names []Name
	// Subscriptions are existing ones to consume instead of the mount's own, by topic.
	Subscriptions map[Name]Name
	// Identity tells this mount from all others, and is the same at every start.
	// It counts only the first time that StateDir is used.
	Identity string
	StateDir string

	ExpiryDays    int
	Window        int
	BatchFiles    int
	BatchMessages int
	// ReadOnly removes publish. Consuming is still allowed.
	ReadOnly bool

	UID, GID          uint32
	FileMode, DirMode uint32
	Log               *zap.Logger
}

// FS is a tree of topics.
type FS struct {
	Options
	client  *Client
	layout  layout
	dir     string // within StateDir
	id      string
	scratch *scratch
	root    *root

	life    context.Context // ends at Close
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu     sync.Mutex
	topics map[Name]*topic
	tails  map[*follower]struct{}
}

// New sends nothing by itself; Check does the first subscribing.
func New(client *Client, o Options) (*FS, error) {
	if len(o.Names) == 0 {
		return nil, errors.New("no Pub/Sub project is named")
	}
	o.ExpiryDays, o.Window = cmp.Or(o.ExpiryDays, DefaultExpiryDays), cmp.Or(o.Window, DefaultWindow)
	o.BatchFiles, o.BatchMessages = cmp.Or(o.BatchFiles, DefaultBatchFiles), cmp.Or(o.BatchMessages, DefaultBatchMessages)
	o.FileMode, o.DirMode, o.Log = cmp.Or(o.FileMode, 0o644), cmp.Or(o.DirMode, 0o755), cmp.Or(o.Log, zap.NewNop())
	fs := &FS{
		Options: o, client: client, layout: newLayout(o.Names), dir: filepath.Join(o.StateDir, "pubsub"),
		topics: map[Name]*topic{}, tails: map[*follower]struct{}{},
	}
	var err error
	if fs.id, err = loadID(fs.dir, o.Identity); err != nil {
		return nil, fmt.Errorf("keep Pub/Sub state: %w; point --state-dir at a folder that can be written", err)
	}
	fs.scratch = newScratch(client, filepath.Join(fs.dir, "tails"), o.Log)
	fs.root = &root{entry: fs.folder(), fs: fs}
	fs.life, fs.stop = context.WithCancel(context.Background())
	for name := range fs.layout.folders {
		fs.topic(name).wanted.Store(true)
	}
	for name := range o.Subscriptions {
		fs.topic(name).wanted.Store(true)
	}
	fs.findSpools()
	fs.workers.Go(func() { fs.scratch.sweep(fs.life) })
	fs.workers.Go(fs.upkeep)
	return fs, nil
}

// loadID keeps the mount's subscriptions through a change of host name, and by
// deriving the ID, also through the loss of the state folder.
func loadID(dir, identity string) (string, error) {
	file := filepath.Join(dir, "id")
	saved, err := os.ReadFile(file)
	if id := strings.TrimSpace(string(saved)); id != "" {
		return id, nil
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	id := digest(identity)
	return id, writeDurably(file, []byte(id+"\n"))
}

// findSpools makes sure that a batch left by an earlier run is taken up, or at least told of.
func (fs *FS) findSpools() {
	spools, _ := os.ReadDir(filepath.Join(fs.dir, spoolsDir)) // none before the first batch
	for _, spool := range spools {
		dir := filepath.Join(fs.dir, spoolsDir, spool.Name())
		switch record, err := readRecord(dir); {
		case errors.Is(err, os.ErrNotExist):
		case err == nil && fs.layout.folderOf(record.Topic) != "" && fs.topic(record.Topic).spoolDir == dir:
			fs.topic(record.Topic).wanted.Store(true)
		default:
			fs.Log.Warn("an uncommitted batch belongs to a topic or subscription that is not mounted; its files are kept",
				zap.String("path", dir), zap.Stringer("topic", record.Topic), zap.Error(err))
		}
	}
}

// Root is the folder of topics.
func (fs *FS) Root() node.Node { return fs.root }

// Check subscribes to the named topics, seeks back over batches that were never
// committed, and lists the projects that are shown whole. What fails of the first
// two is tried again for as long as fs is open.
func (fs *FS) Check(ctx context.Context) error {
	listed := make(chan error, 1)
	go func() {
		listed <- within(ctx, startLimit, listing(fs.layout.home), func(ctx context.Context) error {
			_, err := fs.root.list(ctx)
			return err
		})
	}()
	return errors.Join(fs.prepareWanted(ctx), <-listed)
}

func (fs *FS) prepareWanted(ctx context.Context) error {
	return eachTopic(fs.known(), func(t *topic) error {
		if !t.wanted.Load() {
			return nil
		}
		return within(ctx, startLimit, t.sub.subscribing(), t.prepare)
	})
}

func (fs *FS) upkeep() {
	retry, touch := time.NewTicker(fs.client.pace.upkeep), time.NewTicker(keepAlive)
	defer retry.Stop()
	defer touch.Stop()
	for {
		// Failures are logged by the topic, or met by its next user.
		select {
		case <-fs.life.Done():
			return
		case <-retry.C:
			_ = fs.prepareWanted(fs.life)
		case <-touch.C:
			_ = eachTopic(fs.known(), func(t *topic) error { return t.touch(fs.life) })
		}
	}
}

// Close gives back every message that was not consumed, and deletes the
// temporary subscriptions. What an outage prevents is done at the next start.
func (fs *FS) Close() error {
	fs.stop()
	fs.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	fs.mu.Lock()
	tails := slices.Collect(maps.Keys(fs.tails))
	fs.mu.Unlock()
	var closing sync.WaitGroup
	defer closing.Wait()
	for _, tail := range tails {
		closing.Go(tail.Release)
	}
	return eachTopic(fs.known(), func(t *topic) error { return t.close(ctx) })
}

// TopicStats is what status shows of a topic in use.
type TopicStats struct {
	Topic        string `json:"topic"`
	Subscription string `json:"subscription"`
	Shown        int    `json:"messages_shown"`
	Batch        string `json:"open_batch,omitempty"`
	Error        string `json:"error,omitempty"`
}

// Stats describes the topics that are subscribed to, or should be.
func (fs *FS) Stats() []TopicStats {
	var stats []TopicStats
	for _, t := range fs.known() {
		if t.wanted.Load() || t.prepared.Load() {
			stats = append(stats, t.stats())
		}
	}
	return stats
}

func (fs *FS) topic(name Name) *topic {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.topics[name] == nil {
		fs.topics[name] = newTopic(fs, name)
	}
	return fs.topics[name]
}

func (fs *FS) known() []*topic {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.SortedFunc(maps.Values(fs.topics), func(a, b *topic) int { return cmp.Compare(a.name.String(), b.name.String()) })
}

func eachTopic(topics []*topic, do func(*topic) error) error {
	errs := make([]error, len(topics))
	var all sync.WaitGroup
	for i, t := range topics {
		all.Go(func() { errs[i] = do(t) })
	}
	all.Wait()
	return errors.Join(errs...)
}
