package retry

import (
	"context"
	"errors"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

func (b *bucket) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	if v == "" {
		return b.readCurrent(ctx, key, off, n)
	}
	d := &download{ctx: ctx, store: b.inner, request: b.request("read", key), version: v, off: off, left: n}
	d.request.peers = readPeers
	if err := d.open(); err != nil {
		return backend.Body{}, err
	}
	return backend.Body{ReadCloser: d, Meta: d.body.Meta}, nil
}

// readCurrent finds out the version first, since a download can only resume on a known one.
func (b *bucket) readCurrent(ctx context.Context, key string, off, n int64) (backend.Body, error) {
	var refused backend.Version
	for {
		obj, err := b.Stat(ctx, key)
		if err != nil {
			return backend.Body{}, err
		}
		body, err := b.Read(ctx, key, obj.Version, off, n)
		if !errors.Is(err, backend.ErrChanged) || obj.Version == refused {
			return body, err
		}
		refused = obj.Version
	}
}

// download is a body that outlives its connections.
type download struct {
	ctx       context.Context
	store     backend.Backend
	request   *request
	version   backend.Version
	off, left int64
	err       error // that ended it

	body      backend.Body
	attempt   *attempt
	delivered bool // by this attempt
	replaced  bool // this attempt is the hedge of a body that stood still
	hedge     *hedge[backend.Body]
}

// rest returns a request for what has not been delivered yet.
func (d *download) rest() func(*attempt) (backend.Body, error) {
	off, left := d.off, d.left
	return func(t *attempt) (backend.Body, error) {
		return d.store.Read(t.ctx, d.request.key, d.version, off, left)
	}
}

func (d *download) open() error { return d.use(persist(d.ctx, d.request, d.rest())) }

func (d *download) use(got answer[backend.Body]) error {
	if got.err == nil {
		d.body, d.attempt, d.delivered = got.value, got.attempt, false
		d.hedge = &hedge[backend.Body]{request: d.request, first: got.attempt}
	}
	return got.err
}

func (d *download) Read(p []byte) (int, error) {
	for d.err == nil {
		n, err := d.receive(p)
		switch {
		case err == nil:
		case d.left <= 0:
			d.err = io.EOF
		case n > 0 && backend.Retryable(err):
			// The bytes go out first. The next call meets the failure again.
			d.attempt.cancel(err)
		case backend.Retryable(err):
			d.err = d.resume(err)
		default:
			d.err = err
		}
		if n > 0 || len(p) == 0 {
			return n, nil
		}
	}
	return 0, d.err
}

// receive reads once. Timers run only meanwhile: a slow consumer is no stall.
func (d *download) receive(p []byte) (int, error) {
	t, l := d.attempt, d.request.layer
	if t.ctx.Err() != nil {
		return 0, t.explain(nil)
	}
	// A body that was silent from the start is not replaced over and over.
	hedging := l.opts.Hedge && d.left > 0 && (d.delivered || !d.replaced)
	if hedging {
		d.hedge.arm(stillBodyFactor*l.hedging.wait(readPeers), d.rest())
	}
	t.moved()
	n, err := d.body.Read(p)
	t.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = t.explain(err)
	}
	if hedging {
		if second, won := d.hedge.settle(!backend.Retryable(err) || n > 0); won {
			// The second starts where this read did, so what this one got is dropped.
			_ = d.hangUp()
			if d.delivered {
				d.startOver()
			}
			d.replaced = true
			return 0, d.use(second)
		}
	}
	d.off, d.left, d.delivered = d.off+int64(n), d.left-int64(n), d.delivered || n > 0
	return n, err
}

func (d *download) resume(cause error) error {
	_ = d.hangUp()
	r := d.request
	if d.delivered {
		r.layer.resumes.Add(1)
		r.layer.log.write(resumed, "download was cut; resuming", cause, append(r.describe(cause), zap.Int64("offset", d.off)))
		d.startOver()
	} else if err := r.backOff(d.ctx, cause); err != nil {
		return err
	}
	d.replaced = false
	return d.open()
}

// startOver forgets past failures, after an attempt that delivered bytes.
func (d *download) startOver() { d.request.failures, d.request.began = 0, time.Now() }

func (d *download) hangUp() error {
	if d.attempt == nil {
		return nil
	}
	// Closing comes first, or the connection could not be used again.
	err := d.body.Close()
	d.attempt.end()
	d.attempt = nil
	return err
}

func (d *download) Close() error {
	d.err = io.ErrClosedPipe
	return d.hangUp()
}
