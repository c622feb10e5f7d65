package ahead

import (
	"iter"
	"path"
	"slices"
	"time"

	"github.com/objmount/objmount/cache"
)

const (
	maxViews = 1024
	// maxSorted bounds the folders that are sorted in any order but their listing's.
	maxSorted = 250_000
	// viewLife, for each of its entries, keeps a huge folder from being sorted at every page.
	viewLife = 5 * time.Microsecond
	// maxPassed is how many entries a search passes over before it gives up.
	maxPassed = 512
)

// tree goes through the listings at hand, however old, in any order. It sends no request.
type tree struct {
	cache *cache.Cache
	views map[string]*view
	round int // views are compared with the cache once in each
}

// view is one listing of a folder.
type view struct {
	folder  *cache.Folder
	id      cache.SnapshotID
	whole   bool
	round   int
	made    time.Time
	entries []*cache.Entry // without empty files
	sorted  map[order][]*cache.Entry
}

// view returns a listing that has name, or a whole one for no name, or nil.
func (t *tree) view(prefix, name string) *view {
	v := t.views[prefix]
	if v != nil && (v.whole || name != "") && (v.round == t.round || time.Since(v.made) < time.Duration(len(v.entries))*viewLife) {
		return v
	}
	folder := t.cache.Folder(prefix)
	snapshot, ok := folder.Around(name)
	if !ok {
		return nil
	}
	if v == nil || v.id != snapshot.ID {
		v = &view{folder: folder, id: snapshot.ID, whole: snapshot.Whole, made: time.Now(), sorted: map[order][]*cache.Entry{}}
		for _, page := range snapshot.Pages {
			for i := range page {
				if e := &page[i]; e.Kind == cache.Subfolder || e.Size > 0 {
					v.entries = append(v.entries, e)
				}
			}
		}
		if t.views == nil || len(t.views) >= maxViews {
			t.views = map[string]*view{}
		}
		t.views[prefix] = v
	}
	v.round = t.round
	return v
}

func (v *view) in(o order) []*cache.Entry {
	if o.oneExtension = false; o.descent == oneLevel {
		o.descent = inPlace
	}
	entries, known := v.sorted[o]
	if known {
		return entries
	}
	if slices.IsSortedFunc(v.entries, o.compare) {
		entries = v.entries
	} else if len(v.entries) <= maxSorted || o.collation == byBytes {
		entries = slices.SortedFunc(slices.Values(v.entries), o.compare)
	}
	v.sorted[o] = entries
	return entries
}

// past returns the entries that come after the one given.
func (v *view) past(o order, name string, kind cache.Kind) []*cache.Entry {
	entries := v.in(o)
	i, found := slices.BinarySearchFunc(entries, &cache.Entry{Name: name, Kind: kind}, o.compare)
	if found {
		i++
	}
	return entries[i:]
}

// stop is a file, or with no name a folder whose listing is not at hand.
type stop struct{ prefix, name string }

// after yields what comes after the file at key, as far as the end of root.
func (t *tree) after(key string, o order, root string) iter.Seq[stop] {
	return func(yield func(stop) bool) {
		s := search{tree: t, order: o, extension: path.Ext(key), depth: depth(key), yield: yield}
		for below, kind := key, cache.File; len(below) > len(root); kind = cache.Subfolder {
			prefix, name := cache.Split(below)
			v := t.view(prefix, name)
			if v == nil {
				yield(stop{prefix: prefix})
				return
			}
			if !s.through(prefix, v.past(o, name, kind)) || !v.whole {
				return
			}
			below = prefix
		}
	}
}

type search struct {
	*tree
	order
	extension string
	depth     int
	yield     func(stop) bool
	passed    int
}

// through reports whether the search goes on after these entries of a folder.
func (s *search) through(prefix string, entries []*cache.Entry) bool {
	atLevel := depth(prefix) == s.depth
	for _, e := range entries {
		more := true
		switch s.passed++; {
		case s.passed > maxPassed:
			return false
		case e.Kind == cache.Subfolder && (s.descent != oneLevel || !atLevel):
			below := prefix + e.Name + "/"
			if v := s.view(below, ""); v != nil {
				more = s.through(below, v.in(s.order))
			} else {
				more = s.yield(stop{prefix: below})
			}
		case e.Kind == cache.File && (s.descent != oneLevel || atLevel) && (!s.oneExtension || path.Ext(e.Name) == s.extension):
			s.passed, more = 0, s.yield(stop{prefix, e.Name})
		}
		if !more {
			return false
		}
	}
	return true
}

// follows reports whether key is the file that comes that many after previous.
func (t *tree) follows(previous, key string, o order, stride int) bool {
	return t.distance(previous, key, o, stride) == stride
}

// distance is how many files key comes after previous, or 0 if it is not within limit.
func (t *tree) distance(previous, key string, o order, limit int) int {
	if !o.alike(previous, key) {
		return 0
	}
	prefix, name := cache.Split(key)
	n := 0
	for next := range t.after(previous, o, ancestor(previous, key)) {
		if n++; next == (stop{prefix, name}) {
			return n
		}
		if next.name == "" || n == limit {
			break
		}
	}
	return 0
}
