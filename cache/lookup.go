package cache

import (
	"context"
	"errors"
	"sync"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
)

const (
	missesBeforeListing = 2 // in a folder of unknown size
	risingMisses        = 4 // in order, before a huge folder is listed from there
	awaitedPages        = 4 // a lookup waits for a listing no longer than this
)

// missHistory is the lookups that the cache could not answer, within one TTL.
type missHistory struct {
	since  instant
	count  int
	rising int
	last   string
	denied bool // the credentials may read but not list
}

func (m *missHistory) add(name string, now, horizon instant) {
	if m.since < horizon {
		m.since, m.count = now, 0
	}
	if m.count++; name > m.last {
		m.rising++
	} else {
		m.rising = 0
	}
	m.last = name
}

// Lookup returns a fact about name that is no older than the TTL.
func (f *Folder) Lookup(ctx context.Context, name string) (Fact, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.newest(name)
	horizon := max(f.horizon(), s.voided)
	if s.at >= horizon {
		f.cache.hits.Add(1)
	} else {
		if err := f.fetch(ctx, name, horizon); err != nil {
			return Fact{}, err
		}
		s = f.newest(name)
	}
	for _, l := range f.runs {
		if l.after != "" && l.pageOf(name) != nil {
			l.reached(l.position(name))
		}
	}
	if f.mayLackAttrs(s.Entry) {
		if err := f.describe(ctx, s.Entry); err != nil {
			return Fact{}, err
		}
		s = f.newest(name)
	}
	return f.fact(s), nil
}

// Refresh is Lookup that asks the bucket whatever is cached.
func (f *Folder) Refresh(ctx context.Context, name string) (Fact, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.probeSince(ctx, name, f.cache.now())
	return f.fact(f.newest(name)), err
}

// fetch learns about name by the cheapest way. f.mu is released meanwhile.
func (f *Folder) fetch(ctx context.Context, name string, horizon instant) error {
	f.misses.add(name, f.cache.now(), f.cache.horizon())
	if l := f.listingFor(name, horizon); l != nil {
		for waited := 0; waited < awaitedPages && !l.ended && l.pageOf(name) == nil; waited++ {
			err := f.await(ctx, l)
			if f.misses.denied = errors.Is(err, backend.ErrDenied); err != nil && !f.misses.denied {
				return err
			}
			if f.whole == nil && l.after == "" && len(l.readers) == 0 {
				break // the folder may be huge
			}
		}
	}
	return f.probeSince(ctx, name, horizon)
}

// listingFor returns a listing that is worth waiting for, starting one if the
// misses so far would have paid for it, or nil if name is best asked about alone.
func (f *Folder) listingFor(name string, horizon instant) *listing {
	huge := f.whole != nil && len(f.whole.pages) > awaitedPages
	for _, l := range f.runs {
		fresh := l.began >= horizon || len(l.pages) > 0 && l.pages[len(l.pages)-1].at >= horizon
		coming := fresh && !l.ended && name > l.after && l.pageOf(name) == nil
		if coming && (len(l.pages) == 0 && !huge || f.misses.rising >= risingMisses && l.after != "") {
			return l
		}
		huge = huge || f.whole == nil && len(l.pages) > 0
	}
	switch {
	case f.misses.denied, f.singles[name].voided >= horizon:
		return nil
	case huge && f.misses.rising >= risingMisses && !f.cache.unsorted():
		return f.list(justBefore(name))
	case f.whole != nil && f.misses.count >= len(f.whole.pages) && f.current(horizon) == nil:
		l := f.list("")
		if l.want(2 * len(f.whole.pages)); !huge {
			return l
		}
	case f.whole == nil && !huge && f.misses.count >= missesBeforeListing && !f.cache.unsorted():
		return f.list("")
	}
	return nil
}

// justBefore returns a name that sorts a little ahead of name.
func justBefore(name string) string {
	runes := []rune(name)
	return string(runes[:len(runes)-1])
}

// probeSince asks about name alone, until a fact about it is no older than horizon.
func (f *Folder) probeSince(ctx context.Context, name string, horizon instant) error {
	for f.newest(name).at < horizon {
		if err := f.shareUnlocked(ctx, "probe "+f.prefix+name, func() error { return f.probe(name) }); err != nil {
			return err
		}
	}
	return nil
}

func (f *Folder) shareUnlocked(ctx context.Context, name string, fetch func() error) error {
	f.mu.Unlock()
	defer f.mu.Lock()
	return f.cache.share(ctx, name, fetch)
}

// probe finds out what one name is in one round trip, however large the folder.
func (f *Folder) probe(name string) error {
	c, key := f.cache, f.prefix+name
	c.misses.Add(1)
	f.mu.Lock()
	wasFile := f.newest(name).Kind == File
	f.mu.Unlock()

	at := c.now()
	var found [3]Entry
	var errs [3]error
	stat := func() { found[0], errs[0] = f.stat(key) }
	var group sync.WaitGroup
	if wasFile { // it most likely still is, which one cheap request can confirm
		stat()
	} else {
		group.Go(stat)
	}
	if !wasFile || errs[0] == nil && found[0].Kind != File {
		group.Go(func() { found[1], errs[1] = f.probeFolder(name) })
		group.Go(func() { found[2], errs[2] = f.stat(key + posix.HadoopSuffix) })
	}
	group.Wait()

	e := Entry{Name: name}
	for _, other := range found {
		if other.Name == name {
			e, _ = merge(e, other)
		}
	}
	// Narrow credentials may answer only one of the questions, which is enough if it finds something.
	for i, err := range errs {
		refused := errors.Is(err, backend.ErrDenied) || errors.Is(err, backend.ErrInvalid)
		if err != nil && (!refused || e.Kind == Missing && i < 2 && errs[1] != nil) {
			return err
		}
	}
	if e.Kind == Missing && errors.Is(errs[0], backend.ErrDenied) {
		var err error
		if e, err = f.listOne(name); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.record(e, at)
	f.noteAttrs(e)
	return nil
}

// stat describes one object, which may be Missing.
func (f *Folder) stat(key string) (Entry, error) { return f.cache.stat(f.prefix, key) }

func (c *Cache) stat(prefix, key string) (Entry, error) {
	at := c.now()
	o, err := c.bucket.Stat(c.ctx, key)
	if errors.Is(err, backend.ErrNotFound) {
		return Entry{}, nil
	} else if err != nil {
		return Entry{}, err
	}
	c.complete.put(o, at)
	return EntryOf(prefix, o, true), nil
}

// firstUnder returns the first page that is not empty of a listing of one key.
func (c *Cache) firstUnder(prefix string) (backend.Page, error) {
	q := backend.Query{Prefix: prefix, Shallow: true, Limit: 1}
	for {
		page, err := c.bucket.List(c.ctx, q)
		if q.Token = page.Next; err != nil || page.Next == "" || len(page.Objects)+len(page.Prefixes) > 0 {
			return page, err
		}
	}
}

func (f *Folder) probeFolder(name string) (Entry, error) {
	c, prefix := f.cache, f.prefix+name+"/"
	page, err := c.firstUnder(prefix)
	switch {
	case err != nil || len(page.Objects)+len(page.Prefixes) == 0:
		return Entry{}, err
	case len(page.Objects) == 0 || page.Objects[0].Key != prefix:
		return Entry{Name: name, Kind: Subfolder, Described: !c.unsorted()}, nil
	}
	return EntryOf(f.prefix, page.Objects[0], c.traits.ListsMetadata), nil
}

// listOne finds a file for credentials that may list it but not read it.
func (f *Folder) listOne(name string) (Entry, error) {
	page, err := f.cache.firstUnder(f.prefix + name)
	if err != nil || len(page.Objects) == 0 || page.Objects[0].Key != f.prefix+name {
		return Entry{Name: name}, err
	}
	return EntryOf(f.prefix, page.Objects[0], true), nil
}

// unsorted is asked each time, since a store may learn it only from a listing that is not empty.
func (c *Cache) unsorted() bool { return c.bucket.Traits().ListsUnsorted }
