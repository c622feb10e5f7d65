package upload

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
)

// dequeue ends c, for better or worse. The caller tidies its slot.
func (s *Store) dequeue(c *change, err error) {
	c.settled, c.err = true, err
	if c.timer != nil {
		c.timer.Stop()
	}
	is := func(x *change) bool { return x == c }
	c.slot.changes = slices.DeleteFunc(c.slot.changes, is)
	if c.file != nil {
		c.file.changes = slices.DeleteFunc(c.file.changes, is)
	}
	if s.lastSignal == c.seq {
		s.lastSignal = 0
	}
	s.changes.Delete(c.seq)
	s.backlog -= c.spooled
	s.journal.Delete(changeRecord(c.seq))
	c.dropTransfer()
	c.waits, c.dependents, c.undo = nil, nil, nil
	s.announce()
	s.later(func() { close(c.done) }) // after any bytes are kept
}

// settle ends c, and lets the next change of its key go.
func (s *Store) settle(c *change, err error) {
	s.handOver(c)
	s.dequeue(c, err)
	if at := c.slot; len(at.changes) > 0 {
		s.record(at.changes[0]) // with its new condition
		if at.changes[0].timer == nil {
			s.begin(at.changes[0])
		}
	}
	s.tidy(c.slot)
}

// handOver keeps the order when c fails ahead of its turn: whatever waits for c
// must then wait for the changes that c did.
func (s *Store) handOver(c *change) {
	for _, earlier := range c.waits {
		if earlier.settled {
			continue
		}
		s.changes.Ascend(c.seq, func(_ uint64, later *change) bool {
			if slices.Contains(later.waits, c) && !slices.Contains(later.waits, earlier) {
				later.waits = append(later.waits, earlier)
			}
			return true
		})
	}
}

// advance notes that obj holds c's revision.
func (s *Store) advance(c *change, obj backend.Object) {
	f := c.file
	c.slot.stored, f.base, f.doubtful = obj, obj, nil
	delete(s.missing, obj.Key)
	if obj.Size == 0 {
		return
	}
	stored, o := c.revision.content.all(), f.use(obj)
	f.content.rebase(stored, o)
	f.sealed.content.rebase(stored, o)
	for _, later := range f.changes {
		later.revision.content.rebase(stored, o)
	}
	if !f.writing {
		f.spool = nil // so that it can go, with the bytes that the bucket now has
	}
}

// succeed ends a change that stored obj.
func (s *Store) succeed(c *change, obj backend.Object) {
	f := c.file
	s.advance(c, obj)
	s.settle(c, nil)
	s.record(f.changes...)
	if len(f.changes) == 0 {
		f.sealed.meta = nil
		if !f.dirty {
			f.meta, f.written = nil, time.Time{}
		}
	}
	f.collect()
}

// fail ends c with an error, along with the changes that counted on it.
func (s *Store) fail(c *change, cause error) {
	f, at, undo, dependents := c.file, c.slot, c.undo, c.dependents
	if f != nil && slices.ContainsFunc(f.changes, func(x *change) bool { return x.acknowledged }) {
		c.acknowledged = true
	}
	if c.acknowledged {
		undo = nil
	}
	err, undos := cause, []func(){undo}
	if f != nil {
		failed := slices.Clone(f.changes)
		for _, x := range failed[1:] {
			dependents = append(dependents, x.dependents...)
			if !c.acknowledged {
				undos = append(undos, x.undo)
			}
		}
		lostParts := c.transfer != nil && c.transfer.dropped
		if final := c.acknowledged || lostParts || undo == nil && !backend.Retryable(cause); final {
			err = f.abandon(cause)
		} else {
			f.reopen(c, cause, undo != nil && len(failed) == 1)
		}
		for _, x := range failed {
			s.settle(x, err)
		}
	} else {
		s.settle(c, err)
	}
	if c.acknowledged {
		s.failLate(at.key, err)
	}
	for _, d := range dependents {
		if d.settled {
			continue
		}
		if d == c.vacates && undo != nil && d.slot.file == nil && len(d.slot.changes) == 1 {
			s.settle(d, err)
			continue
		}
		// What that key holds may be the only copy now, so nothing may replace it.
		d.slot.stored = backend.Object{}
		if d.renamed {
			s.settle(d, err)
		} else {
			s.failFrom(d, fmt.Errorf("%s is left as it was, since its copy failed: %w", s.bucket.URL(d.slot.key), cause))
		}
	}
	for _, undo := range slices.Backward(undos) {
		if undo != nil {
			undo()
		}
	}
	if f != nil {
		f.collect()
	}
}

// failFrom fails a change that has not been tried. If its file has an earlier
// one under way, it is left to fail its condition instead.
func (s *Store) failFrom(c *change, cause error) {
	if c.file == nil || c.file.changes[0] == c {
		s.fail(c, cause)
	}
}

// reopen lets a file whose commit failed be committed again.
func (f *File) reopen(c *change, cause error, onlyRenamed bool) {
	if backend.Retryable(cause) && f.doubtful == nil { // c is not sent until an earlier doubt is resolved
		f.doubtful = c
	}
	if onlyRenamed && c.revision.content.spooled() == 0 && (c.revision.meta == nil || c.retouched) {
		return
	}
	if !f.dirty {
		f.refused = cause
	}
	f.dirty, f.edited, f.sealed = true, true, f.baseRevision()
	f.reopenSpools()
}

// reopenSpools has recovery keep the spools, which no change will publish.
func (f *File) reopenSpools() {
	for _, p := range f.spools {
		p.open = true
		f.recordSpool(p)
	}
}

// abandon gives up on publishing f, keeps its bytes, and returns the error that says where.
func (f *File) abandon(cause error) error {
	if f.unlinked {
		return cause
	}
	f.dropTransfer()
	f.err, f.dirty = cause, false
	if where := f.keep(cause); where != "" {
		f.err = fmt.Errorf("%w; what was written is kept in %s", cause, where)
	}
	if f.slot != nil {
		f.s.tidy(f.detach())
	}
	return f.err
}

// checkSignal refuses to tell other programs that a folder is complete when it is not.
func (s *Store) checkSignal(c *change) (err error) {
	if c.file == nil || c.settled || len(s.missing) == 0 || !isSignal(c.slot.key) {
		return nil
	}
	folder, _ := path.Split(c.slot.key)
	folder = strings.TrimSuffix(folder, "_delta_log/")
	for key := range s.missing {
		if strings.HasPrefix(key, folder) && key != c.slot.key {
			delete(s.missing, key) // a second try is the user's decision
			err = fmt.Errorf("%s is held back, since %s was not stored", s.bucket.URL(c.slot.key), s.bucket.URL(key))
		}
	}
	return err
}
