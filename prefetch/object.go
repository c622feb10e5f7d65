package prefetch

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/prefetch/disk"
)

// identity names one content, in any bucket.
type identity struct {
	url     string
	version backend.Version
	size    int64
}

func identify(b backend.Backend, obj backend.Object) identity {
	return identity{b.URL(obj.Key), obj.Version, obj.Size}
}

// object is the state of one version, shared by its readers: the kernel gives
// them the same pages, so each alone would see only part of the pattern.
type object struct {
	identity
	e       *Engine
	store   backend.Backend
	key     string
	diskKey disk.Key

	handles     int
	expectation *expectation
	discarded   bool

	pieces  []*piece  // by offset, never overlapping
	cursors []*cursor // oldest first
	latest  *cursor   // of the last read
	// headStart is how much was fetched in the belief that it will be read in order.
	headStart int64
	// failing holds back speculation from a failed fetch until one succeeds.
	failing bool

	meta      backend.Metadata
	confirmed time.Time // when the store last answered for this version

	firstRead span
	lastRead  time.Time
	bytesRead int64
}

// object finds or makes the shared state of id.
func (e *Engine) object(b backend.Backend, key string, id identity) *object {
	o := e.objects[id]
	if o != nil {
		return o
	}
	o = &object{identity: id, e: e, store: b, key: key, discarded: e.closed}
	if o.usesDisk() {
		o.diskKey = disk.KeyOf(fmt.Sprintf("%q %q %d", id.url, id.version, id.size))
	}
	if !o.discarded {
		e.objects[id] = o
	}
	return o
}

func (o *object) whole() span    { return span{0, o.size} }
func (o *object) usesDisk() bool { return o.e.disk != nil && o.version != "" }

// discard gives everything back, for good.
func (o *object) discard() {
	if o.discarded {
		return
	}
	o.discarded = true
	o.endExpectation()
	for _, c := range o.cursors {
		o.retire(c)
	}
	for len(o.pieces) > 0 {
		o.drop(o.pieces[len(o.pieces)-1])
	}
	delete(o.e.objects, o.identity)
}

// index returns the position of the first piece that ends after off.
func (o *object) index(off int64) int {
	return sort.Search(len(o.pieces), func(i int) bool { return o.pieces[i].end > off })
}

// overlapping returns a view of the pieces that hold some of s.
func (o *object) overlapping(s span) []*piece {
	rest := o.pieces[o.index(s.off):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].off >= s.end })]
}

// holes yields the parts of s that no piece holds. The caller may fill them meanwhile.
func (o *object) holes(s span) iter.Seq[span] {
	return func(yield func(span) bool) {
		for !s.empty() {
			next := span{s.end, s.end}
			if i := o.index(s.off); i < len(o.pieces) {
				next = o.pieces[i].span
			}
			if hole := (span{s.off, min(next.off, s.end)}); !hole.empty() && !yield(hole) {
				return
			}
			s.off = next.end
		}
	}
}

// drop takes p out of the object. Reads that already hold it keep its bytes.
func (o *object) drop(p *piece) {
	if p.dropped {
		return
	}
	p.dropped = true
	i := o.index(p.off)
	o.pieces = slices.Delete(o.pieces, i, i+1)
	if !p.full() {
		p.err = cmp.Or(p.err, errClosed)
		p.notify()
		p.fetch.abandonIfUnwanted()
	}
	o.e.settle(p)
}

// dropIf drops those of the pieces in s that are unwanted and that no read holds.
func (o *object) dropIf(s span, unwanted func(*piece) bool) {
	for i := o.index(s.off); i < len(o.pieces) && o.pieces[i].off < s.end; {
		if p := o.pieces[i]; p.readers == 0 && unwanted(p) {
			o.drop(p)
		} else {
			i++
		}
	}
}
