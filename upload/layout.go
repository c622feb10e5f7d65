package upload

import "github.com/tidwall/btree"

// source holds bytes of a file: a *spool, an *origin, or a *transfer for parts
// that only an unfinished upload still has. A nil source is zeros.
type source interface{ isSource() }

func (*spool) isSource()    {}
func (*origin) isSource()   {}
func (*transfer) isSource() {}

// extent says that bytes [off, off+n) of a file are those of src from off+shift.
type extent struct {
	off, n int64
	src    source
	shift  int64
}

func (e extent) end() int64 { return e.off + e.n }

// clip returns the part of e within [from, to), which overlaps it.
func (e extent) clip(from, to int64) extent {
	from, to = max(from, e.off), min(to, e.end())
	e.off, e.n = from, to-from
	return e
}

// aligned reports whether e and o would hold the same bytes at the same offset.
func (e extent) aligned(o extent) bool { return e.src == o.src && e.shift == o.shift }

// layout is a file's content: extents that cover [0, size) with no gap, and of
// which no two neighbours are aligned.
type layout struct {
	size    int64
	extents *btree.Map[int64, extent]
}

func newLayout() *layout { return &layout{extents: new(btree.Map[int64, extent])} }

// clone takes constant time.
func (l *layout) clone() *layout { return &layout{l.size, l.extents.Copy()} }

func (l *layout) all() []extent { return l.extents.Values() }

// at returns the extent that holds off, which is below size.
func (l *layout) at(off int64) (found extent) {
	l.extents.Descend(off, func(_ int64, e extent) bool {
		found = e
		return false
	})
	return found
}

// overlapping returns the whole extents that hold any of [from, to).
func (l *layout) overlapping(from, to int64) (found []extent) {
	if from >= min(to, l.size) {
		return nil
	}
	l.extents.Ascend(l.at(from).off, func(_ int64, e extent) bool {
		found = append(found, e)
		return e.end() < to
	})
	return found
}

// slice returns the extents of exactly [from, to), up to size.
func (l *layout) slice(from, to int64) []extent {
	found := l.overlapping(from, to)
	for i, e := range found {
		found[i] = e.clip(from, to)
	}
	return found
}

// set overwrites a range, filling any gap before it with zeros.
func (l *layout) set(e extent) {
	if e.n == 0 {
		return
	}
	if e.off > l.size {
		l.resize(e.off)
	}
	from, to := e.off, e.end()
	for _, old := range l.overlapping(max(from-1, 0), to+1) {
		l.extents.Delete(old.off)
		if old.aligned(e) {
			start := min(e.off, old.off)
			e.off, e.n = start, max(e.end(), old.end())-start
			continue
		}
		if old.off < from {
			l.extents.Set(old.off, old.clip(0, from))
		}
		if old.end() > to {
			l.extents.Set(to, old.clip(to, old.end()))
		}
	}
	l.extents.Set(e.off, e)
	l.size = max(l.size, to)
}

func (l *layout) resize(size int64) {
	if size > l.size {
		l.set(extent{off: l.size, n: size - l.size})
		return
	}
	for _, old := range l.overlapping(size, l.size) {
		l.extents.Delete(old.off)
		if old.off < size {
			l.extents.Set(old.off, old.clip(0, size))
		}
	}
	l.size = size
}

// rebase points at o all the bytes that l shares with stored, which is what o holds.
func (l *layout) rebase(stored []extent, o *origin) {
	for _, was := range stored {
		for _, e := range l.slice(was.off, was.end()) {
			if e.aligned(was) {
				l.set(extent{off: e.off, n: e.n, src: o})
			}
		}
	}
}

// whole returns the object that l is an exact copy of, or nil.
func (l *layout) whole() *origin {
	if l.extents.Len() == 1 && l.at(0).wholeObject() {
		return l.at(0).src.(*origin)
	}
	return nil
}

func (e extent) wholeObject() bool {
	o, ok := e.src.(*origin)
	return ok && e.off+e.shift == 0 && e.n == o.object.Size
}

// spooled counts the bytes on local disk.
func (l *layout) spooled() (n int64) {
	for _, e := range l.extents.Scan {
		if _, ok := e.src.(*spool); ok {
			n += e.n
		}
	}
	return n
}
