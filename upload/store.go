// Package upload makes every change to the bucket, and keeps each on local disk
// until the bucket has confirmed it.
//
// A File's content is a layout: ranges of local spools, of objects in the
// bucket, and of zeros. A commit seals the layout as a revision, which never
// changes, and queues a change: store this revision at that key, or delete that
// key. A rename is one of each. Every change is journaled, waits for the earlier
// ones that it depends on, and is conditional on the version that its key holds.
// Once a revision is stored, the layouts that share its bytes point at the new
// object, and the spools go.
//
// Lock order: File.io, Store.mu, spool.mu. Store.mu is never held across a
// request, a callback or a transfer of file data. Whatever one critical section
// gives to the journal is written as one atomic batch when it ends.
package upload

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/btree"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/upload/journal"
)

const (
	defaultPartSize = 16 << 20
	parallelChanges = 256
	parallelParts   = 64 // of all files
	partsPerFile    = 32
)

// Options configures a Store.
type Options struct {
	// Prefix is the mounted prefix, under which temporary objects go. Keys given
	// to the Store are whole keys.
	Prefix string
	// WriteBack makes Commit, Rename and Remove return once the journal has the change.
	WriteBack bool
	Log       *zap.Logger

	// Stored and Removed report what the bucket has confirmed, before Pending
	// stops reporting it. Failed reports a key whose change was not made, so that
	// what is cached of it is in doubt. They run with no lock held, and for
	// recovered changes may run before New returns.
	Stored  func(backend.Object)
	Removed func(key string)
	Failed  func(key string)

	// PartSize is 16 MiB unless set.
	PartSize int64
}

// Store is the changes to one bucket that it has not yet confirmed.
type Store struct {
	state    *State
	bucket   backend.Backend
	traits   backend.Traits
	options  Options
	log      *zap.Logger
	partSize int64
	space    func() (total, free uint64)

	ctx         context.Context // ends with Close
	stop        context.CancelFunc
	tasks       sync.WaitGroup
	changeSlots *semaphore.Weighted
	partSlots   *semaphore.Weighted

	mu          sync.Mutex
	spawned     []func()
	afterUnlock []func()
	progress    chan struct{} // closed when a part, a change or a chore ends
	closed      bool
	journal     *journal.Journal
	journalErr  error
	serial      uint64 // numbers files and changes
	slots       btree.Map[string, *slot]
	changes     btree.Map[uint64, *change]
	origins     map[objectID]*origin
	backlog     int64  // spooled bytes of the queued changes
	lastSignal  uint64 // the latest change to a signal file
	chores      int    // running tasks that Drain waits for
	activeParts int    // requests of all transfers
	removals    int    // of spools, under way
	pausedMoves int    // folder renames that wait out an outage
	cached      int64  // bytes in origin.bytes
	kept        []Kept
	failures    []Failure
	failed      int
	missing     map[string]bool // keys that failed late and were not stored since
}

// slot is a key that has a File or queued changes.
type slot struct {
	key string
	// stored is what the bucket holds before the queued changes, and so the
	// condition of the first. It has no Version where nothing may be replaced.
	stored  backend.Object
	file    *File // what the mount shows, or nil for nothing
	changes []*change
}

// New opens the journal in state, and resumes what an earlier mount left unfinished.
func New(state *State, bucket backend.Backend, o Options) (*Store, error) {
	traits := bucket.Traits()
	if o.Prefix != "" && !strings.HasSuffix(o.Prefix, "/") {
		o.Prefix += "/"
	}
	s := &Store{
		state: state, bucket: bucket, traits: traits, options: o,
		log:         cmp.Or(o.Log, zap.NewNop()),
		partSize:    min(max(cmp.Or(o.PartSize, defaultPartSize), traits.MinPartSize), traits.MaxPartSize),
		space:       state.space,
		changeSlots: semaphore.NewWeighted(parallelChanges),
		partSlots:   semaphore.NewWeighted(parallelParts),
		origins:     map[objectID]*origin{},
		missing:     map[string]bool{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if err := s.recover(); err != nil {
		s.stop()
		return nil, fmt.Errorf("state folder %s: %w", state.dir, err)
	}
	return s, nil
}

// Close stops at once. What is unfinished stays in the state folder, as after a
// crash: Drain first.
func (s *Store) Close() error {
	s.mu.Lock()
	already := s.closed
	s.closed = true
	s.unlock()
	if already {
		return nil
	}
	s.stop()
	s.tasks.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, at := range s.slots.Scan {
		if at.file != nil {
			at.file.closeSpools()
		}
	}
	for _, c := range s.changes.Scan {
		if c.file != nil {
			c.file.closeSpools()
		}
	}
	return s.journal.Close()
}

// unlock ends a critical section: it writes the journal, and then runs what was
// put off with later.
func (s *Store) unlock() {
	s.flush()
	spawned, deferred := s.spawned, s.afterUnlock
	s.spawned, s.afterUnlock = nil, nil
	s.mu.Unlock()
	for _, task := range spawned {
		go func() {
			defer s.tasks.Done()
			task()
		}()
	}
	for _, do := range deferred {
		do()
	}
}

// flush reports whether the journal holds every queued change.
func (s *Store) flush() bool {
	err := s.journal.Flush()
	if err != nil && s.journalErr == nil && !s.closed {
		s.log.Warn("cannot write the journal: until it works again, changes wait for the bucket and do not survive a crash", zap.Error(err))
	}
	s.journalErr = err
	return err == nil
}

// later runs do on this goroutine, once the lock is released.
func (s *Store) later(do func()) { s.afterUnlock = append(s.afterUnlock, do) }

// spawn runs a task that Close waits for. The caller holds the lock, and the task
// starts once the journal has what the caller gave it.
func (s *Store) spawn(task func()) {
	if !s.closed {
		s.tasks.Add(1)
		s.spawned = append(s.spawned, task)
	}
}

// chore is spawn for a task that Drain waits for too.
func (s *Store) chore(task func()) {
	s.chores++
	s.spawn(func() {
		task()
		s.mu.Lock()
		defer s.unlock()
		s.chores--
		s.announce()
	})
}

// after runs do under the lock, once that time has passed.
func (s *Store) after(wait time.Duration, do func()) *time.Timer {
	return time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.unlock()
		do()
	})
}

// announce wakes the callers of until.
func (s *Store) announce() {
	if s.progress != nil {
		close(s.progress)
		s.progress = nil
	}
}

// until waits for done to hold, releasing the lock meanwhile.
func (s *Store) until(ctx context.Context, done func() bool) (err error) {
	for err == nil && !done() {
		if s.progress == nil {
			s.progress = make(chan struct{})
		}
		progress := s.progress
		s.unlock()
		err = s.await(ctx, progress)
		s.mu.Lock()
	}
	return err
}

func (s *Store) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return errClosed
	}
}

func (s *Store) next() uint64 {
	s.serial++
	return s.serial
}

func (s *Store) slot(key string) *slot {
	at, ok := s.slots.Get(key)
	if !ok {
		at = &slot{key: key}
		s.slots.Set(key, at)
	}
	return at
}

// tidy forgets a slot that has nothing left.
func (s *Store) tidy(at *slot) {
	if current, _ := s.slots.Get(at.key); current == at && at.file == nil && len(at.changes) == 0 {
		s.slots.Delete(at.key)
	}
}

// under returns the slots whose keys start with prefix, in order.
func (s *Store) under(prefix string) (found []*slot) {
	s.slots.Ascend(prefix, func(key string, at *slot) bool {
		inside := strings.HasPrefix(key, prefix)
		if inside {
			found = append(found, at)
		}
		return inside
	})
	return found
}

// scratch is the prefix of this state folder's temporary objects.
func (s *Store) scratch() string {
	return s.options.Prefix + backend.ReservedFolder + "/" + s.state.id + "/"
}

// Presence is how the mount's own changes affect a key.
type Presence int

// The effects.
const (
	Unchanged Presence = iota // the bucket knows best
	Present                   // being written or stored
	Absent                    // being deleted or moved away
)

// Info describes a File. Its maps are shared: do not change them.
type Info struct {
	Key  string
	Size int64
	// Meta is nil for an unedited file whose Base came with no metadata.
	Meta backend.Metadata
	// Written is when the bytes last changed, or zero once the bucket has them.
	Written time.Time
	// Dirty says that the file differs from Base, committed or not.
	Dirty bool
	// Base is the file's latest object. It has no Version if there is none yet.
	Base backend.Object
}

func (at *slot) presence() Presence {
	switch {
	case at.file == nil:
		return Absent
	case at.file.dirty || len(at.changes) > 0:
		return Present
	}
	return Unchanged
}

// Pending returns the unconfirmed state of a key. Info is set for Present.
func (s *Store) Pending(key string) (Info, Presence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, ok := s.slots.Get(key)
	if !ok {
		return Info{}, Unchanged
	}
	if p := at.presence(); p != Present {
		return Info{}, p
	}
	return at.file.info(), Present
}

// PendingIn is Pending for all keys that start with folder, in order.
func (s *Store) PendingIn(folder string) (present []Info, absent []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, at := range s.under(folder) {
		switch at.presence() {
		case Present:
			present = append(present, at.file.info())
		case Absent:
			absent = append(absent, at.key)
		}
	}
	return present, absent
}

// HasPresent reports whether any key that starts with folder is Present. Unlike
// PendingIn it stops at the first.
func (s *Store) HasPresent(folder string) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots.Ascend(folder, func(key string, at *slot) bool {
		inside := strings.HasPrefix(key, folder)
		found = inside && at.presence() == Present
		return inside && !found
	})
	return found
}
