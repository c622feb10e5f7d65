package ahead

import (
	"slices"
	"time"
)

const (
	maxRuns = 16
	// confirmingFiles in order make a run, while guesses have been good.
	confirmingFiles = 3
	// maxStride is the most workers that may share a list, each taking every nth file.
	maxStride = 64
	// While a long run goes as foreseen, its other orders are tested only now and then.
	recheckEvery = 16

	// A wasted file takes this many useful ones to pay for.
	wasteCost = 10
	// Each debtPerFile of unpaid waste asks one more file of a run before it is believed.
	debtPerFile = 4 * wasteCost
	maxDebt     = 16 * debtPerFile
)

// files follows the programs that are reading one file after another.
type files struct {
	Options
	lister *lister
	tree   tree

	runs     []*run // the latest first
	guesses  map[string]*guess
	open     map[string]*guess // files being read, foreseen or not
	debt     int
	previous struct {
		key    string
		stride int // from the file before it
	}
}

// guess is a file that a run is expected to take, or has taken.
type guess struct {
	key    string
	run    *run
	bytes  int64  // fetched for it
	cancel func() // harmless once the file has been opened

	parked  time.Time // when it left its run's queue
	skipped bool      // the run took a later file first
}

func newFiles(o Options, l *lister) *files {
	f := &files{Options: o, lister: l}
	f.forget()
	return f
}

func (f *files) forget() {
	for _, set := range []map[string]*guess{f.guesses, f.open} {
		for _, g := range set {
			g.cancel()
		}
	}
	*f = files{
		Options: f.Options, lister: f.lister, tree: tree{cache: f.Cache},
		guesses: map[string]*guess{}, open: map[string]*guess{},
	}
}

func (f *files) opened(key string, now time.Time) {
	if key == f.previous.key {
		return
	}
	f.tree.round++
	g := f.guesses[key]
	if g != nil {
		f.hit(g)
	} else {
		g = &guess{key: key, run: f.runFor(key), cancel: func() {}}
	}
	r := g.run
	r.length++
	r.pace.step(now)
	r.taken.add(key)
	r.moved = true
	f.previous.key = key
	f.promote(r)

	if earlier := f.open[key]; earlier != nil {
		f.release(earlier)
	}
	if len(f.open) < backlog { // an open that fails is never closed
		f.open[key] = g
		r.reading++
	}
}

func (f *files) closed(key string, size, read int64) {
	if g := f.open[key]; g != nil {
		g.run.appetite.learn(size, read)
		f.release(g)
	}
}

func (f *files) release(g *guess) {
	g.cancel()
	g.run.reading--
	delete(f.open, g.key)
}

// hit moves a run on to a file that was foreseen.
func (f *files) hit(g *guess) {
	r := g.run
	delete(f.guesses, g.key)
	r.bytes -= g.bytes
	f.previous.stride = 0
	if g.skipped {
		r.missed--
		f.debt -= wasteCost
	}
	f.debt = max(0, f.debt-1)
	orders, i := r.orders, slices.Index(r.queue, g)
	if i != 0 || r.length < recheckEvery || r.length%recheckEvery == 0 {
		orders = f.fitting(r, g.key)
	}
	if i < 0 {
		delete(r.parked, g)
	} else {
		passed := r.queue[:i]
		r.queue = r.queue[i+1:]
		for _, other := range passed {
			if r.park(other); len(orders) == 0 && other.bytes > 0 {
				f.miss(other)
			}
		}
	}
	if i >= 0 || len(orders) > 0 {
		r.moveTo(g.key, orders, i == 0)
	}
}

func (f *files) miss(g *guess) {
	g.skipped = true
	g.run.missed++
	f.debt = min(f.debt+wasteCost, maxDebt)
}

// fitting returns those of r's orders in which key comes next.
func (f *files) fitting(r *run, key string) []order {
	return slices.DeleteFunc(slices.Clone(r.orders), func(o order) bool { return !f.tree.follows(r.at, key, o, r.stride) })
}

// runFor returns the run that an unforeseen file continues or begins, moved on to it.
func (f *files) runFor(key string) *run {
	stride := f.previous.stride
	f.previous.stride = 0
	for _, r := range f.runs {
		if orders := f.fitting(r, key); len(orders) > 0 {
			r.moveTo(key, orders, false)
			return r
		}
	}
	r := newRun(key)
	if len(f.runs) == 0 {
		return r
	}
	latest := f.runs[0]
	if latest.exhausted && key > latest.at {
		// It may be the same program, in a folder that nobody has listed.
		r.root = ancestor(latest.root, key)
	}
	for _, o := range r.orders {
		if n := f.tree.distance(f.previous.key, key, o, maxStride); n > 1 {
			if f.previous.stride = n; n == stride {
				r.stride, r.length = n, 1
				r.orders = slices.DeleteFunc(r.orders, func(o order) bool { return !f.tree.follows(f.previous.key, key, o, n) })
			}
			break
		}
	}
	return r
}

// promote makes r the latest run, and ends the one that has been still for longest.
func (f *files) promote(r *run) {
	if i := slices.Index(f.runs, r); i >= 0 {
		f.runs = slices.Delete(f.runs, i, i+1)
	} else if len(f.runs) == maxRuns {
		f.end(f.runs[maxRuns-1])
		f.runs = f.runs[:maxRuns-1]
	}
	f.runs = slices.Insert(f.runs, 0, r)
}

func (f *files) end(r *run) {
	r.parkAll()
	f.dropParked(r, 0)
}

// dropParked gives up the files that left r's queue at least that long ago.
func (f *files) dropParked(r *run, age time.Duration) {
	for g := range r.parked {
		if time.Since(g.parked) >= age {
			if !g.skipped && g.bytes > 0 {
				f.miss(g)
			}
			g.cancel()
			r.bytes -= g.bytes
			delete(r.parked, g)
			delete(f.guesses, g.key)
		}
	}
}
