package prefetch

import "slices"

const (
	maxColumns     = 8  // strides that take turns, like the columns of a table
	maxStrideDepth = 32 // runs fetched ahead in one stride
)

// stride is a series of evenly spaced runs.
type stride struct {
	runs   []*cursor // newest first
	jitter int64     // the most by which two steps differ
}

func abs(n int64) int64 { return max(n, -n) }

// strideEndingAt returns the series among every columns-th cursor up to index i.
func (o *object) strideEndingAt(i, columns int) (s stride, ok bool) {
	// Among many interleavings, three runs line up by chance too often.
	needed := min(columns+2, 4)
	if i < (needed-1)*columns {
		return s, false
	}
	c, previous := o.cursors[i], o.cursors[i-columns]
	step, tolerance := c.off-previous.off, max(pageSize, previous.len()/8)
	if abs(step) <= previous.len() {
		return s, false
	}
	for j := i - 2*columns; j >= 0 && o.cursors[j].served; j -= columns {
		deviation := abs(o.cursors[j+columns].off - o.cursors[j].off - step)
		if deviation > tolerance {
			break
		}
		if s.runs == nil {
			s.runs = []*cursor{c, previous}
		}
		s.runs, s.jitter = append(s.runs, o.cursors[j]), max(s.jitter, deviation)
	}
	return s, len(s.runs) >= needed
}

// length is that of a run to come.
func (s stride) length() int64 { return max(s.runs[1].len(), s.runs[2].len()) }

// predict returns the nth run from now, with a margin where the steps are uneven.
func (s stride) predict(n int64) span {
	newest, steps := s.runs[0], int64(len(s.runs)-1)
	off := newest.off + n*(newest.off-s.runs[steps].off)/steps
	margin := s.jitter * (2 + n/steps)
	return span{(off - margin) / pageSize * pageSize, off + s.length() + margin}
}

// followStride fetches the runs that come after c, if it continues a stride.
func (o *object) followStride(c *cursor) {
	i := slices.Index(o.cursors, c)
	for columns := 1; columns <= maxColumns; columns++ {
		if s, ok := o.strideEndingAt(i, columns); ok {
			o.planStride(s)
			return
		}
	}
}

func (o *object) planStride(s stride) {
	c, done := s.runs[0], s.runs[2]
	c.usual = s.length()
	o.e.claim(s.runs[1], 0)
	s.runs[1].foreseen = span{}
	o.dropIf(done.span, func(*piece) bool { return true }) // its margins

	depth := int64(min(2*len(s.runs)-2, maxStrideDepth))
	share := o.e.claim(c, depth*s.length())
	for n, lead := int64(1), int64(0); n <= depth && lead+s.length() <= share; n++ {
		run := s.predict(n).within(o.whole())
		if run.empty() {
			return
		}
		if !o.wasRequested(run) && !o.speculate(run, lead) {
			return
		}
		lead += run.len()
		c.foreseen = c.foreseen.hull(run)
	}
}

// wasRequested looks at the middle of run only, so that a slightly better
// prediction does not cost more requests for slivers.
func (o *object) wasRequested(run span) bool {
	middle := span{run.off + run.len()/2, run.end}.first(1)
	return len(o.overlapping(middle)) > 0 ||
		slices.ContainsFunc(o.cursors, func(c *cursor) bool { return c.overlaps(middle) })
}
