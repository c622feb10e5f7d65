package transport

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Session is a client that is opened on first use, and again whenever one of
// the files that its credentials come from is rewritten.
type Session[T any] struct {
	open    func() (T, error)
	files   []string
	current atomic.Pointer[opening[T]]
}

type opening[T any] struct {
	// stamps has only the files that existed. The place of any other may by now
	// lie inside the mount, which must never wait for itself.
	stamps map[string]stamp
	done   chan struct{}
	value  T
	err    error
	opened bool // value is usable: it is this opening's, or the last that worked
}

type stamp struct {
	size, changed int64
	inode         uint64
}

func stampOf(name string) (stamp, bool) {
	var st unix.Stat_t
	err := unix.Stat(name, &st)
	return stamp{st.Size, st.Ctim.Nano(), st.Ino}, err == nil
}

// NewSession calls nothing yet. Empty file names are ignored.
func NewSession[T any](open func() (T, error), files ...string) *Session[T] {
	return &Session[T]{open: open, files: files}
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

func (o *opening[T]) outdated() bool {
	select {
	case <-o.done:
	default:
		return false
	}
	for name, was := range o.stamps {
		if now, exists := stampOf(name); exists && now != was {
			return true
		}
	}
	return o.err != nil
}

func (s *Session[T]) latest() *opening[T] {
	last := s.current.Load()
	if last != nil && !last.outdated() {
		return last
	}
	next := &opening[T]{stamps: map[string]stamp{}, done: make(chan struct{})}
	if !s.current.CompareAndSwap(last, next) {
		return s.current.Load()
	}
	go func() { // apart from the caller, whose context may end first
		defer close(next.done)
		for _, name := range s.files {
			if now, exists := stampOf(name); exists {
				next.stamps[name] = now
			}
		}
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
