package cache

import (
	"context"
	"slices"
	"sort"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/scan"
)

const (
	maxRuns = 4
	// maxPagesAhead bounds how far a listing runs ahead of its users: a page
	// fetched too early has expired by the time they reach it.
	maxPagesAhead = 8
	// maxExpiredEntries is the most that one folder keeps past their TTL.
	maxExpiredEntries = 250_000
	// abandonAfter is how long an unfinished listing waits for someone to want more.
	abandonAfter = 2 * time.Second
)

// listing is one pass over a folder, which grows as pages arrive.
type listing struct {
	after      string // names up to this one are not covered
	began      instant
	pages      []page
	shed       int // pages at the start whose entries are gone
	entries    int
	subfolders []string
	unsettled  []Entry // that a key on the next page may yet change
	hides      bool    // keys that cannot be shown

	wanted  int // pages
	readers []*Reader
	ended   bool // by its last page, by err, or for want of users
	err     error
	grown   chan struct{} // closed and replaced at each page, and at the end
	demand  chan struct{}
}

func (l *listing) size() int {
	if l == nil {
		return 0
	}
	return l.entries
}

func (l *listing) finished() bool { return len(l.pages) > 0 && l.pages[len(l.pages)-1].last }

// position is the index of the page that has name, or would have it.
func (l *listing) position(name string) int {
	return sort.Search(len(l.pages), func(i int) bool { return l.pages[i].reaches(name) })
}

func (l *listing) pageOf(name string) *page {
	if l == nil || l.after != "" && name <= l.after {
		return nil
	}
	if i := l.position(name); i >= l.shed && i < len(l.pages) {
		return &l.pages[i]
	}
	return nil
}

// want asks for at least that many pages.
func (l *listing) want(pages int) {
	if pages > l.wanted && !l.ended {
		l.wanted = pages
		select {
		case l.demand <- struct{}{}:
		default:
		}
	}
}

// reached notes that a user has come to page i, and runs further ahead the further they come.
func (l *listing) reached(i int) { l.want(i + 1 + min(2*i, maxPagesAhead)) }

// list starts a listing of the names after the given one. f.mu is held.
func (f *Folder) list(after string) *listing {
	l := &listing{after: after, began: f.cache.now(), wanted: 1, grown: make(chan struct{}), demand: make(chan struct{}, 1)}
	f.runs = append(f.runs[max(0, len(f.runs)-maxRuns+1):len(f.runs):len(f.runs)], l)
	f.cache.misses.Add(1)
	go f.run(l)
	return l
}

func (f *Folder) run(l *listing) {
	c := f.cache
	q := backend.Query{Prefix: f.prefix, Shallow: true}
	if l.after != "" {
		q.After = f.prefix + l.after
	}
	for listed, err := range scan.Pages(c.ctx, c.bucket, q) {
		f.mu.Lock()
		if l.err = err; err == nil {
			at := l.began
			if len(l.pages) > 0 {
				at = max(at, listed.Asked.Sub(c.epoch))
			}
			f.addPage(l, listed, at)
		}
		more := f.publish(l)
		f.mu.Unlock()
		if !more || !f.awaitDemand(l) {
			return
		}
	}
}

// publish wakes those who wait for l, and reports whether it has more to come.
func (f *Folder) publish(l *listing) bool {
	l.ended = l.err != nil || l.finished()
	f.shed()
	if l.finished() && l.after == "" && l.shed == 0 && (f.whole == nil || f.whole.began < l.began) {
		f.whole = l
		f.runs = slices.DeleteFunc(slices.Clone(f.runs), func(run *listing) bool { return run == l || run.ended && run.began < l.began })
		f.dropSingles(l.began)
	}
	f.retain()
	if l.grown != nil {
		close(l.grown)
		l.grown = make(chan struct{})
	}
	return !l.ended
}

// shed frees the expired pages of an immense folder that every reader has passed.
// Such a folder takes longer than the TTL to list, and would be held several times over.
func (f *Folder) shed() {
	held := f.whole.size()
	for _, l := range f.runs {
		held += l.size()
	}
	if held <= maxExpiredEntries {
		return
	}
	horizon := f.horizon()
	if f.whole.size() > maxExpiredEntries && f.whole.began < horizon {
		f.runs, f.whole = append([]*listing{f.whole}, f.runs...), nil
	}
	for _, l := range f.runs {
		passed := len(l.pages) - 1
		for _, r := range l.readers {
			passed = min(passed, r.page)
		}
		for ; l.shed < passed && l.pages[l.shed].at < horizon; l.shed++ {
			l.entries -= len(l.pages[l.shed].entries)
			l.pages[l.shed].entries = nil
		}
	}
}

func (f *Folder) awaitDemand(l *listing) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(l.pages) >= l.wanted && !l.ended {
		f.mu.Unlock()
		idle := false
		select {
		case <-l.demand:
		case <-time.After(abandonAfter):
			idle = true
		case <-f.cache.ctx.Done():
			f.mu.Lock()
			l.err = context.Canceled
			return f.publish(l)
		}
		f.mu.Lock()
		l.ended = idle && len(l.readers) == 0 && len(l.pages) >= l.wanted
	}
	return !l.ended
}

// await waits for l's next page, releasing f.mu meanwhile.
func (f *Folder) await(ctx context.Context, l *listing) error {
	l.want(len(l.pages) + 1)
	grown := l.grown
	f.mu.Unlock()
	select {
	case <-grown:
		f.mu.Lock()
		return l.err
	case <-ctx.Done():
		f.mu.Lock()
		return ctx.Err()
	}
}

// current returns a listing of the whole folder that is fresh, finished or not, or nil.
func (f *Folder) current(horizon instant) *listing {
	if f.whole != nil && f.whole.began >= horizon {
		return f.whole
	}
	for _, l := range slices.Backward(f.runs) {
		if l.after == "" && !l.ended && l.began >= horizon {
			return l
		}
	}
	return nil
}
