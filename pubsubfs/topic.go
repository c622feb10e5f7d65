package pubsubfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/objmount/objmount/fs/node"
)

// topic is a topic's folder, and the state that its four entries share.
type topic struct {
	entry
	fs       *FS
	name     Name
	log      *zap.Logger
	sub      *subscription
	window   *window
	spoolDir string
	members  map[string]member

	// turn is held while subscribing, and while opening or ending a batch.
	turn *semaphore.Weighted
	// prepared says that the subscription exists and that no seek is owed.
	prepared atomic.Bool
	// wanted says that the topic must be prepared even if nobody looks at it.
	wanted atomic.Bool

	mu      sync.Mutex
	batch   *batch // the open one; changed only with the turn
	failure error  // of the last attempt to prepare
}

func newTopic(fs *FS, name Name) *topic {
	t := &topic{
		entry: fs.folder(), fs: fs, name: name,
		log: fs.Log.With(zap.Stringer("topic", name)), turn: semaphore.NewWeighted(1),
	}
	t.sub = &subscription{client: fs.client, topic: name, log: t.log}
	if existing, ok := fs.Subscriptions[name]; ok {
		t.sub.name, t.sub.origin = existing, usersOwn
	} else {
		t.sub.name, t.sub.expiry = ownSubscription(fs.layout.home, fs.id, name), time.Duration(fs.ExpiryDays)*day
	}
	key := digest(t.sub.name.String())
	t.spoolDir = filepath.Join(fs.dir, spoolsDir, key)
	t.window = newWindow(fs, t.sub, leaseFile(filepath.Join(fs.dir, "leases-"+key)))
	t.members = map[string]member{
		"messages": &messages{fs.folder(), t},
		"batches":  &batches{fs.folder(), t},
		"tail":     &tail{fs.newEntry(syscall.S_IFREG|fs.FileMode&0o444, 0, time.Now(), permanent), t},
	}
	if !fs.ReadOnly {
		t.members["publish"] = &publish{sink{fs.newEntry(syscall.S_IFREG|fs.FileMode&0o222|0o200, 0, time.Now(), permanent)}, t}
	}
	return t
}

func (t *topic) OpenDir(context.Context) (node.DirReader, error) { return listed(t.members), nil }
func (t *topic) Peek(name string) (node.Node, node.Attr)         { return peeked(t.members[name]) }

func (t *topic) Lookup(_ context.Context, name string) (node.Node, node.Attr, error) {
	return found(t.members[name])
}

func (t *topic) Create(_ context.Context, name string, _ int, _ node.Creator) (node.Node, node.Attr, node.Handle, error) {
	if name == "publish" {
		return nil, node.Attr{}, nil, syscall.EROFS
	}
	return nil, node.Attr{}, nil, syscall.EPERM
}

const subscriptionXattr = xattrPrefix + "subscription"

func (t *topic) XattrNames(context.Context) ([]string, error) {
	return []string{subscriptionXattr}, nil
}

func (t *topic) Xattr(_ context.Context, name string) ([]byte, error) {
	if name != subscriptionXattr {
		return nil, syscall.ENODATA
	}
	return []byte(t.sub.path()), nil
}

// prepare comes before any use of the subscription.
func (t *topic) prepare(ctx context.Context) error {
	if t.prepared.Load() {
		return nil
	}
	return t.withTurn(ctx, func() error { return nil })
}

// withTurn runs do on a prepared topic, while nothing else changes it.
func (t *topic) withTurn(ctx context.Context, do func() error) error {
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.turn.Release(1)
	if t.fs.life.Err() != nil {
		return syscall.ENOTCONN
	}
	if !t.prepared.Load() {
		if err := t.reset(ctx); err != nil {
			return err
		}
	}
	return do()
}

// reset subscribes, and gives back all that this run or an earlier one has taken
// and not consumed. It needs the turn. After a failure the upkeep tries again.
func (t *topic) reset(ctx context.Context) error {
	t.prepared.Store(false)
	t.setBatch(nil)
	err := t.sub.ensure(ctx)
	if err == nil {
		t.window.pause(ctx)
		err = t.seekBack(ctx)
	}
	if !errors.Is(err, context.Canceled) {
		t.report(err)
	}
	if err != nil {
		return err
	}
	if t.openBatch() == nil {
		t.window.resume()
	}
	t.prepared.Store(true)
	return nil
}

// report logs the start and the end of a failure that nobody may be waiting on.
func (t *topic) report(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil && t.failure != nil:
		t.log.Info("the topic works again")
	case err != nil && t.failure == nil && t.wanted.Load():
		t.log.Error("the topic cannot be consumed; trying again", zap.Error(err))
	}
	t.failure = err
}

// touch keeps the subscription from expiring under a mount that is not consuming.
func (t *topic) touch(ctx context.Context) error {
	if !t.prepared.Load() {
		return nil
	}
	return t.sub.ensure(ctx)
}

func (t *topic) close(ctx context.Context) error {
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.turn.Release(1)
	if t.prepared.Swap(false) {
		t.window.pause(ctx)
	}
	if _, err := readRecord(t.spoolDir); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	t.setBatch(nil)
	if err := t.seekBack(ctx); err != nil {
		return fmt.Errorf("give back the open batch of %s: %w; the next mount will, and until then its files are in %s", t.name, err, t.spoolDir)
	}
	return nil
}

func (t *topic) openBatch() *batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.batch
}

func (t *topic) setBatch(b *batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.batch = b
}

func (t *topic) stats() TopicStats {
	shown, _ := t.window.state()
	stats := TopicStats{Topic: t.name.String(), Subscription: t.sub.path(), Shown: shown}
	if b := t.openBatch(); b != nil {
		stats.Batch = b.name
	}
	if err := t.trouble(); err != nil {
		stats.Error = err.Error()
	}
	return stats
}

// trouble is what last kept the topic from being consumed, unless that has passed.
func (t *topic) trouble() error {
	_, feedFailure := t.window.state()
	t.mu.Lock()
	defer t.mu.Unlock()
	return cmp.Or(t.failure, feedFailure)
}
