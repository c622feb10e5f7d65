package fs

import (
	"context"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// signalPoll paces the watch for a later signal, as the kernel reports only the first.
const signalPoll = 20 * time.Millisecond

// leavingGrace is how long a process that was told to stop still waits for the
// files that it closes on its way out. Their uploads go on without it.
const leavingGrace = 500 * time.Millisecond

// call is one request of the kernel, and its context. The kernel interrupts a
// request for any signal at all; the context ends only for one that asks the
// caller to stop. A request that never waits pays for none of this.
type call struct {
	*inode
	adapter     *adapter
	op          string
	pid         uint32
	interrupted <-chan struct{}
	// leaving, if set, reports that the caller has already taken such a signal.
	leaving func() bool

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
	var grace <-chan time.Time
	if c.leaving != nil {
		grace = time.After(leavingGrace)
	}
	for interrupted, poll := c.interrupted, (<-chan time.Time)(nil); ; {
		select {
		case <-c.answered:
			return
		case <-grace:
			if c.leaving() {
				close(c.stopped)
				return
			}
			continue
		case <-interrupted:
		case <-poll:
		}
		if askedToStop(c.pid) {
			close(c.stopped)
			return
		}
		interrupted, poll = nil, time.After(signalPoll)
	}
}

func (c *call) Err() error {
	select {
	case <-c.interrupted:
	default:
		if c.leaving == nil {
			return nil
		}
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
