package prefetch

import (
	"slices"
	"time"
)

const (
	maxCursors = 64
	// maxSkip is a gap that costs less to download than to spend a request on.
	maxSkip = 256 * kib
	// maxLag is how far behind its cursor a late read may land.
	maxLag = 1 * mib

	// Evidence for a direction, and how much of it opens a window.
	weak, fair, convincing = 1, 2, 4
)

// cursor is a run of reads that touch each other. Reads that arrive out of order
// start cursors of their own, which merge when the gap is read.
type cursor struct {
	span     // read so far
	lastRead time.Time
	// served says that a read has returned. Until then more reads prove nothing:
	// the kernel splits one large read, or one page fault, into many.
	served            bool
	forward, backward int // evidence since the last turn
	retired           bool

	usual    int64 // the length of the run before, where this one may end too
	window   int64 // how far ahead to fetch, memory permitting
	claim    int64 // see budget.claim
	planned  span  // from the last read to the farthest request
	foreseen span  // covers the later runs of its stride
	passed   int64 // pieces before this, going forward, have been dropped
}

// follow learns from a read, and fetches ahead of it. stalled says that its
// bytes have not all arrived.
func (o *object) follow(read span, now time.Time, stalled bool) *cursor {
	if o.firstRead.empty() {
		o.firstRead = read
	}
	o.lastRead = now
	o.bytesRead += read.len()

	c, newStart := o.track(read)
	c.lastRead, o.latest = now, c
	if newStart && c.backward == 0 {
		o.followStride(c)
	}
	switch {
	case c.forward >= convincing:
		o.dropPassed(c, read)
		o.planForward(c, stalled)
	case c.backward >= convincing:
		o.planBackward(c, stalled)
	}
	return c
}

// track returns the cursor that now holds read, and whether its start is new.
func (o *object) track(read span) (c *cursor, newStart bool) {
	var before, after *cursor // end where read starts, and start where it ends
	for _, c := range o.cursors {
		switch {
		case c.retired:
		case read.off < c.off && read.end >= c.off:
			after = longer(after, c)
		case read.off >= max(c.off, c.end-maxLag) && read.off <= c.end+o.skipAllowed(c):
			before = longer(before, c)
		}
	}
	if c = longer(after, before); c == nil {
		return o.addCursor(read), true
	}
	run := c.hull(read)
	if before != nil && after != nil {
		run = run.hull(before.span).hull(after.span)
		if c == before {
			o.removeCursor(after)
		} else {
			o.removeCursor(before)
		}
	}
	switch {
	case !c.served:
	case run.off < c.off:
		c.forward, c.backward = 0, c.backward+fair
	case read.off > c.end:
		c.forward, c.backward = c.forward+weak, 0
	case run.end <= c.end:
	case c != o.latest && read.len() < minWindow: // random reads meet by chance
		c.forward, c.backward = c.forward+fair, 0
	default:
		c.forward, c.backward = c.forward+convincing, 0
	}
	newStart = run.off < c.off
	c.span, c.planned = run, c.planned.hull(read)
	return c, newStart
}

// longer returns the longer cursor, or a if they are equal. Either may be nil.
func longer(a, b *cursor) *cursor {
	if a == nil || b != nil && b.len() > a.len() {
		return b
	}
	return a
}

// skipAllowed keeps random reads from joining old cursors by chance.
func (o *object) skipAllowed(c *cursor) int64 {
	if c == o.latest || c.forward >= convincing {
		return maxSkip
	}
	return 0
}

func (o *object) addCursor(read span) *cursor {
	c := &cursor{span: read, planned: read, foreseen: read, passed: read.off}
	if len(o.cursors) > 0 && read.off > 0 {
		c.usual = o.cursors[len(o.cursors)-1].len()
	}
	if len(o.cursors) == maxCursors {
		o.removeCursor(slices.MinFunc(o.cursors, func(a, b *cursor) int { return a.lastRead.Compare(b.lastRead) }))
	}
	o.cursors = append(o.cursors, c)
	return c
}

func (o *object) removeCursor(c *cursor) {
	o.retire(c)
	o.cursors = slices.DeleteFunc(o.cursors, func(d *cursor) bool { return d == c })
}

// retire closes c's window for good. It remains as history.
func (o *object) retire(c *cursor) {
	c.retired = true
	o.e.claim(c, 0)
}

// replan makes every cursor look again at what it had requested.
func (o *object) replan() {
	for _, c := range o.cursors {
		c.planned = c.planned.within(c.span)
	}
}
