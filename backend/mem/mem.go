// Package mem is a bucket in memory, for tests. It refuses whatever the backend
// contract lets a store refuse, counts requests, and takes hooks for faults.
package mem

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/objmount/objmount/backend"
)

// Archived is the storage class of an object whose bytes cannot be read.
const Archived = "ARCHIVED"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Bucket is a backend.Backend. Its other methods act as another client would:
// they are not counted and meet no hook.
type Bucket struct {
	traits backend.Traits

	// mu guards all that follows. No hook runs under it.
	mu         sync.Mutex
	objects    map[string]*object
	sorted     []string // the keys of objects, or nil once that set has changed
	uploads    map[string]*upload
	serial     int64
	sequential bool
	hooks      Hooks
	calls      []Call
	down, up   int64
}

var _ backend.Backend = (*Bucket)(nil)

// object is immutable once stored.
type object struct {
	info backend.Object
	data []byte
}

// New returns an empty bucket that behaves like traits.Cloud within traits' limits.
func New(traits backend.Traits) *Bucket {
	return &Bucket{traits: traits, objects: map[string]*object{}, uploads: map[string]*upload{}}
}

// Traits implements backend.Backend.
func (b *Bucket) Traits() backend.Traits { return b.traits }

// URL implements backend.Backend.
func (b *Bucket) URL(key string) string { return string(b.traits.Cloud) + "://mem/" + key }

// NewData wraps p, with its checksum, for Put and PutPart.
func NewData(p []byte) backend.Data {
	return backend.Data{ReaderAt: bytes.NewReader(p), Size: int64(len(p)), CRC32C: crc32.Checksum(p, castagnoli)}
}

// Set stores data at key, whatever is there. The caller must not change data afterwards.
func (b *Bucket) Set(key string, data []byte) backend.Object {
	return b.SetProps(key, data, backend.Props{})
}

// SetProps is Set with properties.
func (b *Bucket) SetProps(key string, data []byte, props backend.Props) backend.Object {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.store(key, data, props)
}

// Get returns the bytes at key, which the caller must not change.
func (b *Bucket) Get(key string) ([]byte, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if o := b.objects[key]; o != nil {
		return o.data, true
	}
	return nil, false
}

// Object returns what Stat would.
func (b *Bucket) Object(key string) (backend.Object, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if o := b.objects[key]; o != nil {
		return o.describe(), true
	}
	return backend.Object{}, false
}

// Remove deletes key, if it is there.
func (b *Bucket) Remove(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.remove(key)
}

// Keys returns every key, sorted.
func (b *Bucket) Keys() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.keys())
}

func (b *Bucket) keys() []string {
	if b.sorted == nil {
		b.sorted = slices.Sorted(maps.Keys(b.objects))
	}
	return b.sorted
}

func (b *Bucket) remove(key string) {
	if b.objects[key] != nil {
		delete(b.objects, key)
		b.sorted = nil
	}
}

func (b *Bucket) store(key string, data []byte, props backend.Props) backend.Object {
	b.serial++
	sum := crc32.Checksum(data, castagnoli)
	o := &object{data: data, info: backend.Object{
		Key: key, Version: backend.Version(fmt.Sprint(b.serial)), Size: int64(len(data)),
		Modified: time.Now(), Props: b.asStored(props), Complete: true,
	}}
	switch b.traits.Cloud {
	case backend.GCS:
		o.info.Checksum.CRC32C = binary.BigEndian.AppendUint32(nil, sum)
	case backend.S3:
		o.info.Version = backend.Version(fmt.Sprintf("%08x%x", sum, len(data)))
	case backend.Azure:
		for _, u := range b.uploads {
			if u.key == key {
				clear(u.parts)
			}
		}
	}
	if b.objects[key] == nil {
		b.sorted = nil
	}
	b.objects[key] = o
	return o.describe()
}

// asStored copies props, with the metadata names that the cloud would give back.
func (b *Bucket) asStored(props backend.Props) backend.Props {
	stored := props.Clone()
	if b.traits.Cloud != backend.GCS {
		clear(stored.Meta)
		for name, value := range props.Meta {
			stored.Meta[strings.ToLower(name)] = value
		}
	}
	return stored
}

func (o *object) describe() backend.Object {
	info := o.info
	info.Props = info.Clone()
	return info
}

func (b *Bucket) fail(kind error, key, format string, args ...any) error {
	return &backend.Error{Kind: kind, URL: b.URL(key), Reason: fmt.Sprintf(format, args...)}
}
