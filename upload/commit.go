package upload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
)

// maxSpools is how many spools one file may pile up before its commits wait for the bucket.
const maxSpools = 32

// Commit is the last close. It returns once the bucket has the file or, with
// WriteBack, once the journal has. ctx ends only the wait.
func (f *File) Commit(ctx context.Context) error { return f.commit(ctx, false) }

// Retouch is Commit for a file that was stored a moment ago. rsync and editors give
// a temporary file its attributes one by one, and then rename it. So under such a
// name, a change of metadata alone is journaled, and waits briefly to go with the next.
func (f *File) Retouch(ctx context.Context) error { return f.commit(ctx, true) }

func (f *File) commit(ctx context.Context, retouch bool) error {
	c, err := f.seal(retouch)
	if err != nil {
		f.s.unlock()
		return err
	}
	if len(f.spools) > maxSpools || !retouch && !f.s.options.WriteBack {
		return f.s.wait(ctx, c)
	}
	return f.s.finish(ctx, c)
}

// Sync is Commit that always waits for the bucket.
func (f *File) Sync(ctx context.Context) error {
	c, err := f.seal(false)
	if err != nil {
		f.s.unlock()
		return err
	}
	if c == nil {
		return f.s.wait(ctx)
	}
	c.cache = true
	return f.s.wait(ctx, c, c.vacates)
}

// Publish is Commit with no wait, for a caller that cannot report a failure. It
// does not repeat a commit whose failure was reported.
func (f *File) Publish() {
	s := f.s
	s.mu.Lock()
	idle := !f.dirty || f.refused != nil
	s.mu.Unlock()
	if idle {
		return
	}
	c, err := f.seal(false)
	defer s.unlock()
	if err != nil {
		s.failLate(f.key, err)
	}
	s.acknowledge(c)
}

// seal queues what was changed since the last commit, and returns the file's
// last queued change, if any. It returns with the lock held.
func (f *File) seal(retouch bool) (*change, error) {
	s := f.s
	f.io.Lock()
	defer f.io.Unlock()
	s.mu.Lock()
	var digests map[*spool][]run
	if f.dirty && f.err == nil && f.slot != nil {
		digests = f.digestSpools()
	}
	switch {
	case s.closed:
		return nil, errClosed
	case f.unlinked:
		return nil, f.err
	case f.dirty && f.slot == nil && f.err == nil:
		return nil, f.abandon(s.changed(f.key))
	case f.dirty && f.err != nil && len(f.changes) == 0:
		return nil, f.abandon(f.err)
	case f.err != nil:
		return nil, f.err
	case f.dirty:
		f.queue(digests, retouch && !f.edited && len(digests) == 0 && looksTemporary(f.key))
	}
	if len(f.changes) == 0 {
		return nil, nil
	}
	return f.changes[len(f.changes)-1], nil
}

// digestSpools checksums the open spools, releasing the lock meanwhile.
func (f *File) digestSpools() map[*spool][]run {
	open := slices.DeleteFunc(slices.Clone(f.spools), func(p *spool) bool { return !p.open })
	digests := map[*spool][]run{}
	var failure error
	f.s.unlock()
	for _, p := range open {
		runs, err := p.digest()
		if err != nil && !errors.Is(err, os.ErrClosed) { // one that was collected meanwhile is not needed
			failure = err
		}
		digests[p] = runs
	}
	f.s.mu.Lock()
	if failure != nil && f.err == nil {
		_ = f.spoil(failure) // seal reports it
	}
	return digests
}

func (f *File) queue(digests map[*spool][]run, lingers bool) {
	s := f.s
	for _, p := range f.spools {
		if runs := digests[p]; len(runs) > 0 {
			p.sealed, p.frozen = runs, max(p.frozen, runs[len(runs)-1].To)
		}
		if p.open {
			p.open = false
			f.recordSpool(p)
		}
	}
	f.sealed = &revision{content: f.content.clone(), meta: f.meta}
	f.dirty, f.edited, f.refused, f.unsealed = false, false, nil, 0
	c := s.submit(f.slot, f, f.sealed)
	c.lingers = lingers
	if t := f.transfer; t != nil {
		f.transfer, c.token = nil, t.token
		t.seal(c)
	}
	s.schedule(c)
	f.collect()
}

// SyncFolder waits until the bucket has every change queued under a prefix.
func (s *Store) SyncFolder(ctx context.Context, folder string) error {
	s.mu.Lock()
	return s.wait(ctx, s.queuedUnder(folder)...)
}

func (s *Store) queuedUnder(prefix string) (changes []*change) {
	for _, at := range s.under(prefix) {
		changes = append(changes, at.changes...)
	}
	// A folder's own marker need not end in a slash.
	if at, ok := s.slots.Get(strings.TrimSuffix(prefix, "/")); ok && at.key != prefix {
		changes = append(changes, at.changes...)
	}
	return changes
}

// Drain waits until the bucket has every queued change, and the temporary
// objects are gone. It fails if changes are left for the next mount because the
// store does not answer, or if any failed late since New. Files that are still
// being written are not committed.
func (s *Store) Drain(ctx context.Context) error {
	s.mu.Lock()
	defer s.unlock()
	for s.changes.Len() > 0 || s.chores > 0 {
		if err := s.until(ctx, func() bool { return s.changes.Len() > 0 || s.chores == 0 }); err != nil {
			return err
		}
		waited := s.changes.Values()
		err := s.wait(ctx, waited...)
		s.mu.Lock()
		if slices.ContainsFunc(waited, func(c *change) bool { return !c.settled }) {
			return fmt.Errorf("%d changes are not in the bucket yet, and the next mount with the state folder %s will make them: %w",
				s.changes.Len(), s.state.dir, err)
		}
	}
	if s.pausedMoves > 0 {
		return fmt.Errorf("a folder rename is unfinished, and the next mount with the state folder %s will finish it: %w", s.state.dir, backend.ErrUnavailable)
	}
	if s.failed > 0 {
		last := s.failures[len(s.failures)-1]
		return fmt.Errorf("%w (%d in all); the last was: %s", ErrFailedLate, s.failed, last.Reason)
	}
	return nil
}
