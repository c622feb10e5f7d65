package watchdog

import (
	"time"

	"github.com/objmount/objmount/backend/retry"
)

const (
	shortestPeriod = time.Minute
	// slowestUpload is in bytes a second. An upload too small to take
	// shortestUpload at that rate is given that long.
	slowestUpload  = 100 << 10
	shortestUpload = 10 * time.Second
)

// reportPeriod is how long a request may stand still before each report.
func reportPeriod(o retry.Options) time.Duration { return max(3*o.ReadTimeout, shortestPeriod) }

// readLimit is how long a read may stand still: as long as all its attempts
// and the delays between them can take.
func readLimit(o retry.Options) time.Duration {
	if o.MaxAttempts == 0 || o.ConnectTimeout == 0 || o.ReadTimeout == 0 {
		return o.TotalTimeout
	}
	attempt := o.ConnectTimeout + o.ReadTimeout
	limit := attempt
	for failures := 1; failures < o.MaxAttempts && limit < o.TotalTimeout; failures++ {
		limit += o.DelayAfter(failures) + attempt
	}
	return min(limit, o.TotalTimeout)
}

// uploadPeriod is how long sending size bytes may take before each report.
func uploadPeriod(size int64) time.Duration {
	return max(time.Duration(float64(size)/slowestUpload*float64(time.Second)), shortestUpload)
}
