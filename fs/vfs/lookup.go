package vfs

import (
	"cmp"
	"context"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/upload"
)

// maxValid is the longest that the kernel answers without asking, so that a
// shortened TTL takes effect soon.
const maxValid = 5 * time.Second

// valid is how long the kernel may keep an answer that is new.
func (o *Options) valid() time.Duration { return min(o.TTL, maxValid) }

// sight is what a name stands for.
type sight struct {
	cache.Fact
	pending bool // the bucket has yet to confirm it
}

// ask is (*cache.Folder).Lookup, or Refresh where the TTL is not good enough.
type ask func(*cache.Folder, context.Context, string) (cache.Fact, error)

var (
	recently ask = (*cache.Folder).Lookup
	now      ask = (*cache.Folder).Refresh
)

func entryOf(info upload.Info) cache.Entry {
	prefix, _ := cache.Split(info.Key)
	return cache.EntryOf(prefix, backend.Object{
		Key: info.Key, Version: info.Base.Version, Size: info.Size,
		Modified: cmp.Or(info.Written, info.Base.Modified), Props: backend.Props{Meta: info.Meta},
	}, true)
}

// isReserved reports whether p can never be shown, whatever the bucket holds.
func (p place) isReserved() bool {
	return p.parent.parent == nil && p.name == backend.ReservedFolder || !utf8.ValidString(p.name)
}

// seeLocally answers from the mount's own changes, where they settle the matter.
func (p place) seeLocally(cached *cache.Folder) (s sight, settled bool) {
	fs := p.parent.fs
	missing := sight{Fact: cache.Fact{Entry: cache.Entry{Name: p.name}, Valid: maxValid}}
	if p.isReserved() {
		return missing, true
	}
	if fs.store == nil {
		return sight{}, false
	}
	prefix := p.key() + "/"
	info, presence := fs.store.Pending(prefix[:len(prefix)-1])
	if presence != upload.Present {
		if marker, presence := fs.store.Pending(prefix); presence == upload.Present {
			info = marker
		}
	}
	if info.Key == "" && presence != upload.Absent && fs.removals[prefix] == nil {
		return sight{}, false
	}
	fact, _ := cached.Peek(p.name)
	if info.Key != "" {
		s = sight{cache.Fact{Entry: entryOf(info), Valid: fs.o.valid()}, true}
		if fact.Kind == s.Kind {
			s.Ino, s.Markers = fact.Ino, s.Markers|fact.Markers
		}
		return s, true
	}
	missing.Valid = fs.o.valid()
	return missing, fs.removals[prefix] != nil || fact.Kind != cache.Subfolder && !fs.store.HasPresent(prefix)
}

// see sends no request. ready is false if the answer needs one.
func (p place) see(cached *cache.Folder) (s sight, ready bool) {
	if s, settled := p.seeLocally(cached); settled {
		return s, true
	}
	s.Fact, ready = cached.Peek(p.name)
	if store := p.parent.fs.store; s.Kind != cache.Subfolder && store != nil && store.HasPresent(p.key()+"/") {
		s.Entry, s.pending = cache.Entry{Name: p.name, Kind: cache.Subfolder, Described: true}, true
	}
	s.Valid = min(s.Valid, maxValid)
	return s, ready && s.Valid > 0
}

// resolve finds out what is at p, and brings the node there into line. The caller has claimed p.
func (p place) resolve(ctx context.Context, when ask) (sight, error) {
	cached := p.parent.cached()
	s, settled := p.seeLocally(cached)
	if !settled {
		err := p.parent.fs.unlocked(func() error {
			_, err := when(cached, ctx, p.name)
			return err
		})
		if err != nil {
			return sight{}, err
		}
		s, _ = p.see(cached)
	}
	p.reconcile(&s)
	return s, nil
}

// reconcile updates the node at p, or detaches it if it is not what s shows.
func (p place) reconcile(s *sight) {
	n := p.occupant()
	if n == nil {
		return
	}
	if s.Kind == n.entry.Kind && s.Ino != n.entry.Ino {
		s.Ino = n.entry.Ino
		if !s.pending {
			n.fs.cache.Renumber(p.key(), s.Ino)
		}
	}
	switch shown := n.isShownBy(*s); {
	case shown && s.pending:
		n.follow(s.Entry)
	case shown:
		if s.Described && n.entry.Described && s.Meta != n.entry.Meta {
			n.written, n.changed = time.Time{}, time.Time{} // another client set its attributes
		}
		if !s.Described && n.entry.Described && s.Kind == cache.File && s.Modified().Sub(n.entry.Modified()).Abs() < 2*time.Second {
			s.Entry = n.entry // a listing knows no more, and rounds the time differently
		}
		n.entry = s.Entry
	case n.folder != nil && s.Kind == cache.Missing:
		// A folder that another client emptied stays: a program may be in it, about to fill it.
	default:
		n.detach()
		if n.open != nil && n.open.writers > 0 && s.Kind == cache.File {
			s.Ino = node.NextIno() // or those writers would pass for the new version's at its close
			n.fs.cache.Renumber(p.key(), s.Ino)
		}
	}
	if n.folder != nil {
		n.folder.emptied = s.Kind == cache.Missing
	}
}

func (n *inode) isShownBy(s sight) bool {
	switch {
	case s.Kind != n.entry.Kind || typeOf(s.Entry) != typeOf(n.entry):
		return false
	case n.folder != nil || s.pending:
		return true
	case n.open == nil || n.open.file == nil:
		return !n.doubted && s.Version == n.entry.Version && s.Size == n.entry.Size
	}
	named := n.fs.store.Acquire(n.key())
	if named != nil {
		defer named.Release()
	}
	info := n.open.file.Info()
	return named == n.open.file && (info.Dirty || info.Base.Version == s.Version)
}

// introduce returns the node for what s shows at p, with one more reference.
func (p place) introduce(s sight) *inode {
	n := p.occupant()
	if n == nil {
		n = &inode{fs: p.parent.fs, entry: s.Entry}
		if s.Ino == 0 {
			n.entry.Ino = node.NextIno()
		}
		if s.Kind == cache.Subfolder {
			n.folder = new(folder)
		}
		n.attach(p)
	}
	n.refs++
	return n
}

// confirm fails with ESTALE, which has the kernel look the name up again, unless
// n is still what its name stands for. The caller holds n.
func (n *inode) confirm(ctx context.Context, when ask) (sight, error) {
	if !n.attached() {
		return sight{}, syscall.ESTALE
	}
	s, err := n.resolve(ctx, when)
	if err == nil && (!n.attached() || s.Kind == cache.Missing) {
		err = syscall.ESTALE
	}
	return s, err
}

// Lookup implements node.Folder.
func (n *inode) Lookup(ctx context.Context, name string) (node.Node, node.Attr, error) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	at := place{n, name}
	claim, err := n.fs.claim(ctx, shared, at)
	if err != nil {
		return nil, node.Attr{}, err
	}
	defer claim.end()
	s, err := at.resolve(ctx, recently)
	if err != nil {
		return nil, node.Attr{}, err
	}
	if s.Kind == cache.Missing {
		return nil, node.Attr{Valid: s.Valid}, syscall.ENOENT
	}
	child := at.introduce(s)
	if err := child.findNewest(ctx); err != nil {
		child.refs--
		child.collect()
		return nil, node.Attr{}, err
	}
	return child, child.attr(s.Valid), nil
}

// Peek implements node.Folder.
func (n *inode) Peek(name string) (node.Node, node.Attr) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	at := place{n, name}
	s, ready := at.see(n.cached())
	if !ready || s.Kind == cache.Missing || at.isChanging() || s.Kind == cache.Subfolder && n.fs.o.NewestDirMtime {
		return nil, node.Attr{}
	}
	at.reconcile(&s)
	child := at.introduce(s)
	return child, child.attr(s.Valid)
}
