// Package ahead predicts the folders and files that programs will ask for next,
// and fetches them early.
//
// It only fills the listing cache and the prefetch engine, which keep their own
// rules of age and version. A wrong guess costs a request, never a wrong answer.
package ahead

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/prefetch"
)

const (
	// forgetAfter is how long patterns outlive the last sign of them.
	forgetAfter = 15 * time.Second
	backlog     = 1024
)

// Options configure a Predictor.
type Options struct {
	Cache  *cache.Cache
	Engine *prefetch.Engine
	// Backend is the one that files are opened with in Engine.
	Backend backend.Backend
	// Prefix is the mounted folder. Nothing outside it is fetched.
	Prefix string
	// Served reports whether the kernel already holds that version's pages.
	Served func(key string, v backend.Version) bool
	Log    *zap.Logger
}

// Predictor is safe for concurrent use, and never makes its callers wait: one
// goroutine does the thinking, and owns walks, files and lister.
type Predictor struct {
	events chan func()
	stop   context.CancelFunc
	tasks  sync.WaitGroup

	lister *lister
	walks  *walks
	files  *files
}

// New sends no request.
func New(o Options) *Predictor {
	ctx, stop := context.WithCancel(context.Background())
	p := &Predictor{events: make(chan func(), backlog), stop: stop}
	p.lister = newLister(ctx, o, &p.tasks)
	p.walks, p.files = &walks{lister: p.lister, top: o.Prefix}, newFiles(o, p.lister)
	p.tasks.Go(func() { p.think(ctx) })
	return p
}

// Listed notes that a program began to read the folder with that prefix.
func (p *Predictor) Listed(prefix string) {
	now := time.Now()
	p.tell(func() { p.walks.listed(prefix, now) })
}

// Opened notes that a program is opening a file to read it.
func (p *Predictor) Opened(key string, size int64) {
	if now := time.Now(); size > 0 { // some programs open empty files, and some do not
		p.tell(func() { p.files.opened(key, now) })
	}
}

// Closed notes how many bytes were read through a handle.
func (p *Predictor) Closed(key string, size, read int64) {
	p.tell(func() { p.files.closed(key, size, read) })
}

// Close drops what was fetched and not yet asked for.
func (p *Predictor) Close() {
	p.stop()
	p.tasks.Wait()
}

// tell drops the event if the thinking is far behind, as it is only a hint.
func (p *Predictor) tell(event func()) {
	select {
	case p.events <- event:
	default:
	}
}

func (p *Predictor) think(ctx context.Context) {
	defer p.files.forget()
	idle := time.NewTimer(forgetAfter)
	for {
		select {
		case <-ctx.Done():
			return
		case <-idle.C:
			p.walks.forget()
			p.files.forget()
			continue
		case prefix := <-p.lister.arrivals:
			p.lister.arrived(prefix)
		case event := <-p.events:
			event()
		}
		// Plans start from the latest position, or they would fetch what has been read.
		for range len(p.events) {
			(<-p.events)()
		}
		for range len(p.lister.arrivals) {
			p.lister.arrived(<-p.lister.arrivals)
		}
		p.walks.plan()
		p.files.plan()
		idle.Reset(forgetAfter)
	}
}

// pace is a moving average of the time between a program's steps.
type pace struct {
	last time.Time
	gap  time.Duration
}

func (p *pace) step(now time.Time) {
	if gap := max(now.Sub(p.last), time.Microsecond); p.gap > 0 {
		p.gap += (gap - p.gap) / 4
	} else if !p.last.IsZero() {
		p.gap = gap
	}
	p.last = now
}

// within is how many steps the program will take in that time.
func (p *pace) within(d time.Duration) int { return int(d / max(p.gap, time.Microsecond)) }

// recent is a set that keeps at least the last few thousand keys.
type recent struct{ young, old map[string]bool }

func (r *recent) add(key string) {
	if r.young == nil || len(r.young) >= 4096 {
		r.young, r.old = map[string]bool{}, r.young
	}
	r.young[key] = true
}

func (r *recent) has(key string) bool { return r.young[key] || r.old[key] }
