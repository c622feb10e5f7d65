package cache

import (
	"maps"
	"sync"
	"time"

	"github.com/objmount/objmount/backend"
)

// Folder is what is known of one folder.
type Folder struct {
	cache  *Cache
	prefix string

	// mu guards all below, and the folder's listings. It is never held across a request.
	mu       sync.Mutex
	whole    *listing   // the last one that ran from the first name to the last
	runs     []*listing // newer ones that are unfinished, or began in the middle
	singles  map[string]single
	sweepAt  int     // how many singles there may be before old ones are dropped
	voids    int     // see maxVoids
	floor    instant // facts older than this are void
	retained struct {
		at      instant
		entries int
	}
	marker single // the folder's own, as its own listing shows it
	misses missHistory
	attrs  folderAttrs
}

// single is a fact about one name.
type single struct {
	Entry
	at     instant
	voided instant // the name is said to have changed then
}

// Fact is an answer about a name, which may be that it is Missing.
type Fact struct {
	Entry
	// Valid is how much longer it holds; zero or less once it has expired.
	Valid time.Duration
}

// Prefix is what the keys in the folder start with.
func (f *Folder) Prefix() string { return f.prefix }

// Object returns e's object, Complete if that is known without a request.
func (f *Folder) Object(e Entry) backend.Object { return f.cache.object(f.prefix, e) }

func (c *Cache) object(prefix string, e Entry) backend.Object {
	key := e.Key(prefix)
	if o, at := c.complete.get(key); o.Version == e.Version && at >= c.horizon() && pack(o.Meta) == e.Meta {
		return o
	}
	o := backend.Object{Key: key, Version: e.Version, Size: e.Size, Modified: e.Modified()}
	if e.Meta != "" {
		o.Meta = e.Meta.Map()
	}
	return o
}

// horizon is the date of the oldest fact that a call starting now may use.
func (c *Cache) horizon() instant {
	return max(c.now()-instant(c.ttl.Load()), instant(c.floor.Load()))
}

func (f *Folder) horizon() instant { return max(f.cache.horizon(), f.floor) }

// newest returns the latest fact about name, however old; its date is zero if there is none.
func (f *Folder) newest(name string) single {
	best := f.singles[name]
	consider := func(l *listing) {
		if p := l.pageOf(name); p != nil && p.at > best.at {
			best.Entry, best.at = p.find(name), p.at
		}
	}
	consider(f.whole)
	for _, l := range f.runs {
		consider(l)
	}
	return best
}

func (f *Folder) fact(s single) Fact {
	if s.at < max(s.voided, f.floor, instant(f.cache.floor.Load())) {
		return Fact{Entry: s.Entry}
	}
	return Fact{s.Entry, s.at + instant(f.cache.ttl.Load()) - time.Since(f.cache.epoch)}
}

// Peek returns the latest fact about name, however old, with no request. ready
// is false if there is none, or if the entry's attributes have yet to be fetched.
func (f *Folder) Peek(name string) (fact Fact, ready bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.newest(name)
	return f.fact(s), s.at != 0 && !f.mayLackAttrs(s.Entry)
}

// record notes a fact about one name, unless a newer one is known.
func (f *Folder) record(e Entry, at instant) {
	old := f.newest(e.Name)
	if old.at > at {
		// A newer listing knows the name, but perhaps not its metadata.
		if old.Described || !e.Described || old.Kind != e.Kind || e.Kind == File && old.Version != e.Version {
			return
		}
		at = old.at
	}
	f.number(&e, old.Entry)
	f.setSingle(single{e, at, old.voided})
}

func (f *Folder) number(e *Entry, old Entry) {
	if e.Kind == Missing {
		return
	}
	if e.succeed(old); e.Ino == 0 {
		e.Ino = f.cache.NextIno()
	}
}

func (f *Folder) setSingle(s single) {
	if f.singles == nil {
		f.singles = map[string]single{}
	}
	f.singles[s.Name] = s
	if len(f.singles) > max(f.sweepAt, 4096) {
		// The margin outlasts callers that are still waiting with an older horizon.
		f.dropSingles(f.cache.now() - instant(f.cache.ttl.Load()) - time.Minute)
		f.sweepAt = 2 * len(f.singles)
	}
	f.retain()
}

func (f *Folder) dropSingles(before instant) {
	maps.DeleteFunc(f.singles, func(_ string, s single) bool { return max(s.at, s.voided) < before })
	if len(f.singles) == 0 {
		f.singles = nil
	}
}

// retain renews the folder's stay in the cache, and reports its size now and then.
func (f *Folder) retain() {
	entries := 2*len(f.singles) + f.whole.size()
	for _, l := range f.runs {
		entries += l.size()
	}
	if now := f.cache.now(); f.retained.at == 0 || now-f.retained.at > time.Second || entries > 2*f.retained.entries+64 {
		f.retained.at, f.retained.entries = now, entries
		f.cache.retain(f, entries)
	}
}

// completeObjects keeps the last few objects whose every property is known, so
// that a chmod or rename just after a write needs no request to learn them.
type completeObjects struct {
	mu         sync.Mutex
	young, old map[string]datedObject
}

type datedObject struct {
	backend.Object
	at instant
}

func (c *completeObjects) put(o backend.Object, at instant) {
	if !o.Complete {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.young == nil || len(c.young) >= 512 {
		c.young, c.old = map[string]datedObject{}, c.young
	}
	if c.young[o.Key].at < at {
		c.young[o.Key] = datedObject{o, at}
	}
}

func (c *completeObjects) get(key string) (backend.Object, instant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, ok := c.young[key]
	if !ok {
		found = c.old[key]
	}
	return found.Object, found.at
}
