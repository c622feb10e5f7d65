// Package watchdog reports requests that stand still, and ends reads that
// would never finish. It goes above the retry layer, so that it times a request
// with all its attempts. It never ends a write.
package watchdog

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/retry"
)

// Watchdog watches all buckets of a mount.
type Watchdog struct {
	log           *zap.Logger
	period, limit time.Duration

	// mu guards stalls. Take it after a watch's mu.
	mu     sync.Mutex
	stalls map[*watch]Stall
}

// New derives its limits from the retry layer's options.
func New(o retry.Options, log *zap.Logger) *Watchdog {
	return &Watchdog{log: log, period: reportPeriod(o), limit: readLimit(o), stalls: map[*watch]Stall{}}
}

// Stall is a request that has been reported, and has not moved since.
type Stall struct {
	URL    string    `json:"url"`
	Action string    `json:"action"`
	Since  time.Time `json:"since"`
}

// Stalls lists them, oldest first.
func (d *Watchdog) Stalls() []Stall {
	d.mu.Lock()
	defer d.mu.Unlock()
	stalls := make([]Stall, 0, len(d.stalls))
	for _, s := range d.stalls {
		stalls = append(stalls, s)
	}
	slices.SortFunc(stalls, func(a, b Stall) int { return a.Since.Compare(b.Since) })
	return stalls
}

// watch times the waits of one request, one after another.
type watch struct {
	dog    *Watchdog
	action string
	url    func(key string) string
	key    string
	period time.Duration           // until the first report
	abort  context.CancelCauseFunc // nil for a write

	mu      sync.Mutex
	timer   *time.Timer
	since   time.Time // zero between waits
	reports int
	verdict error // why the watchdog ended it
}

func (w *watch) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.since = time.Now()
	if w.timer == nil {
		w.timer = time.AfterFunc(w.nextAlarm(), w.alarm)
	} else {
		w.timer.Reset(w.nextAlarm())
	}
}

// nextAlarm is counted from the start of the wait.
func (w *watch) nextAlarm() time.Duration {
	next := w.period + time.Duration(w.reports)*w.interval()
	if w.abort != nil {
		return min(next, w.dog.limit)
	}
	return next
}

// interval is the time between reports. Small uploads are reported early, but not often.
func (w *watch) interval() time.Duration { return max(w.period, w.dog.period) }

func (w *watch) alarm() {
	w.mu.Lock()
	defer w.mu.Unlock()
	waited := time.Since(w.since)
	if w.since.IsZero() || waited < w.nextAlarm() {
		return // it rang for a wait that has ended
	}
	d, url := w.dog, w.url(w.key)
	fields := []zap.Field{zap.String("url", url), zap.Duration("waited", waited.Round(time.Millisecond))}
	if w.abort != nil && waited >= d.limit {
		d.log.Error(w.action+" is stalled; giving up", fields...)
		w.verdict = &backend.Error{
			Kind:   backend.ErrUnavailable,
			URL:    url,
			Reason: fmt.Sprintf("the %s made no progress for %v; giving up", w.action, d.limit),
		}
		w.abort(w.verdict)
		return
	}
	if w.abort != nil {
		d.log.Warn(w.action+" is stalled", append(fields, zap.Duration("limit", d.limit))...)
	} else {
		d.log.Warn(w.action+" is slow; still waiting", fields...)
	}
	d.mu.Lock()
	d.stalls[w] = Stall{URL: url, Action: w.action, Since: w.since}
	d.mu.Unlock()
	w.reports = 1 + int((waited-w.period)/w.interval())
	w.timer.Reset(w.nextAlarm() - waited)
}

// end closes a wait that returned err, and gives the error to pass on.
func (w *watch) end(moved bool, err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	if w.reports > 0 {
		w.dog.mu.Lock()
		delete(w.dog.stalls, w)
		w.dog.mu.Unlock()
		if moved && w.verdict == nil {
			w.dog.log.Info(w.action+" is moving again",
				zap.String("url", w.url(w.key)), zap.Duration("waited", time.Since(w.since).Round(time.Millisecond)))
		}
	}
	w.since, w.reports = time.Time{}, 0
	if !moved && w.verdict != nil {
		return w.verdict
	}
	return err
}

// wait times one call.
func wait[T any](w *watch, call func() (T, error)) (T, error) {
	w.begin()
	value, err := call()
	return value, w.end(err == nil, err)
}
