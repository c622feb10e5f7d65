package store

import (
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"
)

// Network is how far away, and how unreliable, the store appears.
type Network struct {
	ReadMs, WriteMs, ListMs float64 // wait before the answer
	ListKeyMs               float64 // further wait for each listed key
	StreamMBps              float64 // cap on each request's body; 0 is none

	// Shares of requests, from 0 to 1, that meet each fault.
	Slow     float64 // answered one second late
	Fail     float64 // refused with 503
	Throttle float64 // refused with 429 and a Retry-After of one second
	Cut      float64 // connection dropped halfway through a download
	Stall    float64 // download stops halfway and stays open
	Lost     float64 // change carried out, connection dropped before the answer
}

// Networks are the named profiles.
var Networks = map[string]Network{
	"local": {},
	"cloud": {ReadMs: 20, WriteMs: 40, ListMs: 30, ListKeyMs: 0.05, StreamMBps: 100},
	"tail":  {ReadMs: 20, WriteMs: 40, ListMs: 30, ListKeyMs: 0.05, StreamMBps: 100, Slow: 0.02},
	"flaky": {ReadMs: 2, WriteMs: 4, ListMs: 3, Fail: 0.03, Cut: 0.03, Lost: 0.03},
}

// Counts is what a bill would show.
type Counts struct{ Reads, Writes, Lists, BytesDown, BytesUp int64 }

type counters struct{ reads, writes, lists, down, up atomic.Int64 }

func chance(share float64) bool { return share > 0 && rand.Float64() < share }

// fault draws what happens to one request.
func (n *Network) fault(r *http.Request) Fault {
	switch {
	case chance(n.Fail):
		return Fault{Status: http.StatusServiceUnavailable, Code: "SlowDown"}
	case chance(n.Throttle):
		return Fault{Status: http.StatusTooManyRequests, Code: "SlowDown", RetryAfter: time.Second}
	}
	changes := r.Method != http.MethodGet && r.Method != http.MethodHead
	return Fault{Cut: chance(n.Cut), Stall: chance(n.Stall), Lost: changes && chance(n.Lost)}
}

func sleepMs(ms float64) { time.Sleep(time.Duration(ms * float64(time.Millisecond))) }

const paceStep = 1 << 20

// pace waits until moving n bytes since began is within the stream cap.
func (c *call) pace(began time.Time, n int64) {
	if c.net.StreamMBps > 0 {
		time.Sleep(time.Until(began.Add(time.Duration(float64(n) / c.net.StreamMBps * float64(time.Microsecond)))))
	}
}

func (c *call) delayRead() {
	c.counts.reads.Add(1)
	sleepMs(c.net.ReadMs)
}

func (c *call) delayWrite() {
	c.counts.writes.Add(1)
	sleepMs(c.net.WriteMs)
}

func (c *call) delayList(keys int) {
	c.counts.lists.Add(1)
	sleepMs(c.net.ListMs + c.net.ListKeyMs*float64(keys))
}

// receive reads a request body at the stream's pace. A broken body ends the call.
func (c *call) receive(body io.Reader) (data content) {
	began, total := time.Now(), int64(0)
	step := int64(paceStep)
	if c.r.ContentLength >= 0 {
		step = min(step, c.r.ContentLength+1)
	}
	for {
		piece, n := make([]byte, step), 0
		var err error
		for n < len(piece) && err == nil {
			var got int
			got, err = body.Read(piece[n:])
			n += got
		}
		if n > 0 {
			data, total = append(data, piece[:n]), total+int64(n)
			c.counts.up.Add(int64(n))
			c.pace(began, total)
		}
		if err == io.EOF {
			return data
		}
		if err != nil {
			panic(http.ErrAbortHandler)
		}
	}
}

// send writes a response body at the stream's pace.
func (c *call) send(data content) {
	cut, stall := c.fault.Cut, c.fault.Stall
	if cut || stall {
		data = data.slice(0, data.size()/2)
	}
	began, total := time.Now(), int64(0)
	for _, piece := range data {
		for len(piece) > 0 {
			n := min(len(piece), paceStep/4)
			total += int64(n)
			c.pace(began, total)
			if _, err := c.w.Write(piece[:n]); err != nil {
				return
			}
			c.counts.down.Add(int64(n))
			piece = piece[n:]
		}
	}
	if cut || stall {
		_ = http.NewResponseController(c.w).Flush()
		if stall {
			<-c.r.Context().Done()
		}
		panic(http.ErrAbortHandler)
	}
}
