// Package store is one in-memory bucket behind the S3, GCS and Azure Blob
// protocols, with cloud-like delays. It spends little CPU, so that a timing
// taken against it shows the client and not the server.
package store

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// Name is the only bucket (or container) that the store serves.
const Name = "bench"

// precondition judges the current object, which is nil when there is none.
type precondition func(current *object) bool

func always(*object) bool { return true }

// on narrows p to a change that was worked out from base.
func (p precondition) on(base *object) precondition {
	return func(current *object) bool { return current == base && p(current) }
}

// Bucket holds the objects and the unfinished uploads.
type Bucket struct {
	mu      sync.Mutex
	objects []*object // sorted by key
	uploads map[string]*upload
	serial  int64
	changed time.Time
}

// NewBucket returns an empty bucket.
func NewBucket() *Bucket {
	return &Bucket{uploads: map[string]*upload{}, serial: time.Now().UnixMicro()}
}

// Clone returns an independent bucket with the same objects.
func (b *Bucket) Clone() *Bucket {
	b.mu.Lock()
	defer b.mu.Unlock()
	return &Bucket{objects: slices.Clone(b.objects), uploads: map[string]*upload{}, serial: b.serial}
}

// Add stores data under key, with no delay.
func (b *Bucket) Add(key string, data []byte) { b.put(newObject(key, content{data}, Props{}), always) }

// Put stores data with properties, as another client would.
func (b *Bucket) Put(key string, data []byte, props Props) {
	b.put(newObject(key, content{data}, props), always)
	b.endUpload(blocksOf(key))
}

// Get returns a copy of the bytes at key.
func (b *Bucket) Get(key string) ([]byte, bool) {
	o := b.get(key)
	if o == nil {
		return nil, false
	}
	return slices.Concat(o.data...), true
}

// Props returns the properties of key, whose maps the caller must not change.
func (b *Bucket) Props(key string) (Props, bool) {
	o := b.get(key)
	if o == nil {
		return Props{}, false
	}
	return o.Props, true
}

// Delete removes key, if it is there.
func (b *Bucket) Delete(key string) { b.remove(key, always) }

// Keys returns every key, sorted.
func (b *Bucket) Keys() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	keys := make([]string, len(b.objects))
	for i, o := range b.objects {
		keys[i] = o.key
	}
	return keys
}

// Size is the bytes in all objects.
func (b *Bucket) Size() (n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, o := range b.objects {
		n += o.data.size()
	}
	return n
}

// Checksums maps every key that is not a directory marker to its CRC32C, and
// says when the bucket last changed.
func (b *Bucket) Checksums() (map[string]uint32, time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	sums := make(map[string]uint32, len(b.objects))
	for _, o := range b.objects {
		if !strings.HasSuffix(o.key, "/") && o.Meta["hdi_isfolder"] == "" {
			sums[o.key] = o.crc
		}
	}
	return sums, b.changed
}

func (b *Bucket) find(key string) (int, *object) {
	i, found := slices.BinarySearchFunc(b.objects, key, func(o *object, key string) int { return strings.Compare(o.key, key) })
	if !found {
		return i, nil
	}
	return i, b.objects[i]
}

func (b *Bucket) get(key string) *object {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, o := b.find(key)
	return o
}

func (b *Bucket) put(o *object, allowed precondition) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.putLocked(o, allowed)
}

// move stores o and removes source in one step, if source is still current.
func (b *Bucket) move(source, o *object, allowed precondition) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, current := b.find(source.key); current != source || !b.putLocked(o, allowed) {
		return false
	}
	i, _ := b.find(source.key)
	b.objects = slices.Delete(b.objects, i, i+1)
	return true
}

func (b *Bucket) putLocked(o *object, allowed precondition) bool {
	i, current := b.find(o.key)
	if !allowed(current) {
		return false
	}
	b.serial++
	b.changed = time.Now()
	o.modified = b.changed.UTC()
	if o.generation == 0 {
		o.generation = b.serial
	}
	if current != nil {
		b.objects[i] = o
	} else {
		b.objects = slices.Insert(b.objects, i, o)
	}
	return true
}

func (b *Bucket) remove(key string, allowed precondition) (found, removed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i, current := b.find(key)
	if current == nil || !allowed(current) {
		return current != nil, false
	}
	b.objects = slices.Delete(b.objects, i, i+1)
	b.changed = time.Now()
	return true, true
}

// query selects keys in [from, to) under prefix. An empty to means no end.
type query struct {
	prefix, delimiter, from, to string
	limit                       int
}

type page struct {
	objects  []*object
	prefixes []string
	last     string // the last key or prefix on the page
	next     string // the first key of the next page; empty at the end
}

func (p page) len() int { return len(p.objects) + len(p.prefixes) }

func (b *Bucket) list(q query) (p page) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i, _ := b.find(max(q.from, q.prefix))
	for i < len(b.objects) {
		o := b.objects[i]
		rest, inside := strings.CutPrefix(o.key, q.prefix)
		if !inside || q.to != "" && o.key >= q.to {
			break
		}
		if p.len() == q.limit {
			p.next = o.key
			break
		}
		if folder, _, nested := strings.Cut(rest, q.delimiter); nested && q.delimiter != "" {
			p.last = q.prefix + folder + q.delimiter
			p.prefixes = append(p.prefixes, p.last)
			i, _ = b.find(p.last + "\xff")
			continue
		}
		p.objects, p.last = append(p.objects, o), o.key
		i++
	}
	return p
}
