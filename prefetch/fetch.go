package prefetch

import (
	"context"
	"errors"
	"io"
	"iter"
	"runtime"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

const (
	// minRequest takes about half as long to stream as a request takes to start.
	minRequest = 1 * mib
	// An unwanted download with this little left runs on, to keep its connection.
	maxDrain     = 512 * kib
	maxDrainTime = time.Second
)

// urgency is why bytes are requested.
type urgency uint8

const (
	demanded  urgency = iota // a caller is waiting
	predicted                // a cursor is heading for them
	expected                 // the object is not even open, so they wait their turn
)

// fetch is one ranged request, which fills its pieces in order. It outlives the
// read that caused it, and ends early only when none of its pieces is wanted.
type fetch struct {
	span
	o      *object
	pieces []*piece
	at     int64 // the next byte to arrive
	cancel context.CancelFunc

	hurry     chan struct{} // if not nil, the fetch queues until this is closed
	hurried   bool
	answered  chan struct{} // closed when the first bytes are on their way, or on failure
	refusal   error         // the failure, if it came instead of an answer
	awaited   int           // by that many opens
	abandoned bool
}

// requestSize is the size of a request that starts lead bytes ahead of its
// reader. One stream is slow, so what is needed soon is split among many.
func (e *Engine) requestSize(lead int64) int64 {
	return min(e.blockSize, max(minRequest, lead/2/minRequest*minRequest))
}

// requests cuts what o lacks of s into requests; s starts lead bytes ahead.
func (o *object) requests(s span, lead int64) iter.Seq[span] {
	return func(yield func(span) bool) {
		for hole := range o.holes(s) {
			for !hole.empty() {
				request := hole.first(o.e.requestSize(lead + hole.off - s.off))
				if !yield(request) {
					return
				}
				hole.off = request.end
			}
		}
	}
}

// cost is the memory that requesting s would take.
func (o *object) cost(s span, lead int64) (total int64) {
	for request := range o.requests(s, lead) {
		total += bufferCost(request.len())
	}
	return total
}

// request starts fetching what o lacks of s. The caller has made room for its cost.
func (o *object) request(s span, lead int64, why urgency) {
	for request := range o.requests(s, lead) {
		o.start(request, why)
	}
}

// speculate is request, if the budget has room to spare.
func (o *object) speculate(s span, lead int64) bool {
	if o.failing || !o.roomAhead(s, lead) {
		return false
	}
	o.request(s, lead, predicted)
	return true
}

func (o *object) start(s span, why urgency) {
	e, now := o.e, time.Now()
	f := &fetch{span: s, o: o, at: s.off, answered: make(chan struct{})}
	if why == expected {
		f.hurry = make(chan struct{})
	}
	for ; !s.empty(); s.off += chunkSize {
		p := &piece{span: s.first(chunkSize), fetch: f, touched: now, ahead: why != demanded}
		p.unread = pageBits(p.pages())
		f.pieces = append(f.pieces, p)
	}
	o.pieces = slices.Insert(o.pieces, o.index(f.off), f.pieces...)
	e.used += bufferCost(f.len())
	e.keepTidy()

	var ctx context.Context
	ctx, f.cancel = context.WithCancel(e.ctx)
	e.fetches.Go(func() {
		defer f.cancel()
		growStack()
		f.finish(f.run(ctx))
		if o.usesDisk() {
			f.saveToDisk()
		}
	})
}

// growStack makes room for an SDK's calls while the stack is still cheap to move.
// Growing it on the way down takes a sixth of a small download's CPU time.
//
//go:noinline
func growStack() {
	var room [40 * kib]byte
	runtime.KeepAlive(&room)
}

// promote lets a queued fetch go at once.
func (f *fetch) promote() {
	if f.hurry != nil && !f.hurried {
		f.hurried = true
		close(f.hurry)
	}
}

func (f *fetch) abandonIfUnwanted() {
	wanted := func(p *piece) bool { return !p.dropped && !p.full() }
	if f.abandoned || slices.ContainsFunc(f.pieces, wanted) {
		return
	}
	f.abandoned = true
	if f.isAnswered() && f.end-f.at <= maxDrain {
		time.AfterFunc(maxDrainTime, f.cancel)
	} else {
		f.cancel()
	}
}

func (f *fetch) isAnswered() bool {
	select {
	case <-f.answered:
		return true
	default:
		return false
	}
}

func (f *fetch) answer(refusal error) {
	if !f.isAnswered() {
		f.refusal = refusal
		close(f.answered)
	}
}

func (f *fetch) run(ctx context.Context) error {
	o, e := f.o, f.o.e
	if f.hurry != nil {
		select {
		case e.expectSlots <- struct{}{}:
			defer func() { <-e.expectSlots }()
		case <-f.hurry:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	missing := f.pieces
	if o.usesDisk() {
		if missing = f.loadFromDisk(); len(missing) == 0 {
			return nil
		}
	}
	off, end := missing[0].off, missing[len(missing)-1].end
	body, err := o.store.Read(ctx, o.key, o.version, off, end-off)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()

	e.mu.Lock()
	o.confirm(body.Meta)
	f.answer(nil)
	e.mu.Unlock()
	for _, p := range missing {
		if err := f.fill(p, body); err != nil {
			return err
		}
	}
	return nil
}

func (o *object) confirm(meta backend.Metadata) {
	o.meta, o.confirmed, o.failing = meta, time.Now(), false
}

// borrow gives the fetch p's buffer to write to, or nil if p is not wanted.
func (f *fetch) borrow(p *piece) []byte {
	e := f.o.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if p.dropped && !p.fetching {
		return nil
	}
	if p.buf == nil {
		p.buf = e.pool.take(p.len())
	}
	p.fetching = true
	return p.buf
}

// release ends borrow.
func (f *fetch) release(p *piece) {
	if p.fetching {
		p.fetching = false
		f.o.e.settle(p)
	}
}

// fill reads p's bytes from body, and wakes its readers as they arrive.
func (f *fetch) fill(p *piece, body io.Reader) error {
	e := f.o.e
	buf := f.borrow(p)
	if buf == nil {
		n, err := io.CopyN(io.Discard, body, p.len())
		e.mu.Lock()
		defer e.mu.Unlock()
		f.at += n
		e.stats.Fetched += n
		e.stats.Wasted += n
		return err
	}
	for {
		n, err := body.Read(buf)
		buf = buf[n:]
		e.mu.Lock()
		f.at += int64(n)
		e.stats.Fetched += int64(n)
		p.filled += int64(n)
		p.notify()
		if len(buf) == 0 && !f.o.usesDisk() {
			f.release(p)
		}
		e.mu.Unlock()
		if len(buf) == 0 {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// finish fails the reads that wait for what did not arrive. Later ones ask again.
func (f *fetch) finish(err error) {
	o, e := f.o, f.o.e
	if errors.Is(err, io.EOF) && !backend.Retryable(err) {
		err = &backend.Error{Kind: backend.ErrChanged, URL: o.url, Reason: "it is shorter than it was listed"}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	f.answer(err)
	if err == nil {
		return
	}
	if !f.abandoned {
		e.log.Debug("download failed", zap.String("url", o.url), zap.Int64("offset", f.at), zap.Error(err))
		f.abandoned, o.failing = true, true
		o.replan()
	}
	for _, p := range f.pieces {
		if !p.full() {
			if p.err == nil {
				p.err = err
			}
			o.drop(p)
			f.release(p)
		}
	}
}
