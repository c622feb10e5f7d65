package upload

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// retryPause is the wait before an acknowledged change tries again after an outage.
const retryPause = 15 * time.Second

// change stores a revision at a key, or deletes the key. It waits only for
// changes with a lower seq, so waiting cannot deadlock. Guarded by Store.mu.
type change struct {
	seq      uint64
	slot     *slot
	file     *File // nil for a delete
	revision *revision
	transfer *transfer
	token    string
	spooled  int64

	waits      []*change // must end first
	needs      []uint64  // of those, the ones that must succeed
	dependents []*change // would destroy bytes that this one reads, so fail with it
	vacates    *change   // deletes the old name, if this is a rename
	renamed    bool      // deletes the old name of a rename
	undo       func()    // restores the mount's view, if the caller hears of a failure

	acknowledged bool // no caller will hear of a failure
	lingers      bool // see Retouch
	retouched    bool // a rename that took the place of one that lingered
	pinned       bool // may no longer be merged away
	doubtful     bool // may have been made already
	recovered    bool // its spools are from an earlier process, and unchecked
	cache        bool // the file stays open, so remember its bytes
	warned       bool // the log has said that it met an outage
	settled      bool
	since        time.Time // when it, or the first that it replaced, was queued
	timer        *time.Timer
	started      bool

	wake  chan struct{} // cuts a retry pause short
	stall *stall
	done  chan struct{}
	err   error // set before done is closed
}

// stall is the news that a change met an outage, and will try again.
type stall struct {
	happened chan struct{}
	err      error
}

func (s *Store) newChange(seq uint64, at *slot, f *File, rev *revision) *change {
	c := &change{
		seq: seq, slot: at, file: f, revision: rev, token: newName(), since: time.Now(),
		wake: make(chan struct{}, 1), stall: &stall{happened: make(chan struct{})}, done: make(chan struct{}),
	}
	if f != nil {
		c.spooled = rev.content.spooled()
	}
	return c
}

// submit queues a change: to store rev of f at a slot, or with no f, to delete
// what is there. It returns nil for a delete that has nothing to do. The caller
// finishes describing the change, and then calls schedule.
func (s *Store) submit(at *slot, f *File, rev *revision) *change {
	c := s.newChange(s.next(), at, f, rev)
	if old := s.withdraw(at); old != nil {
		c.since, c.acknowledged = old.since, old.acknowledged
	}
	if f == nil && len(at.changes) == 0 && at.stored.Version == "" {
		s.tidy(at)
		return nil
	}
	if o := s.origins[idOf(at.stored)]; o != nil {
		for user := range o.users {
			for _, reader := range user.changes {
				if user != f && reader.revision.content.reads(o, nil) {
					s.dependOn(c, reader)
				}
			}
		}
	}
	s.enqueue(c)
	return c
}

// enqueue puts c in its place, in this process or after a crash.
func (s *Store) enqueue(c *change) {
	at := c.slot
	s.follow(c, at.changes)
	if f := c.file; f != nil {
		for _, o := range f.origins { // they may be about to move to a temporary object
			if from, ok := s.slots.Get(o.object.Key); ok {
				s.follow(c, from.changes)
			}
		}
		s.follow(c, f.changes)
		f.changes = append(f.changes, c)
	} else if at.stored.Size == 0 && (s.traits.Cloud == backend.Azure || s.traits.Cloud == backend.GCS && strings.HasSuffix(at.key, "/")) {
		// A hierarchical namespace refuses to delete a folder that is not empty.
		for _, child := range s.under(strings.TrimSuffix(at.key, "/") + "/") {
			s.follow(c, child.changes)
		}
	}
	at.changes = append(at.changes, c)
	if isSignal(at.key) {
		c.pinned = true
		if c.file != nil {
			s.followAll(c)
		}
	}
	s.changes.Set(c.seq, c)
	s.backlog += c.spooled
}

// followAll makes c wait for every queued change. The last such c stands for those before it.
func (s *Store) followAll(c *change) {
	s.changes.Ascend(s.lastSignal, func(_ uint64, earlier *change) bool {
		s.follow(c, []*change{earlier})
		return true
	})
	s.lastSignal = c.seq
}

// follow makes c wait for the last of a queue.
func (s *Store) follow(c *change, queue []*change) {
	if len(queue) > 0 {
		last := queue[len(queue)-1]
		c.waits = append(c.waits, last)
		s.begin(last)
	}
}

func (s *Store) dependOn(c, earlier *change) {
	if !slices.Contains(earlier.dependents, c) {
		earlier.dependents, c.needs = append(earlier.dependents, c), append(c.needs, earlier.seq)
		s.follow(c, []*change{earlier})
	}
}

// withdraw cancels the slot's last change and returns it, if it is still held
// for a later one to take its place.
func (s *Store) withdraw(at *slot) *change {
	if len(at.changes) == 0 {
		return nil
	}
	c := at.changes[len(at.changes)-1]
	if c.pinned || c.started {
		return nil
	}
	s.dequeue(c, nil)
	if f := c.file; f != nil && f.unlinked {
		f.collect()
	}
	return c
}

// schedule journals c, and starts it now or once its hold is over.
func (s *Store) schedule(c *change) {
	s.record(c)
	if !s.options.WriteBack && !c.lingers || c.pinned || c.file == nil || c.transfer != nil {
		s.begin(c)
		return
	}
	hold := retouchHold
	if s.options.WriteBack {
		hold = holdFor(c.slot.key)
	}
	c.timer = s.after(min(hold, longestHold-time.Since(c.since)), func() { s.ripen(c) })
}

// ripen ends a hold. While an earlier change of the key is under way, c cannot
// be sent anyway, and stays open to merging.
func (s *Store) ripen(c *change) {
	c.timer = nil
	if !c.settled && c.slot.changes[0] == c {
		s.begin(c)
	}
}

// begin starts c, if it has not started.
func (s *Store) begin(c *change) {
	if c.started || c.settled {
		return
	}
	c.started = true
	if c.timer != nil {
		c.timer.Stop()
	}
	s.spawn(func() { s.run(c) })
}

// hurry has c, and all that it waits for, try now.
func (s *Store) hurry(c *change, seen map[*change]bool) {
	if c.settled || seen[c] {
		return
	}
	seen[c] = true
	s.begin(c)
	select {
	case c.wake <- struct{}{}:
	default:
	}
	for _, earlier := range c.waits {
		s.hurry(earlier, seen)
	}
}

func (s *Store) run(c *change) {
	s.mu.Lock()
	for i := 0; i < len(c.waits); i++ { // which handOver may lengthen
		earlier := c.waits[i]
		s.mu.Unlock()
		if s.await(s.ctx, earlier.done) != nil {
			return
		}
		s.mu.Lock()
	}
	s.mu.Unlock()
	for s.attempt(c) {
		select {
		case <-time.After(retryPause):
		case <-c.wake:
		case <-s.ctx.Done():
			return
		}
	}
}

// attempt tries c once, and reports whether to try again.
func (s *Store) attempt(c *change) (again bool) {
	if s.changeSlots.Acquire(s.ctx, 1) != nil {
		return false
	}
	defer s.changeSlots.Release(1)
	s.mu.Lock()
	settled, err := c.settled, s.checkSignal(c)
	s.unlock()
	if settled {
		return false
	}
	if err == nil && c.file == nil {
		err = s.delete(s.ctx, c)
	} else if err == nil {
		err = s.put(s.ctx, c)
	}
	if err == nil || s.ctx.Err() != nil {
		return false
	}
	if s.options.Failed != nil {
		s.options.Failed(c.slot.key)
	}
	s.mu.Lock()
	defer s.unlock()
	if !backend.Retryable(err) || !c.acknowledged {
		s.fail(c, err)
		return false
	}
	if !c.warned {
		s.log.Warn("a change is safe in the state folder, and will be tried again", zap.String("url", s.bucket.URL(c.slot.key)), zap.Error(err))
	}
	c.doubtful, c.warned = true, true
	select {
	case <-c.wake:
	default:
	}
	s.reportStall(c, err)
	return true
}

// reportStall frees the callers that wait for c, or for changes that wait for it.
func (s *Store) reportStall(c *change, err error) {
	stalled := map[*change]bool{}
	s.changes.Ascend(c.seq, func(_ uint64, x *change) bool {
		if x == c || slices.ContainsFunc(x.waits, func(earlier *change) bool { return stalled[earlier] }) {
			stalled[x], x.acknowledged = true, true
			x.stall.err = err
			close(x.stall.happened)
			x.stall = &stall{happened: make(chan struct{})}
		}
		return true
	})
}

// wait hurries the changes, releases the lock, and returns the first failure
// once each has ended or met an outage.
func (s *Store) wait(ctx context.Context, changes ...*change) (first error) {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return c == nil })
	stalls, seen := make([]*stall, len(changes)), map[*change]bool{}
	for i, c := range changes {
		s.hurry(c, seen)
		stalls[i] = c.stall
	}
	s.unlock()
	for i, c := range changes {
		var err error
		select {
		case <-c.done:
			err = c.err
		case <-stalls[i].happened:
			err = stalls[i].err
		case <-s.ctx.Done():
			return errClosed
		case <-ctx.Done():
			s.mu.Lock()
			s.acknowledge(changes...)
			s.unlock()
			return ctx.Err()
		}
		if first == nil {
			first = err
		}
	}
	return first
}

func (s *Store) acknowledge(changes ...*change) {
	for _, c := range changes {
		if c != nil {
			c.acknowledged = true
		}
	}
}

// The backlog beyond which a write-back caller waits for the bucket to catch up.
const (
	maxBacklogChanges = 4096
	maxBacklogBytes   = 1 << 30
)

func (s *Store) backlogged() bool {
	return s.changes.Len() > maxBacklogChanges || s.backlog > maxBacklogBytes
}

// finish releases the lock, and returns once the changes are as safe as the mount promises.
func (s *Store) finish(ctx context.Context, changes ...*change) error {
	lingers := len(changes) == 1 && changes[0] != nil && changes[0].lingers
	if !s.options.WriteBack && !lingers || !s.flush() {
		return s.wait(ctx, changes...)
	}
	s.acknowledge(changes...)
	for s.backlogged() {
		_, oldest, _ := s.changes.Min()
		mine := slices.ContainsFunc(changes, func(c *change) bool { return c != nil && !c.settled })
		if !mine {
			break
		}
		// The failure of another's change is not this caller's, but an outage is.
		if err := s.wait(ctx, oldest); backend.Retryable(err) || errors.Is(err, errClosed) || ctx.Err() != nil {
			return err
		}
		s.mu.Lock()
	}
	s.unlock()
	return nil
}
