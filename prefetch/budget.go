package prefetch

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// What nobody has read for this long is dropped: soon if others lack memory.
	idleAfter         = 15 * time.Second
	idleAfterIfNeeded = 2 * time.Second

	tidyEvery  = 2 * time.Second
	sweepEvery = 100 * time.Millisecond // at most, when memory is short
)

// budget divides the memory. A piece is charged from its request until it is freed.
type budget struct {
	limit, used int64

	expected     int64     // of used, for objects that are not open yet
	expectedLast time.Time // when one was last added or opened

	claimed   int64 // the sum of the windows that cursors would like
	claimants int64

	queue     []chan struct{} // reads waiting for memory, oldest first
	lastSweep time.Time
}

// maxRead bounds one read. Speculation leaves as much free, for demand.
func (b *budget) maxRead() int64 { return b.limit / 8 }

func (b *budget) maxAhead() int64    { return b.limit - b.maxRead() }
func (b *budget) maxWindow() int64   { return b.limit / 2 }
func (b *budget) maxExpected() int64 { return b.limit / 2 }

// claim records that c would like a window of n bytes, and returns its share.
func (b *budget) claim(c *cursor, n int64) int64 {
	n = min(n, b.maxWindow())
	b.claimants += min(n, 1) - min(c.claim, 1)
	b.claimed += n - c.claim
	c.claim = n
	room := b.maxAhead() - b.expected
	if n == 0 || b.claimed <= room {
		return n
	}
	proportional := int64(float64(n) * float64(room) / float64(b.claimed))
	return max(proportional, min(n, room/b.claimants))
}

// roomAhead reports whether s may be requested before any read asks for it.
func (o *object) roomAhead(s span, lead int64) bool {
	e := o.e
	if o.discarded || len(e.queue) > 0 {
		return false
	}
	fits := func() bool { return e.used+o.cost(s, lead) <= e.maxAhead() }
	if fits() {
		return true
	}
	if time.Since(e.lastSweep) >= sweepEvery {
		e.sweep(idleAfterIfNeeded)
	}
	return fits()
}

// makeRoom returns once the budget can hold what o lacks of want. Reads take
// turns, and hold no memory while they wait, so none starves or deadlocks.
func (e *Engine) makeRoom(ctx context.Context, o *object, want span) error {
	var turn chan struct{}
	defer func() {
		if turn != nil {
			e.queue = slices.DeleteFunc(e.queue, func(c chan struct{}) bool { return c == turn })
			e.memoryFreed()
		}
	}()
	for {
		if o.discarded {
			return errClosed
		}
		cost := o.cost(want, 0)
		if cost == 0 {
			return nil
		}
		if len(e.queue) == 0 || e.queue[0] == turn {
			if e.used+cost <= e.limit {
				return nil
			}
			if e.evict(e.limit - cost) {
				continue
			}
		}
		if turn == nil {
			turn = make(chan struct{}, 1)
			e.queue = append(e.queue, turn)
		}
		if err := e.await(ctx, turn); err != nil {
			return err
		}
	}
}

// memoryFreed is called when a piece was freed or may now be evicted.
func (e *Engine) memoryFreed() {
	if len(e.queue) > 0 {
		select {
		case e.queue[0] <- struct{}{}:
		default:
		}
	}
	if e.closed && e.used == 0 {
		e.pool.close()
	}
}

// evict drops pieces that no read waits for until at most target bytes are used,
// from the far end of the objects read longest ago. It reports whether it dropped any.
func (e *Engine) evict(target int64) (dropped bool) {
	byAge := func(a, b *object) int { return a.lastRead.Compare(b.lastRead) }
	for _, o := range slices.SortedFunc(maps.Values(e.objects), byAge) {
		for i := len(o.pieces) - 1; i >= 0 && e.used > target; i-- {
			if p := o.pieces[i]; p.readers == 0 {
				o.drop(p)
				o.replan()
				dropped = true
			}
		}
	}
	return dropped
}

// sweep drops what has gone unread for idle, unless an active cursor is heading for it.
func (e *Engine) sweep(idle time.Duration) {
	e.lastSweep = time.Now()
	cutoff := e.lastSweep.Add(-idle)
	for _, o := range e.objects {
		if o.expectation != nil {
			continue
		}
		var wanted []span
		for _, c := range o.cursors {
			if c.lastRead.Before(cutoff) {
				o.retire(c)
			} else {
				wanted = append(wanted, c.planned, c.foreseen)
			}
		}
		o.dropIf(o.whole(), func(p *piece) bool {
			return p.touched.Before(cutoff) && p.fetch.awaited == 0 && !slices.ContainsFunc(wanted, p.overlaps)
		})
	}
}

// keepTidy makes sure that the janitor will run. It stops when all is returned.
func (e *Engine) keepTidy() {
	if e.janitor == nil {
		e.janitor = time.AfterFunc(tidyEvery, e.tidy)
	}
}

func (e *Engine) tidy() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return
	}
	e.expireExpectations()
	e.sweep(idleAfter)
	e.pool.trim()
	e.janitor = nil
	if e.used > 0 || e.claimed > 0 || len(e.pool.warm) > 0 {
		e.keepTidy()
	}
}
