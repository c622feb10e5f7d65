package upload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/scan"
)

const (
	// movesAhead is how many renames a folder move keeps queued.
	movesAhead = 1024
	// movePasses is how often a folder move lists again because others changed the folder.
	movePasses = 3
)

// folderMove is the journal's record of a folder rename.
type folderMove struct {
	From, To string
	Markers  []string `json:",omitempty"`
}

func (m folderMove) valid() bool {
	return strings.HasSuffix(m.From, "/") && strings.HasSuffix(m.To, "/") && !strings.HasPrefix(m.To, m.From) && !strings.HasPrefix(m.From, m.To) &&
		!slices.ContainsFunc(m.Markers, func(key string) bool { return !m.isMarker(key) })
}

func (m folderMove) isMarker(key string) bool {
	return strings.HasPrefix(key, m.From[:len(m.From)-1]) && !strings.HasPrefix(key, m.From)
}

// MoveFolder renames every key that starts with from, Files included. Both
// prefixes end in "/". markers are the folder's own objects outside that prefix,
// such as "a" or "a_$folder$" for "a/", and move last. It waits for the bucket even with WriteBack. Once
// anything has moved, an outage fails the call but not the move, which goes on
// here or on the next mount.
func (s *Store) MoveFolder(ctx context.Context, from, to string, markers ...backend.Object) error {
	m := &mover{s: s, folderMove: folderMove{From: from, To: to}, name: moveRecords + newName(), known: map[string]backend.Object{}, answered: make(chan struct{})}
	if !m.valid() {
		return fmt.Errorf("move %s to %s: %w", s.bucket.URL(from), s.bucket.URL(to), syscall.EINVAL)
	}
	for _, obj := range markers {
		if m.isMarker(obj.Key) {
			m.Markers, m.known[obj.Key] = append(m.Markers, obj.Key), obj
		}
	}
	s.mu.Lock()
	s.journal.Set(m.name, m.folderMove)
	if err := s.journal.Sync(); err != nil {
		s.journal.Delete(m.name)
		s.unlock()
		return fmt.Errorf("journal the rename of %s: %w; free space in %s", s.bucket.URL(from), err, s.state.dir)
	}
	s.chore(m.run)
	s.unlock()
	if err := s.await(ctx, m.answered); err != nil {
		return err
	}
	return m.err
}

type mover struct {
	s *Store
	folderMove
	name    string
	known   map[string]backend.Object // markers that need no Stat
	begun   bool                      // something may have moved
	unheard bool                      // nobody waits for the answer

	answered chan struct{}
	err      error

	queued []*change
	failed error
}

// run is a chore for as long as the store answers.
func (m *mover) run() {
	s := m.s
	err := m.pass()
	for passes := 1; errors.Is(err, backend.ErrChanged) && passes < movePasses; passes++ {
		err = m.pass()
	}
	if s.ctx.Err() != nil {
		return
	}
	s.mu.Lock()
	defer s.unlock()
	if backend.Retryable(err) && m.begun {
		s.log.Warn("a folder rename will be tried again", zap.String("from", s.bucket.URL(m.From)), zap.String("to", s.bucket.URL(m.To)), zap.Error(err))
		s.pausedMoves++
		s.after(retryPause, func() {
			s.pausedMoves--
			s.chore(m.run)
		})
	} else {
		if err != nil && m.begun {
			err = fmt.Errorf("%s is only partly renamed to %s: %w", s.bucket.URL(m.From), s.bucket.URL(m.To), err)
		}
		if err != nil && m.unheard {
			s.failLate(m.From, err)
		}
		// Replayed after a loss of power, the record would move files that came later.
		s.journal.Delete(m.name)
		if err := s.journal.Sync(); err != nil {
			s.log.Warn("cannot write the journal", zap.Error(err))
		}
	}
	if m.err == nil { // the first run
		m.err, m.unheard = err, true
		close(m.answered)
	}
}

// pass moves what the folder holds now.
func (m *mover) pass() error {
	s := m.s
	m.failed = nil
	// The listing must not show what queued changes are about to replace.
	if m.carry(); m.drain(0) != nil {
		return m.failed
	}
	var markers []backend.Object
	realFolders := false
	for page, err := range scan.Pages(s.ctx, s.bucket, backend.Query{Prefix: m.From}) {
		if err != nil {
			return errors.Join(err, m.drain(0))
		}
		// Refuse a name that would be too long before this page is touched.
		for _, obj := range page.Objects {
			if err := s.checkKey(m.target(obj.Key)); err != nil {
				return errors.Join(err, m.drain(0))
			}
		}
		realFolders = realFolders || page.OmitsFolders
		for _, obj := range page.Objects {
			if realFolders && obj.Size == 0 && strings.HasSuffix(obj.Key, "/") {
				continue // it moves with its folder
			}
			if s.traits.Cloud == backend.Azure && isFolderMarker(obj.Key, obj.Meta) {
				markers = append(markers, obj) // its delete has to follow those inside it
			} else if m.moveObject(obj); m.drain(movesAhead) != nil {
				return m.drain(0)
			}
		}
	}
	for _, obj := range slices.Backward(markers) {
		if m.moveObject(obj); m.drain(movesAhead) != nil {
			return m.drain(0)
		}
	}
	if m.carry(); realFolders && m.drain(0) == nil {
		m.moveRealFolders(m.From)
	}
	if len(m.Markers) > 0 && m.drain(0) == nil {
		for _, key := range m.Markers {
			m.moveMarker(key)
		}
	}
	return m.drain(0)
}

// moveRealFolders moves the folders that outlast their objects, and that only a
// shallow listing shows. Each can be deleted only after those inside it.
func (m *mover) moveRealFolders(prefix string) {
	for page, err := range scan.Pages(m.s.ctx, m.s.bucket, backend.Query{Prefix: prefix, Shallow: true}) {
		m.failed = cmp.Or(m.failed, err)
		for _, inner := range page.Prefixes {
			if m.failed == nil {
				m.moveRealFolders(inner)
			}
		}
		if len(page.Prefixes) > 0 && m.drain(0) != nil {
			return
		}
	}
	if m.failed == nil {
		m.moveMarker(prefix)
	}
}

func (m *mover) moveMarker(key string) {
	obj := m.known[key]
	delete(m.known, key) // another pass must look again
	if f := m.s.Acquire(key); f != nil {
		defer f.Release()
		obj = f.Info().Base
	} else if obj.Version == "" {
		var err error
		if obj, err = m.s.bucket.Stat(m.s.ctx, key); err != nil || obj.Size > 0 {
			if !errors.Is(err, backend.ErrNotFound) {
				m.failed = cmp.Or(m.failed, err)
			}
			return
		}
	}
	obj.Key = key
	m.moveObject(obj)
}

func (m *mover) target(key string) string { return m.To[:len(m.To)-1] + key[len(m.From)-1:] }

// carry renames the folder's changed Files, and notes its other queued changes. A
// clean File moves when it is listed, unless another client has replaced it.
func (m *mover) carry() {
	s := m.s
	s.mu.Lock()
	defer s.unlock()
	for _, at := range slices.Backward(s.under(m.From)) {
		if at.presence() == Present {
			m.moveFile(at.file)
		} else {
			m.queued = append(m.queued, at.changes...)
		}
	}
}

func (m *mover) moveObject(obj backend.Object) {
	s := m.s
	s.mu.Lock()
	defer s.unlock()
	f := s.edit(obj)
	if f.slot != nil {
		m.moveFile(f)
	}
	f.release()
}

func (m *mover) moveFile(f *File) {
	key := m.target(f.key)
	err := m.s.checkKey(key)
	var put, vacate *change
	if at, ok := m.s.slots.Get(key); ok && at.file != nil && at.file.content.size > 0 {
		err = fmt.Errorf("%s: %w", m.s.bucket.URL(key), syscall.EEXIST)
	} else if ok && at.file != nil && err == nil {
		at.file.refs++ // as the caller of a rename would hold
		defer at.file.release()
	}
	if err == nil {
		put, vacate, err = f.rename(key)
	}
	if err != nil && m.failed == nil {
		m.failed = err
	}
	if err == nil && put == nil {
		m.begun = true
	}
	m.queued = append(m.queued, put, vacate)
}

// drain waits until at most keep changes are queued, and returns the pass's first failure.
func (m *mover) drain(keep int) error {
	if len(m.queued) <= 2*keep {
		return m.failed
	}
	oldest := m.queued[:len(m.queued)-keep]
	m.queued = slices.Clone(m.queued[len(oldest):])
	m.s.mu.Lock()
	if err := m.s.wait(m.s.ctx, oldest...); m.failed == nil {
		m.failed = err
	}
	m.s.mu.Lock()
	defer m.s.mu.Unlock()
	// A copy that got no answer may have been made.
	m.begun = m.begun || slices.ContainsFunc(oldest, func(c *change) bool {
		return c != nil && c.file != nil && (c.err == nil || backend.Retryable(c.err))
	})
	return m.failed
}

// sweep deletes the temporary objects under prefix.
func (s *Store) sweep(ctx context.Context, prefix string) error {
	for page, err := range scan.Pages(ctx, s.bucket, backend.Query{Prefix: prefix}) {
		if err != nil {
			return err
		}
		for _, obj := range page.Objects {
			if err := s.bucket.Delete(ctx, obj.Key, obj.Version); err != nil {
				return err
			}
		}
	}
	return nil
}
