package ahead

import (
	"time"

	"github.com/objmount/objmount/cache"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// The window is of files fetched and not yet opened.
	firstWindow  = 8
	windowGrowth = 4 // for each file that comes in order
	maxWindow    = 256
	maxBytes     = 160 * mib
	// horizon is how far ahead in time files are fetched, which covers a slow request.
	horizon = 750 * time.Millisecond
	// A program slower than maxGap gains nothing that it would notice.
	maxGap = 5 * time.Second
	// parkedFor lets parallel readers take files a little out of order.
	parkedFor = 2 * time.Second

	maxHead     = 8 * mib // of one file; the engine goes on from there once it is open
	unknownHead = 1 * mib
	maxScouted  = 16 // folders listed past the first one that is not at hand
)

// run is a series of files that one program, or a team, takes in order.
type run struct {
	orders []order // that fit so far; the first is believed
	stride int
	root   string // holds every file so far, and bounds the guesses
	at     string // the file furthest on
	length int
	missed int // files fetched and passed over
	taken  recent

	pace     pace
	appetite appetite
	reading  int // files open now

	queue  []*guess        // what comes after at
	parked map[*guess]bool // fetched, but no longer expected next
	bytes  int64           // of both
	listed recent          // folders asked for

	believed  bool
	exhausted bool // the queue reaches the end of root
	moved     bool // since the last plan
	news      int  // the lister's, at the last plan
}

func newRun(key string) *run {
	return &run{orders: allOrders(), stride: 1, root: parent(key), at: key, parked: map[*guess]bool{}}
}

// moveTo takes key as r's position. orders are those that led there, if any did.
func (r *run) moveTo(key string, orders []order, wasNext bool) {
	if len(orders) > 0 {
		if orders[0] != r.orders[0] || !wasNext {
			r.parkAll()
		}
		r.orders = orders
	}
	r.at, r.root = key, ancestor(r.root, key)
}

func (r *run) park(g *guess) {
	g.parked, r.parked[g] = time.Now(), true
}

func (r *run) parkAll() {
	for _, g := range r.queue {
		r.park(g)
	}
	r.queue = nil
}

// window closes while more than a tenth of the files were fetched in vain.
func (r *run) window() int {
	// Parallel readers overtake each other, and come back for what they passed.
	missed := max(0, r.missed-4*max(0, r.reading-2))
	earned := firstWindow + windowGrowth*(r.length-confirmingFiles-wasteCost*missed)
	return min(earned, maxWindow, 1+r.pace.within(horizon))
}

// appetite is how much of each file a program reads, or 0 before it has shown.
type appetite int64

func (a *appetite) learn(size, read int64) {
	switch {
	case read == 0: // perhaps the kernel had the pages
	case read < size-size/8:
		if *a == maxHead {
			*a = 0
		}
		*a = min(max(*a, appetite(read)), maxHead)
	case size > int64(*a):
		*a = maxHead
	}
}

func (a appetite) of(size int64) int64 {
	if a == 0 {
		return min(size, unknownHead)
	}
	return min(size, int64(a))
}

func (f *files) plan() {
	f.tree.round++
	for _, r := range f.runs {
		if time.Since(r.pace.last) > forgetAfter {
			f.end(r)
		} else if r.moved || r.news != f.lister.news {
			r.moved, r.news = false, f.lister.news
			r.believed = r.believed || r.length >= confirmingFiles+f.debt/debtPerFile
			if f.dropParked(r, parkedFor); r.believed && r.pace.gap <= maxGap {
				f.extend(r)
			}
		}
	}
}

// extend fills r's window.
func (f *files) extend(r *run) {
	from, window := r.at, r.window()
	if len(r.queue) >= window-window/8 {
		return
	}
	if len(r.queue) > 0 {
		from = r.queue[len(r.queue)-1].key
	}
	r.exhausted = false
	files, unlisted := 0, 0
	for next := range f.tree.after(from, r.orders[0], r.root) {
		switch {
		case next.name == "":
			f.list(r, next.prefix, r.orders[0].descent != oneLevel)
			unlisted++
		case unlisted > 0:
			files++
		default:
			if files++; files%r.stride == 0 && !f.enqueue(r, next) {
				return
			}
		}
		if len(r.queue) >= window || unlisted > min(window/4, maxScouted) || files > 2*window*r.stride {
			return
		}
	}
	r.exhausted = unlisted == 0
}

// list asks once, so that a folder which cannot be listed is not asked for at every file.
func (f *files) list(r *run, prefix string, deep bool) {
	if !r.listed.has(prefix) && f.lister.list(prefix, deep) {
		r.listed.add(prefix)
	}
}

// enqueue reports whether there was room for the file.
func (f *files) enqueue(r *run, file stop) bool {
	key := file.prefix + file.name
	g := f.guesses[key]
	switch {
	case g != nil && r.parked[g]:
		delete(r.parked, g)
	case g != nil, f.open[key] != nil, r.taken.has(key):
		return true
	default:
		g = &guess{key: key, run: r, cancel: func() {}}
		if !f.fetch(g, file) {
			return false
		}
		f.guesses[key] = g
	}
	r.queue = append(r.queue, g)
	return true
}

func (f *files) fetch(g *guess, file stop) (ok bool) {
	r, folder := g.run, f.Cache.Folder(file.prefix)
	fact, _ := folder.Peek(file.name)
	if fact.Valid <= 0 && file.prefix != parent(r.at) {
		f.list(r, file.prefix, false) // or the open would wait for it
	}
	if fact.Kind != cache.File || f.Served(g.key, fact.Version) {
		return true
	}
	n := r.appetite.of(fact.Size)
	if r.bytes+n > maxBytes {
		return false
	}
	if g.cancel, ok = f.Engine.Expect(f.Backend, folder.Object(fact.Entry), n); ok {
		g.bytes = n
		r.bytes += n
	}
	return ok
}
