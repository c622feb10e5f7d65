package systemd

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

type manager struct {
	mu    sync.Mutex
	heard string
}

func (m *manager) notifier() *Notifier {
	return &Notifier{zap.NewNop(), 30 * time.Second, func(state string) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.heard += "\n" + state
		return nil
	}}
}

// during counts the lines that start with prefix, of those that come within d.
func (m *manager) during(d time.Duration, prefix string) int {
	time.Sleep(d)
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	n := strings.Count(m.heard, "\n"+prefix)
	m.heard = ""
	return n
}

func TestTheWatchdogIsFedOnlyWhileTheMountAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var m manager
		var dead atomic.Bool
		go m.notifier().Serve(ctx, Health{Status: func() string { return "a\nWATCHDOG=1" }, Ping: func() error {
			if dead.Load() {
				return errors.New("not connected")
			}
			return nil
		}})
		if n := m.during(time.Minute, "WATCHDOG=1"); n != 6 {
			t.Errorf("%d pings in two intervals", n)
		}
		dead.Store(true)
		if n := m.during(time.Minute, "WATCHDOG=1"); n != 0 {
			t.Errorf("%d pings for a dead mount", n)
		}
	})
}

func TestAStopIsExtendedOnlyWhileUploadsMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var m manager
		var sent, rate atomic.Int64
		rate.Store(1)
		go m.notifier().Stopping(ctx, Health{Status: func() string { return "" }, Progress: func() int64 { return sent.Add(rate.Load()) }})
		if n := m.during(10*time.Second, "EXTEND_TIMEOUT_USEC=90000000"); n != 10 {
			t.Errorf("%d extensions in 10 s of progress", n)
		}
		rate.Store(0)
		if n := m.during(time.Hour, "EXTEND"); n != 0 {
			t.Errorf("%d extensions while nothing moved", n)
		}
	})
}
