// Package disk keeps downloaded bytes in a folder, least recently used out first.
//
// Each file is one extent of one content, and its name says which, so the folder
// is its own index. Nothing is synced: whatever a crash or a bad disk has damaged
// fails its checksum and is a miss. No method fails in any other way.
package disk

import (
	"container/list"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

const (
	// maxExtents bounds the index's memory, and the time to rebuild it.
	maxExtents = 500_000
	// A file's mtime records its last use across restarts, to this precision.
	touchEvery = time.Minute
)

// Key names one content: bytes under a Key never change.
type Key [16]byte

// KeyOf returns the Key for a text that identifies a content.
func KeyOf(identity string) Key {
	sum := sha256.Sum256([]byte(identity))
	return Key(sum[:len(Key{})])
}

// Cache is safe for concurrent use.
type Cache struct {
	dir     string
	limit   int64
	log     *zap.Logger
	warning rate.Sometimes

	mu      sync.Mutex       // never held while using the disk
	extents map[Key][]*entry // by offset; none contains another
	recency list.List        // of *entry, most recent first
	used    int64            // includes files being written
}

type entry struct {
	extent
	place   *list.Element // nil once removed
	touched time.Time
}

// Open returns the cache of at most limit bytes in dir, with what is already
// there. It leaves alone any file that it did not name.
func Open(dir string, limit int64, log *zap.Logger) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	c := &Cache{dir: dir, limit: limit, log: log, warning: rate.Sometimes{Interval: time.Minute}, extents: map[Key][]*entry{}}
	var found []*entry
	for _, file := range files {
		x, ours := parseName(file.Name())
		if !ours {
			continue
		}
		if info, err := file.Info(); err == nil && info.Mode().IsRegular() && info.Size() == x.fileSize() {
			found = append(found, &entry{extent: x, touched: info.ModTime()})
		} else {
			c.unlink(x)
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return a.touched.Compare(b.touched) })
	for _, e := range found {
		c.used += e.diskSize()
		c.unlink(c.insert(e)...)
	}
	c.unlink(c.shrink(limit)...)
	return c, nil
}

// Used returns the space that the cache takes.
func (c *Cache) Used() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used
}

// Has reports whether n bytes from off are cached, without using the disk.
func (c *Cache) Has(key Key, off, n int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for end := off + n; off < end; {
		e := c.find(key, off)
		if e == nil {
			return false
		}
		off = e.end
	}
	return true
}

// Read fills p from off and reports true, or leaves anything in p.
func (c *Cache) Read(key Key, p []byte, off int64) bool {
	for len(p) > 0 {
		e := c.use(key, off)
		if e == nil {
			return false
		}
		n := min(int64(len(p)), e.end-off)
		if err := e.read(c.path(e.extent), p[:n], off); err != nil {
			c.reject(e, err)
			return false
		}
		p, off = p[n:], off+n
	}
	return true
}

// Write caches data, which is contiguous from off, if it can.
func (c *Cache) Write(key Key, off int64, data [][]byte) {
	x := extent{key, off, off}
	for _, part := range data {
		x.end += int64(len(part))
	}
	if c.Has(key, off, x.len()) || !c.reserve(x.diskSize()) {
		return
	}
	err := x.write(c.path(x), data)
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(c.dir, 0o700) == nil {
		err = x.write(c.path(x), data) // somebody cleared the cache by removing its folder
	}
	var surplus []extent
	c.mu.Lock()
	if err == nil {
		surplus = c.insert(&entry{extent: x, touched: time.Now()})
	} else {
		c.used -= x.diskSize()
		if isFull(err) {
			surplus = c.shrink(c.used - 2*x.diskSize()) // so that newer bytes still replace older
		}
	}
	c.mu.Unlock()
	c.unlink(surplus...)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		c.warn("cannot add to the disk cache", err)
	}
}

func (c *Cache) reserve(size int64) bool {
	if size > c.limit {
		return false
	}
	c.mu.Lock()
	evicted := c.shrink(c.limit - size)
	fits := c.used+size <= c.limit
	if fits {
		c.used += size
	}
	c.mu.Unlock()
	c.unlink(evicted...)
	return fits
}

// use returns the entry that holds off, as the most recently used.
func (c *Cache) use(key Key, off int64) *entry {
	now, stale := time.Now(), false
	c.mu.Lock()
	e := c.find(key, off)
	if e != nil {
		c.recency.MoveToFront(e.place)
		if stale = now.Sub(e.touched) >= touchEvery; stale {
			e.touched = now
		}
	}
	c.mu.Unlock()
	if stale {
		_ = os.Chtimes(c.path(e.extent), now, now) // at worst it is evicted early
	}
	return e
}

// reject removes an entry that could not be read.
func (c *Cache) reject(e *entry, cause error) {
	c.mu.Lock()
	evicted := e.place == nil
	if !evicted {
		c.remove(e)
	}
	c.mu.Unlock()
	if !evicted {
		c.unlink(e.extent)
		c.warn("dropped an unreadable part of the disk cache", cause)
	}
}

// after returns the position of key's first extent that starts after off.
func (c *Cache) after(key Key, off int64) int {
	extents := c.extents[key]
	return sort.Search(len(extents), func(i int) bool { return extents[i].off > off })
}

func (c *Cache) find(key Key, off int64) *entry {
	if i := c.after(key, off); i > 0 && c.extents[key][i-1].end > off {
		return c.extents[key][i-1]
	}
	return nil
}

// insert indexes e, whose size is already counted, and returns the extents that
// are now surplus: those within e, or e itself if it is within another.
func (c *Cache) insert(e *entry) (surplus []extent) {
	if other := c.find(e.key, e.off); other != nil && other.end >= e.end {
		c.used -= e.diskSize()
		if other.extent == e.extent {
			return nil
		}
		return []extent{e.extent}
	}
	i := c.after(e.key, e.off-1)
	for i < len(c.extents[e.key]) && c.extents[e.key][i].end <= e.end {
		surplus = append(surplus, c.remove(c.extents[e.key][i]))
	}
	c.extents[e.key] = slices.Insert(c.extents[e.key], i, e)
	e.place = c.recency.PushFront(e)
	return surplus
}

func (c *Cache) remove(e *entry) extent {
	i := c.after(e.key, e.off) - 1
	if c.extents[e.key] = slices.Delete(c.extents[e.key], i, i+1); len(c.extents[e.key]) == 0 {
		delete(c.extents, e.key)
	}
	c.recency.Remove(e.place)
	e.place = nil
	c.used -= e.diskSize()
	return e.extent
}

// shrink removes the least recently used extents until at most target bytes are used.
func (c *Cache) shrink(target int64) (evicted []extent) {
	for c.recency.Len() > 0 && (c.used > target || c.recency.Len() >= maxExtents) {
		evicted = append(evicted, c.remove(c.recency.Back().Value.(*entry)))
	}
	return evicted
}

func (c *Cache) path(x extent) string { return filepath.Join(c.dir, x.name()) }

func (c *Cache) unlink(extents ...extent) {
	for _, x := range extents {
		if err := os.Remove(c.path(x)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.warn("cannot remove from the disk cache", err)
		}
	}
}

func (c *Cache) warn(message string, err error) {
	c.warning.Do(func() { c.log.Warn(message, zap.Error(err)) })
}
