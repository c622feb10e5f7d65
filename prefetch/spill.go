package prefetch

import (
	"slices"
	"time"
)

const (
	maxDiskWriters = 2
	// A download that has waited this long for the disk is not cached, so that a
	// slow disk does not set the speed of a first read.
	maxDiskWait = 500 * time.Millisecond
)

// onDisk reports whether the disk cache has all of s.
func (o *object) onDisk(s span) bool {
	return o.usesDisk() && o.e.disk.Has(o.diskKey, s.off, s.len())
}

// loadFromDisk fills pieces from both ends of f while the disk cache has them,
// and returns those between, which one request can get.
func (f *fetch) loadFromDisk() []*piece {
	missing := f.pieces
	for len(missing) > 0 && f.load(missing[0]) {
		missing = missing[1:]
	}
	for len(missing) > 1 && f.load(missing[len(missing)-1]) {
		missing = missing[:len(missing)-1]
	}
	return missing
}

// load reports whether p needs no download.
func (f *fetch) load(p *piece) bool {
	o, e := f.o, f.o.e
	if !o.onDisk(p.span) {
		return false
	}
	buf := f.borrow(p)
	if buf == nil {
		return true
	}
	if !e.disk.Read(o.diskKey, buf, p.off) {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stats.DiskHits += p.len()
	p.filled, p.fromDisk = p.len(), true
	p.notify()
	f.release(p)
	return true
}

// saveToDisk caches the pieces that f downloaded and still holds, and lets them go.
func (f *fetch) saveToDisk() {
	e := f.o.e
	e.mu.Lock()
	held := slices.DeleteFunc(slices.Clone(f.pieces), func(p *piece) bool { return !p.fetching })
	e.mu.Unlock()
	if len(held) == 0 {
		return
	}
	select {
	case e.diskSlots <- struct{}{}:
		var run [][]byte
		off := held[0].off
		for i, p := range held {
			run = append(run, p.buf)
			if i+1 == len(held) {
				e.disk.Write(f.o.diskKey, off, run)
			} else if next := held[i+1]; next.off != p.end {
				e.disk.Write(f.o.diskKey, off, run)
				run, off = nil, next.off
			}
		}
		<-e.diskSlots
	case <-time.After(maxDiskWait):
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range held {
		f.release(p)
	}
}
