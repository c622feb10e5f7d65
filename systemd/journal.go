package systemd

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
	"go.uber.org/zap/zapcore"
)

// InJournal reports whether standard error leads to the journal.
func InJournal() bool {
	connected, _ := journal.StderrIsJournalStream()
	return connected
}

// ErrorPrefix, at the start of a line of standard error, makes it an error in the journal.
const ErrorPrefix = "<3>"

// NewJournalCore logs to the journal. Each field is both in the message, which
// systemctl status shows, and on its own as OBJMOUNT_NAME, to select by.
func NewJournalCore(level zapcore.LevelEnabler) zapcore.Core {
	return &journalCore{LevelEnabler: level, send: journal.Send}
}

type journalCore struct {
	zapcore.LevelEnabler
	fields []zapcore.Field
	send   func(message string, priority journal.Priority, fields map[string]string) error
}

var (
	messageEncoder = zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		MessageKey: "message", ConsoleSeparator: " ", SkipLineEnding: true,
		EncodeDuration: zapcore.StringDurationEncoder, EncodeTime: zapcore.RFC3339TimeEncoder,
	})
	notInFieldName = regexp.MustCompile(`[^A-Z0-9]`)
)

func (c *journalCore) With(fields []zapcore.Field) zapcore.Core {
	return &journalCore{c.LevelEnabler, slices.Concat(c.fields, fields), c.send}
}

func (c *journalCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c *journalCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	fields = slices.Concat(c.fields, fields)
	message, err := messageEncoder.EncodeEntry(entry, fields)
	if err != nil {
		return err
	}
	defer message.Free()
	values := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(values)
	}
	named := map[string]string{"SYSLOG_IDENTIFIER": "objmount"}
	for name, value := range values.Fields {
		named["OBJMOUNT_"+notInFieldName.ReplaceAllString(strings.ToUpper(name), "_")] = fmt.Sprint(value)
	}
	return c.send(message.String(), priority(entry.Level), named)
}

func (c *journalCore) Sync() error { return nil }

func priority(level zapcore.Level) journal.Priority {
	switch level {
	case zapcore.DebugLevel:
		return journal.PriDebug
	case zapcore.InfoLevel:
		return journal.PriInfo
	case zapcore.WarnLevel:
		return journal.PriWarning
	case zapcore.ErrorLevel:
		return journal.PriErr
	}
	return journal.PriCrit
}
