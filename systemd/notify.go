package systemd

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
)

const (
	tick = time.Second
	// extension is how far ahead a timeout is pushed. It outlasts the longest
	// pause of an upload that will resume: a read timeout and a retry's delay.
	extension = 90 * time.Second
)

// Notifier tells the service manager how a Type=notify service is doing. A nil
// Notifier tells nobody.
type Notifier struct {
	log      *zap.Logger
	watchdog time.Duration // 0 if there is none
	send     func(state string) error
}

// NewNotifier returns nil unless a service manager is listening.
func NewNotifier(log *zap.Logger) *Notifier {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return nil
	}
	watchdog, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("cannot read the watchdog's interval", zap.Error(err))
	}
	return &Notifier{log, watchdog, func(state string) error {
		_, err := daemon.SdNotify(false, state)
		return err
	}}
}

func (n *Notifier) notify(lines ...string) {
	if n == nil {
		return
	}
	if err := n.send(strings.Join(lines, "\n")); err != nil {
		n.log.Debug("cannot reach the service manager", zap.Error(err))
	}
}

// status keeps text on one line, since a second would be read as a command.
func status(text string) string {
	return "STATUS=" + strings.ReplaceAll(strings.ToValidUTF8(text, "?"), "\n", " ")
}

func extend(d time.Duration) string { return fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", d.Microseconds()) }

// Status sets the line that systemctl status shows.
func (n *Notifier) Status(text string) { n.notify(status(text)) }

// Waiting says why the start is slow, and that there will be news within d.
func (n *Notifier) Waiting(text string, d time.Duration) { n.notify(status(text), extend(d+extension)) }

// Health is what a Notifier watches.
type Health struct {
	// Ping returns once the mount has answered. It must not need the bucket.
	Ping func() error
	// Status is one line for people.
	Status func() string
	// Progress grows while uploads move.
	Progress func() int64
}

// Serve says that the mount is ready. Until ctx ends, it then keeps the status
// line current and feeds the watchdog whenever the mount answers.
func (n *Notifier) Serve(ctx context.Context, h Health) {
	if n == nil {
		return
	}
	shown := h.Status()
	n.notify(daemon.SdNotifyReady, status(shown))
	if n.watchdog > 0 {
		// A third of the interval, so that one late ping is not fatal.
		go every(ctx, n.watchdog/3, func() {
			if err := h.Ping(); err != nil {
				n.log.Warn("the mount does not answer", zap.Error(err))
				return
			}
			n.notify(daemon.SdNotifyWatchdog)
		})
	}
	every(ctx, tick, func() {
		if text := h.Status(); text != shown {
			shown = text
			n.Status(text)
		}
	})
}

// Stopping says that the mount is ending. Until ctx ends, it then extends the
// stop's timeout for as long as uploads move.
func (n *Notifier) Stopping(ctx context.Context, h Health) {
	if n == nil {
		return
	}
	done := h.Progress()
	n.notify(daemon.SdNotifyStopping, status("stopping: "+h.Status()))
	every(ctx, tick, func() {
		lines := []string{status("stopping: " + h.Status())}
		if now := h.Progress(); now != done {
			done, lines = now, append(lines, extend(extension))
		}
		n.notify(lines...)
	})
}

func every(ctx context.Context, period time.Duration, do func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}
