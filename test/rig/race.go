package main

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// longRun is the time past which a run waits on the network so much that one is enough.
	longRun = 5 * time.Second
	// longOwnRun is less, since a run among other mounters can only be to objmount's disadvantage.
	longOwnRun = 3 * time.Second
	// leastCutoff is the time that every peer gets, however far behind.
	leastCutoff = 3 * time.Second
)

// race runs one workload on several mounters, and checks every run against the
// same workload on a local folder.
type race struct {
	settings
	workload workload
	want     reference
	scratch  string
	mounters []mounter

	mu   sync.Mutex
	done map[string][]result // by mounter
}

// race returns each mounter's median run, or its failure if any run failed.
func (s settings) race(w workload, mounters []mounter) (medians []result, err error) {
	r := &race{settings: s, workload: w, mounters: mounters, done: map[string][]result{}}
	r.limit = max(r.limit, w.limit)
	if r.scratch, err = os.MkdirTemp("", "rig"); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(r.scratch) }()
	if r.want, err = w.reference(r.scratch); err != nil {
		return nil, err
	}

	if w.waits && !s.full && len(mounters) > 1 {
		r.round(mounters, true)
		again := r.worthRepeating()
		for _, m := range again {
			delete(r.done, m.name)
		}
		r.round(again, false)
	} else {
		r.round(mounters, false)
	}
	for range s.runs - 1 {
		r.round(r.worthRepeating(), false)
	}

	for _, m := range mounters {
		runs := r.done[m.name]
		median := runs[len(runs)-1]
		if median.finished() {
			slices.SortFunc(runs, func(a, b result) int { return cmp.Compare(a.Stored, b.Stored) })
			median = runs[len(runs)/2]
		}
		median.Runs = len(runs)
		medians = append(medians, median)
	}
	return medians, nil
}

// round runs each mounter once, in turn or all together.
func (r *race) round(mounters []mounter, together bool) {
	trials := make([]*trial, len(mounters))
	var all sync.WaitGroup
	if together || r.workload.warms && !r.full { // warming is not timed, and mostly sleeps
		for i, m := range mounters {
			all.Go(func() { trials[i] = r.prepare(m) })
		}
		all.Wait()
	}
	for i, m := range mounters {
		run := func() {
			result := trials[i].run(together)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.done[m.name] = append(r.done[m.name], result)
		}
		if together {
			all.Go(run)
			continue
		}
		runtime.GC()
		if trials[i] == nil {
			trials[i] = r.prepare(m)
		}
		run()
		trials[i] = nil
	}
	all.Wait()
}

// bestPeer is the shortest time of any peer so far, or the limit. The caller holds mu.
func (r *race) bestPeer() time.Duration {
	best := r.limit
	for name, runs := range r.done {
		for _, run := range runs {
			if !ours(name) && run.finished() {
				best = min(best, run.Stored)
			}
		}
	}
	return best
}

// cutoff is how long a run of that mounter may take. A peer is stopped once it is
// well behind both the best peer and objmount.
func (r *race) cutoff(name string) time.Duration {
	if ours(name) || r.full {
		return r.limit
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	cutoff := max(leastCutoff, r.bestPeer()*3/2)
	for _, m := range r.mounters {
		if !ours(m.name) {
			continue
		}
		runs := r.done[m.name]
		if len(runs) == 0 {
			return r.limit
		}
		cutoff = max(cutoff, 2*runs[0].Stored)
	}
	return min(cutoff, r.limit)
}

// worthRepeating picks the quick runs of objmount, and of the peers near the best.
func (r *race) worthRepeating() []mounter {
	r.mu.Lock()
	defer r.mu.Unlock()
	near := r.bestPeer()*3/2 + 300*time.Millisecond
	return slices.DeleteFunc(slices.Clone(r.mounters), func(m mounter) bool {
		runs := r.done[m.name]
		most := min(longRun, near)
		if ours(m.name) {
			most = longRun
			if runs[0].Together {
				most = longOwnRun
			}
		}
		return !runs[len(runs)-1].finished() || !r.full && runs[0].Stored > most
	})
}
