package scan

import (
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
)

// keyRange is the names past after, up to and including through.
type keyRange struct {
	after, through string // an empty through is no end
	guessed        bool   // after is a split point

	token     string
	waiting   bool // for an answer
	exhausted bool // the store, or the query, has no more
	err       error

	pages   []backend.Page // not yet yielded; the last may run past through
	fetched int
	first   string // name on its first page
	last    string // name on its latest page
	start   string // name on which its latest page began

	// fake-gcs-server puts all remaining folders on every page. Those of the
	// latest page are kept to drop repeats, and the early ones until their turn.
	folders map[folder]bool
	early   []string

	estimate
}

type folder struct {
	name   string
	marker bool
}

func (r *keyRange) holds(name string) bool {
	return name > r.after && (r.through == "" || name <= r.through)
}

func (r *keyRange) finished() bool { return r.exhausted || r.through != "" && r.last >= r.through }

func (r *keyRange) idle() bool { return !r.waiting && r.err == nil && !r.finished() }

// add takes the store's next page, and returns it as it was kept.
func (r *keyRange) add(page backend.Page, q backend.Query) backend.Page {
	r.token, page.Next = page.Next, ""
	if q.Shallow {
		page = r.tidyFolders(page, r.token != "" && len(page.Objects) >= q.Limit)
	}
	if first, last := span(page); first != "" {
		r.start, r.last = first, last
		if r.first == "" {
			r.first = first
		}
	}
	r.exhausted = r.token == "" || q.Before != "" && r.last >= q.Before
	r.fetched++
	r.pages = append(r.pages, page)
	return page
}

// tidyFolders drops repeated folders. If objects alone fill the page, prefixes past them are early.
func (r *keyRange) tidyFolders(page backend.Page, filled bool) backend.Page {
	before := r.folders
	r.folders = map[folder]bool{}
	repeated := func(f folder) bool {
		r.folders[f] = true
		return before[f]
	}
	page.Objects = slices.DeleteFunc(page.Objects, func(o backend.Object) bool {
		return strings.HasSuffix(o.Key, "/") && repeated(folder{o.Key, true})
	})
	page.Prefixes = slices.DeleteFunc(page.Prefixes, func(p string) bool { return repeated(folder{p, false}) })
	if len(r.early) > 0 {
		page.Prefixes, r.early = append(r.early, page.Prefixes...), nil
		slices.Sort(page.Prefixes)
	}
	if filled && len(page.Objects) > 0 {
		due, _ := slices.BinarySearch(page.Prefixes, page.Objects[len(page.Objects)-1].Key+"\x00")
		page.Prefixes, r.early = page.Prefixes[:due:due], page.Prefixes[due:]
	}
	return page
}

// span returns the first and last name on a page, or nothing for an empty one.
func span(page backend.Page) (first, last string) {
	var ends []string
	if n := len(page.Objects); n > 0 {
		ends = append(ends, page.Objects[0].Key, page.Objects[n-1].Key)
	}
	if n := len(page.Prefixes); n > 0 {
		ends = append(ends, page.Prefixes[0], page.Prefixes[n-1])
	}
	if len(ends) == 0 {
		return "", ""
	}
	return slices.Min(ends), slices.Max(ends)
}

// without filters a page in place.
func without(page backend.Page, unwanted func(name string) bool) backend.Page {
	page.Objects = slices.DeleteFunc(page.Objects, func(o backend.Object) bool { return unwanted(o.Key) })
	page.Prefixes = slices.DeleteFunc(page.Prefixes, unwanted)
	return page
}
