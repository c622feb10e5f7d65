package systemd

import (
	"maps"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"
	"go.uber.org/zap"
)

func TestTheJournalGetsPrioritiesAndFields(t *testing.T) {
	sent := 0
	core := &journalCore{LevelEnabler: zap.InfoLevel, send: func(message string, p journal.Priority, fields map[string]string) error {
		sent++
		want := map[string]string{"SYSLOG_IDENTIFIER": "objmount", "OBJMOUNT_URL": "gs://b/k", "OBJMOUNT_NEXT_TRY": "2"}
		if message != `retrying {"url": "gs://b/k", "next try": 2}` || p != journal.PriWarning || !maps.Equal(fields, want) {
			t.Errorf("%q at priority %d with %v", message, p, fields)
		}
		return nil
	}}
	log := zap.New(core).With(zap.String("url", "gs://b/k"))
	log.Debug("below the level")
	log.Warn("retrying", zap.Int("next try", 2))
	if sent != 1 {
		t.Errorf("%d entries", sent)
	}
}
