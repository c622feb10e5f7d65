package get

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Objects are worked on together up to a total weight: 256 small ones, which
// only wait for the network, or four large ones, which fill it.
const (
	totalWeight = 128 << 20
	minWeight   = totalWeight / 256
	maxWeight   = totalWeight / 4
)

func (it *item) weight() int64 { return min(max(it.size, minWeight), maxWeight) }

// each calls work in parallel for the items that have no outcome, then done for
// every item. Unless KeepGoing is set, a failure ends the work on later items
// and lets earlier ones finish, much as if they were taken one by one.
func (j *Job) each(ctx context.Context, weight func(*item) int64, work func(context.Context, *item) error, done func(*item)) {
	room := semaphore.NewWeighted(totalWeight)
	order := inOrder{running: map[int]context.CancelFunc{}, failedAt: len(j.items)}
	workers := crew{tasks: make(chan func())}
	for i, it := range j.items {
		if it.outcome == Failed && !j.KeepGoing {
			order.stopAfter(i)
		}
		if it.outcome != "" {
			done(it)
			continue
		}
		share := weight(it)
		if room.Acquire(ctx, share) != nil {
			done(it)
			continue
		}
		workCtx, end := order.begin(ctx, i)
		workers.do(func() {
			if workCtx.Err() == nil {
				if err := work(workCtx, it); err != nil && workCtx.Err() == nil {
					it.fail(err)
				}
			}
			if it.outcome == Failed && !j.KeepGoing {
				order.stopAfter(i)
			}
			end()
			done(it)
			room.Release(share)
		})
	}
	workers.dismiss()
}

// crew reuses its goroutines: growing a new one's stack to an SDK's depth costs
// a fifth of a small download.
type crew struct {
	tasks   chan func()
	members sync.WaitGroup
}

func (c *crew) do(task func()) {
	select {
	case c.tasks <- task:
	default:
		c.members.Go(func() {
			for ; task != nil; task = <-c.tasks {
				task()
			}
		})
	}
}

func (c *crew) dismiss() {
	close(c.tasks)
	c.members.Wait()
}

// inOrder ends the contexts of the items after the first that failed.
type inOrder struct {
	mu       sync.Mutex
	running  map[int]context.CancelFunc
	failedAt int
}

func (o *inOrder) begin(ctx context.Context, index int) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running[index] = cancel; index > o.failedAt {
		cancel()
	}
	return ctx, func() {
		cancel()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.running, index)
	}
}

func (o *inOrder) stopAfter(index int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failedAt = min(o.failedAt, index)
	for later, cancel := range o.running {
		if later > index {
			cancel()
		}
	}
}
