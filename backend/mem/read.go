package mem

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
)

// Stat implements backend.Backend.
func (b *Bucket) Stat(ctx context.Context, key string) (backend.Object, error) {
	return atomically(ctx, b, Call{Method: Stat, Key: key}, func() (backend.Object, error) {
		o := b.objects[key]
		if o == nil {
			return backend.Object{}, b.fail(backend.ErrNotFound, key, "")
		}
		return o.describe(), nil
	})
}

// Read implements backend.Backend. An offset at or past the end gives no bytes.
func (b *Bucket) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	call := Call{Method: Read, Key: key, Off: off, N: n}
	var hooks Hooks
	o, err := atomically(ctx, b, call, func() (*object, error) {
		hooks = b.hooks
		if off < 0 || n <= 0 {
			return nil, b.fail(backend.ErrInvalid, key, "read of %d bytes at %d", n, off)
		}
		if v != "" {
			return b.source(backend.Object{Key: key, Version: v})
		}
		if o := b.objects[key]; o != nil {
			return b.source(o.info)
		}
		return nil, b.fail(backend.ErrNotFound, key, "")
	})
	if err != nil {
		return backend.Body{}, err
	}
	rest := o.data[min(off, o.info.Size):]
	var data io.Reader = bytes.NewReader(rest[:min(n, int64(len(rest)))])
	if hooks.Body != nil {
		data = hooks.Body(ctx, call, data)
	}
	return backend.Body{ReadCloser: io.NopCloser(download{ctx, b, data}), Meta: maps.Clone(o.info.Meta)}, nil
}

type download struct {
	ctx    context.Context
	bucket *Bucket
	data   io.Reader
}

func (d download) Read(p []byte) (int, error) {
	if err := d.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := d.data.Read(p)
	d.bucket.mu.Lock()
	defer d.bucket.mu.Unlock()
	d.bucket.down += int64(n)
	return n, err
}

// current returns that version of an object, if the key still has it.
func (b *Bucket) current(want backend.Object) (*object, error) {
	o := b.objects[want.Key]
	if o == nil || o.info.Version != want.Version {
		return nil, b.fail(backend.ErrChanged, want.Key, "it is no longer at version %q", want.Version)
	}
	return o, nil
}

// source is current, for a caller that needs the bytes.
func (b *Bucket) source(want backend.Object) (*object, error) {
	o, err := b.current(want)
	if err == nil && o.info.StorageClass == Archived {
		return nil, b.fail(backend.ErrArchived, want.Key, "restore it first")
	}
	return o, err
}

// List implements backend.Backend. Like their clouds, only GCS honours
// Query.Before and lists the markers of prefixes.
func (b *Bucket) List(ctx context.Context, q backend.Query) (backend.Page, error) {
	return atomically(ctx, b, Call{Method: List, Key: q.Prefix, Query: q}, func() (backend.Page, error) {
		if q.Limit <= 0 || q.Limit > b.traits.PageSize {
			q.Limit = b.traits.PageSize
		}
		if b.traits.Cloud != backend.GCS {
			q.Before = ""
		}
		if !b.traits.ListsUnsorted {
			return b.page(q), nil
		}
		if q.After != "" {
			return backend.Page{}, b.fail(backend.ErrInvalid, q.Prefix, "the store takes no start key")
		}
		return b.pageFromEnd(q), nil
	})
}

func (b *Bucket) page(q backend.Query) (page backend.Page) {
	keys := b.keys()
	from := max(q.Prefix, q.Token)
	if q.After != "" {
		from = max(from, q.After+"\x00")
	}
	i, _ := slices.BinarySearch(keys, from)
	for entries := 0; i < len(keys); entries++ {
		key := keys[i]
		rest, inside := strings.CutPrefix(key, q.Prefix)
		if !inside || q.Before != "" && key >= q.Before {
			break
		}
		if entries == q.Limit {
			page.Next = key
			break
		}
		folder, _, nested := strings.Cut(rest, "/")
		if !nested || !q.Shallow {
			page.Objects = append(page.Objects, b.listed(key))
			i++
			continue
		}
		prefix := q.Prefix + folder + "/"
		// S3 drops a prefix that does not itself sort past the start key.
		if b.traits.Cloud != backend.S3 || prefix > q.After {
			page.Prefixes = append(page.Prefixes, prefix)
		}
		if b.traits.Cloud == backend.GCS && key == prefix {
			page.Objects = append(page.Objects, b.listed(key))
		}
		i, _ = slices.BinarySearch(keys, q.Prefix+folder+"0") // '0' follows '/'
	}
	return page
}

// pageFromEnd serves the pages of a listing last first. A token is the first key of the page before.
func (b *Bucket) pageFromEnd(q backend.Query) backend.Page {
	q.Before, q.Token = q.Token, ""
	for {
		page := b.page(q)
		if page.Next == "" {
			page.Next = q.Token
			return page
		}
		q.Token = page.Next
	}
}

func (b *Bucket) listed(key string) backend.Object {
	info := b.objects[key].info
	props := backend.Props{StorageClass: info.StorageClass}
	if b.traits.ListsMetadata {
		props.Meta = maps.Clone(info.Meta)
	}
	info.Props, info.Complete = props, false
	return info
}
