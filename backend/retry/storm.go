package retry

import (
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/objmount/objmount/backend"
)

// In each stormWindow, the first stormLines events of a kind get a line each.
const (
	stormWindow = 10 * time.Second
	stormLines  = 20
)

type event int

const (
	retried event = iota
	resumed
	givenUp
	eventKinds
)

// stormLog logs every event until there are too many to read, and then counts.
type stormLog struct {
	log *zap.Logger

	mu     sync.Mutex
	window *stormCounts // nil while all is quiet
}

type stormCounts struct {
	events    [eventKinds]int
	throttled int
	unlogged  int
	last      error
}

func (s *stormLog) write(kind event, message string, cause error, fields []zap.Field) {
	if !s.count(kind, cause) {
		return
	}
	level := zapcore.WarnLevel
	if kind == givenUp {
		level = zapcore.ErrorLevel
	}
	s.log.Log(level, message, fields...)
}

// count reports whether the event gets a line of its own.
func (s *stormLog) count(kind event, cause error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.window == nil {
		s.window = &stormCounts{}
		time.AfterFunc(stormWindow, s.summarise)
	}
	w := s.window
	w.events[kind]++
	w.last = cause
	if errors.Is(cause, backend.ErrThrottled) {
		w.throttled++
	}
	if w.events[kind] > stormLines {
		w.unlogged++
		return false
	}
	return true
}

func (s *stormLog) summarise() {
	s.mu.Lock()
	w := s.window
	s.window = nil
	s.mu.Unlock()
	if w.unlogged > 0 {
		s.log.Warn("many requests are failing",
			zap.Duration("in", stormWindow),
			zap.Int("retried", w.events[retried]),
			zap.Int("resumed", w.events[resumed]),
			zap.Int("given_up", w.events[givenUp]),
			zap.Int("throttled", w.throttled),
			zap.Int("not_logged", w.unlogged),
			zap.String("last_cause", w.last.Error()))
	}
}
