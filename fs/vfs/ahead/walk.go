package ahead

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/objmount/objmount/cache"
)

const (
	maxWalks = 8
	// A walk is this many related listings, no further apart than a program would leave.
	confirmingListings = 3
	maxWalkGap         = time.Second

	// The window is of requests for folders that the walk has yet to reach.
	firstWalkWindow = 16
	maxWalkWindow   = 128
	// One request may list many folders. Those far ahead would expire unused.
	walkHorizon     = 1500 * time.Millisecond
	maxFoldersAhead = 2048
	// maxGuesses is how many folders are listed beside a part of the tree that the walk has never left.
	maxGuesses = 8

	// Small sibling subtrees are listed a row at a time, by a deep page of about rowKeys.
	rowKeys = 500
	minRow  = 4
)

// walks follows the programs that are going through trees.
type walks struct {
	lister *lister
	top    string
	active []*walk // the latest first
}

// walk is taken to go depth first, in order of name, until it shows otherwise.
type walk struct {
	root, at string
	visits   int
	pace     pace
	visited  recent
	pending  map[string]bool // listed ahead, and not reached
	rows     []row           // in flight
	noRows   atomic.Bool     // one failed, as when the store ignores start keys

	turn      int  // the least depth of a folder in which it went from one subfolder to another
	deepest   int  // of the folders visited
	capped    bool // it passes over the subfolders of the deepest
	unordered bool // it has gone back to an earlier name

	replanAt, news int // the visits and the lister's news that call for a new plan
}

// row is a range of the subfolders of one folder.
type row struct{ prefix, first, last string }

func (r row) id() string { return r.prefix + r.first + "/" }

func (ws *walks) forget() { ws.active = nil }

func (ws *walks) listed(prefix string, now time.Time) {
	i := slices.IndexFunc(ws.active, func(w *walk) bool { return w.leadsTo(prefix, ws.top, now) })
	var w *walk
	if i < 0 {
		w = &walk{root: prefix, at: prefix, pending: map[string]bool{}, turn: noTurn}
		ws.active = ws.active[:min(len(ws.active), maxWalks-1)]
	} else {
		w = ws.active[i]
		ws.active = slices.Delete(ws.active, i, i+1)
	}
	ws.active = slices.Insert(ws.active, 0, w)
	w.visit(ws.lister.cache, prefix, now)
}

const noTurn = 1 << 30

func (w *walk) confirmed() bool { return w.visits >= confirmingListings }

func (w *walk) leadsTo(prefix, top string, now time.Time) bool {
	gap := now.Sub(w.pace.last)
	switch {
	case prefix == w.at:
		return gap <= maxWalkGap
	case prefix == top, gap > forgetAfter, gap > maxWalkGap && (!w.confirmed() || w.visited.has(prefix)):
		return false
	case strings.HasPrefix(prefix, w.root):
		// Only a folder that the walk has seen a parent of, or a sibling.
		above := parent(prefix)
		return prefix != w.root && (above == w.root || w.visited.has(above) || strings.HasPrefix(w.at, above))
	}
	return w.root != top && parent(prefix) == parent(w.root) && gap <= maxWalkGap
}

func (w *walk) visit(c *cache.Cache, prefix string, now time.Time) {
	if w.visited.has(prefix) {
		return
	}
	if !strings.HasPrefix(prefix, w.root) { // as in "du a b": the pair proves little about c
		w.root, w.visits, w.replanAt = parent(prefix), 1, 0
	}
	if !strings.HasPrefix(prefix, w.at) {
		fork := ancestor(prefix, w.at)
		w.turn = min(w.turn, depth(fork))
		w.unordered = w.unordered || depth(prefix) == depth(fork)+1 && branch(prefix, fork) < branch(w.at, fork)
		if names, _ := c.Folder(w.at).Subfolders(); len(names) > 0 && depth(w.at) == w.deepest {
			w.capped = true
		}
	}
	if depth(prefix) > w.deepest {
		w.deepest, w.capped = depth(prefix), false
	}
	if _, fresh := c.Folder(prefix).Subfolders(); !fresh {
		w.replanAt = 0
	}
	w.at = prefix
	w.visits++
	w.pace.step(now)
	w.visited.add(prefix)
	delete(w.pending, prefix)
}

// branch is the name of the subfolder of fork that leads to prefix.
func branch(prefix, fork string) string {
	name, _, _ := strings.Cut(prefix[len(fork):], "/")
	return name
}

func (ws *walks) plan() {
	for _, w := range ws.active {
		if w.confirmed() && (w.visits >= w.replanAt || w.news != ws.lister.news) && time.Since(w.pace.last) <= maxWalkGap {
			w.plan(ws.lister)
		}
	}
}

// survey is one look at the folders that lie ahead of a walk.
type survey struct {
	*walk
	lister  *lister
	folders int // that may still be looked at
	seen    int
}

func (w *walk) plan(l *lister) {
	s := survey{walk: w, lister: l, folders: min(max(w.pace.within(walkHorizon), 4), maxFoldersAhead)}
	w.rows = slices.DeleteFunc(w.rows, func(r row) bool { return !l.inFlight[r.id()] })
	if names, fresh := l.cache.Folder(w.at).Subfolders(); fresh {
		s.enterAll(w.at, names)
	} else {
		l.list(w.at, false) // joins the walker's own request, to hear when it ends
	}
	guesses := maxGuesses
	for below := w.at; below != w.root && s.open(); below = parent(below) {
		prefix, name := cache.Split(below)
		names, _ := l.cache.Folder(prefix).Subfolders()
		i, found := slices.BinarySearch(names, name)
		earlier, later := names[:i], names[i:]
		if found {
			later = later[1:]
		}
		if depth(prefix) < w.turn {
			for _, name := range later[:min(len(later), guesses)] {
				s.request(prefix + name + "/")
				guesses--
			}
			continue
		}
		for i := len(earlier) - 1; w.unordered && i >= max(0, len(earlier)-maxFoldersAhead) && s.open(); i-- {
			if sibling := prefix + earlier[i] + "/"; !w.visited.has(sibling) {
				s.enter(sibling)
			}
		}
		if len(earlier) > 0 {
			s.requestRows(prefix, earlier[len(earlier)-1], later)
		}
		s.enterAll(prefix, later)
	}
	w.replanAt, w.news = w.visits+1+s.seen/16, l.news
}

// open reports whether the survey may go on. Folders that the walk passed over
// stay pending, so it stops for good once they are a tenth of its own requests.
func (s *survey) open() bool {
	return s.seen < s.folders && len(s.pending) < min(firstWalkWindow+s.visits, maxWalkWindow)+s.visits/10
}

// requestRows lists subfolders several at a time, if the one called sample was small.
func (s *survey) requestRows(prefix, sample string, names []string) {
	if len(names) < minRow || s.capped || s.noRows.Load() {
		return
	}
	entries, small := s.lister.cache.Folder(prefix + sample + "/").Weigh(rowKeys / minRow)
	if !small {
		return
	}
	keys := entries + 1 // with its marker
	reach := min(s.folders-s.seen, 16*s.visits)
	if len(names) > reach { // or those beyond would be listed one by one
		s.folders = s.seen + reach
	}
	for beyond := len(names) - reach; len(names) >= minRow && len(names) > beyond && s.open(); {
		r := row{prefix: prefix, first: names[0]}
		if _, fresh := s.lister.cache.Folder(r.id()).Subfolders(); fresh || s.isAsked(r.id()) {
			names = names[1:]
			continue
		}
		n := min(rowKeys/keys, len(names), reach)
		r.last, names = names[n-1], names[n:]
		noRows := &s.noRows
		if !s.lister.start(r.id(), func(f *cache.Folder, ctx context.Context) error {
			worked, err := f.ListRowAhead(ctx, 2*n*keys)
			noRows.CompareAndSwap(false, !worked)
			return err
		}) {
			return
		}
		s.pending[r.id()], s.rows = true, append(s.rows, r)
	}
}

func (s *survey) isAsked(prefix string) bool {
	above, name := cache.Split(prefix)
	return s.pending[prefix] || s.visited.has(prefix) ||
		slices.ContainsFunc(s.rows, func(r row) bool { return r.prefix == above && r.first <= name && name <= r.last })
}

func (s *survey) enterAll(prefix string, names []string) {
	if s.capped && depth(prefix) >= s.deepest {
		return
	}
	for _, name := range names {
		if !s.open() {
			return
		}
		s.enter(prefix + name + "/")
	}
}

func (s *survey) enter(prefix string) { s.enterAll(prefix, s.request(prefix)) }

// request returns the folder's subfolders if they are known, and else asks for them.
func (s *survey) request(prefix string) []string {
	s.seen++
	names, fresh := s.lister.cache.Folder(prefix).Subfolders()
	if fresh || s.visited.has(prefix) {
		return names
	}
	if !s.isAsked(prefix) && s.open() && s.lister.list(prefix, !s.capped || depth(prefix) < s.deepest-1) {
		s.pending[prefix] = true
	}
	return nil
}
