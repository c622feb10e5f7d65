package prefetch

const (
	minWindow = 64 * kib
	// maxReorder is how far the kernel's concurrent reads may be out of order.
	maxReorder = 16 * mib
)

// windowFor is how far ahead to fetch for a run of that length. A run from the
// start of an object is the likeliest to go on.
func windowFor(length int64, fromStart bool) int64 {
	switch {
	case fromStart && length >= 512*kib:
		return 16 * length
	case length >= 2*mib:
		return 4 * length
	}
	return max(minWindow, length)
}

// resize sets c's window. Past two blocks it grows only while its reader has to wait.
func (o *object) resize(c *cursor, window int64, stalled bool) {
	if !stalled {
		window = min(window, max(c.window, 2*o.e.blockSize, windowFor(o.headStart, true)))
	}
	c.window = window
}

// nextRequest is the size of the request that starts lead bytes into a window
// and has room bytes left to fetch, or 0 if it should wait until more fits.
func (o *object) nextRequest(lead, window, room int64) int64 {
	size := min(o.e.requestSize(lead), max(window/2/pageSize, 1)*pageSize, room)
	if lead+size > window {
		return 0
	}
	return size
}

func (o *object) planForward(c *cursor, stalled bool) {
	length, stop := c.len(), o.nextRun(c)
	switch {
	case c.off == 0:
		length += o.headStart
	case length <= c.usual:
		stop = min(stop, c.off+c.usual)
	default:
		length -= c.usual
	}
	c.planned = span{c.end, max(c.end, c.planned.end)}
	if c.end >= stop {
		o.e.claim(c, 0)
		return
	}
	o.resize(c, windowFor(length, c.off == 0), stalled)
	window := o.e.claim(c, min(c.window, stop-c.end+o.e.blockSize))
	for {
		lead := c.planned.len()
		size := o.nextRequest(lead, window, stop-c.planned.end)
		if size <= 0 || !o.speculate(span{c.planned.end, c.planned.end + size}, lead) {
			return
		}
		c.planned.end += size
	}
}

func (o *object) planBackward(c *cursor, stalled bool) {
	c.planned = span{min(c.off, c.planned.off), c.off}
	o.resize(c, windowFor(c.len(), false), stalled)
	window := o.e.claim(c, c.window)
	for {
		lead := c.planned.len()
		size := o.nextRequest(lead, window, c.planned.off)
		if size <= 0 || !o.speculate(span{c.planned.off - size, c.planned.off}, lead) {
			return
		}
		c.planned.off -= size
	}
}

// nextRun returns where the next long run after c starts, or else the object's
// size. What was read there is in the page cache, and will not be asked for again.
func (o *object) nextRun(c *cursor) int64 {
	next := o.size
	for _, d := range o.cursors {
		if d.off >= c.end && d.len() >= minRequest {
			next = min(next, d.off)
		}
	}
	return next
}

// dropPassed frees the pieces that c skipped over.
func (o *object) dropPassed(c *cursor, read span) {
	behind := read.off - min(maxReorder, o.e.maxRead())
	if behind > c.passed {
		o.dropIf(span{c.passed, behind}, func(p *piece) bool { return p.end <= behind })
		c.passed = behind
	}
}
