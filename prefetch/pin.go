package prefetch

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/objmount/objmount/backend"
)

const (
	smallObject = 1 * mib   // up to this size, Pin fetches it all
	headSize    = 512 * kib // covers the kernel's first read of a sequential reader
	headerSize  = 64 * kib
	footerSize  = 256 * kib

	// An answer to Expect stands in for Pin's own request for this long.
	confirmedFor = time.Second
)

// habit is how a large object was read.
type habit uint8

const (
	noHabit     habit = iota
	readsAll          // from the start to about the end
	readsHeader       // only the first few bytes
	readsFooter       // the end first, as with Parquet and zip
)

// habits remembers the last two objects: programs treat one file like the next.
type habits [2]habit

func (h *habits) learn(o *object) {
	if o.size <= smallObject || o.firstRead.empty() {
		return
	}
	last := noHabit
	switch {
	case o.firstRead.off >= o.size-footerSize:
		last = readsFooter
	case o.firstRead.off > 0:
	case o.bytesRead >= o.size-o.size/8:
		last = readsAll
	case o.bytesRead <= headerSize:
		last = readsHeader
	}
	*h = habits{h[1], last}
}

func (h *habits) current() habit {
	if h[0] != h[1] {
		return noHabit
	}
	return h[0]
}

// opening guesses what will be read first: never more than one block.
func (o *object) opening() span {
	block := o.whole().first(min(o.e.blockSize, o.e.maxRead()))
	if o.size <= smallObject {
		return block
	}
	switch o.e.habits.current() {
	case readsAll:
		o.headStart = max(o.headStart, block.len())
		return block
	case readsHeader:
		return block.first(headerSize)
	case readsFooter:
		return o.whole().last(min(footerSize, block.len()))
	default:
		return block.first(headSize)
	}
}

// withFooter widens a first read near the end to the whole footer, which formats
// tend to read in several steps backwards.
func (o *object) withFooter(want span) span {
	footer := o.whole().last(footerSize)
	if !o.firstRead.empty() || want.off < footer.off || o.e.used+o.cost(footer, 0) > o.e.maxAhead() {
		return want
	}
	return footer
}

// Pin checks that the version can be read, and returns the metadata if the store
// has sent it. The request that checks also fetches the likeliest first read.
// None is sent if every byte is already at hand.
func (r *Reader) Pin(ctx context.Context) (backend.Metadata, error) {
	o, e := r.o, r.o.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.closed || o.discarded {
		return nil, errClosed
	}
	if o.size == 0 {
		return nil, nil
	}
	if r.expected && len(o.pieces) > 0 {
		for _, p := range o.pieces {
			p.fetch.promote()
		}
		if err := e.awaitAnswer(ctx, o.pieces[0].fetch); err != nil {
			return nil, err
		}
		if o.cost(o.whole(), 0) == 0 || time.Since(o.confirmed) < confirmedFor {
			return o.meta, nil
		}
	}
	if o.onDisk(o.whole()) {
		return o.meta, nil
	}
	began := time.Now()
	if f := o.fetchOpening(); f != nil {
		if err := e.awaitAnswer(ctx, f); err != nil {
			return nil, err
		}
		if !o.confirmed.Before(began) {
			return o.meta, nil
		}
	}
	return o.probe(ctx)
}

// fetchOpening returns a new fetch of the opening, if one is of use and has room.
func (o *object) fetchOpening() *fetch {
	s := o.opening()
	if !o.firstRead.empty() || len(o.overlapping(s)) > 0 || !o.roomAhead(s, 0) {
		return nil
	}
	o.request(s, 0, demanded)
	return o.overlapping(s)[0].fetch
}

// awaitAnswer also returns nil for a fetch that lost its memory to a read, and so has no answer.
func (e *Engine) awaitAnswer(ctx context.Context, f *fetch) error {
	if !f.isAnswered() {
		f.awaited++
		defer func() { f.awaited-- }()
		if err := e.await(ctx, f.answered); err != nil {
			return err
		}
	}
	if errors.Is(f.refusal, context.Canceled) {
		return nil
	}
	return f.refusal
}

// probe checks the version with a request for one byte, with mu released.
func (o *object) probe(ctx context.Context) (backend.Metadata, error) {
	o.e.mu.Unlock()
	body, err := o.store.Read(ctx, o.key, o.version, 0, 1)
	var n int64
	if err == nil {
		n, _ = io.Copy(io.Discard, body) // only to keep the connection
		_ = body.Close()
	}
	o.e.mu.Lock()
	if err != nil {
		return nil, err
	}
	o.e.stats.Fetched += n
	o.confirm(body.Meta)
	return body.Meta, nil
}
