package upload

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// origin is an object that layouts take bytes from. Guarded by Store.mu.
type origin struct {
	object backend.Object
	users  map[*File]bool
	// temporary says that object is our own copy, to delete with the last user.
	temporary bool
	// bytes is all of a small object that an open file has synced, so that the next
	// fsync need not download it.
	bytes []byte
}

type objectID struct {
	key     string
	version backend.Version
}

func idOf(obj backend.Object) objectID { return objectID{obj.Key, obj.Version} }

// use returns the origin for obj, which stays readable until f is collected.
func (f *File) use(obj backend.Object) *origin {
	o := f.s.origins[idOf(obj)]
	if o == nil {
		o = &origin{object: obj, users: map[*File]bool{}}
		f.s.origins[idOf(obj)] = o
	}
	if !o.users[f] {
		o.users[f] = true
		f.origins = append(f.origins, o)
	}
	return o
}

func (s *Store) leave(o *origin, f *File) {
	delete(o.users, f)
	if len(o.users) > 0 {
		return
	}
	delete(s.origins, idOf(o.object))
	s.cached -= int64(len(o.bytes))
	o.bytes = nil
	if o.temporary {
		s.dropTemporary(o.object.Key)
	}
}

// dropTemporary deletes an object of ours.
func (s *Store) dropTemporary(key string) {
	s.cleanUp(temporaryRecords+key, key, func() error { return s.bucket.Delete(s.ctx, key, "") })
}

// cleanUp frees what a record stands for, and then deletes the record. It tries
// again after an outage, and leaves any other failure to the next mount.
func (s *Store) cleanUp(record, key string, free func() error) {
	s.chore(func() {
		err := free()
		s.mu.Lock()
		defer s.unlock()
		switch {
		case err == nil:
			s.journal.Delete(record)
		case backend.Retryable(err):
			s.after(retryPause, func() { s.cleanUp(record, key, free) })
		case !s.closed:
			s.log.Warn("could not clean up; the next mount will try again", zap.String("url", s.bucket.URL(key)), zap.Error(err))
		}
	})
}

// reads reports whether l takes bytes from o, other than those that it shares with except.
func (l *layout) reads(o *origin, except *layout) bool {
	for _, e := range l.extents.Scan {
		if e.src != o {
			continue
		}
		if except == nil || e.end() > except.size ||
			slices.ContainsFunc(except.overlapping(e.off, e.end()), func(x extent) bool { return !x.aligned(e) }) {
			return true
		}
	}
	return false
}

// outlives reports whether any file will still read o after c has been made.
func (o *origin) outlives(c *change) bool {
	for f := range o.users {
		var stored *layout
		if f == c.file {
			stored = c.revision.content
		}
		for _, l := range f.layouts() {
			unread := l == f.content && (f.unwanted || f.refs == 0)
			if !unread && l.reads(o, stored) {
				return true
			}
		}
	}
	return false
}

// preserve runs before c replaces or deletes what at holds. If a file still
// reads that object, it is copied, server-side, to a temporary one.
func (s *Store) preserve(ctx context.Context, at *slot, c *change) error {
	s.mu.Lock()
	o := s.origins[idOf(at.stored)]
	if o == nil || !o.outlives(c) {
		s.unlock()
		return nil
	}
	obj, key := o.object, s.scratch()+newName()
	s.journal.Set(temporaryRecords+key, struct{}{})
	s.unlock()

	saved, err := s.copyObject(ctx, obj, key)

	s.mu.Lock()
	defer s.unlock()
	if err != nil || len(o.users) == 0 {
		s.dropTemporary(key)
		if err == nil || errors.Is(err, backend.ErrChanged) || errors.Is(err, backend.ErrArchived) {
			return nil // nobody could have read it anyway
		}
		return fmt.Errorf("copy %s for the programs that have it open: %w", s.bucket.URL(obj.Key), err)
	}
	delete(s.origins, idOf(obj))
	o.object, o.temporary = saved, true
	s.origins[idOf(saved)] = o
	for f := range o.users {
		s.record(f.changes...)
	}
	return nil
}

// copyObject copies obj, of any size, to a new key.
func (s *Store) copyObject(ctx context.Context, obj backend.Object, key string) (backend.Object, error) {
	if obj.Size <= s.traits.MaxCopySize {
		saved, err := s.bucket.Copy(ctx, obj, backend.Write{Key: key, Replaces: backend.AnyVersion, KeepProps: true})
		if !errors.Is(err, backend.ErrUnsupported) {
			return saved, err
		}
	}
	obj, err := s.complete(ctx, obj)
	if err != nil {
		return obj, err
	}
	content := newLayout()
	content.set(extent{n: obj.Size, src: &origin{object: obj}})
	job := &change{revision: &revision{content: content}}
	saved, _, err := s.sendParts(ctx, job, backend.Write{Key: key, Props: propsFor(obj, obj.Key, nil, newName())})
	s.mu.Lock()
	defer s.unlock()
	job.dropTransfer()
	return saved, err
}
