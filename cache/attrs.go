package cache

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
)

// AttrPolicy says when to spend a request on an entry's attributes, in a store
// whose listings lack them.
type AttrPolicy uint8

// The policies.
const (
	AttrsAuto   AttrPolicy = iota // where there is a sign that entries have some
	AttrsAlways                   // for every entry
	AttrsNever
)

const (
	describeParallelism = 64
	maxDescribedAhead   = 512
	sampleSize          = 3
	// sampleLimit keeps a stuck object in the sample from holding up the whole mount.
	sampleLimit = 2 * time.Second
	// statSpell is how long after one folder's entries were read in order the next one's are expected to be.
	statSpell = 2 * time.Second
)

// attrState is what the mount has learnt about attributes in the bucket at large.
type attrState struct {
	sampled   atomic.Bool
	foreign   atomic.Bool  // s3fs or rclone wrote the bucket, so every entry has some
	lastAhead atomic.Int64 // when entries were last described ahead of their lookups
	slots     chan struct{}
}

type folderAttrs struct {
	present bool // some entry has attributes
	window  int
	queued  map[string]bool
}

func (c *Cache) guessesAttrs() bool { return !c.traits.ListsMetadata && c.Attributes == AttrsAuto }

func (f *Folder) expectsAttrs() bool {
	return f.cache.Attributes == AttrsAlways || f.attrs.present || f.cache.attrs.foreign.Load()
}

func (f *Folder) markerUnread() bool {
	return f.marker.at == 0 || f.marker.Kind != Missing && !f.marker.Described
}

// mayLackAttrs reports whether e cannot be shown yet. f.mu is held.
func (f *Folder) mayLackAttrs(e Entry) bool {
	if e.Kind == Missing || e.Described || f.cache.Attributes == AttrsNever {
		return false
	}
	return f.expectsAttrs() || f.markerUnread()
}

// MayHaveAttrs reports whether the listing alone cannot tell what e is.
func (f *Folder) MayHaveAttrs(e Entry) bool {
	if e.Described {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.mayLackAttrs(e)
}

func (f *Folder) noteAttrs(e Entry) {
	if f.cache.guessesAttrs() && !f.attrs.present && e.Meta != "" {
		f.attrs.present = posix.HasAttrs(e.Meta.Map())
	}
}

func (f *Folder) noteMarker(e Entry, at instant) {
	if at < f.marker.at && (f.marker.Described || f.marker.Version != e.Version) {
		return
	}
	e.succeed(f.marker.Entry)
	f.marker = single{Entry: e, at: max(at, f.marker.at)}
	f.attrs.present = f.attrs.present || e.Meta != "" && posix.IsFlagged(e.Meta.Map())
}

// Marker returns the folder's own marker object, no older than the TTL, or one
// with no version if there is none. It does not know markers kept beside the folder.
func (f *Folder) Marker(ctx context.Context) (backend.Object, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for horizon := f.horizon(); f.marker.at < horizon || f.markerUnread(); {
		if err := f.shareUnlocked(ctx, "marker "+f.prefix, f.readMarker); err != nil {
			return backend.Object{}, err
		}
	}
	return f.markerObject(), nil
}

// ListedMarker is the marker as last seen, perhaps without its metadata.
func (f *Folder) ListedMarker() backend.Object {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.markerObject()
}

func (f *Folder) markerObject() backend.Object {
	if f.marker.Kind == Missing {
		return backend.Object{}
	}
	return f.cache.object("", f.marker.Entry)
}

func (f *Folder) readMarker() error {
	c := f.cache
	at := c.now()
	e, err := c.stat("", f.markerKey())
	if backend.Retryable(err) || c.ctx.Err() != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil { // it may not be read, so it says nothing
		e = f.marker.Entry
		e.Described = true
	}
	f.noteMarker(e, at)
	return nil
}

// settleAttrs finds out whether the folder's entries, some of which are given, have
// attributes. f.mu is released meanwhile.
func (f *Folder) settleAttrs(ctx context.Context, entries []Entry) error {
	c := f.cache
	if !c.guessesAttrs() || len(entries) == 0 {
		return nil
	}
	if !f.expectsAttrs() && (f.markerUnread() || f.prefix == "" && f.marker.at < f.horizon()) {
		if err := f.shareUnlocked(ctx, "marker "+f.prefix, f.readMarker); err != nil {
			return err
		}
	}
	if c.attrs.sampled.Load() || f.expectsAttrs() {
		return nil
	}
	files := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Kind != File })
	if len(files) == 0 {
		return nil
	}
	return f.shareUnlocked(ctx, "sample", func() error {
		f.sample(files)
		return nil
	})
}

// sample reads a few files' metadata, once a mount.
func (f *Folder) sample(files []Entry) {
	c := f.cache
	ctx, cancel := context.WithTimeout(c.ctx, sampleLimit)
	defer cancel()
	var group sync.WaitGroup
	n := min(sampleSize, len(files))
	for i := range n {
		e := files[i*len(files)/n]
		group.Go(func() {
			if o, err := c.bucket.Stat(ctx, e.Key(f.prefix)); err == nil {
				f.Learn(e.Name, o.Version, o.Meta)
				c.attrs.foreign.CompareAndSwap(false, posix.IsForeign(o.Meta))
			}
		})
	}
	group.Wait()
	c.attrs.sampled.Store(true)
}

// Learn takes in the metadata that came with a download of that version of name.
func (f *Folder) Learn(name string, version backend.Version, meta backend.Metadata) {
	if !f.cache.guessesAttrs() || !posix.HasAttrs(meta) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.attrs.present = true
	if s := f.newest(name); s.Kind == File && s.Version == version && !s.Described {
		o := f.Object(s.Entry)
		o.Meta = meta
		f.record(EntryOf(f.prefix, o, true), s.at)
	}
}

// describe fetches e's attributes if it may have any. f.mu is released meanwhile.
func (f *Folder) describe(ctx context.Context, e Entry) error {
	if err := f.settleAttrs(ctx, []Entry{e}); err != nil || !f.expectsAttrs() {
		return err
	}
	f.describeAhead(e.Name)
	return f.shareUnlocked(ctx, "describe "+f.prefix+e.Name, func() error { return f.readAttrs(e.Name) })
}

func (f *Folder) readAttrs(name string) error {
	c := f.cache
	f.mu.Lock()
	s := f.newest(name)
	f.mu.Unlock()
	if s.Kind == Missing || s.Described {
		return nil
	}
	key := f.prefix + name
	if s.Kind == Subfolder && s.Markers&BareMarker == 0 {
		key += "/"
	}
	c.misses.Add(1)
	at := c.now()
	e, err := f.stat(key)
	if backend.Retryable(err) || c.ctx.Err() != nil {
		return err
	}
	if err == nil && e.Kind == Missing && s.Kind == File {
		return f.probe(name)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if e.Kind < s.Kind { // a folder with no marker, or an object that may not be read
		e, at = s.Entry, s.at
		e.Described = true
	}
	e.Markers |= s.Markers
	f.record(e, at)
	return nil
}

// describeAhead reads the attributes of the entries after name in parallel, once
// they are being asked for in order. f.mu is held.
func (f *Folder) describeAhead(name string) {
	for _, l := range append([]*listing{f.whole}, f.runs...) {
		p := l.pageOf(name)
		if p == nil {
			continue
		}
		switch i, found := p.index(name); {
		case !found:
			continue
		case i > 0 && f.newest(p.entries[i-1].Name).Described:
			f.attrs.window = min(8*max(f.attrs.window, 1), maxDescribedAhead)
			f.queueAttrs(p.entries[i+1:])
		case i == 0 && f.cache.inStatSpell():
			f.attrs.window = max(f.attrs.window, describeParallelism)
			f.queueAttrs(p.entries[1:])
		}
		return
	}
}

func (c *Cache) inStatSpell() bool {
	last := instant(c.attrs.lastAhead.Load())
	return last != 0 && c.now()-last < statSpell
}

func (f *Folder) queueAttrs(entries []Entry) {
	c := f.cache
	c.attrs.lastAhead.Store(int64(c.now()))
	var names []string
	for _, e := range entries[:min(len(entries), f.attrs.window)] {
		if !e.Described && !f.attrs.queued[e.Name] && !f.singles[e.Name].Described {
			if f.attrs.queued == nil {
				f.attrs.queued = map[string]bool{}
			}
			f.attrs.queued[e.Name] = true
			names = append(names, e.Name)
		}
	}
	if len(names) == 0 {
		return
	}
	go func() {
		for _, name := range names {
			c.attrs.slots <- struct{}{}
			go func() {
				// A failure is met again, and reported, by the lookup that needs the answer.
				_ = c.share(c.ctx, "describe "+f.prefix+name, func() error { return f.readAttrs(name) })
				<-c.attrs.slots
				f.mu.Lock()
				defer f.mu.Unlock()
				delete(f.attrs.queued, name)
			}()
		}
	}()
}
