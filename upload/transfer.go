package upload

import (
	"context"
	"errors"
	"slices"
	"sort"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// transfer is a multipart upload. It follows a File's live content while that
// is written, and is then sealed to a change. Guarded by Store.mu.
type transfer struct {
	s      *Store
	name   string
	key    string
	token  string
	ctx    context.Context
	cancel context.CancelFunc

	// describe returns the Write to begin with. It runs without the lock.
	describe func(context.Context) (backend.Write, error)
	meta     backend.Metadata // that it began with
	upload   backend.Upload
	begun    bool

	content  *layout
	change   *change // once sealed
	partSize int64
	copies   bool // may use CopyPart
	parts    []*part
	queue    []*part     // to send, in order
	cursor   int         // parts before it have been offered to the queue
	active   int         // requests under way
	timer    *time.Timer // pumps once the queue's first part is due
	err      error       // pauses the queue
	spoiled  bool        // a sequential upload has bytes that were since rewritten
	dropped  bool        // it has parts that the spool no longer does
	resumed  bool        // its parts are from an earlier process, and unchecked
	ended    bool
}

type part struct {
	number    int
	off, size int64
	tag       string
	due       time.Time // until when it is held back

	queued, busy, stored bool
	stale                bool // rewritten while busy
	offered              bool // sent once already, so not again before the commit
	dropped              bool
}

func (p *part) end() int64 { return p.off + p.size }

func (p *part) handle() backend.Part { return backend.Part{Number: p.number, Size: p.size, Tag: p.tag} }

func (s *Store) newTransfer(name, key, token string, content *layout) *transfer {
	t := &transfer{s: s, name: name, key: key, token: token, content: content, partSize: s.firstPartSize(content.size), copies: true}
	t.ctx, t.cancel = context.WithCancel(s.ctx)
	return t
}

func (t *transfer) scratch() string { return t.s.scratch() + t.name + "/" }

// within returns the parts that hold any of [from, to).
func (t *transfer) within(from, to int64) []*part {
	first := sort.Search(len(t.parts), func(i int) bool { return t.parts[i].end() > from })
	last := sort.Search(len(t.parts), func(i int) bool { return t.parts[i].off >= to })
	return t.parts[first:max(first, last)]
}

// invalidate prepares for a change to [from, to), unless a part there was dropped.
func (t *transfer) invalidate(from, to int64) bool {
	parts := t.within(from, to)
	if slices.ContainsFunc(parts, func(p *part) bool { return p.dropped }) {
		return false
	}
	for _, p := range parts {
		if p.queued {
			t.queue = slices.DeleteFunc(t.queue, func(q *part) bool { return q == p })
		}
		t.spoiled = t.spoiled || t.upload.Sequential && p.offered
		p.queued, p.stored, p.stale = false, false, p.busy
	}
	return true
}

// partHold is how long a finished part waits. If the file is closed meanwhile,
// those bytes go in smaller parts, which end sooner than this one would have.
const partHold = 100 * time.Millisecond

// stream sends the parts that a write to [from, to) has finished.
func (f *File) stream(from, to int64, appended bool) {
	s := f.s
	if f.unsealed <= s.partSize || f.slot == nil || len(f.changes)+len(f.slot.changes) > 0 || f.doubtful != nil {
		return
	}
	// An append finishes all before it. Elsewhere, only a run of written bytes counts.
	finished := extent{n: f.content.size}
	if !appended {
		if finished = f.content.at(from); finished.n <= s.partSize {
			return
		}
	}
	t := f.transfer
	if t == nil {
		t = s.newTransfer(newName(), f.key, newName(), f.content)
		w, meta := backend.Write{Key: f.key, Replaces: f.slot.stored.Version}, f.meta
		t.describe = func(ctx context.Context) (backend.Write, error) {
			base, err := f.completeBase(ctx)
			w.Props = propsFor(base, w.Key, meta, t.token)
			return w, err
		}
		f.transfer = t
	}
	t.planAhead(finished.end() - 1)
	ready := t.within(from-t.usualSize(len(t.parts)+1), to)
	if appended {
		ready, t.cursor = t.parts[t.cursor:], len(t.parts)
	}
	for _, p := range ready {
		if p.off >= finished.off && p.end() < finished.end() && !p.offered {
			p.due = time.Now().Add(partHold)
			t.enqueue(p)
		}
	}
	t.pump()
}

func (t *transfer) enqueue(p *part) {
	if !p.queued && !p.busy && !p.stored {
		p.queued = true
		at, _ := slices.BinarySearchFunc(t.queue, p, func(a, b *part) int { return a.number - b.number })
		t.queue = slices.Insert(t.queue, at, p)
	}
}

// pump starts as many requests as may run.
func (t *transfer) pump() {
	for t.err == nil && !t.ended && !t.spoiled && len(t.queue) > 0 && t.active < partsPerFile {
		p := t.queue[0]
		if t.active > 0 && (!t.begun || t.upload.Sequential) || t.upload.Sequential && p.number > 1 && !t.parts[p.number-2].stored {
			return
		}
		if !t.begun {
			t.record() // so that a crash now leaves nothing unaccounted for
			t.request(t.begin)
			return
		}
		if wait := time.Until(p.due); wait > 0 {
			t.pumpAfter(wait)
			return
		}
		t.queue, p.queued, p.busy, p.offered = t.queue[1:], false, true, true
		upload, pieces := t.upload, t.content.pieces(p.off, p.end())
		copies := t.copies && len(pieces) == 1 && t.s.copyable(pieces[0].extent) && p.size <= t.s.traits.MaxCopySize
		t.request(func() func() { return t.send(upload, p, pieces, copies) })
	}
}

func (t *transfer) pumpAfter(wait time.Duration) {
	if t.timer == nil {
		t.timer = t.s.after(wait, func() {
			t.timer = nil
			t.pump()
		})
	}
}

// request runs do without the lock, and then what it returns with the lock.
func (t *transfer) request(do func() (conclude func())) {
	s := t.s
	t.active++
	s.activeParts++
	s.spawn(func() {
		conclude := do()
		s.mu.Lock()
		defer s.unlock()
		t.active--
		s.activeParts--
		conclude()
		t.pump()
		s.announce()
	})
}

func (t *transfer) begin() func() {
	var upload backend.Upload
	// Its own context: an upload that began must be known, to be aborted.
	w, err := t.describe(t.s.ctx)
	if err == nil {
		upload, err = t.s.bucket.BeginUpload(t.s.ctx, w, t.scratch())
	}
	return func() {
		if t.err = err; err != nil {
			return
		}
		t.upload, t.meta, t.begun = upload, w.Props.Meta, true
		if upload.Sequential {
			t.replanSequential()
		}
		t.record()
	}
}

// replanSequential replaces parts that were planned for a store that can copy.
func (t *transfer) replanSequential() {
	planned := t.end()
	t.copies, t.parts, t.queue, t.cursor = false, nil, nil, 0
	if t.change == nil {
		t.planAhead(min(planned, t.content.size-1))
	} else {
		t.err = t.planRest()
	}
	for _, p := range t.parts {
		t.enqueue(p)
	}
}

func (t *transfer) send(upload backend.Upload, p *part, pieces []piece, copies bool) func() {
	// gather changes the pieces that it is given.
	stored, err := t.sendPart(upload, p, slices.Clone(pieces), copies)
	return func() {
		p.busy = false
		switch {
		case p.stale:
			p.stale = false
		case errors.Is(err, backend.ErrChanged) && !samePieces(pieces, t.content.pieces(p.off, p.end())):
			t.enqueue(p) // its source has moved to a temporary object
		case err != nil:
			t.err = err
			t.enqueue(p)
		default:
			p.stored, p.tag = true, stored.Tag
			t.recordPart(p)
		}
	}
}

func (t *transfer) sendPart(upload backend.Upload, p *part, pieces []piece, copies bool) (backend.Part, error) {
	s := t.s
	if err := s.partSlots.Acquire(t.ctx, 1); err != nil {
		return backend.Part{}, err
	}
	defer s.partSlots.Release(1)
	s.mu.Lock()
	ended := t.ended
	s.mu.Unlock()
	if ended {
		return backend.Part{}, context.Canceled
	}
	if copies {
		from := pieces[0]
		stored, err := s.bucket.CopyPart(t.ctx, upload, p.number, from.object, from.off+from.shift, from.n)
		if !errors.Is(err, backend.ErrUnsupported) {
			return stored, err
		}
	}
	// A part that was sized for copying may be too much for one request, or for the disk.
	if p.size > s.traits.MaxPartSize || copies && p.size > 2*copyFactor*t.usualSize(p.number) {
		return backend.Part{}, errReplan
	}
	data, done, err := s.gather(t.ctx, pieces)
	defer done()
	if err != nil {
		return backend.Part{}, err
	}
	return s.bucket.PutPart(t.ctx, upload, p.number, p.off, data)
}

// seal hands the transfer to the change that will complete it.
func (t *transfer) seal(c *change) {
	t.change, t.content, c.transfer, c.pinned = c, c.revision.content, t, true
	t.record()
	for _, p := range t.parts {
		t.recordPart(p)
	}
}

// maxRestarts is how often one commit may begin its upload again.
const maxRestarts = 3

// sendParts stores c's revision in parts, and reports whether the object lacks w's metadata.
func (s *Store) sendParts(ctx context.Context, c *change, w backend.Write) (obj backend.Object, staleMeta bool, err error) {
	s.mu.Lock()
	defer s.unlock()
	copies := true
	for restarts := 0; ; restarts++ {
		if c.transfer == nil {
			t := s.newTransfer(newName(), w.Key, c.token, c.revision.content)
			t.copies = copies
			t.seal(c)
		}
		t := c.transfer
		if obj, err = t.complete(ctx, w); err == nil {
			return obj, t.upload.PropsFixed && !sameMeta(t.meta, w.Props.Meta), nil
		}
		replan := errors.Is(err, errReplan)
		if !replan && !errors.Is(err, backend.ErrUploadGone) || t.dropped || restarts == maxRestarts {
			return obj, false, err
		}
		s.log.Info("starting an upload again", zap.String("url", s.bucket.URL(w.Key)), zap.Error(err))
		copies = copies && (!replan || s.traits.EqualParts)
		c.dropTransfer()
	}
}

// complete sends the missing parts and publishes them. It releases the lock while it waits.
func (t *transfer) complete(ctx context.Context, w backend.Write) (obj backend.Object, err error) {
	s := t.s
	if t.resumed {
		if err := t.checkParts(ctx); err != nil {
			return obj, err
		}
	}
	settled := func() bool { return !slices.ContainsFunc(t.parts, func(p *part) bool { return p.stale }) }
	if err := s.until(ctx, func() bool { return settled() && (t.begun || t.active == 0) }); err != nil {
		return obj, err
	}
	if t.spoiled {
		return obj, errReplan
	}
	t.err, t.queue = nil, nil
	t.describe = func(context.Context) (backend.Write, error) { return w, nil }
	if err := t.planRest(); err != nil {
		return obj, err
	}
	for _, p := range t.parts {
		p.queued, p.due = false, time.Time{}
		t.enqueue(p)
	}
	t.record()
	t.pump()
	if err := s.until(ctx, func() bool { return t.active == 0 }); err != nil {
		return obj, err
	}
	if t.err != nil {
		return obj, t.err
	}
	parts := make([]backend.Part, len(t.parts))
	for i, p := range t.parts {
		parts[i] = p.handle()
	}
	s.unlock()
	defer s.mu.Lock()
	return s.bucket.CompleteUpload(ctx, t.upload, w, parts)
}

// checkParts forgets the journaled parts that the store no longer has.
func (t *transfer) checkParts(ctx context.Context) error {
	var claimed []backend.Part
	for _, p := range t.parts {
		if p.stored {
			claimed = append(claimed, p.handle())
		}
	}
	t.s.unlock()
	held, err := t.s.bucket.StoredParts(ctx, t.upload, claimed)
	t.s.mu.Lock()
	if err != nil {
		return err
	}
	still := map[int]bool{}
	for _, p := range held {
		still[p.Number] = true
	}
	for _, p := range t.parts {
		if p.stored && !still[p.number] {
			p.stored = false
			t.s.journal.Delete(t.partRecord(p.number))
		}
	}
	t.resumed = false
	return nil
}

func (f *File) dropTransfer() {
	if f.transfer != nil {
		f.transfer.abort()
		f.transfer = nil
	}
}

func (c *change) dropTransfer() {
	if c.transfer != nil {
		c.transfer.abort()
		c.transfer = nil
	}
}

// abortGrace is how long parts in flight may take to end. One that is cancelled
// can still be stored, after the abort, and would then be paid for for ever.
const abortGrace = 10 * time.Second

// abort frees what the upload holds in the store, whether or not it was completed.
func (t *transfer) abort() {
	s := t.s
	t.ended, t.change = true, nil
	grace := time.AfterFunc(abortGrace, t.cancel)
	for _, p := range t.parts {
		s.journal.Delete(t.partRecord(p.number))
	}
	t.record()
	s.cleanUp(transferRecords+t.name, t.key, func() error {
		s.mu.Lock()
		err := s.until(s.ctx, func() bool { return t.active == 0 })
		s.unlock()
		grace.Stop()
		if t.cancel(); err == nil && t.begun {
			err = s.bucket.AbortUpload(s.ctx, t.upload)
		} else if err == nil && t.resumed {
			err = s.sweep(s.ctx, t.scratch())
		}
		return err
	})
}
