package upload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/objmount/objmount/backend"
)

// maxKeyLength is in bytes, and the same on all three clouds.
const maxKeyLength = 1024

var errClosed = errors.New("the mount is stopping")

// File is one file that is being changed, or may be. It is safe for concurrent use.
type File struct {
	s  *Store
	id uint64

	// io makes changes to the content take turns, so that a commit never sees half of one.
	io sync.Mutex

	// The rest is guarded by Store.mu.
	key      string
	slot     *slot // nil once the file has no name, or has lost it to a rival
	refs     int
	unlinked bool // removed or replaced through the mount
	unwanted bool // and nobody but the remover held it

	base     backend.Object
	content  *layout
	meta     backend.Metadata // nil for the same as base's; never changed in place
	written  time.Time
	dirty    bool      // differs from sealed
	edited   bool      // in more than its metadata
	sealed   *revision // the last commit, or base; nil for a new file
	changes  []*change // that store revisions of it, in order
	doubtful *change   // failed with no answer, and so may have been made
	refused  error     // why the last commit failed, while nothing has changed since
	err      error     // why it can never be published

	spool    *spool // takes the next write
	writing  bool   // to spool, outside the lock
	spools   []*spool
	origins  []*origin
	holds    int // on spools, by tasks that read them
	transfer *transfer
	unsealed int64 // bytes written since the last commit
	unpolled int64 // bytes written since the last look at free space
}

// revision is a file as it was committed.
type revision struct {
	content *layout
	meta    backend.Metadata // nil for the same as the file's base
}

// Create returns a new, empty, dirty File for a key that the bucket must not
// hold. The caller releases it.
func (s *Store) Create(key string, meta backend.Metadata) (*File, error) {
	if err := errors.Join(s.checkKey(key), s.checkMeta(key, meta)); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.unlock()
	at := s.slot(key)
	if at.file != nil {
		if at.presence() == Present {
			return nil, fmt.Errorf("create %s: %w", s.bucket.URL(key), syscall.EEXIST)
		}
		// Another client has deleted the object that this clean file was based on.
		at.file.slot, at.stored = nil, backend.Object{}
	}
	f := &File{s: s, id: s.next(), refs: 1, content: newLayout(), meta: cloneMeta(meta), written: time.Now(), dirty: true, edited: true}
	f.link(at)
	return f, nil
}

// Edit returns the File of obj's key: the one that there is, unless that is
// clean and based on another version, or else a clean one. The caller releases it.
func (s *Store) Edit(obj backend.Object) *File {
	s.mu.Lock()
	defer s.unlock()
	return s.edit(obj)
}

func (s *Store) edit(obj backend.Object) *File {
	at := s.slot(obj.Key)
	if f := at.file; f != nil {
		if at.presence() == Present || obj.Version == f.base.Version {
			f.refs++
			return f
		}
		f.slot = nil
	}
	f := &File{s: s, id: s.next(), key: obj.Key, refs: 1, base: obj}
	f.sealed = f.baseRevision()
	f.content = f.sealed.content.clone()
	if len(at.changes) > 0 {
		f.unlinked = true // obj is being deleted
		return f
	}
	at.stored = obj
	f.link(at)
	return f
}

// Acquire returns the key's File, which the caller releases, or nil.
func (s *Store) Acquire(key string) *File {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, ok := s.slots.Get(key)
	if !ok || at.file == nil {
		return nil
	}
	at.file.refs++
	return at.file
}

// Retain adds a reference.
func (f *File) Retain() {
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	f.refs++
}

// Release drops a reference. When the last one goes, bytes that were never
// committed, or could not be, are kept in the state folder and not published.
func (f *File) Release() {
	f.s.mu.Lock()
	defer f.s.unlock()
	f.release()
}

func (f *File) release() {
	f.refs--
	if f.refs == 0 {
		f.collect()
	}
}

// Info describes the file as it is now.
func (f *File) Info() Info {
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	return f.info()
}

func (f *File) info() Info {
	return Info{Key: f.key, Size: f.content.size, Meta: f.currentMeta(), Written: f.written, Dirty: f.dirty || f.err != nil || len(f.changes) > 0, Base: f.base}
}

func (f *File) currentMeta() backend.Metadata {
	if f.meta == nil {
		return f.base.Meta
	}
	return f.meta
}

// EditMeta changes the metadata, to be stored by the next commit. It sends a
// request only the first time, for an object whose listing had no metadata.
// edit must be quick, and must not call the Store.
func (f *File) EditMeta(ctx context.Context, edit func(backend.Metadata)) error {
	s := f.s
	if err := f.learnMeta(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.unlock()
	if f.err != nil {
		return f.err
	}
	meta := cloneMeta(f.currentMeta())
	edit(meta)
	if maps.Equal(meta, f.currentMeta()) {
		return nil
	}
	if err := s.checkMeta(f.key, meta); err != nil {
		return err
	}
	f.meta, f.dirty, f.refused = meta, true, nil
	return nil
}

func (f *File) learnMeta(ctx context.Context) error {
	s := f.s
	s.mu.Lock()
	known := func() bool { return f.meta != nil || f.base.Complete || s.traits.ListsMetadata || f.slot == nil }
	// A rename under way may take the object from under a Stat, and brings the answer anyway.
	err := s.until(ctx, func() bool { return known() || len(f.changes) == 0 })
	ask := err == nil && !known()
	s.unlock()
	if ask {
		_, err = f.completeBase(ctx)
	}
	return err
}

func cloneMeta(meta backend.Metadata) backend.Metadata { return backend.Props{Meta: meta}.Clone().Meta }

// checkKey and checkMeta refuse now what the store would refuse after the caller has gone.
func (s *Store) checkKey(key string) error {
	switch reason := s.traits.Cloud.Refusal(key); {
	case reason != "":
		return &backend.Error{Kind: backend.ErrInvalid, URL: s.bucket.URL(key), Reason: reason}
	case len(key) > maxKeyLength:
		return fmt.Errorf("%s: a key has at most %d bytes: %w", s.bucket.URL(key), maxKeyLength, syscall.ENAMETOOLONG)
	case !utf8.ValidString(key):
		return fmt.Errorf("%q: a key must be UTF-8: %w", s.bucket.URL(key), syscall.EILSEQ)
	}
	return nil
}

func (s *Store) checkMeta(key string, meta backend.Metadata) error {
	size := len(backend.TokenKey) + nameLength + len(guessedMark)
	for name, value := range meta {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return &backend.Error{Kind: backend.ErrInvalid, URL: s.bucket.URL(key), Reason: fmt.Sprintf("metadata %q is not UTF-8", name)}
		}
		if name != backend.TokenKey {
			size += len(name) + len(value)
		}
	}
	if size > s.traits.MaxMetadata {
		return &backend.Error{Kind: backend.ErrTooLarge, URL: s.bucket.URL(key),
			Reason: fmt.Sprintf("%d bytes of metadata, where the store takes %d", size, s.traits.MaxMetadata)}
	}
	return nil
}

// baseRevision returns the revision that base holds, or nil if there is none.
func (f *File) baseRevision() *revision {
	if f.base.Version == "" {
		return nil
	}
	content := newLayout()
	if f.base.Size > 0 {
		content.set(extent{n: f.base.Size, src: f.use(f.base)})
	}
	return &revision{content: content}
}

// link gives the file the slot's name.
func (f *File) link(at *slot) {
	f.key, f.slot, f.unlinked, f.unwanted = at.key, at, false, false
	at.file = f
	for _, p := range f.spools {
		f.recordSpool(p)
	}
}

// detach takes the file's name away, and returns the slot for the caller to tidy.
func (f *File) detach() *slot {
	at := f.slot
	at.file, f.slot = nil, nil
	return at
}

// layouts returns every layout whose bytes may still be read.
func (f *File) layouts() (all []*layout) {
	for _, c := range f.changes {
		all = append(all, c.revision.content)
	}
	if f.refs > 0 || len(f.changes) > 0 {
		all = append(all, f.content)
	}
	return all
}

// collect frees whatever the file no longer needs, and the file itself once it
// has neither references nor changes.
func (f *File) collect() {
	s := f.s
	if s.closed {
		return
	}
	if f.refs == 0 && f.dirty {
		f.revert()
	}
	if f.refs == 0 && len(f.changes) == 0 && f.slot != nil {
		s.tidy(f.detach())
	}
	used := map[source]bool{}
	layouts := f.layouts()
	if f.slot != nil && f.sealed != nil {
		layouts = append(layouts, f.sealed.content)
	}
	for _, l := range layouts {
		for _, e := range l.extents.Scan {
			used[e.src] = true
		}
	}
	f.origins = slices.DeleteFunc(f.origins, func(o *origin) bool {
		if !used[o] {
			s.leave(o, f)
		}
		return !used[o]
	})
	f.spools = slices.DeleteFunc(f.spools, func(p *spool) bool {
		if used[p] || f.holds > 0 || f.writing && p == f.spool {
			return false
		}
		if p == f.spool {
			f.spool = nil
		}
		s.removeSpool(p)
		return true
	})
}

// revert sets aside what was written since the last commit, now that nobody can commit it.
func (f *File) revert() {
	f.dropTransfer()
	if !f.unlinked {
		reason := errors.Join(f.err, f.refused)
		if reason == nil {
			reason = errors.New("it was never closed")
		}
		f.keep(reason)
	}
	f.dirty, f.edited, f.err, f.refused, f.spool = false, false, nil, nil, nil
	if f.sealed != nil {
		f.content, f.meta = f.sealed.content.clone(), f.sealed.meta
	}
}

func (f *File) closeSpools() {
	for _, p := range f.spools {
		_ = p.file.Close() // nothing is buffered
	}
}
