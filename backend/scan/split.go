package scan

import (
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
)

const (
	// piecePages is the length of the shortest range. Its last page runs into the
	// next range, so it aims just short of whole pages.
	piecePages = 1.9
	// reachPages is the furthest guess, and each guess is leap times the one before.
	reachPages = 64
	leap       = 4
	// Guessing pauses while the requests that brought nothing exceed freeWaste
	// and one for every pagesPerWaste that did.
	freeWaste     = 8
	pagesPerWaste = 3
	longestKey    = 1024
)

// splitter is what a listing knows about where its keys lie.
type splitter struct {
	ruler            ruler
	received, wasted int
	stopped          bool // the store takes no start key
}

// estimate is what is believed about a range.
type estimate struct {
	expected float64 // pages; 0 is unknown
	// The last and through with which it was considered for splitting.
	triedLast, triedThrough string
}

func (l *listing) learn(r *keyRange, page backend.Page) {
	l.received++
	if first, _ := span(page); first == "" || r.through != "" && first > r.through {
		l.wasted++
	}
	if !l.stopped && r.token != "" {
		l.observe(page)
	}
}

func (l *listing) observe(page backend.Page) {
	var previous string
	see := func(name string) {
		if name = strings.TrimPrefix(name, l.query.Prefix); name != "" {
			l.ruler.observe(previous, name)
			previous = name
		}
	}
	for _, o := range page.Objects {
		see(o.Key)
	}
	previous = ""
	for _, p := range page.Prefixes {
		see(p)
	}
}

// pagesLeft guesses how many more r will fetch.
func (r *keyRange) pagesLeft() float64 {
	switch {
	case r.finished():
		return 0
	case r.overdue():
		return float64(r.fetched)
	}
	return max(1, r.expected-float64(r.fetched))
}

func (r *keyRange) overdue() bool { return r.expected > 0 && float64(r.fetched) > r.expected+1 }

// split cuts new ranges off range i, if there is news about it.
func (l *listing) split(i int) {
	r := l.ranges[i]
	var next *keyRange
	if i+1 < len(l.ranges) {
		next = l.ranges[i+1]
	}
	if !l.mayGuess() || r.last <= r.after || r.finished() || next != nil && next.fetched == 0 ||
		r.triedLast == r.last && r.triedThrough == r.through {
		return
	}
	r.triedLast, r.triedThrough = r.last, r.through
	l.ranges = slices.Insert(l.ranges, i+1, l.divide(r, l.plan(r, next))...)
}

func (l *listing) mayGuess() bool {
	return !l.stopped && l.wasted <= freeWaste+(l.received-l.wasted)/pagesPerWaste
}

// cuts are split points, in steps of about a page past a range's last name.
type cuts struct {
	step  *big.Float
	at    []float64
	total float64 // steps to the range's end
}

func (l *listing) distance(from, to string) *big.Float {
	return l.ruler.distance(strings.TrimPrefix(from, l.query.Prefix), strings.TrimPrefix(to, l.query.Prefix))
}

func ratio(a, b *big.Float) float64 {
	if b.Sign() <= 0 {
		return 0
	}
	f, _ := new(big.Float).Quo(a, b).Float64()
	return f
}

// plan chooses the cuts in r, which next follows.
func (l *listing) plan(r, next *keyRange) cuts {
	from := r.first
	if r.guessed {
		from = r.after
	}
	// Keys may come in clumps. The range's whole stride counts the gaps between
	// them; once that has proved too long, its latest page is the measure.
	step := l.distance(from, r.last)
	step.Quo(step, big.NewFloat(float64(r.fetched)))
	overdue := r.overdue()
	if overdue {
		step = l.distance(r.start, r.last)
	}
	c := cuts{step: step, total: math.Inf(1)}
	if step.Sign() <= 0 {
		return c
	}
	end := r.through
	if end == "" && strings.HasPrefix(l.query.Before, l.query.Prefix) {
		end = l.query.Before
	}
	if end != "" {
		c.total = ratio(l.distance(r.last, end), step)
	}
	if left := r.expected - float64(r.fetched); r.expected > 0 && !overdue && r.through != "" && c.total > 2*left+1 {
		c.total = max(left, 0)
		c.step = new(big.Float).Quo(l.distance(r.last, end), big.NewFloat(max(left, 1)))
	}
	switch dense := next != nil && next.first != "" && ratio(l.distance(next.after, next.first), c.step) < 1; {
	case dense && c.total <= reachPages:
		c.at = evenly(c.total, mostInFlight)
	case c.total <= reachPages:
		c.at = evenly(c.total, min(leap-1+l.received/16, 2*leap))
	default:
		for at := float64(leap); at <= reachPages; at *= leap {
			c.at = append(c.at, at*piecePages/2)
		}
	}
	return c
}

// evenly makes at most n cuts in total pages, at whole pieces.
func evenly(total float64, n int) (at []float64) {
	length := math.Ceil(total/piecePages/float64(n+1)) * piecePages
	for next := length; length > 0 && next < total-1; next += length {
		at = append(at, next)
	}
	return at
}

// divide ends r at the first cut, and returns the ranges that follow it.
func (l *listing) divide(r *keyRange, c cuts) (pieces []*keyRange) {
	through, left, below, leftAt := r.through, r, r.last, -float64(r.fetched)
	for _, at := range c.at {
		point, ok := l.ruler.ahead(strings.TrimPrefix(r.last, l.query.Prefix), c.step, at)
		if l.query.Shallow {
			// Stores disagree about a start key inside a folder.
			point, _, _ = strings.Cut(point, "/")
		}
		point = shorten(l.query.Prefix+point, below)
		if !ok || point <= below || len(point) > longestKey || !strings.HasPrefix(point, l.query.Prefix) ||
			through != "" && point >= through || l.query.Before != "" && point >= l.query.Before {
			continue
		}
		piece := &keyRange{after: point, through: through, guessed: true}
		if c.total <= reachPages {
			piece.expected = c.total - at
		}
		left.through, left.expected = point, at-leftAt
		pieces = append(pieces, piece)
		left, below, leftAt = piece, point, at
	}
	return pieces
}
