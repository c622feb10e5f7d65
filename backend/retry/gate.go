package retry

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

const (
	narrowest = 2
	// answersPerSlot answers widen a narrowed gate by one.
	answersPerSlot = 4
	// calmPeriod without throttling lifts the limit.
	calmPeriod = 10 * time.Second
	// slotLease is how long a request holds its slot, so that a few stuck
	// objects cannot shut out all others.
	slotLease = 2 * time.Second
)

// gate limits a mount's concurrent requests while the store throttles: it
// halves the limit at a refusal, and widens it again as answers come.
type gate struct {
	log      *zap.Logger
	inFlight atomic.Int64
	narrowed atomic.Bool
	// round counts narrowings. The refusals of requests that were sent together
	// narrow only once.
	round atomic.Int64

	mu      sync.Mutex
	limit   int
	answers int // since the limit last changed
	held    int
	waiting []chan struct{}
	calm    *time.Timer
}

// pass is one request's way through the gate.
type pass struct {
	round int64
	lease *time.Timer // nil if it took no slot
}

func (g *gate) enter(ctx context.Context) (pass, error) {
	if !g.narrowed.Load() {
		return g.admitNow(), nil
	}
	if err := g.takeSlot(ctx); err != nil {
		return pass{}, err
	}
	p := g.admitNow()
	p.lease = time.AfterFunc(slotLease, g.freeSlot)
	return p, nil
}

func (g *gate) admitNow() pass {
	g.inFlight.Add(1)
	return pass{round: g.round.Load()}
}

func (g *gate) leave(p pass, err error) {
	switch {
	case errors.Is(err, backend.ErrThrottled):
		g.narrow(p.round, retryAfter(err))
	case err == nil && p.lease != nil && p.round == g.round.Load():
		g.widen()
	}
	g.inFlight.Add(-1)
	if p.lease != nil && p.lease.Stop() {
		g.freeSlot()
	}
}

func (g *gate) takeSlot(ctx context.Context) error {
	turn := make(chan struct{})
	g.mu.Lock()
	g.waiting = append(g.waiting, turn)
	g.admit()
	g.mu.Unlock()
	select {
	case <-turn:
		return nil
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := slices.Index(g.waiting, turn); i >= 0 {
		g.waiting = slices.Delete(g.waiting, i, i+1)
	} else {
		g.held--
		g.admit()
	}
	return ctx.Err()
}

func (g *gate) freeSlot() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held--
	g.admit()
}

// admit needs mu.
func (g *gate) admit() {
	for len(g.waiting) > 0 && (g.limit == 0 || g.held < g.limit) {
		close(g.waiting[0])
		g.waiting = g.waiting[1:]
		g.held++
	}
}

func (g *gate) narrow(round int64, asked time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.calm == nil {
		g.calm = time.AfterFunc(calmPeriod+asked, g.lift)
	} else {
		g.calm.Reset(calmPeriod + asked)
	}
	if !g.round.CompareAndSwap(round, round+1) {
		return
	}
	width := int(g.inFlight.Load())
	if g.limit > 0 {
		width = min(width, g.limit)
	}
	g.limit, g.answers = max(narrowest, width/2), 0
	if !g.narrowed.Swap(true) {
		g.log.Warn("the store is throttling; sending fewer requests at once", zap.Int("concurrency", g.limit))
	}
}

// widen counts an answer only while requests queue: a limit that nobody
// reaches has not been shown to be too low.
func (g *gate) widen() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.waiting) == 0 {
		return
	}
	if g.answers++; g.answers >= answersPerSlot {
		g.limit, g.answers = g.limit+1, 0
		g.admit()
	}
}

func (g *gate) lift() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limit = 0
	g.admit()
	if g.narrowed.Swap(false) {
		g.log.Info("the store has stopped throttling")
	}
}

func (g *gate) width() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.limit
}
