package upload

import (
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
)

// maxFailures is how many late failures Stats lists.
const maxFailures = 100

// ErrFailedLate is Drain's report that a change failed after its caller had been answered.
var ErrFailedLate = errors.New("a change failed after its program had been told that it worked")

// Stats is what status shows of the writes.
type Stats struct {
	Pending  []Progress `json:"pending"`
	Kept     []Kept     `json:"kept"`
	Failures []Failure  `json:"late_failures"`
}

// Progress is a change that the bucket has not confirmed.
type Progress struct {
	Key    string `json:"key"`
	Action string `json:"action"` // writing, storing, removing or moving
	Size   int64  `json:"size"`
	Sent   int64  `json:"sent"`
}

// Failure is a change that failed after its caller had been answered.
type Failure struct {
	Key    string    `json:"key"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

func (s *Store) failLate(key string, err error) {
	s.log.Error(ErrFailedLate.Error(), zap.String("url", s.bucket.URL(key)), zap.Error(err))
	s.failed++
	s.missing[key] = true
	s.failures = append(s.failures[max(0, len(s.failures)+1-maxFailures):], Failure{key, err.Error(), time.Now()})
}

// Stats sends no request.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	stats := Stats{Kept: slices.Clone(s.kept), Failures: slices.Clone(s.failures)}
	for key, at := range s.slots.Scan {
		for _, c := range at.changes {
			switch {
			case c.file != nil && c.vacates != nil:
				stats.Pending = append(stats.Pending, Progress{key, "moving", c.revision.content.size, c.transfer.sent()})
			case c.file != nil:
				stats.Pending = append(stats.Pending, Progress{key, "storing", c.revision.content.size, c.transfer.sent()})
			default:
				stats.Pending = append(stats.Pending, Progress{Key: key, Action: "removing"})
			}
		}
		if f := at.file; f != nil && f.dirty {
			stats.Pending = append(stats.Pending, Progress{key, "writing", f.content.size, f.transfer.sent()})
		}
	}
	s.mu.Unlock()
	stats.Kept = slices.DeleteFunc(stats.Kept, func(k Kept) bool { return !exists(k.Path) })
	return stats
}

// sent takes a nil transfer.
func (t *transfer) sent() (n int64) {
	if t == nil {
		return 0
	}
	for _, p := range t.parts {
		if p.stored {
			n += p.size
		}
	}
	return n
}
