package meter

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/objmount/objmount/backend"
)

// Backend decorates one bucket.
func (m *Meter) Backend(b backend.Backend) backend.Backend { return &bucket{m, b} }

// Account decorates the listing of buckets, and every bucket.
func (m *Meter) Account(a backend.Account) backend.Account { return account{m, a} }

// count makes one request of a billing class.
func count[T any](ctx context.Context, m *Meter, class *atomic.Int64, call func() (T, error)) (T, error) {
	sent := ctx.Err() == nil
	value, err := call()
	if errors.Is(err, backend.ErrUnsupported) {
		return value, err // a provider knows that without asking
	}
	if sent {
		class.Add(1)
	}
	m.note(ctx, err)
	if err == nil && (class == &m.writes || class == &m.deletes) {
		m.changes.Add(1)
	}
	return value, err
}

type account struct {
	meter *Meter
	inner backend.Account
}

func (a account) Bucket(name string) backend.Backend { return a.meter.Backend(a.inner.Bucket(name)) }

func (a account) Buckets(ctx context.Context) ([]string, error) {
	return count(ctx, a.meter, &a.meter.lists, func() ([]string, error) { return a.inner.Buckets(ctx) })
}

type bucket struct {
	meter *Meter
	inner backend.Backend
}

func (b *bucket) Traits() backend.Traits { return b.inner.Traits() }
func (b *bucket) URL(key string) string  { return b.inner.URL(key) }

func (b *bucket) Stat(ctx context.Context, key string) (backend.Object, error) {
	return count(ctx, b.meter, &b.meter.reads, func() (backend.Object, error) { return b.inner.Stat(ctx, key) })
}

func (b *bucket) List(ctx context.Context, q backend.Query) (backend.Page, error) {
	return count(ctx, b.meter, &b.meter.lists, func() (backend.Page, error) { return b.inner.List(ctx, q) })
}

func (b *bucket) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	f := b.meter.down.begin(object{b, key}, n)
	body, err := count(ctx, b.meter, &b.meter.reads, func() (backend.Body, error) { return b.inner.Read(ctx, key, v, off, n) })
	if err != nil {
		f.end()
		return body, err
	}
	body.ReadCloser = &download{ctx: ctx, meter: b.meter, body: body.ReadCloser, flow: f}
	return body, nil
}

type download struct {
	ctx    context.Context
	meter  *Meter
	body   io.ReadCloser
	flow   *flow
	pos    int64
	closed atomic.Bool
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	d.pos += int64(n)
	d.flow.reach(d.pos)
	if err != nil && !errors.Is(err, io.EOF) {
		d.meter.note(d.ctx, err)
	}
	return n, err
}

func (d *download) Close() error {
	if !d.closed.Swap(true) {
		d.flow.end()
	}
	return d.body.Close()
}

type uploadData struct {
	io.ReaderAt
	flow *flow
}

func (u uploadData) ReadAt(p []byte, off int64) (int, error) {
	n, err := u.ReaderAt.ReadAt(p, off)
	u.flow.reach(off + int64(n))
	if m := u.flow.object.bucket.meter; m.unanswered.Load() == 0 {
		m.changes.Add(1)
	}
	return n, err
}

func upload[T any](ctx context.Context, b *bucket, key string, data backend.Data, send func(backend.Data) (T, error)) (T, error) {
	f := b.meter.up.begin(object{b, key}, data.Size)
	defer f.end()
	data.ReaderAt = uploadData{data.ReaderAt, f}
	return count(ctx, b.meter, &b.meter.writes, func() (T, error) { return send(data) })
}

func (b *bucket) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	return upload(ctx, b, w.Key, data, func(data backend.Data) (backend.Object, error) { return b.inner.Put(ctx, w, data) })
}

func (b *bucket) PutPart(ctx context.Context, u backend.Upload, number int, off int64, data backend.Data) (backend.Part, error) {
	return upload(ctx, b, u.Key, data, func(data backend.Data) (backend.Part, error) { return b.inner.PutPart(ctx, u, number, off, data) })
}

func (b *bucket) Copy(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	return count(ctx, b.meter, &b.meter.writes, func() (backend.Object, error) { return b.inner.Copy(ctx, src, w) })
}

func (b *bucket) Move(ctx context.Context, src backend.Object, key string, replaces backend.Version) (backend.Object, error) {
	return count(ctx, b.meter, &b.meter.writes, func() (backend.Object, error) { return b.inner.Move(ctx, src, key, replaces) })
}

func (b *bucket) Update(ctx context.Context, old backend.Object, meta backend.Metadata) (backend.Object, error) {
	return count(ctx, b.meter, &b.meter.writes, func() (backend.Object, error) { return b.inner.Update(ctx, old, meta) })
}

func (b *bucket) Delete(ctx context.Context, key string, v backend.Version) error {
	_, err := count(ctx, b.meter, &b.meter.deletes, func() (struct{}, error) { return struct{}{}, b.inner.Delete(ctx, key, v) })
	return err
}

func (b *bucket) BeginUpload(ctx context.Context, w backend.Write, scratch string) (backend.Upload, error) {
	return count(ctx, b.meter, &b.meter.writes, func() (backend.Upload, error) { return b.inner.BeginUpload(ctx, w, scratch) })
}

func (b *bucket) CopyPart(ctx context.Context, u backend.Upload, number int, src backend.Object, srcOff, n int64) (backend.Part, error) {
	return count(ctx, b.meter, &b.meter.writes, func() (backend.Part, error) { return b.inner.CopyPart(ctx, u, number, src, srcOff, n) })
}

func (b *bucket) StoredParts(ctx context.Context, u backend.Upload, parts []backend.Part) ([]backend.Part, error) {
	return count(ctx, b.meter, &b.meter.lists, func() ([]backend.Part, error) { return b.inner.StoredParts(ctx, u, parts) })
}

func (b *bucket) CompleteUpload(ctx context.Context, u backend.Upload, w backend.Write, parts []backend.Part) (backend.Object, error) {
	return count(ctx, b.meter, &b.meter.writes, func() (backend.Object, error) { return b.inner.CompleteUpload(ctx, u, w, parts) })
}

func (b *bucket) AbortUpload(ctx context.Context, u backend.Upload) error {
	_, err := count(ctx, b.meter, &b.meter.deletes, func() (struct{}, error) { return struct{}{}, b.inner.AbortUpload(ctx, u) })
	return err
}
