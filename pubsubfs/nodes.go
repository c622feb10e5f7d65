package pubsubfs

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/objmount/objmount/fs/node"
)

// entry is a node whose attributes never change.
type entry struct {
	node.Base
	attr node.Attr
}

// member is any node of this tree.
type member interface {
	node.Node
	attributes() node.Attr
}

func (e *entry) attributes() node.Attr                   { return e.attr }
func (e *entry) Attr(context.Context) (node.Attr, error) { return e.attr, nil }

// permanent is how long the kernel may remember a name that never goes away.
const permanent = time.Hour

func (fs *FS) newEntry(mode uint32, size int64, mtime time.Time, valid time.Duration) entry {
	return entry{attr: node.Attr{Ino: node.NextIno(), Mode: mode, UID: fs.UID, GID: fs.GID, Size: size, Mtime: mtime, Valid: valid}}
}

func (fs *FS) folder() entry {
	return fs.newEntry(syscall.S_IFDIR|fs.DirMode, 0, time.Now(), permanent)
}

// file can go at any moment, so the kernel asks about it each time.
func (fs *FS) file(size int64, mtime time.Time) entry {
	return fs.newEntry(syscall.S_IFREG|fs.FileMode, size, mtime, 0)
}

// found is Lookup's answer. It takes nil for a missing name.
func found(m member) (node.Node, node.Attr, error) {
	if m == nil {
		return nil, node.Attr{}, syscall.ENOENT
	}
	return m, m.attributes(), nil
}

// peeked is Peek's answer.
func peeked(m member) (node.Node, node.Attr) {
	n, attr, _ := found(m)
	return n, attr
}

// listed is OpenDir's answer, sorted by name.
func listed(members map[string]member) node.DirReader {
	list := make([]node.DirEntry, 0, len(members))
	for name, m := range members {
		attr := m.attributes()
		list = append(list, node.DirEntry{Name: name, Ino: attr.Ino, Type: attr.Mode & syscall.S_IFMT})
	}
	slices.SortFunc(list, func(a, b node.DirEntry) int { return cmp.Compare(a.Name, b.Name) })
	return node.Entries(list)
}

func onlyReads(flags int) bool {
	return flags&syscall.O_ACCMODE == syscall.O_RDONLY && flags&syscall.O_TRUNC == 0
}

// sink is a file that is only written. It accepts the truncating and the new
// times that come with > and touch, and ignores them.
type sink struct{ entry }

func (s *sink) SetAttr(_ context.Context, c node.Change) (node.Attr, error) {
	if c.Mode != nil || c.UID != nil || c.GID != nil {
		return node.Attr{}, syscall.EPERM
	}
	return s.attr, nil
}

// signal wakes those who wait for a change in something that a mutex guards.
type signal struct{ changed chan struct{} }

// next needs the mutex. Its channel closes at the next notify.
func (s *signal) next() <-chan struct{} {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// notify needs the mutex.
func (s *signal) notify() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// wait needs mu, which it lets go of until the next notify or the timeout, if there is one.
func (s *signal) wait(ctx context.Context, mu sync.Locker, timeout <-chan time.Time) error {
	changed := s.next()
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-changed:
	case <-timeout:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}
