package watchdog

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/objmount/objmount/backend"
)

// Backend decorates one bucket.
func (d *Watchdog) Backend(b backend.Backend) backend.Backend { return &bucket{d, b} }

// Account decorates the listing of buckets, and every bucket.
func (d *Watchdog) Account(a backend.Account) backend.Account { return account{d, a} }

func (d *Watchdog) watchRead(ctx context.Context, action string, url func(string) string, key string) (context.Context, *watch) {
	ctx, abort := context.WithCancelCause(ctx)
	return ctx, &watch{dog: d, action: action, url: url, key: key, period: d.period, abort: abort}
}

type account struct {
	dog   *Watchdog
	inner backend.Account
}

func (a account) Bucket(name string) backend.Backend { return a.dog.Backend(a.inner.Bucket(name)) }

func (a account) Buckets(ctx context.Context) ([]string, error) {
	ctx, w := a.dog.watchRead(ctx, "listing", func(string) string { return "the account's buckets" }, "")
	defer w.abort(nil)
	return wait(w, func() ([]string, error) { return a.inner.Buckets(ctx) })
}

type bucket struct {
	dog   *Watchdog
	inner backend.Backend
}

func (b *bucket) Traits() backend.Traits { return b.inner.Traits() }
func (b *bucket) URL(key string) string  { return b.inner.URL(key) }

func (b *bucket) Stat(ctx context.Context, key string) (backend.Object, error) {
	ctx, w := b.dog.watchRead(ctx, "stat", b.URL, key)
	defer w.abort(nil)
	return wait(w, func() (backend.Object, error) { return b.inner.Stat(ctx, key) })
}

func (b *bucket) List(ctx context.Context, q backend.Query) (backend.Page, error) {
	ctx, w := b.dog.watchRead(ctx, "listing", b.URL, q.Prefix)
	defer w.abort(nil)
	return wait(w, func() (backend.Page, error) { return b.inner.List(ctx, q) })
}

func (b *bucket) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	ctx, w := b.dog.watchRead(ctx, "read", b.URL, key)
	body, err := wait(w, func() (backend.Body, error) { return b.inner.Read(ctx, key, v, off, n) })
	if err != nil {
		w.abort(nil)
		return body, err
	}
	body.ReadCloser = &download{body.ReadCloser, w}
	return body, nil
}

// download is timed only while somebody waits for it.
type download struct {
	body  io.ReadCloser
	watch *watch
}

func (d *download) Read(p []byte) (int, error) {
	d.watch.begin()
	n, err := d.body.Read(p)
	return n, d.watch.end(n > 0 || errors.Is(err, io.EOF), err)
}

func (d *download) Close() error {
	defer d.watch.abort(nil)
	return d.body.Close()
}

func (b *bucket) watchWrite(action, key string, period time.Duration) *watch {
	return &watch{dog: b.dog, action: action, url: b.URL, key: key, period: period}
}

func (b *bucket) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	return wait(b.watchWrite("upload", w.Key, uploadPeriod(data.Size)),
		func() (backend.Object, error) { return b.inner.Put(ctx, w, data) })
}

func (b *bucket) PutPart(ctx context.Context, u backend.Upload, number int, off int64, data backend.Data) (backend.Part, error) {
	return wait(b.watchWrite("upload of a part", u.Key, uploadPeriod(data.Size)),
		func() (backend.Part, error) { return b.inner.PutPart(ctx, u, number, off, data) })
}

func (b *bucket) Copy(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	return wait(b.watchWrite("copy", w.Key, b.dog.period),
		func() (backend.Object, error) { return b.inner.Copy(ctx, src, w) })
}

func (b *bucket) Move(ctx context.Context, src backend.Object, key string, replaces backend.Version) (backend.Object, error) {
	return wait(b.watchWrite("rename", key, b.dog.period),
		func() (backend.Object, error) { return b.inner.Move(ctx, src, key, replaces) })
}

func (b *bucket) Update(ctx context.Context, old backend.Object, meta backend.Metadata) (backend.Object, error) {
	return wait(b.watchWrite("update", old.Key, b.dog.period),
		func() (backend.Object, error) { return b.inner.Update(ctx, old, meta) })
}

func (b *bucket) Delete(ctx context.Context, key string, v backend.Version) error {
	_, err := wait(b.watchWrite("delete", key, b.dog.period),
		func() (struct{}, error) { return struct{}{}, b.inner.Delete(ctx, key, v) })
	return err
}

func (b *bucket) BeginUpload(ctx context.Context, w backend.Write, scratch string) (backend.Upload, error) {
	return wait(b.watchWrite("start of upload", w.Key, b.dog.period),
		func() (backend.Upload, error) { return b.inner.BeginUpload(ctx, w, scratch) })
}

func (b *bucket) CopyPart(ctx context.Context, u backend.Upload, number int, src backend.Object, srcOff, n int64) (backend.Part, error) {
	return wait(b.watchWrite("copy of a part", u.Key, b.dog.period),
		func() (backend.Part, error) { return b.inner.CopyPart(ctx, u, number, src, srcOff, n) })
}

func (b *bucket) StoredParts(ctx context.Context, u backend.Upload, parts []backend.Part) ([]backend.Part, error) {
	return wait(b.watchWrite("list of parts", u.Key, b.dog.period),
		func() ([]backend.Part, error) { return b.inner.StoredParts(ctx, u, parts) })
}

func (b *bucket) CompleteUpload(ctx context.Context, u backend.Upload, w backend.Write, parts []backend.Part) (backend.Object, error) {
	return wait(b.watchWrite("completion of upload", w.Key, b.dog.period),
		func() (backend.Object, error) { return b.inner.CompleteUpload(ctx, u, w, parts) })
}

func (b *bucket) AbortUpload(ctx context.Context, u backend.Upload) error {
	_, err := wait(b.watchWrite("abort of upload", u.Key, b.dog.period),
		func() (struct{}, error) { return struct{}{}, b.inner.AbortUpload(ctx, u) })
	return err
}
