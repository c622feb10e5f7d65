// Package scan reads whole listings. A long one is split into key ranges that
// are listed in parallel, at points guessed from the keys seen so far. A wrong
// guess costs a request, never an entry: the ranges always cover every key.
package scan

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/objmount/objmount/backend"
)

const (
	// more is the Next of every page but the last. It is no token of the store's.
	more = "more"
	// splitPageSize is the longest page worth waiting for while others could be on their way.
	splitPageSize = 1000
	// plainPages are read one after the other before anything is guessed.
	plainPages   = 2
	mostInFlight = 48
	// horizon is how many pages past the caller a request may lie. Where guesses
	// were wrong, up to twice as many may be held.
	horizon = 128
)

// Pages yields all that q selects, in key order, with no key or prefix twice.
// Nothing is asked for ahead of the caller until it wants a third page. An
// error ends the listing.
func Pages(ctx context.Context, b backend.Backend, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		if b.Traits().ListsUnsorted {
			yield(sorted(ctx, b, q))
			return
		}
		ctx, cancel := context.WithCancel(ctx)
		l := newListing(b, q)
		defer l.requests.Wait()
		defer cancel()
		for {
			page, err := l.next(ctx)
			if !yield(page, err) || page.Next == "" {
				return
			}
		}
	}
}

// sorted reads all of a listing whose pages come in no order.
func sorted(ctx context.Context, b backend.Backend, q backend.Query) (backend.Page, error) {
	all := backend.Page{Asked: time.Now()}
	ask := q
	ask.After, ask.Before = "", ""
	for {
		page, err := b.List(ctx, ask)
		if err != nil {
			return backend.Page{}, err
		}
		all.Objects, all.Prefixes = append(all.Objects, page.Objects...), append(all.Prefixes, page.Prefixes...)
		all.OmitsFolders = all.OmitsFolders || page.OmitsFolders
		if ask.Token = page.Next; ask.Token == "" {
			break
		}
	}
	slices.SortFunc(all.Objects, func(a, b backend.Object) int { return strings.Compare(a.Key, b.Key) })
	slices.Sort(all.Prefixes)
	all.Prefixes = slices.Compact(all.Prefixes)
	return without(all, func(name string) bool { return name <= q.After || q.Before != "" && name >= q.Before }), nil
}

// listing belongs to the caller's goroutine. Requests only send to answers.
type listing struct {
	store backend.Backend
	query backend.Query

	ranges   []*keyRange // in order, and covering all that is left
	answers  chan answer
	requests sync.WaitGroup
	inFlight int
	yielded  int
	ahead    int // pages in ranges

	splitter
}

type answer struct {
	to   *keyRange
	page backend.Page
	err  error
}

func newListing(b backend.Backend, q backend.Query) *listing {
	l := &listing{
		store:   b,
		query:   q,
		ranges:  []*keyRange{{after: q.After, token: q.Token}},
		answers: make(chan answer, mostInFlight+2),
	}
	if q.Limit == 0 {
		l.query.Limit = min(b.Traits().PageSize, splitPageSize)
	}
	return l
}

// next returns the page that comes next, and keeps requests going meanwhile.
func (l *listing) next(ctx context.Context) (backend.Page, error) {
	var asked time.Time // of this page and the empty ones before it
	omits := false
	for {
		for len(l.answers) > 0 {
			l.receive(<-l.answers)
		}
		if l.yielded >= plainPages {
			l.requestAhead(ctx)
		}
		head := l.ranges[0]
		switch {
		case l.headIsReady():
			page := l.pop()
			if asked.IsZero() || page.Asked.Before(asked) {
				asked = page.Asked
			}
			omits = omits || page.OmitsFolders
			if page.Next == "" || len(page.Objects)+len(page.Prefixes) > 0 {
				l.yielded++
				page.Asked, page.OmitsFolders = asked, omits
				return page, nil
			}
			continue
		case head.err != nil:
			return backend.Page{}, head.err
		case head.finished() && l.ranges[1].err != nil:
			return backend.Page{}, l.ranges[1].err
		case head.finished():
			l.request(ctx, l.ranges[1])
		default:
			l.request(ctx, head)
		}
		l.receive(<-l.answers)
	}
}

// headIsReady holds a range's last page back until the next range has answered.
// If that one fails, this one takes its place, and needs the whole page.
func (l *listing) headIsReady() bool {
	head := l.ranges[0]
	if len(head.pages) == 1 && head.finished() && len(l.ranges) > 1 {
		return l.ranges[1].fetched > 0
	}
	return len(head.pages) > 0
}

func (l *listing) pop() backend.Page {
	head := l.ranges[0]
	page := without(head.pages[0], func(name string) bool {
		return !head.holds(name) || l.query.Before != "" && name >= l.query.Before
	})
	head.pages = slices.Delete(head.pages, 0, 1)
	l.ahead--
	if len(head.pages) == 0 && head.finished() {
		l.ranges = slices.Delete(l.ranges, 0, 1)
	}
	if len(l.ranges) > 0 {
		page.Next = more
	}
	return page
}

// requestAhead splits and continues ranges, nearest first.
func (l *listing) requestAhead(ctx context.Context) {
	pages := float64(max(0, l.ahead+l.inFlight-horizon))
	for i := 0; i < len(l.ranges) && l.inFlight < mostInFlight; i++ {
		r := l.ranges[i]
		if pages += float64(len(r.pages)); pages >= horizon || l.ahead+l.inFlight >= 2*horizon {
			return
		}
		l.request(ctx, r)
		l.split(i)
		pages += r.pagesLeft()
	}
}

// request asks for r's next page, if it needs one.
func (l *listing) request(ctx context.Context, r *keyRange) {
	if !r.idle() {
		return
	}
	q := l.query
	q.After, q.Token = r.after, r.token
	r.waiting = true
	l.inFlight++
	l.requests.Go(func() {
		asked := time.Now()
		page, err := l.store.List(ctx, q)
		page.Asked = asked
		l.answers <- answer{r, page, err}
	})
}

func (l *listing) receive(a answer) {
	r := a.to
	r.waiting = false
	l.inFlight--
	i := slices.Index(l.ranges, r)
	if i < 0 {
		return
	}
	if r.guessed && r.fetched == 0 && refusesStartKey(r, a) {
		l.stopped = true
		l.makeLast(i - 1)
		return
	}
	if r.err = a.err; r.err != nil {
		return
	}
	page := r.add(a.page, l.query)
	l.ahead++
	l.learn(r, page)
	if r.exhausted {
		l.makeLast(i)
	}
}

// refusesStartKey judges the first answer to a guessed range.
func refusesStartKey(r *keyRange, a answer) bool {
	if a.err != nil {
		return !backend.Retryable(a.err)
	}
	first, _ := span(a.page)
	return first != "" && first < r.after
}

// makeLast gives range i all that comes after it.
func (l *listing) makeLast(i int) {
	for _, r := range l.ranges[i+1:] {
		l.ahead -= len(r.pages)
	}
	l.ranges = slices.Delete(l.ranges, i+1, len(l.ranges))
	l.ranges[i].through = ""
}
