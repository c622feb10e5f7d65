package prefetch

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// Reader reads one version of one object. It is safe for concurrent use. A
// context ends only its caller's wait: the download goes on for the next read.
type Reader struct {
	o        *object
	expected bool // Expect began on the object before it was opened
	closed   bool
}

// Read returns n bytes from off, or as many as the object has there. The slices
// are valid until done is called, once. On an error, done is nil.
func (r *Reader) Read(ctx context.Context, off int64, n int) (data [][]byte, done func(), err error) {
	if off < 0 || n < 0 {
		return nil, nil, fmt.Errorf("read %d bytes at %d of %s: %w", n, off, r.o.url, os.ErrInvalid)
	}
	want := span{off, r.o.size}.first(int64(n))
	switch {
	case want.empty():
		return nil, func() {}, nil
	case want.len() > r.o.e.maxRead():
		buf := make([]byte, want.len())
		if _, err := r.ReadAt(ctx, buf, off); err != nil {
			return nil, nil, err
		}
		return [][]byte{buf}, func() {}, nil
	}
	return r.lend(ctx, want)
}

// ReadAt is io.ReaderAt with a context: fewer than len(p) bytes come with an
// error, which is io.EOF at the object's end.
func (r *Reader) ReadAt(ctx context.Context, p []byte, off int64) (n int, err error) {
	for n < len(p) {
		data, done, err := r.Read(ctx, off+int64(n), int(min(int64(len(p)-n), r.o.e.maxRead())))
		if err != nil {
			return n, err
		}
		for _, part := range data {
			n += copy(p[n:], part)
		}
		done()
		if len(data) == 0 {
			return n, io.EOF
		}
	}
	return n, nil
}

// Close gives the buffers back, unless the object has other readers.
func (r *Reader) Close() {
	o := r.o
	o.e.mu.Lock()
	defer o.e.mu.Unlock()
	if r.closed {
		return
	}
	r.closed = true
	if o.handles--; o.handles == 0 {
		o.e.habits.learn(o)
		o.discard()
	}
}

func (r *Reader) lend(ctx context.Context, want span) ([][]byte, func(), error) {
	o, e := r.o, r.o.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.closed {
		return nil, nil, errClosed
	}
	if err := e.makeRoom(ctx, o, want); err != nil {
		return nil, nil, err
	}
	o.request(o.withFooter(want), 0, demanded)

	pieces := slices.Clone(o.overlapping(want))
	now, stalled := time.Now(), false
	for _, p := range pieces {
		p.readers++
		p.touched = now
		p.fetch.promote()
		stalled = stalled || !p.has(want)
	}
	release := func() {
		for _, p := range pieces {
			p.readers--
			e.settle(p)
		}
	}
	c := o.follow(want, now, stalled)
	if err := e.awaitPieces(ctx, pieces, want); err != nil {
		release()
		return nil, nil, err
	}
	c.served = true

	data := make([][]byte, len(pieces))
	for i, p := range pieces {
		data[i] = o.consume(p, want)
	}
	return data, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		release()
	}, nil
}

// awaitPieces starts from the last piece, since the others have then arrived too.
func (e *Engine) awaitPieces(ctx context.Context, pieces []*piece, want span) error {
	for _, p := range slices.Backward(pieces) {
		for !p.has(want) {
			if p.err != nil {
				return p.err
			}
			if err := e.await(ctx, p.arrival(want)); err != nil {
				return err
			}
		}
	}
	return nil
}

// consume returns p's part of want, and drops p once all of it has been read.
func (o *object) consume(p *piece, want span) []byte {
	part, before := want.within(p.span), p.bytesRead()
	p.markRead(part)
	if p.ahead {
		o.e.stats.Saved += p.bytesRead() - before
	}
	if p.unread == 0 {
		o.drop(p)
	}
	return p.buf[part.off-p.off : part.end-p.off : part.end-p.off]
}
