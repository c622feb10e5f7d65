package upload

import (
	"context"
	"fmt"
	"syscall"

	"github.com/objmount/objmount/backend"
)

// Rename gives the file a new key. replaced is the File of what is there, or
// nil if nothing is; the caller holds one reference to it. What was last
// committed moves in the bucket, and later writes stay unpublished. If only the
// metadata has changed since, that goes along. Rename waits as Commit does.
func (f *File) Rename(ctx context.Context, key string, replaced *File) error {
	s := f.s
	if err := s.checkKey(key); err != nil {
		return err
	}
	s.mu.Lock()
	if replaced != nil && replaced != f && replaced.slot == nil && !replaced.unlinked {
		s.unlock()
		return s.changed(key)
	}
	put, vacate, err := f.rename(key)
	if err != nil {
		s.unlock()
		return err
	}
	return s.finish(ctx, put, vacate)
}

// rename queues the changes that a rename needs, either of which may be nil.
func (f *File) rename(key string) (put, vacate *change, err error) {
	s, from := f.s, f.slot
	switch {
	case from == nil:
		return nil, nil, f.nameless()
	case key == f.key:
		return nil, nil, nil
	case f.transfer != nil && f.transfer.dropped:
		return nil, nil, fmt.Errorf("rename %s: parts of it exist only in an upload to that name, since %s is nearly full; close it first: %w",
			s.bucket.URL(f.key), s.state.dir, syscall.EBUSY)
	}
	to := s.slot(key)
	replaced := to.file
	if replaced != nil {
		replaced.unlink()
	}
	f.dropTransfer() // an upload cannot change its key
	f.detach()
	f.link(to)
	withdrawn := s.withdraw(from)
	if f.dirty && !f.edited && f.err == nil {
		f.sealed, f.dirty = &revision{content: f.content.clone(), meta: f.meta}, false
	}
	if f.sealed != nil {
		put = s.submit(to, f, f.sealed)
		// The caller hears if this fails, and the retouch then goes by itself after all.
		put.retouched = withdrawn != nil && !s.options.WriteBack && withdrawn.file == f && len(f.changes) == 1
		put.acknowledged = put.acknowledged || withdrawn != nil && !put.retouched
	}
	if vacate = s.submit(from, nil, nil); vacate != nil {
		vacate.renamed = true
		if put != nil {
			put.vacates = vacate
			s.dependOn(vacate, put)
		}
		s.schedule(vacate)
	}
	if put != nil {
		vacated := from.stored
		put.undo = func() {
			restored := f.slot != nil && f.key == key && f.restore(from.key, vacated)
			if restored && replaced != nil {
				replaced.restore(key, to.stored)
			}
			if put.retouched {
				f.retouchAgain(put, restored)
			}
		}
		s.schedule(put)
	}
	if replaced != nil {
		replaced.collect()
	}
	return put, vacate, nil
}

// retouchAgain queues the metadata that a failed rename was to carry along.
func (f *File) retouchAgain(put *change, restored bool) {
	s := f.s
	if !restored {
		s.failLate(f.base.Key, put.err)
		return
	}
	f.sealed = put.revision
	c := s.submit(f.slot, f, f.sealed)
	c.acknowledged, c.lingers = true, true
	s.schedule(c)
}

// restore gives a file back the name that a failed rename or delete took, if it is free.
func (f *File) restore(key string, stored backend.Object) bool {
	s := f.s
	if at, taken := s.slots.Get(key); f.refs == 0 || taken && (at.file != nil || len(at.changes) > 0) {
		return false
	}
	if f.slot != nil {
		f.dropTransfer()
		s.tidy(f.detach())
	}
	at := s.slot(key)
	at.stored = stored
	if f.base.Key == key {
		at.stored = f.base
	}
	f.link(at)
	return true
}

// Remove deletes the file, of which the caller holds one reference. Others that
// hold it can go on using it. Remove waits as Commit does.
func (f *File) Remove(ctx context.Context) error {
	s := f.s
	s.mu.Lock()
	at := f.slot
	if at == nil {
		defer s.unlock()
		return f.nameless()
	}
	f.unlink()
	c := s.submit(at, nil, nil)
	if c != nil {
		c.undo = func() { f.restore(at.key, at.stored) }
		s.schedule(c)
	}
	return s.finish(ctx, c)
}

func (f *File) unlink() {
	f.detach()
	f.unlinked, f.unwanted = true, f.refs <= 1
	f.dropTransfer()
	for _, p := range f.spools {
		f.recordSpool(p)
	}
}

func (f *File) nameless() error {
	if f.unlinked {
		return syscall.ENOENT
	}
	return f.s.changed(f.key)
}
