package retry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
)

// slowestCopy is the rate, in bytes a second, that a store gets for copying.
const slowestCopy = 1 << 20

func copyTime(size int64) time.Duration { return time.Duration(size/slowestCopy) * time.Second }

// tagged returns props with a token, which is the caller's if there is one.
func tagged(props backend.Props) backend.Props {
	if props.Meta[backend.TokenKey] == "" {
		props = props.Clone()
		props.Meta[backend.TokenKey] = rand.Text()
	}
	return props
}

func (b *bucket) writeRequest(action, key string, conditional bool) *request {
	r := b.request(action, key)
	r.unsafe = !conditional && !b.layer.opts.RetryUnsafeWrites && !temporary(key)
	return r
}

// proof reports whether the object now at a key is the work of a write.
type proof func(ctx context.Context, now backend.Object) (bool, error)

// commit sends a write. One whose answer was lost fails its own retry, so a
// refusal after a failed attempt is believed only if the object is not ours.
func (b *bucket) commit(ctx context.Context, r *request, ours proof, send func(*attempt) (backend.Object, error)) (backend.Object, error) {
	obj, err := do(ctx, r, send)
	if !worthChecking(ctx, r, err) {
		return obj, err
	}
	now, checkErr := b.Stat(ctx, r.key)
	found := false
	if checkErr == nil {
		found, checkErr = ours(ctx, now)
	}
	switch {
	case found:
		b.layer.recovered.Add(1)
		return now, nil
	case backend.Retryable(checkErr) || ctx.Err() != nil && checkErr != nil:
		return backend.Object{}, fmt.Errorf("cannot tell whether the %s worked: %w", r.action, checkErr)
	}
	return backend.Object{}, err
}

// worthChecking reports whether a write that ended in err may have worked. When
// the attempts have run out, the store is down and would not tell.
func worthChecking(ctx context.Context, r *request, err error) bool {
	return err != nil && ctx.Err() == nil && r.failures > 0 && (!backend.Retryable(err) || r.unsafe && r.doubt)
}

func (b *bucket) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	w.Props = tagged(w.Props)
	r := b.writeRequest("upload", w.Key, w.Replaces != backend.AnyVersion)
	return b.commit(ctx, r, carries(w.Props.Meta[backend.TokenKey], describeData(data)),
		func(t *attempt) (backend.Object, error) { return b.inner.Put(t.ctx, w, t.watch(data)) })
}

func (b *bucket) Copy(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	ours := b.copyOf(src, w.Replaces)
	if !w.KeepProps {
		w.Props = tagged(w.Props)
		ours = carries(w.Props.Meta[backend.TokenKey], backend.Object{Size: src.Size})
	}
	r := b.writeRequest("copy", w.Key, w.Replaces != backend.AnyVersion)
	r.work = copyTime(src.Size)
	return b.commit(ctx, r, ours, func(t *attempt) (backend.Object, error) { return b.inner.Copy(t.ctx, src, w) })
}

// Move is always safe to repeat: once it has worked, its source is gone.
func (b *bucket) Move(ctx context.Context, src backend.Object, key string, replaces backend.Version) (backend.Object, error) {
	return b.commit(ctx, b.request("rename", key), b.movedFrom(src, replaces),
		func(t *attempt) (backend.Object, error) { return b.inner.Move(t.ctx, src, key, replaces) })
}

func (b *bucket) Update(ctx context.Context, old backend.Object, meta backend.Metadata) (backend.Object, error) {
	props := backend.Props{Meta: meta}.Clone()
	if props.Meta[backend.TokenKey] == old.Meta[backend.TokenKey] {
		delete(props.Meta, backend.TokenKey) // it names the write before this one
	}
	meta = tagged(props).Meta
	r := b.request("update", old.Key)
	r.work = copyTime(old.Size)
	return b.commit(ctx, r, carries(meta[backend.TokenKey], backend.Object{Size: old.Size}),
		func(t *attempt) (backend.Object, error) { return b.inner.Update(t.ctx, old, meta) })
}

func (b *bucket) Delete(ctx context.Context, key string, v backend.Version) error {
	r := b.writeRequest("delete", key, v != "")
	_, err := do(ctx, r, func(t *attempt) (struct{}, error) { return struct{}{}, b.inner.Delete(t.ctx, key, v) })
	if !r.doubt || !worthChecking(ctx, r, err) {
		return err
	}
	// Another version at the key means that ours is gone, as was asked.
	gone := errors.Is(err, backend.ErrChanged)
	if !gone {
		_, checkErr := b.Stat(ctx, key)
		gone = errors.Is(checkErr, backend.ErrNotFound)
	}
	if !gone {
		return err
	}
	b.layer.recovered.Add(1)
	return nil
}

// BeginUpload is repeated although it is not idempotent: what a lost answer
// leaves behind has no parts, and shows nowhere.
func (b *bucket) BeginUpload(ctx context.Context, w backend.Write, scratch string) (backend.Upload, error) {
	w.Props = tagged(w.Props)
	u, err := do(ctx, b.request("start of upload", w.Key),
		func(t *attempt) (backend.Upload, error) { return b.inner.BeginUpload(t.ctx, w, scratch) })
	if err == nil && u.PropsFixed {
		u.ID = tokenMark + strconv.Quote(w.Props.Meta[backend.TokenKey]) + u.ID
	}
	return u, err
}

// tokenMark starts the ID of an upload whose token was fixed when it began. The
// token travels in the ID because another process may complete the upload.
const tokenMark = "token="

// unwrap returns the store's own upload, and its token if that is fixed.
func unwrap(u backend.Upload) (_ backend.Upload, token string) {
	if rest, marked := strings.CutPrefix(u.ID, tokenMark); marked && u.PropsFixed {
		if quoted, err := strconv.QuotedPrefix(rest); err == nil {
			token, _ = strconv.Unquote(quoted)
			u.ID = rest[len(quoted):]
		}
	}
	return u, token
}

func (b *bucket) PutPart(ctx context.Context, u backend.Upload, number int, off int64, data backend.Data) (backend.Part, error) {
	u, _ = unwrap(u)
	return do(ctx, b.request("upload of a part", u.Key),
		func(t *attempt) (backend.Part, error) { return b.inner.PutPart(t.ctx, u, number, off, t.watch(data)) })
}

func (b *bucket) CopyPart(ctx context.Context, u backend.Upload, number int, src backend.Object, srcOff, n int64) (backend.Part, error) {
	u, _ = unwrap(u)
	r := b.request("copy of a part", u.Key)
	r.work = copyTime(n)
	return do(ctx, r, func(t *attempt) (backend.Part, error) { return b.inner.CopyPart(t.ctx, u, number, src, srcOff, n) })
}

func (b *bucket) StoredParts(ctx context.Context, u backend.Upload, parts []backend.Part) ([]backend.Part, error) {
	u, _ = unwrap(u)
	r := b.request("list of parts", u.Key)
	r.work = time.Duration(len(parts)) * partTime
	return do(ctx, r, func(t *attempt) ([]backend.Part, error) { return b.inner.StoredParts(t.ctx, u, parts) })
}

// partTime is allowed for each part where a provider visits them all.
const partTime = 100 * time.Millisecond

func (b *bucket) CompleteUpload(ctx context.Context, u backend.Upload, w backend.Write, parts []backend.Part) (backend.Object, error) {
	u, token := unwrap(u)
	w.Props = tagged(w.Props)
	if token == "" {
		token = w.Props.Meta[backend.TokenKey]
	}
	var whole backend.Object
	for _, p := range parts {
		whole.Size += p.Size
	}
	r := b.writeRequest("completion of upload", w.Key, w.Replaces != backend.AnyVersion)
	// A store may take minutes, sending only whitespace that the transport sees.
	r.work = b.layer.opts.TotalTimeout
	return b.commit(ctx, r, carries(token, whole),
		func(t *attempt) (backend.Object, error) { return b.inner.CompleteUpload(t.ctx, u, w, parts) })
}

func (b *bucket) AbortUpload(ctx context.Context, u backend.Upload) error {
	u, _ = unwrap(u)
	_, err := do(ctx, b.request("abort of upload", u.Key),
		func(t *attempt) (struct{}, error) { return struct{}{}, b.inner.AbortUpload(t.ctx, u) })
	return err
}

// temporary reports whether key is a mount's own, which no rival writes.
func temporary(key string) bool { return strings.Contains("/"+key, "/"+backend.ReservedFolder+"/") }
