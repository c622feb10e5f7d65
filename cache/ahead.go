package cache

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
)

// flatLimit bounds a deep page, whose time grows with its keys.
const flatLimit = 1000

// ListAhead fetches the folder's listing before anyone asks. For the same one
// request it lists the subtree flat, which serves every folder that fits on the page.
func (f *Folder) ListAhead(ctx context.Context) error {
	if err := f.listFlat(ctx, "", flatLimit); err != nil {
		return err
	}
	return f.Warm(ctx)
}

// ListRowAhead is ListAhead for this folder and the siblings after it, in one
// request for that many keys. It reports whether the next row is worth asking for.
func (f *Folder) ListRowAhead(ctx context.Context, keys int) (worked bool, err error) {
	above, name := Split(f.prefix)
	if err := f.cache.Folder(above).listFlat(ctx, above+name, min(keys, flatLimit)); err != nil {
		return false, err
	}
	_, worked = f.Subfolders()
	return worked, f.Warm(ctx)
}

// Weigh counts the entries of the subtree as last listed. ok is false if there
// are more than limit, or if some folder has not been listed.
func (f *Folder) Weigh(limit int) (entries int, ok bool) {
	f.mu.Lock()
	whole := f.whole
	f.mu.Unlock()
	if whole == nil || whole.entries > limit {
		return 0, false
	}
	entries = whole.entries
	for _, name := range whole.subfolders {
		below, ok := f.cache.Folder(f.prefix + name + "/").Weigh(limit - entries)
		if !ok {
			return 0, false
		}
		entries += below
	}
	return entries, true
}

// listFlat fills the folders that lie wholly on one deep page, which starts after that key.
func (f *Folder) listFlat(ctx context.Context, after string, limit int) error {
	c := f.cache
	if c.unsorted() || c.omitsFolders.Load() {
		return nil
	}
	defer c.pinChanges()()
	at := c.now()
	flat, err := c.bucket.List(ctx, backend.Query{Prefix: f.prefix, After: after, Limit: min(limit, c.traits.PageSize)})
	if flat.OmitsFolders {
		c.omitsFolders.Store(true)
	}
	if err != nil || flat.OmitsFolders || len(flat.Objects) == 0 {
		return err
	}
	// A folder that the page ends in may have more on the next.
	cut := flat.Objects[len(flat.Objects)-1].Key
	var prefixes []string
	pages := map[string]*backend.Page{}
	var pageOf func(prefix string) *backend.Page
	pageOf = func(prefix string) *backend.Page {
		if pages[prefix] == nil {
			pages[prefix] = new(backend.Page)
			if prefix != f.prefix {
				above, _ := Split(prefix)
				parent := pageOf(above)
				parent.Prefixes = append(parent.Prefixes, prefix)
			}
			prefixes = append(prefixes, prefix)
		}
		return pages[prefix]
	}
	for _, o := range flat.Objects {
		prefix := o.Key[:strings.LastIndexByte(o.Key, '/')+1]
		page := pageOf(prefix)
		page.Objects = append(page.Objects, o)
		if o.Key == prefix && prefix != f.prefix { // a marker also describes its folder to the one above
			above, _ := Split(prefix)
			pages[above].Objects = append(pages[above].Objects, o)
		}
	}
	for _, prefix := range prefixes {
		if after != "" && prefix <= after || flat.Next != "" && strings.HasPrefix(cut, prefix) || prefix != f.prefix && !c.isShown(prefix) {
			continue
		}
		below := c.Folder(prefix)
		below.locked(func() { below.install(*pages[prefix], at) })
	}
	return nil
}

// pinChanges keeps alive every record that hears of a change until unpin is called.
// A flat page fills records that nothing held when it was asked for.
func (c *Cache) pinChanges() (unpin func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pinners++; c.pinned == nil {
		c.pinned = map[*Folder]bool{}
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.pinners--; c.pinners == 0 {
			c.pinned = nil
		}
	}
}

// changing returns the record of a folder that is about to hear of a change.
// It is nil where there is none and no flat page can be on its way, unless always is set.
func (c *Cache) changing(prefix string, always bool) *Folder {
	c.mu.Lock()
	f, pinning := c.folders[prefix].Value(), c.pinners > 0
	c.mu.Unlock()
	if f == nil && (always || pinning) {
		f = c.Folder(prefix)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pinned != nil && f != nil {
		c.pinned[f] = true
	}
	return f
}

// install takes one page as the folder's whole listing. f.mu is held.
func (f *Folder) install(listed backend.Page, at instant) {
	if f.whole != nil && f.whole.began > at {
		return
	}
	l := &listing{began: at}
	f.addPage(l, listed, at)
	f.publish(l)
}

// PrepareAttrs starts on the requests that showing a listed folder's entries will
// take, if the walk that is coming has been asking for attributes.
func (f *Folder) PrepareAttrs(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.whole == nil || f.cache.traits.ListsMetadata || f.cache.Attributes == AttrsNever {
		return nil
	}
	entries := f.whole.pages[0].entries
	err := f.settleAttrs(ctx, entries)
	if err == nil && f.expectsAttrs() && f.cache.inStatSpell() {
		f.attrs.window = max(f.attrs.window, describeParallelism)
		f.queueAttrs(entries)
	}
	return err
}

// Subfolders returns the names of the subfolders as last listed. fresh says that
// they are from a listing that is still valid, and has at least begun to arrive.
func (f *Folder) Subfolders() (names []string, fresh bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.current(f.horizon()); l != nil && len(l.pages) > 0 {
		return slices.Clip(l.subfolders), true
	}
	if f.whole != nil {
		return f.whole.subfolders, false
	}
	return nil, false
}

// Lifetime is the TTL now in force.
func (c *Cache) Lifetime() time.Duration { return time.Duration(c.ttl.Load()) }

// Snapshot is a run of a folder's entries as last listed, which may be long ago.
type Snapshot struct {
	Pages [][]Entry
	// Whole says that it runs from the folder's first name to its last.
	Whole bool
	// ID tells it from the folder's other snapshots.
	ID SnapshotID
}

// SnapshotID is comparable, and holds no memory.
type SnapshotID struct {
	began instant
	pages int
}

// Around returns the best snapshot that has name, with no request. The empty name asks for a whole one.
func (f *Folder) Around(name string) (Snapshot, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	best := f.whole
	for _, l := range f.runs {
		if f.whole == nil && name != "" && l.pageOf(name) != nil {
			best = l
		}
	}
	if best == nil {
		return Snapshot{}, false
	}
	s := Snapshot{Whole: best == f.whole, ID: SnapshotID{best.began, len(best.pages)}}
	for _, p := range best.pages {
		s.Pages = append(s.Pages, p.entries)
	}
	return s, true
}
