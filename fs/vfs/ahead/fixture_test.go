package ahead

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/prefetch"
)

// roundTrip is the latency of the tests' store, on synctest's clock.
const roundTrip = 20 * time.Millisecond

var zeros = make([]byte, 4*mib)

// mount calls a Predictor as the file tree does.
type mount struct {
	*testing.T
	*Predictor
	store  *mem.Bucket
	cache  *cache.Cache
	engine *prefetch.Engine
	served sync.Map
}

func scenario(t *testing.T, name string, test func(*mount)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			m := &mount{T: t, store: mem.New(mem.GCS())}
			m.store.SetHooks(mem.Hooks{Before: func(context.Context, mem.Call) error {
				time.Sleep(roundTrip)
				return nil
			}})
			var inodes atomic.Uint64
			var err error
			m.cache, err = cache.New(m.store, cache.Options{TTL: 5 * time.Second, NextIno: func() uint64 { return inodes.Add(1) }, Log: zap.NewNop()})
			m.must(err)
			m.engine, err = prefetch.New(prefetch.Options{Memory: 64 * mib})
			m.must(err)
			m.Predictor = New(Options{
				Cache: m.cache, Engine: m.engine, Backend: m.store, Log: zap.NewNop(),
				Served: func(key string, _ backend.Version) bool { _, ok := m.served.Load(key); return ok },
			})
			defer func() {
				m.Close()
				m.must(m.engine.Close())
				m.cache.Close()
				time.Sleep(time.Minute)
			}()
			test(m)
		})
	})
}

func (m *mount) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

// put stores n files, named by a format of their number.
func (m *mount) put(format string, n, size int) (keys []string) {
	for i := range n {
		keys = append(keys, m.store.Set(fmt.Sprintf(format, i), zeros[:size]).Key)
	}
	return keys
}

// grow stores a tree with files in every folder, on both sides of its subfolders.
func (m *mount) grow(prefix string, fanout, levels, files int) {
	m.put(prefix+"a%d.go", files/2, 100)
	m.put(prefix+"z%d.txt", files/2, 100)
	for i := 0; levels > 0 && i < fanout; i++ {
		m.grow(fmt.Sprintf("%sd%d/", prefix, i), fanout, levels-1, files)
	}
}

// list returns a folder's keys, with a slash after those of subfolders.
func (m *mount) list(prefix string) (keys []string) {
	time.Sleep(100 * time.Microsecond)
	m.Listed(prefix)
	r := m.cache.Folder(prefix).Read()
	defer r.Close()
	for {
		e, err := r.Next(m.Context())
		if errors.Is(err, io.EOF) {
			return keys
		}
		m.must(err)
		if e.Kind == cache.Subfolder {
			e.Name += "/"
		}
		keys = append(keys, prefix+e.Name)
	}
}

func (m *mount) head(key string, n int64) {
	time.Sleep(100 * time.Microsecond)
	prefix, name := cache.Split(key)
	folder := m.cache.Folder(prefix)
	fact, err := folder.Lookup(m.Context(), name)
	m.must(err)
	m.Opened(key, fact.Size)
	r := m.engine.Open(m.store, folder.Object(fact.Entry))
	_, err = r.Pin(m.Context())
	m.must(err)
	_, done, err := r.Read(m.Context(), 0, int(n))
	m.must(err)
	done()
	r.Close()
	m.Closed(key, fact.Size, min(n, fact.Size))
}

func (m *mount) cat(keys ...string) {
	for _, key := range keys {
		m.head(key, 4*mib)
	}
}

func (m *mount) atMost(what string, got, limit int) {
	m.Helper()
	if m.Logf("%s: %d", what, got); got > limit {
		m.Errorf("%s: %d, want at most %d", what, got, limit)
	}
}

// costs checks how many round trips work takes, and how many requests of one kind.
func (m *mount) costs(trips int, method mem.Method, requests int, work func()) {
	m.Helper()
	m.store.ResetCounts()
	began := time.Now()
	work()
	m.atMost("round trips", int(time.Since(began)/roundTrip), trips)
	time.Sleep(time.Second)
	m.atMost(string(method)+" requests", m.store.Count(method), requests)
}
