package retry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// request is one call with all its attempts.
type request struct {
	layer  *Layer
	action string
	url    func(key string) string
	key    string

	peers peerGroup     // whose latency decides on a hedge
	work  time.Duration // that the store may need beyond the attempt's timeout
	// unsafe says that an attempt which may have worked must not be repeated.
	unsafe bool

	began    time.Time
	failures int
	// doubt says that a failed attempt may have been carried out all the same.
	doubt bool
}

func (l *Layer) request(action string, url func(string) string, key string) *request {
	return &request{layer: l, action: action, url: url, key: key, began: time.Now()}
}

// do calls send until it has an answer, or the request is given up.
func do[T any](ctx context.Context, r *request, send func(*attempt) (T, error)) (T, error) {
	got := persist(ctx, r, send)
	if got.err == nil {
		got.attempt.end()
	}
	return got.value, got.err
}

// answer is the outcome of an attempt. After a success the attempt is still
// open, so that a body can be read, and the receiver ends it.
type answer[T any] struct {
	value   T
	err     error
	attempt *attempt
}

// final reports whether the store has spoken, so that asking again is no use.
func (a answer[T]) final() bool { return !backend.Retryable(a.err) }

func persist[T any](ctx context.Context, r *request, send func(*attempt) (T, error)) answer[T] {
	for {
		got := hedged(ctx, r, send)
		if got.final() {
			return got
		}
		if got.err = r.backOff(ctx, got.err); got.err != nil {
			return got
		}
	}
}

// backOff waits for the next attempt's turn, or returns the error that ends the request.
func (r *request) backOff(ctx context.Context, cause error) error {
	o := &r.layer.opts
	fields := append(r.describe(cause), zap.Int("attempt", r.failures+1))
	r.failures++
	r.doubt = r.doubt || !errors.Is(cause, backend.ErrThrottled)
	delay := max(jitter(o.DelayAfter(r.failures)), retryAfter(cause))

	var why string
	switch {
	case r.unsafe && r.doubt:
		why = "a write with no condition is repeated only with --retry-unsafe-writes"
	case r.failures == o.MaxAttempts:
		why = fmt.Sprintf("attempt %d of %d", r.failures, o.MaxAttempts)
	case delay >= r.timeLeft():
		why = fmt.Sprintf("no time for attempt %d within the total timeout of %v", r.failures+1, o.TotalTimeout)
	}
	if why != "" {
		r.layer.gaveUp.Add(1)
		r.layer.log.write(givenUp, r.action+" failed: "+why+"; giving up", cause, fields)
		return fmt.Errorf("%w; %s; giving up", cause, why)
	}

	r.layer.retries.Add(1)
	r.layer.log.write(retried, r.action+" failed; retrying", cause, append(fields, zap.Duration("delay", delay.Round(time.Millisecond))))
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *request) timeLeft() time.Duration { return r.layer.opts.TotalTimeout - time.Since(r.began) }

func (r *request) describe(cause error) []zap.Field {
	o := &r.layer.opts
	return append([]zap.Field{zap.String("url", r.url(r.key)), zap.String("cause", cause.Error())},
		o.timeoutFields(o.timeoutAfter(r.failures))...)
}

// patience is how long the next attempt may stand still.
func (r *request) patience() time.Duration {
	left := r.timeLeft()
	return max(0, min(r.layer.opts.timeoutAfter(r.failures), left-r.work)+r.work)
}

func retryAfter(err error) time.Duration {
	if e, ok := errors.AsType[*backend.Error](err); ok {
		return e.RetryAfter
	}
	return 0
}

// attempt is one request on the wire. Its timer runs from its last movement.
type attempt struct {
	caller   context.Context
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
}

func (r *request) newAttempt(ctx context.Context, patience time.Duration) *attempt {
	t := &attempt{caller: ctx, patience: patience}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.timer = time.AfterFunc(patience, func() {
		t.cancel(&backend.Error{
			Kind:   backend.ErrUnavailable,
			URL:    r.url(r.key),
			Reason: fmt.Sprintf("the attempt timed out after %v without progress", patience.Round(time.Millisecond)),
		})
	})
	return t
}

func (t *attempt) moved() { t.timer.Reset(t.patience) }

func (t *attempt) end() {
	t.timer.Stop()
	t.cancel(nil)
}

// explain replaces an error that only echoes the end of a context.
func (t *attempt) explain(err error) error {
	if t.ctx.Err() == nil {
		return err
	}
	if t.caller.Err() != nil {
		return t.caller.Err()
	}
	return context.Cause(t.ctx)
}

// watch makes reading data count as movement.
func (t *attempt) watch(data backend.Data) backend.Data {
	if data.Size > smallUpload {
		data.ReaderAt = movingData{data.ReaderAt, t}
	}
	return data
}

// smallUpload fits a socket's buffer, so reading it says nothing of progress.
const smallUpload = 16 << 10

type movingData struct {
	io.ReaderAt
	attempt *attempt
}

func (d movingData) ReadAt(p []byte, off int64) (int, error) {
	d.attempt.moved()
	return d.ReaderAt.ReadAt(p, off)
}

// run sends t, which the gate has let in, and gives the pass back.
func run[T any](r *request, t *attempt, p pass, send func(*attempt) (T, error)) answer[T] {
	began := time.Now()
	value, err := send(t)
	t.timer.Stop()
	cutShort := err != nil && t.ctx.Err() != nil
	if err != nil {
		err = t.explain(err)
		t.end()
	}
	r.layer.gate.leave(p, err)
	if r.peers != noPeers && !cutShort && !backend.Retryable(err) {
		r.layer.hedging.record(r.peers, time.Since(began))
	}
	return answer[T]{value, err, t}
}
