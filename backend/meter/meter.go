// Package meter counts what a mount asks of its store. It goes below the retry
// layer, so that it sees every attempt, as a bill does.
package meter

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/objmount/objmount/backend"
)

const (
	recentErrors = 20
	// outageAfter failures to communicate in a row make a store unreachable.
	outageAfter = 3
	// troubleLasts is how long one such failure leaves a store degraded.
	troubleLasts = 30 * time.Second
)

// Health is how the store has been answering.
type Health string

// The states of a store.
const (
	OK          Health = "ok"
	Degraded    Health = "degraded"    // some recent requests got no answer, or were throttled
	Unreachable Health = "unreachable" // the latest ones all did
	Denied      Health = "denied"      // the latest ones were all forbidden
)

// Stats is a moment's view of the traffic.
type Stats struct {
	Health     Health     `json:"health"`
	Requests   Requests   `json:"requests"`
	Failed     int64      `json:"failed_requests"`
	Downloaded int64      `json:"bytes_downloaded"`
	Uploaded   int64      `json:"bytes_uploaded"`
	Transfers  []Transfer `json:"transfers"`
	Errors     []Failure  `json:"recent_errors"` // oldest first
}

// Requests are counted in the classes that clouds bill by.
type Requests struct {
	Read   int64 `json:"read"`
	List   int64 `json:"list"`
	Write  int64 `json:"write"`
	Delete int64 `json:"delete"`
}

// Failure is a request that failed, or several that failed alike.
type Failure struct {
	Time   time.Time `json:"time"` // of the last
	Class  string    `json:"class"`
	Reason string    `json:"reason"`
	Count  int       `json:"count"`
}

// Meter serves all buckets of a mount.
type Meter struct {
	reads, lists, writes, deletes atomic.Int64
	failed, changes               atomic.Int64
	// unanswered and forbidden count the latest requests that ended so, in a row.
	unanswered, forbidden atomic.Int64
	down, up              direction

	mu          sync.Mutex
	errors      []Failure
	lastTrouble time.Time
}

// New returns a meter at zero.
func New() *Meter { return &Meter{down: direction{name: Download}, up: direction{name: Upload}} }

// Stats never waits for a request.
func (m *Meter) Stats() Stats {
	s := Stats{
		Health:     OK,
		Requests:   Requests{m.reads.Load(), m.lists.Load(), m.writes.Load(), m.deletes.Load()},
		Failed:     m.failed.Load(),
		Downloaded: m.down.bytes.Load(),
		Uploaded:   m.up.bytes.Load(),
		Transfers:  m.up.appendTransfers(m.down.appendTransfers([]Transfer{})),
	}
	slices.SortStableFunc(s.Transfers, func(a, b Transfer) int { return strings.Compare(a.URL, b.URL) })
	m.mu.Lock()
	defer m.mu.Unlock()
	s.Errors = append([]Failure{}, m.errors...)
	switch {
	case m.unanswered.Load() >= outageAfter:
		s.Health = Unreachable
	case m.forbidden.Load() >= outageAfter:
		s.Health = Denied
	case time.Since(m.lastTrouble) < troubleLasts:
		s.Health = Degraded
	}
	return s
}

// Progress grows while changes reach the store, and stands still in an outage.
func (m *Meter) Progress() int64 { return m.changes.Load() }

// note records how a request ended.
func (m *Meter) note(ctx context.Context, err error) {
	if err != nil && ctx.Err() != nil {
		// A timeout above is the store's failure. A caller that left is nobody's.
		if err = context.Cause(ctx); !backend.Retryable(err) {
			return
		}
	}
	streak(&m.unanswered, errors.Is(err, backend.ErrUnavailable))
	streak(&m.forbidden, errors.Is(err, backend.ErrDenied))
	if err == nil || expected(err) {
		return
	}
	m.failed.Add(1)
	f := Failure{Time: time.Now(), Class: backend.Class(err), Reason: err.Error(), Count: 1}
	m.mu.Lock()
	defer m.mu.Unlock()
	if backend.Retryable(err) {
		m.lastTrouble = f.Time
	}
	if i := slices.IndexFunc(m.errors, func(old Failure) bool { return old.Reason == f.Reason }); i >= 0 {
		f.Count += m.errors[i].Count
		m.errors = slices.Delete(m.errors, i, i+1)
	} else if len(m.errors) == recentErrors {
		m.errors = slices.Delete(m.errors, 0, 1)
	}
	m.errors = append(m.errors, f)
}

func streak(count *atomic.Int64, goesOn bool) {
	if goesOn {
		count.Add(1)
	} else if count.Load() != 0 {
		count.Store(0)
	}
}

// expected reports whether err is an ordinary answer: a name that is missing,
// or what a mount hears when it tries out a store's abilities.
func expected(err error) bool {
	return errors.Is(err, backend.ErrNotFound) || errors.Is(err, backend.ErrUnsupported) ||
		errors.Is(err, backend.ErrChanged) && strings.Contains(err.Error(), "/"+backend.ReservedFolder+"/")
}
