package pubsubfs

import (
	"cmp"
	"context"
	"sync"
	"syscall"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/fs/node"
)

const (
	// scratchOutstanding is how many messages a temporary subscription sends ahead.
	scratchOutstanding = 1000
	// tailBuffer is how far a follower gets ahead of its reader. The rest waits in the subscription.
	tailBuffer = 1 << 20
)

// tail is the file that follows a topic. Each opening has a subscription of its own.
type tail struct {
	entry
	topic *topic
}

func (t *tail) Open(ctx context.Context, flags int) (node.Handle, error) {
	if !onlyReads(flags) {
		return nil, syscall.EACCES
	}
	fs := t.topic.fs
	f := &follower{fs: fs, sub: fs.scratch.add("tail", fs.layout.home, t.topic.name)}
	f.feed = (&feed{sub: f.sub, limit: scratchOutstanding, autoAck: true, deliver: f.add, report: f.report}).start()
	fs.mu.Lock()
	fs.tails[f] = struct{}{}
	fs.mu.Unlock()
	if err := f.feed.await(ctx); err != nil {
		go f.Release()
		return nil, err
	}
	return f, nil
}

// follower is an open tail.
type follower struct {
	node.BaseHandle
	fs       *FS
	sub      *subscription
	feed     *feed
	released sync.Once

	mu      sync.Mutex
	changed signal
	lines   []byte
	failure error // one that waiting will not cure
	ended   bool
}

// Caching allows seeking, which has no effect: head fails on a regular file that refuses it.
func (*follower) Caching() node.Caching { return node.Direct }

func (f *follower) add(ctx context.Context, received []*pb.ReceivedMessage) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range received {
		for len(f.lines) >= tailBuffer {
			if f.changed.wait(ctx, &f.mu, nil) != nil {
				return
			}
		}
		f.lines = appendLine(f.lines, r.Message)
		f.changed.notify()
	}
}

func (f *follower) report(err error) {
	if backend.Retryable(err) {
		f.sub.log.Warn("tail gets no messages; trying again", zap.Error(err))
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failure = cmp.Or(f.failure, err)
	f.changed.notify()
}

// Read waits for a message. The file ends only when the mount does.
func (f *follower) Read(ctx context.Context, dest []byte, _ int64) (node.Data, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.lines) == 0 && !f.ended {
		if f.failure != nil {
			return node.Data{}, f.failure
		}
		if err := f.changed.wait(ctx, &f.mu, nil); err != nil {
			return node.Data{}, err
		}
	}
	n := copy(dest, f.lines)
	f.lines = f.lines[n:]
	f.changed.notify()
	return node.Data{Slices: [][]byte{dest[:n]}}, nil
}

func (f *follower) Release() {
	f.released.Do(func() {
		f.feed.stop()
		f.mu.Lock()
		f.ended = true
		f.changed.notify()
		f.mu.Unlock()
		f.fs.scratch.remove(context.Background(), f.sub)
		f.fs.mu.Lock()
		defer f.fs.mu.Unlock()
		delete(f.fs.tails, f)
	})
}
