package transport

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
)

// Session is a client that is opened on first use, and again whenever one of
// the files that its credentials come from is rewritten.
type Session[T any] struct {
	open  func() (T, error)
	files []string

	mu      sync.Mutex
	current *opening[T]
}

type opening[T any] struct {
	stamps []stamp
	done   chan struct{}
	value  T
	err    error
	opened bool // value is usable: it is this opening's, or the last that worked
}

type stamp struct{ size, modified int64 }

// NewSession calls nothing yet. Empty file names are ignored.
func NewSession[T any](open func() (T, error), files ...string) *Session[T] {
	return &Session[T]{open: open, files: slices.DeleteFunc(files, func(name string) bool { return name == "" })}
}

// Get returns the client. While a rewritten file cannot be used, as when it is
// half written, that is the one from before. A failure is a *SetupError.
func (s *Session[T]) Get(ctx context.Context) (T, error) {
	o := s.latest()
	select {
	case <-o.done:
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
	if !o.opened {
		return o.value, &SetupError{Err: o.err}
	}
	return o.value, nil
}

func (s *Session[T]) latest() *opening[T] {
	stamps := make([]stamp, len(s.files))
	for i, name := range s.files {
		if info, err := os.Stat(name); err == nil {
			stamps[i] = stamp{info.Size(), info.ModTime().UnixNano()}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.current
	if next != nil {
		select {
		case <-next.done:
		default:
			return next
		}
		if next.err == nil && slices.Equal(next.stamps, stamps) {
			return next
		}
	}
	last := next
	next = &opening[T]{stamps: stamps, done: make(chan struct{})}
	s.current = next
	go func() { // apart from the caller, whose context may end first
		defer close(next.done)
		next.value, next.err = s.open()
		if next.opened = next.err == nil; !next.opened && last != nil {
			next.value, next.opened = last.value, last.opened
		}
	}()
	return next
}

// maxKeyFile is far above any credential, and stops at a file named by mistake.
const maxKeyFile = 1 << 20

// ReadKeyFile returns a credential's text, less what editors put round it.
func ReadKeyFile(name string) (string, error) {
	f, err := os.Open(name)
	var text []byte
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(f, maxKeyFile))
		_ = f.Close()
	}
	if err != nil {
		return "", fmt.Errorf("cannot read the key file: %w; check its path and who may read it", err)
	}
	return CleanKey(string(text)), nil
}

// CleanKey drops a byte order mark and the space round a credential.
func CleanKey(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF")) }
