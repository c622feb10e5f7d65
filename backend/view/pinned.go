package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/objmount/objmount/backend"
)

// parallelStats is how many entries of a listing are completed at once.
const parallelStats = 64

// Pinned is a read-only bucket that holds some versions of another's objects. It
// lists them with no request, whatever has happened to them since; reading one
// that was replaced or deleted is ErrChanged.
type Pinned struct {
	readOnly
	bucket  backend.Backend
	traits  backend.Traits
	objects []pin // by key
}

// pin is a backend.Object in a third of the room.
type pin struct {
	key      string
	version  backend.Version
	size     int64
	modified time.Time
	meta     backend.Metadata
}

func pinOf(obj backend.Object) pin {
	return pin{obj.Key, obj.Version, obj.Size, obj.Modified, obj.Meta}
}

func (p pin) object() backend.Object {
	return backend.Object{Key: p.key, Version: p.version, Size: p.size, Modified: p.modified, Props: backend.Props{Meta: p.meta}}
}

func newPinned(b backend.Backend, objects []pin) *Pinned {
	traits := b.Traits()
	traits.ListsUnsorted = false
	return &Pinned{bucket: b, traits: traits, objects: objects}
}

// PinSelection pins the objects that s selects now.
func PinSelection(ctx context.Context, b backend.Backend, s Selection) (*Pinned, error) {
	var objects []pin
	_, err := s.Each(ctx, b, func(obj backend.Object) error {
		objects = append(objects, pinOf(obj))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return newPinned(b, objects), nil
}

// PinListing pins entries of b, whose Key the caller has set. An entry with no
// version is pinned as it is now.
func PinListing(ctx context.Context, b backend.Backend, entries []Entry) (*Pinned, error) {
	objects := make([]pin, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelStats)
	for i, e := range entries {
		if e.Version != "" && e.Size != UnknownSize && !e.Modified.IsZero() {
			objects[i] = pin{key: e.Key, version: e.Version, size: e.Size, modified: e.Modified}
			continue
		}
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			obj, err := Confirm(ctx, b, e.Key, e.Version)
			objects[i] = pinOf(obj)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(objects, func(a, b pin) int { return strings.Compare(a.key, b.key) })
	for i := 1; i < len(objects); i++ {
		if one, other := objects[i-1], objects[i]; one.key == other.key && one.version != other.version {
			return nil, fmt.Errorf("%s is listed at two versions, %s and %s; keep one", b.URL(one.key), one.version, other.version)
		}
	}
	pinned := newPinned(b, slices.CompactFunc(objects, func(a, b pin) bool { return a.key == b.key }))
	pinned.traits.ListsMetadata = false
	return pinned, nil
}

// Len is the number of objects.
func (p *Pinned) Len() int { return len(p.objects) }

// Traits implements backend.Backend.
func (p *Pinned) Traits() backend.Traits { return p.traits }

// URL implements backend.Backend.
func (p *Pinned) URL(key string) string { return p.bucket.URL(key) }

// from returns the objects whose keys are not below key.
func from(objects []pin, key string) []pin {
	return objects[sort.Search(len(objects), func(i int) bool { return objects[i].key >= key }):]
}

func (p *Pinned) find(key string) (pin, error) {
	if rest := from(p.objects, key); len(rest) > 0 && rest[0].key == key {
		return rest[0], nil
	}
	return pin{}, &backend.Error{Kind: backend.ErrNotFound, URL: p.URL(key), Reason: "it is not in the view"}
}

// Stat asks the store only for the metadata that a listing lacks.
func (p *Pinned) Stat(ctx context.Context, key string) (backend.Object, error) {
	pinned, err := p.find(key)
	if err != nil {
		return backend.Object{}, err
	}
	obj := pinned.object()
	obj.Complete = true
	if p.traits.ListsMetadata {
		return obj, nil
	}
	current, err := Confirm(ctx, p.bucket, key, pinned.version)
	if err == nil {
		obj.Props = current.Props
	} else if !errors.Is(err, backend.ErrChanged) && !errors.Is(err, backend.ErrNotFound) {
		return backend.Object{}, err
	}
	return obj, nil
}

// List implements backend.Backend. A token is the least key of the next page.
func (p *Pinned) List(_ context.Context, q backend.Query) (backend.Page, error) {
	limit := p.traits.PageSize
	if q.Limit > 0 {
		limit = min(limit, q.Limit)
	}
	var page backend.Page
	rest := from(p.objects, max(q.Prefix, q.Token, q.After+"\x00"))
	for len(rest) > 0 && strings.HasPrefix(rest[0].key, q.Prefix) {
		key := rest[0].key
		if len(page.Objects)+len(page.Prefixes) == limit {
			page.Next = key
			break
		}
		if name, _, nested := strings.Cut(key[len(q.Prefix):], "/"); nested && q.Shallow {
			page.Prefixes = append(page.Prefixes, q.Prefix+name+"/")
			rest = from(rest, q.Prefix+name+"0") // the byte after "/"
			continue
		}
		page.Objects = append(page.Objects, rest[0].object())
		rest = rest[1:]
	}
	return page, nil
}

// Read implements backend.Backend. The current version is the pinned one.
func (p *Pinned) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	pinned, err := p.find(key)
	if err != nil {
		return backend.Body{}, err
	}
	if v != "" && v != pinned.version {
		return backend.Body{}, &backend.Error{Kind: backend.ErrChanged, URL: p.URL(key), Reason: "the view holds another version"}
	}
	return p.bucket.Read(ctx, key, pinned.version, off, n)
}

// readOnly refuses every change.
type readOnly struct{}

var errReadOnly = fmt.Errorf("a view cannot be changed: %w", syscall.EROFS)

func (readOnly) Put(context.Context, backend.Write, backend.Data) (backend.Object, error) {
	return backend.Object{}, errReadOnly
}

func (readOnly) Copy(context.Context, backend.Object, backend.Write) (backend.Object, error) {
	return backend.Object{}, errReadOnly
}

func (readOnly) Move(context.Context, backend.Object, string, backend.Version) (backend.Object, error) {
	return backend.Object{}, errReadOnly
}

func (readOnly) Update(context.Context, backend.Object, backend.Metadata) (backend.Object, error) {
	return backend.Object{}, errReadOnly
}

func (readOnly) Delete(context.Context, string, backend.Version) error { return errReadOnly }

func (readOnly) BeginUpload(context.Context, backend.Write, string) (backend.Upload, error) {
	return backend.Upload{}, errReadOnly
}

func (readOnly) PutPart(context.Context, backend.Upload, int, int64, backend.Data) (backend.Part, error) {
	return backend.Part{}, errReadOnly
}

func (readOnly) CopyPart(context.Context, backend.Upload, int, backend.Object, int64, int64) (backend.Part, error) {
	return backend.Part{}, errReadOnly
}

func (readOnly) StoredParts(context.Context, backend.Upload, []backend.Part) ([]backend.Part, error) {
	return nil, errReadOnly
}

func (readOnly) CompleteUpload(context.Context, backend.Upload, backend.Write, []backend.Part) (backend.Object, error) {
	return backend.Object{}, errReadOnly
}

func (readOnly) AbortUpload(context.Context, backend.Upload) error { return errReadOnly }

var _ backend.Backend = (*Pinned)(nil)
