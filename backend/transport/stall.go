package transport

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"
)

const (
	// serverCopyRate is the slowest that a store is expected to copy, in bytes a second.
	serverCopyRate = 10e6
	// stallChecks is how often in one timeout a request is looked at.
	stallChecks = 8
)

type patienceKey struct{}

// Patient lengthens the read timeout of requests that are silent while the
// store copies or joins size bytes.
func Patient(ctx context.Context, size int64) context.Context {
	return context.WithValue(ctx, patienceKey{}, time.Duration(float64(size)/serverCopyRate*float64(time.Second)))
}

// stallError is a net.Error, so that SDKs take it for a failure of the network.
type stallError struct{ after time.Duration }

func (e stallError) Error() string {
	return fmt.Sprintf("no byte moved for %v (read timeout)", e.after)
}
func (stallError) Timeout() bool   { return true }
func (stallError) Temporary() bool { return true }

// stallGuard ends requests that wait on the network with no byte moving. Time
// that the caller spends between two reads of a body does not count.
type stallGuard struct {
	next    http.RoundTripper
	timeout time.Duration
}

func (g stallGuard) RoundTrip(r *http.Request) (*http.Response, error) {
	patience, _ := r.Context().Value(patienceKey{}).(time.Duration)
	ctx, cancel := context.WithCancelCause(r.Context())
	w := &stallWatch{timeout: g.timeout + patience, cancel: cancel}
	r = r.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: w.connected}))
	if r.Body != nil && r.Body != http.NoBody {
		w.uploads = true
		r.Body = sentBody{r.Body, w}
	}
	response, err := g.next.RoundTrip(r)
	if err != nil {
		w.end()
		return nil, err
	}
	w.answered()
	response.Body = receivedBody{response.Body, w}
	return response, nil
}

// stallWatch times one request, from when it has a connection.
type stallWatch struct {
	timeout time.Duration
	cancel  context.CancelCauseFunc
	uploads bool

	mu      sync.Mutex
	timer   *time.Timer
	waiting time.Time // since when the network has been silent; zero while nobody waits on it
	sending net.Conn  // nil once the answer has come
	acked   uint64
	ended   bool
}

func (w *stallWatch) connected(info httptrace.GotConnInfo) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = time.Now()
	if w.uploads {
		w.sending, w.acked = info.Conn, acknowledged(info.Conn)
	}
	if w.timer == nil {
		w.timer = time.AfterFunc(w.timeout/stallChecks, w.check)
	}
}

func (w *stallWatch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return
	}
	// On a slow link an upload drains from the socket's buffer long after it was
	// written, and only the kernel sees it move.
	if acked := acknowledged(w.sending); acked > w.acked {
		w.acked, w.waiting = acked, time.Now()
	}
	next := w.timeout / stallChecks
	if !w.waiting.IsZero() {
		next = min(next, w.timeout-time.Since(w.waiting))
	}
	if next <= 0 {
		w.cancel(stallError{w.timeout})
		return
	}
	w.timer.Reset(next)
}

func (w *stallWatch) sent() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sending != nil {
		w.waiting = time.Now()
	}
}

func (w *stallWatch) answered() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sending, w.waiting = nil, time.Time{}
}

func (w *stallWatch) waitSince(t time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = t
}

func (w *stallWatch) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	if w.timer != nil {
		w.timer.Stop()
	}
	w.cancel(nil)
}

type sentBody struct {
	io.ReadCloser
	watch *stallWatch
}

func (b sentBody) Read(p []byte) (int, error) {
	defer b.watch.sent()
	return b.ReadCloser.Read(p)
}

type receivedBody struct {
	io.ReadCloser
	watch *stallWatch
}

func (b receivedBody) Read(p []byte) (int, error) {
	b.watch.waitSince(time.Now())
	n, err := b.ReadCloser.Read(p)
	b.watch.waitSince(time.Time{})
	if err != nil {
		b.watch.end()
	}
	return n, err
}

func (b receivedBody) Close() error {
	defer b.watch.end()
	return b.ReadCloser.Close()
}
