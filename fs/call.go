package fs

import (
	"context"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// signalPoll paces the watch for a later signal, as the kernel reports only the first.
const signalPoll = 20 * time.Millisecond

// call is one request of the kernel, and its context. The kernel interrupts a
// request for any signal at all; the context ends only for one that asks the
// caller to stop. A request that never waits pays for none of this.
type call struct {
	*inode
	adapter     *adapter
	op          string
	pid         uint32
	interrupted <-chan struct{}

	watch    sync.Once
	stopped  chan struct{}
	answered chan struct{}
}

func (a *adapter) begin(op string, interrupted <-chan struct{}, header *fuse.InHeader) *call {
	return &call{inode: a.inodes.get(header.NodeId), adapter: a, op: op, pid: header.Pid, interrupted: interrupted}
}

// end finishes the call, and returns the answer that err makes.
func (c *call) end(err error) fuse.Status {
	c.watch.Do(func() {})
	if c.answered != nil {
		close(c.answered)
	}
	if err == nil {
		return fuse.OK
	}
	return c.fail(err)
}

func (c *call) Done() <-chan struct{} {
	c.watch.Do(func() {
		c.stopped, c.answered = make(chan struct{}), make(chan struct{})
		go c.awaitStop()
	})
	return c.stopped
}

func (c *call) awaitStop() {
	select {
	case <-c.answered:
		return
	case <-c.interrupted:
	}
	for !askedToStop(c.pid) {
		select {
		case <-c.answered:
			return
		case <-time.After(signalPoll):
		}
	}
	close(c.stopped)
}

func (c *call) Err() error {
	select {
	case <-c.interrupted:
	default:
		return nil
	}
	select {
	case <-c.Done():
		return context.Canceled
	default:
		return nil
	}
}

func (*call) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*call) Value(any) any               { return nil }
