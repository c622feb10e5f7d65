package retry

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// peerGroup is a set of requests that take about equally long.
type peerGroup int

const (
	noPeers   peerGroup = iota // never hedged
	readPeers                  // timed to the start of the body
	statPeers
	probePeers // listings of at most probeEntries
	pagePeers
	peerGroups
)

const (
	probeEntries = 16
	// recentPeers latencies of a group decide what is slow.
	recentPeers = 64
	// No request is slow before shortestWait. Pages may be empty or full, which
	// nobody knows beforehand, so they get longer.
	shortestWait     = 75 * time.Millisecond
	shortestPageWait = 500 * time.Millisecond
	// coldWait stands in for peers until the first answer.
	coldWait = 250 * time.Millisecond
	// A body is slow once it has stood still for this many times its group's wait.
	stillBodyFactor = 8

	// Each request earns one credit, and a hedge costs over twenty.
	hedgeCost = 21
	// advanceHedges may be sent before they are earned, and are paid back.
	advanceHedges = 4
	// mostSavedHedges keeps a long calm from paying for a flood.
	mostSavedHedges = 32
)

// hedging knows what is slow, and what the mount can afford.
type hedging struct {
	groups    [peerGroups]latencies
	newest    atomic.Int64 // the wait of whichever group answered last
	sent, won atomic.Int64
	requests  atomic.Int64

	mu    sync.Mutex
	spent int64 // credits used or forfeited
}

type latencies struct {
	wait atomic.Int64

	mu     sync.Mutex
	recent [recentPeers]time.Duration
	count  int
}

func (h *hedging) record(group peerGroup, took time.Duration) {
	g := &h.groups[group]
	g.mu.Lock()
	defer g.mu.Unlock()
	g.recent[g.count%recentPeers] = took
	if g.count++; g.count > recentPeers && g.count%8 != 0 {
		return
	}
	all := g.recent
	sorted := all[:min(g.count, recentPeers)]
	slices.Sort(sorted)
	last := len(sorted) - 1
	wait := int64(max(shortestWait, 3*sorted[last/2], 2*sorted[last*9/10]))
	g.wait.Store(wait)
	h.newest.Store(wait)
}

// wait is how long a request of the group may take before it is slow.
func (h *hedging) wait(group peerGroup) time.Duration {
	wait := time.Duration(h.groups[group].wait.Load())
	if wait == 0 {
		wait = time.Duration(h.newest.Load())
	}
	if wait == 0 {
		wait = coldWait
	}
	if group == pagePeers {
		return max(wait, shortestPageWait)
	}
	return wait
}

// afford takes the price of one hedge, if it has been earned.
func (h *hedging) afford() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	earned := max(h.requests.Load(), advanceHedges*hedgeCost)
	h.spent = max(h.spent, earned-mostSavedHedges*hedgeCost)
	if h.spent+hedgeCost > earned {
		return false
	}
	h.spent += hedgeCost
	h.sent.Add(1)
	return true
}

// hedged makes one attempt, and a second beside it if the first is slow.
func hedged[T any](ctx context.Context, r *request, send func(*attempt) (T, error)) answer[T] {
	l := r.layer
	p, err := l.gate.enter(ctx)
	if err != nil {
		return answer[T]{err: err}
	}
	l.hedging.requests.Add(1)
	first := r.newAttempt(ctx, r.patience())
	if r.peers == noPeers || !l.opts.Hedge {
		return run(r, first, p, send)
	}
	h := &hedge[T]{request: r, first: first}
	h.arm(l.hedging.wait(r.peers), send)
	got := run(r, first, p, send)
	if second, won := h.settle(got.final()); won {
		got.discard()
		return second
	}
	return got
}

// hedge is a second attempt that starts by a timer. The first runs on its
// caller's goroutine, so a request that is on time costs no goroutine.
type hedge[T any] struct {
	request *request
	first   *attempt

	mu     sync.Mutex
	timer  *time.Timer
	armed  bool
	wait   time.Duration
	send   func(*attempt) (T, error)
	second *attempt
	result chan answer[T]
}

// arm has send called after wait, unless settle comes first.
func (h *hedge[T]) arm(wait time.Duration, send func(*attempt) (T, error)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.armed, h.wait, h.send = true, wait, send
	if h.timer == nil {
		h.timer = time.AfterFunc(wait, h.fire)
	} else {
		h.timer.Reset(wait)
	}
}

func (h *hedge[T]) fire() {
	l := h.request.layer
	h.mu.Lock()
	if !h.armed || h.second != nil {
		h.mu.Unlock()
		return
	}
	if l.gate.narrowed.Load() || !l.hedging.afford() {
		h.timer.Reset(h.wait)
		h.mu.Unlock()
		return
	}
	// The hedge ends no later than the attempt it stands in for.
	second := h.request.newAttempt(h.first.caller, max(0, h.first.patience-h.wait))
	result, send := make(chan answer[T], 1), h.send
	h.second, h.result = second, result
	h.mu.Unlock()

	got := run(h.request, second, l.gate.admitNow(), send)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.second != second {
		got.discard()
		return
	}
	result <- got
	if got.final() {
		h.first.cancel(nil)
	}
}

// settle is called when the first attempt has returned. It gives the second's
// answer if that is the one to use.
func (h *hedge[T]) settle(firstFinal bool) (got answer[T], won bool) {
	h.mu.Lock()
	h.armed = false
	h.timer.Stop()
	second, result := h.second, h.result
	overtaken := len(result) > 0
	if firstFinal && !overtaken {
		h.second, h.result = nil, nil
	}
	h.mu.Unlock()

	if second == nil {
		return got, false
	}
	if firstFinal && !overtaken {
		second.end()
		return got, false
	}
	got = <-result
	h.mu.Lock()
	h.second, h.result = nil, nil
	h.mu.Unlock()
	if !got.final() {
		return got, false
	}
	if h.first.caller.Err() == nil {
		h.request.layer.hedging.won.Add(1)
	}
	return got, true
}

// discard frees an answer that came second.
func (a answer[T]) discard() {
	if a.err != nil {
		return
	}
	a.attempt.end()
	if body, ok := any(a.value).(io.Closer); ok {
		_ = body.Close()
	}
}
