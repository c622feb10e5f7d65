package pubsubfs

import (
	"context"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"
)

// heldLease is how long a dead worker keeps messages from the others.
const heldLease = 30 * time.Second

// keepLeases renews the window's leases for as long as it runs, with no upper limit.
func (w *window) keepLeases(ctx context.Context) {
	ticker := time.NewTicker(w.sub.client.pace.heartbeat)
	defer ticker.Stop()
	for noted := (time.Time{}); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		w.mu.Lock()
		if w.arrived.After(noted) {
			noted = w.arrived
			w.leases.replace(w.heldIDs())
		}
		w.mu.Unlock()
		if err := w.renew(ctx); err != nil && ctx.Err() == nil {
			w.sub.log.Debug("leases were not renewed", zap.Error(err)) // the feed reports the outage
		}
	}
}

func (w *window) renew(ctx context.Context) error {
	now, due, ids := time.Now(), []*message{}, []string{}
	w.mu.Lock()
	for _, m := range w.held {
		if m.leaseEnd.Sub(now) < w.sub.client.pace.renewBefore {
			due, ids = append(due, m), append(ids, m.ackID)
		}
	}
	w.mu.Unlock()
	err := within(ctx, w.sub.client.pace.probe, w.sub.consuming(), func(ctx context.Context) error { return w.sub.extend(ctx, ids, heldLease) })
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, m := range due {
		if m.ackID == ids[i] {
			m.leaseEnd = now.Add(heldLease)
		}
	}
	return nil
}

// heldIDs needs mu.
func (w *window) heldIDs() []string {
	ids := make([]string, 0, len(w.held))
	for _, m := range w.held {
		ids = append(ids, m.ackID)
	}
	return ids
}

// leaseFile is the path of a list of a window's acknowledgement IDs. With it, the
// run after a crash gets those messages back at once. Without it they come back
// when their leases end, so its errors are ignored.
type leaseFile string

func (f leaseFile) add(ids []string) {
	file, err := os.OpenFile(string(f), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		_, _ = file.WriteString(strings.Join(ids, "\n") + "\n")
		_ = file.Close()
	}
}

func (f leaseFile) replace(ids []string) {
	if len(ids) == 0 {
		_ = os.Remove(string(f))
	} else if os.WriteFile(string(f)+".new", []byte(strings.Join(ids, "\n")+"\n"), 0o600) == nil {
		_ = os.Rename(string(f)+".new", string(f))
	}
}

func (f leaseFile) read() []string {
	text, _ := os.ReadFile(string(f))
	lines := strings.Split(strings.ToValidUTF8(string(text), ""), "\n")
	return lines[:len(lines)-1] // the last is empty, or was cut short
}
