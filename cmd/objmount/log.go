package main

import (
	"fmt"
	"io"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/buffer"
	"go.uber.org/zap/zapcore"
	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/objmount/objmount/systemd"
)

// newLogger logs to --log-file, or else to wherever standard error leads.
func (o generalOptions) newLogger() (*zap.Logger, error) {
	switch {
	case o.logFile != "" && o.logFile != "-":
		file, err := openLog(o.logFile)
		if err != nil {
			return nil, fmt.Errorf("cannot write the log: %w; choose another --log-file", err)
		}
		return o.loggerTo(file), nil
	case systemd.InJournal():
		return loggerOf(systemd.NewJournalCore(o.level())), nil
	}
	return o.loggerTo(os.Stderr), nil
}

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
}

// rotatingLogger keeps a log that nobody tends from filling the disk.
func (o generalOptions) rotatingLogger(path string) *zap.Logger {
	const megabytes = 16
	return o.loggerTo(&lumberjack.Logger{Filename: path, MaxSize: megabytes, MaxBackups: 1})
}

func (o generalOptions) level() zapcore.Level {
	level, _ := zapcore.ParseLevel(o.logLevel) // the option admits only known names
	return level
}

func (o generalOptions) loggerTo(w io.Writer) *zap.Logger {
	config := zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", MessageKey: "message", ConsoleSeparator: " ",
		EncodeTime: zapcore.ISO8601TimeEncoder, EncodeLevel: zapcore.LowercaseLevelEncoder, EncodeDuration: zapcore.StringDurationEncoder,
	}
	encoder := zapcore.NewJSONEncoder(config)
	if o.logFormat == "text" {
		encoder = textEncoder{zapcore.NewConsoleEncoder(config)}
	}
	return loggerOf(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), o.level()))
}

// loggerOf makes a fatal entry a crash, not the exit code of a lasting failure,
// so that a service is restarted.
func loggerOf(core zapcore.Core) *zap.Logger {
	return zap.New(core, zap.WithFatalHook(zapcore.WriteThenPanic))
}

// textEncoder escapes messages, which may hold a key, as zap escapes fields.
type textEncoder struct{ zapcore.Encoder }

func (e textEncoder) Clone() zapcore.Encoder { return textEncoder{e.Encoder.Clone()} }

func (e textEncoder) EncodeEntry(entry zapcore.Entry, fields []zapcore.Field) (*buffer.Buffer, error) {
	entry.Message = oneLine(entry.Message)
	return e.Encoder.EncodeEntry(entry, fields)
}
