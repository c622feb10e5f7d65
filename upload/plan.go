package upload

import "errors"

// copyFactor is how many parts' worth of bytes one server-side copy takes.
const copyFactor = 4

// errReplan says that an upload's parts cannot make the file, but other parts could.
var errReplan = errors.New("the upload must start again with other parts")

// minCopy is the least that is worth copying server-side as a part.
func (s *Store) minCopy() int64 { return max(s.traits.MinPartSize, s.partSize/4) }

// copyable reports whether the store can make a part of e, or of its start.
func (s *Store) copyable(e extent) bool {
	_, stored := e.src.(*origin)
	return stored && e.n >= s.minCopy() && (s.traits.CopiesRanges || e.wholeObject() && e.n <= s.traits.MaxCopySize)
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// firstPartSize returns the size of an upload's early parts, for a file of at least size bytes.
func (s *Store) firstPartSize(size int64) int64 {
	if !s.traits.EqualParts {
		return s.partSize
	}
	return s.partSize * max(1, ceilDiv(size, s.partSize*int64(s.traits.MaxParts)))
}

// usualSize returns the size of a part of written bytes. It doubles with each
// tenth of the store's part numbers, since the file's size is not known ahead.
func (t *transfer) usualSize(number int) int64 {
	traits := t.s.traits
	if traits.EqualParts {
		return t.partSize
	}
	return min(t.partSize<<((number-1)/max(traits.MaxParts/10, 1)), traits.MaxPartSize)
}

// end is where the planned parts stop.
func (t *transfer) end() int64 {
	if len(t.parts) == 0 {
		return 0
	}
	return t.parts[len(t.parts)-1].end()
}

// nextSize returns the size of the part after the planned ones, which may reach past the file's end.
// It has at most written bytes, unless it is copied or part numbers are short.
func (t *transfer) nextSize(written int64) int64 {
	s, off, number := t.s, t.end(), len(t.parts)+1
	size := t.usualSize(number)
	if s.traits.EqualParts {
		return size
	}
	if left := int64(s.traits.MaxParts - number + 1); t.content.size-off > size*left {
		return min(ceilDiv(t.content.size-off, left*t.partSize)*t.partSize, s.traits.MaxPartSize)
	}
	if number > s.traits.MaxParts/2 || t.upload.Sequential {
		return size
	}
	if written = min(written, size); !t.copies {
		return written
	}
	for _, e := range t.content.overlapping(off, off+written) {
		start := off
		if e.off > off {
			start = max(e.off, off+s.traits.MinPartSize)
		}
		if start >= e.end() || !s.copyable(e.clip(start, e.end())) {
			continue
		}
		if start > off {
			return start - off // stop where copying can begin
		}
		n, most := e.end()-off, min(copyFactor*size, s.traits.MaxCopySize)
		if !s.traits.CopiesRanges || n < most+s.minCopy() && n <= s.traits.MaxCopySize {
			return n
		}
		return most
	}
	return written
}

// tailSize shares what is left of a closed file among the requests that could
// start now, since a program is waiting and each request is only so fast.
func (t *transfer) tailSize() int64 {
	s := t.s
	idle := max(1, min(partsPerFile-t.active, parallelParts-s.activeParts))
	share := ceilDiv(t.content.size-t.end(), int64(idle))
	return max(ceilDiv(share, s.chunk())*s.chunk(), s.minCopy())
}

func (t *transfer) addPart(size int64) {
	t.parts = append(t.parts, &part{number: len(t.parts) + 1, off: t.end(), size: size})
}

// planAhead adds the parts that end at or before limit, while the file is being written.
func (t *transfer) planAhead(limit int64) {
	for len(t.parts) < t.s.traits.MaxParts-1 {
		size := t.nextSize(t.s.traits.MaxPartSize)
		if t.end()+size > limit {
			return
		}
		t.addPart(size)
	}
}

// planRest makes the parts cover exactly the sealed content. None is both busy and stale.
func (t *transfer) planRest() error {
	for n := len(t.parts); n > 0 && !t.parts[n-1].busy && !t.parts[n-1].stored; n-- {
		t.parts = t.parts[:n-1]
	}
	for tail := t.tailSize(); t.end() < t.content.size; {
		if len(t.parts) == t.s.traits.MaxParts {
			return errReplan
		}
		t.addPart(min(t.nextSize(tail), t.content.size-t.end()))
	}
	return nil
}
