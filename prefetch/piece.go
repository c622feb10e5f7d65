package prefetch

import (
	"math/bits"
	"time"
)

// piece is at most chunkSize bytes of an object.
type piece struct {
	span
	fetch   *fetch
	buf     []byte // taken when its bytes begin to arrive
	filled  int64
	err     error  // why it will not be filled any further
	unread  uint64 // a bit for each page
	touched time.Time

	ahead    bool // requested before any read asked for it
	fromDisk bool

	// A piece is freed once it is dropped and neither reads nor its fetch use it.
	dropped  bool
	readers  int
	fetching bool

	wake   chan struct{} // closed once wakeAt bytes are filled
	wakeAt int64
}

func (p *piece) full() bool { return p.filled == p.len() }

// has reports whether p's part of s has arrived.
func (p *piece) has(s span) bool { return p.off+p.filled >= min(s.end, p.end) }

// arrival returns a channel that is closed no later than when p has s or fails.
func (p *piece) arrival(s span) <-chan struct{} {
	if p.wake == nil {
		p.wake, p.wakeAt = make(chan struct{}), p.len()
	}
	p.wakeAt = min(p.wakeAt, s.end-p.off)
	return p.wake
}

func (p *piece) notify() {
	if p.wake != nil && (p.filled >= p.wakeAt || p.err != nil) {
		close(p.wake)
		p.wake = nil
	}
}

// pageBits has a bit for each of the first n pages.
func pageBits(n int64) uint64 { return 1<<n - 1 }

func (p *piece) pages() int64 { return (p.len() + pageSize - 1) / pageSize }

// markRead counts a page as read once its last byte is.
func (p *piece) markRead(s span) {
	s = s.within(p.span)
	through := (s.end - p.off) / pageSize
	if s.end == p.end {
		through = p.pages()
	}
	p.unread &^= pageBits(through) &^ pageBits((s.off-p.off)/pageSize)
}

func (p *piece) bytesRead() int64 {
	n := (p.pages() - int64(bits.OnesCount64(p.unread))) * pageSize
	if p.unread>>(p.pages()-1) == 0 {
		n -= p.pages()*pageSize - p.len() // the last page may be short
	}
	return n
}

// settle frees p if it is dropped and its last user has gone.
func (e *Engine) settle(p *piece) {
	if p.dropped && p.readers == 0 && !p.fetching {
		if !p.fromDisk {
			e.stats.Wasted += p.filled - p.bytesRead()
		}
		e.pool.give(p.buf)
		p.buf = nil
		e.used -= bufferCost(p.len())
	}
	e.memoryFreed()
}
