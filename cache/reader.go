package cache

import (
	"context"
	"io"
	"maps"
	"math"
	"slices"
)

// maxVoided is how many changed names are asked about one by one, rather than by listing again.
const maxVoided = 8

// Reader is one pass over a folder, in order of name but for recent additions.
type Reader struct {
	folder  *Folder
	listing *listing
	page    int             // the next one
	rest    []Entry         // of the page before
	newer   map[string]bool // names with facts newer than the listing
	tail    bool            // rest holds the names that the listing lacks
}

// Read starts a pass that entries stream through as their pages arrive.
func (f *Folder) Read() *Reader {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := &Reader{folder: f, listing: f.current(f.horizon())}
	if r.listing != nil {
		voided := 0
		for name, s := range f.singles {
			if max(s.at, s.voided) >= r.listing.began {
				if r.newer == nil {
					r.newer = map[string]bool{}
				}
				r.newer[name] = true
				if s.voided > max(s.at, r.listing.began) {
					voided++
				}
			}
		}
		if voided > maxVoided {
			r.listing, r.newer = nil, nil
		}
	}
	if r.listing == nil {
		r.listing = f.list("")
	} else {
		f.cache.hits.Add(1)
	}
	r.listing.readers = append(r.listing.readers, r)
	return r
}

// Next returns io.EOF after the last entry.
func (r *Reader) Next(ctx context.Context) (Entry, error) {
	for {
		for len(r.rest) == 0 {
			if err := r.turnPage(ctx); err != nil {
				return Entry{}, err
			}
		}
		e := r.rest[0]
		if r.newer[e.Name] {
			var err error
			if e, err = r.folder.latest(ctx, e.Name); err != nil {
				return Entry{}, err
			}
			delete(r.newer, r.rest[0].Name)
		}
		if r.rest = r.rest[1:]; e.Kind != Missing {
			return e, nil
		}
	}
}

// latest returns the newest fact about name, asking only if it is said to have changed.
func (f *Folder) latest(ctx context.Context, name string) (Entry, error) {
	f.mu.Lock()
	s, floor := f.newest(name), f.floor
	f.mu.Unlock()
	if s.at > max(s.voided, floor) {
		return s.Entry, nil
	}
	fact, err := f.Lookup(ctx, name)
	return fact.Entry, err
}

func (r *Reader) turnPage(ctx context.Context) error {
	f, l := r.folder, r.listing
	f.mu.Lock()
	defer f.mu.Unlock()
	for r.page == len(l.pages) && !l.ended {
		if err := f.await(ctx, l); err != nil {
			return err
		}
	}
	switch {
	case r.page < len(l.pages):
		// Settling this now lets Peek answer for the page's entries.
		if err := f.settleAttrs(ctx, l.pages[r.page].entries); err != nil {
			return err
		}
		r.rest = l.pages[r.page].entries
		r.page++
		l.reached(r.page)
		f.retain()
	case l.err != nil:
		return l.err
	case r.tail:
		return io.EOF
	default:
		r.tail, r.rest = true, nil // the old slice ends in a page that other readers share
		for _, name := range slices.Sorted(maps.Keys(r.newer)) {
			r.rest = append(r.rest, Entry{Name: name})
		}
	}
	return nil
}

// Ready reports whether Next has no page to wait for.
func (r *Reader) Ready() bool {
	if len(r.rest) > 0 {
		return true
	}
	r.folder.mu.Lock()
	defer r.folder.mu.Unlock()
	return r.page < len(r.listing.pages) || r.listing.ended
}

// Hides reports whether the pages so far had keys that cannot be shown.
func (r *Reader) Hides() bool {
	r.folder.mu.Lock()
	defer r.folder.mu.Unlock()
	return r.listing.hides
}

// Close lets an unfinished listing stop.
func (r *Reader) Close() {
	r.folder.mu.Lock()
	defer r.folder.mu.Unlock()
	r.listing.readers = slices.DeleteFunc(r.listing.readers, func(other *Reader) bool { return other == r })
}

// Warm fetches the folder's first page, unless it is at hand.
func (f *Folder) Warm(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := f.current(f.horizon())
	if l == nil {
		l = f.list("")
	}
	if len(l.pages) == 0 {
		if err := f.await(ctx, l); err != nil {
			return err
		}
	}
	return f.settleAttrs(ctx, l.pages[0].entries)
}

// Knows reports whether a fresh fact shows an entry that match accepts. It looks
// from both ends, where a removal in either order leaves the survivors.
func (f *Folder) Knows(match func(Entry) bool) bool { return f.knowsAmong(math.MaxInt, match) }

// knowsAmong gives up after that many names.
func (f *Folder) knowsAmong(names int, match func(Entry) bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	horizon := f.horizon()
	holds := func(name string) bool {
		s := f.newest(name)
		names--
		return s.Kind != Missing && s.at >= max(horizon, s.voided) && match(s.Entry)
	}
	for _, l := range append([]*listing{f.whole}, f.runs...) {
		if l == nil || len(l.pages) == 0 || l.pages[len(l.pages)-1].at < horizon {
			continue
		}
		for i := range (len(l.pages) + 1) / 2 {
			front, back := l.pages[i].entries, l.pages[len(l.pages)-1-i].entries
			for j := range max(len(front), len(back)) {
				if j < len(back) && holds(back[len(back)-1-j].Name) || j < len(front) && holds(front[j].Name) {
					return true
				} else if names <= 0 {
					return false
				}
			}
		}
	}
	for name := range f.singles {
		if holds(name) {
			return true
		} else if names <= 0 {
			return false
		}
	}
	return false
}
