package prefetch

import (
	"time"

	"github.com/objmount/objmount/backend"
)

const (
	maxExpectRequests = 96
	// Expected objects are dropped once none has been added or opened for this long.
	expectFor = 30 * time.Second
)

// expectation keeps an object that has no reader yet.
type expectation struct{ cost int64 }

// Expect fetches the first n bytes of obj ahead of its Open, after more urgent
// work, or its footer if that is what readers have been starting with.
// If ok is false there is no room now. Open takes the bytes over, and cancel
// does nothing from then on; before, it drops them.
func (e *Engine) Expect(b backend.Backend, obj backend.Object, n int64) (cancel func(), ok bool) {
	id := identify(b, obj)
	head := span{0, obj.Size}.first(min(n, e.maxRead()))
	e.mu.Lock()
	defer e.mu.Unlock()
	if head.empty() || e.objects[id] != nil {
		return func() {}, true
	}
	o := e.object(b, obj.Key, id)
	if o.size > smallObject && e.habits.current() == readsFooter {
		head = o.opening()
	} else {
		o.headStart = head.len()
	}
	mine := &expectation{cost: o.cost(head, e.expected)}
	if e.expected+mine.cost > e.maxExpected() || !o.roomAhead(head, e.expected) {
		o.discard()
		return func() {}, false
	}
	o.request(head, e.expected, expected)
	o.expectation = mine
	e.expected += mine.cost
	e.expectedLast = time.Now()
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if o.expectation == mine {
			o.discard()
		}
	}, true
}

func (o *object) endExpectation() {
	if o.expectation == nil {
		return
	}
	o.e.expected -= o.expectation.cost
	o.expectation = nil
	if !o.discarded {
		o.lastRead = time.Now()
		o.e.expectedLast = o.lastRead
		for _, p := range o.pieces {
			p.touched = o.lastRead
		}
	}
}

func (e *Engine) expireExpectations() {
	if time.Since(e.expectedLast) < expectFor {
		return
	}
	for _, o := range e.objects {
		if o.expectation != nil {
			o.discard()
		}
	}
}
