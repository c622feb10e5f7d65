// Package status lets an operator see what a mount is doing. Each mount answers
// on a private Unix socket, which involves neither the bucket nor the kernel's
// side of the mount, so it works while either is stuck.
package status

import (
	"slices"
	"time"

	"github.com/objmount/objmount/backend/meter"
	"github.com/objmount/objmount/backend/retry"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/prefetch"
	"github.com/objmount/objmount/pubsubfs"
	"github.com/objmount/objmount/upload"
	"github.com/objmount/objmount/watchdog"
)

// The states of a mount, beside those of its store.
const (
	Stalled meter.Health = "stalled" // the watchdog has reported a request
	Silent  meter.Health = "silent"  // its process does not answer
	Dead    meter.Health = "dead"    // its process has gone
)

// Report is a moment's view of one mount. Of a Silent or Dead one, only
// Mountpoint, Source and Health are known.
type Report struct {
	Mountpoint string    `json:"mountpoint"`
	Source     string    `json:"source"`
	PID        int       `json:"pid"`
	Version    string    `json:"version"`
	Started    time.Time `json:"started"`
	StateDir   string    `json:"state_dir"`
	Log        string    `json:"log"`               // a file, or words that say where it goes
	Metrics    string    `json:"metrics,omitempty"` // URL

	meter.Stats
	Stalls   []watchdog.Stall `json:"stalls"`
	Retry    retry.Stats      `json:"retry"`
	Uploads  upload.Stats     `json:"uploads"`
	Cache    cache.Stats      `json:"cache"`
	Prefetch prefetch.Stats   `json:"prefetch"`

	Topics []pubsubfs.TopicStats `json:"topics"`
	Watch  *pubsubfs.WatchStats  `json:"watch,omitempty"`
}

// Answered reports whether the mount's process gave this report.
func (r Report) Answered() bool { return r.Health != Silent && r.Health != Dead }

// Complete derives the mount's health, and makes absent lists empty ones, which
// scripts can iterate over.
func (r Report) Complete() Report {
	if r.Health == "" {
		r.Health = meter.OK
	}
	if r.Health == meter.OK && r.feedFails() {
		r.Health = meter.Degraded
	}
	if len(r.Stalls) > 0 && (r.Health == meter.OK || r.Health == meter.Degraded) {
		r.Health = Stalled
	}
	r.Transfers, r.Errors, r.Stalls, r.Topics = orEmpty(r.Transfers), orEmpty(r.Errors), orEmpty(r.Stalls), orEmpty(r.Topics)
	u := &r.Uploads
	u.Pending, u.Kept, u.Failures = orEmpty(u.Pending), orEmpty(u.Kept), orEmpty(u.Failures)
	return r
}

func (r Report) feedFails() bool {
	return r.Watch != nil && r.Watch.Error != "" ||
		slices.ContainsFunc(r.Topics, func(t pubsubfs.TopicStats) bool { return t.Error != "" })
}

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// unsent is the bytes that pending uploads still have to send.
func (r Report) unsent() (n int64) {
	for _, p := range r.Uploads.Pending {
		n += max(0, p.Size-p.Sent)
	}
	return n
}
