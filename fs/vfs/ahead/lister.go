package ahead

import (
	"context"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/cache"
)

const (
	maxListings = 64 // in flight
	// Under minTTL, a listing fetched early would expire before its use.
	minTTL = 500 * time.Millisecond
)

// lister fetches listings in the background.
type lister struct {
	ctx      context.Context
	cache    *cache.Cache
	log      *zap.Logger
	tasks    *sync.WaitGroup
	inFlight map[string]bool
	arrivals chan string
	// news counts the arrivals, so that a plan which waits for one can tell.
	news int
}

func newLister(ctx context.Context, o Options, tasks *sync.WaitGroup) *lister {
	return &lister{
		ctx: ctx, cache: o.Cache, log: o.Log, tasks: tasks,
		inFlight: map[string]bool{}, arrivals: make(chan string, maxListings),
	}
}

// list reports whether the folder's listing is now on its way. deep says that
// those of its subfolders are wanted too.
func (l *lister) list(prefix string, deep bool) bool {
	if deep {
		return l.start(prefix, (*cache.Folder).ListAhead)
	}
	return l.start(prefix, (*cache.Folder).Warm)
}

func (l *lister) start(prefix string, fetch func(*cache.Folder, context.Context) error) bool {
	if l.inFlight[prefix] {
		return true
	}
	if len(l.inFlight) == maxListings || l.cache.Lifetime() < minTTL {
		return false
	}
	l.inFlight[prefix] = true
	folder := l.cache.Folder(prefix)
	l.tasks.Go(func() {
		err := fetch(folder, l.ctx)
		l.arrivals <- prefix
		if err == nil {
			err = folder.PrepareAttrs(l.ctx)
		}
		if err != nil && l.ctx.Err() == nil { // whoever needs the folder meets it again
			l.log.Debug("listing ahead failed", zap.String("prefix", prefix), zap.Error(err))
		}
	})
	return true
}

func (l *lister) arrived(prefix string) {
	delete(l.inFlight, prefix)
	l.news++
}

func depth(key string) int { return strings.Count(key, "/") }

func parent(key string) string {
	prefix, _ := cache.Split(key)
	return prefix
}

// ancestor is the deepest folder that holds, or is, both a and b.
func ancestor(a, b string) string {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return a[:strings.LastIndexByte(a[:same], '/')+1]
}
