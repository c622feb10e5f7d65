package meter

import (
	"sync"
	"sync/atomic"
	"time"
)

// The directions of a Transfer.
const (
	Download = "download"
	Upload   = "upload"
)

// Transfer is the overlapping requests that move one object's bytes one way.
type Transfer struct {
	URL       string    `json:"url"`
	Direction string    `json:"direction"`
	Started   time.Time `json:"started"`
	Requests  int       `json:"requests"` // in flight
	Done      int64     `json:"done"`
	Size      int64     `json:"size"` // asked for so far
	Rate      int64     `json:"bytes_per_second"`
}

// ratePeriod is the shortest time over which a rate is taken, once there is that much.
const ratePeriod = time.Second

type direction struct {
	name  string
	bytes atomic.Int64

	mu     sync.Mutex
	active map[object]*transfer
}

type object struct {
	bucket *bucket
	key    string
}

// transfer is guarded by its direction's mu, but for done.
type transfer struct {
	started  time.Time
	requests int
	size     int64
	done     atomic.Int64

	// The rate is taken from the older mark, which is a ratePeriod or more ago.
	older, newer mark
}

type mark struct {
	time time.Time
	done int64
}

// flow is one request's share of a transfer.
type flow struct {
	direction *direction
	object    object
	transfer  *transfer
	size      int64
	done      atomic.Int64
}

func (d *direction) begin(o object, size int64) *flow {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.active[o]
	if t == nil {
		start := mark{time: time.Now()}
		t = &transfer{started: start.time, older: start, newer: start}
		if d.active == nil {
			d.active = map[object]*transfer{}
		}
		d.active[o] = t
	}
	t.requests++
	t.size += size
	return &flow{direction: d, object: o, transfer: t, size: size}
}

// reach notes that the request has come as far as pos. Bytes that a provider
// reads twice, first for a checksum, count once.
func (f *flow) reach(pos int64) {
	if done := f.done.Load(); pos > done && f.done.CompareAndSwap(done, pos) {
		f.transfer.done.Add(pos - done)
		f.direction.bytes.Add(pos - done)
	}
}

func (f *flow) end() {
	d, t := f.direction, f.transfer
	d.mu.Lock()
	defer d.mu.Unlock()
	t.size -= f.size - f.done.Load()
	if t.requests--; t.requests == 0 {
		delete(d.active, f.object)
	}
}

func (d *direction) appendTransfers(list []Transfer) []Transfer {
	d.mu.Lock()
	defer d.mu.Unlock()
	for o, t := range d.active {
		now := mark{time.Now(), t.done.Load()}
		if now.time.Sub(t.newer.time) >= ratePeriod {
			t.older, t.newer = t.newer, now
		}
		var rate float64
		if elapsed := now.time.Sub(t.older.time); elapsed > 0 {
			rate = float64(now.done-t.older.done) / elapsed.Seconds()
		}
		list = append(list, Transfer{
			URL: o.bucket.URL(o.key), Direction: d.name, Started: t.started,
			Requests: t.requests, Done: now.done, Size: t.size, Rate: int64(rate),
		})
	}
	return list
}
