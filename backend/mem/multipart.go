package mem

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/objmount/objmount/backend"
)

const sequentialUnit = 256 << 10

type upload struct {
	key, scratch string
	props        backend.Props
	sequential   bool
	parts        map[int]part
	// completed uploads linger on GCS, whose parts stay until AbortUpload.
	completed bool
}

type part struct {
	backend.Part
	data []byte
}

// SetSequential makes the uploads that begin from now on Upload.Sequential, or not.
func (b *Bucket) SetSequential(on bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sequential = on
}

// Uploads counts the uploads that still hold something for AbortUpload to free.
func (b *Bucket) Uploads() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.uploads)
}

// ExpireUploads makes the store lose every unfinished upload.
func (b *Bucket) ExpireUploads() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id := range b.uploads {
		b.discard(id)
	}
}

func (b *Bucket) discard(id string) {
	if u := b.uploads[id]; u != nil && u.scratch != "" {
		for number := range u.parts {
			b.remove(u.partKey(number))
		}
	}
	delete(b.uploads, id)
}

func (u *upload) partKey(number int) string { return fmt.Sprintf("%s%05d", u.scratch, number) }

// BeginUpload implements backend.Multipart.
func (b *Bucket) BeginUpload(ctx context.Context, w backend.Write, scratch string) (backend.Upload, error) {
	return atomically(ctx, b, Call{Method: BeginUpload, Key: w.Key}, func() (backend.Upload, error) {
		if err := b.checkLimits(w.Key, w.Props.Meta); err != nil {
			return backend.Upload{}, err
		}
		u := &upload{key: w.Key, props: w.Props.Clone(), sequential: b.sequential, parts: map[int]part{}}
		if b.traits.Cloud == backend.GCS && !u.sequential {
			u.scratch = scratch
		}
		b.serial++
		id := fmt.Sprint("upload-", b.serial)
		b.uploads[id] = u
		return backend.Upload{Key: w.Key, ID: id, PropsFixed: b.fixesProps(u), Sequential: u.sequential}, nil
	})
}

func (b *Bucket) fixesProps(u *upload) bool { return u.sequential || b.traits.Cloud == backend.S3 }

func (b *Bucket) findUpload(handle backend.Upload) (*upload, error) {
	u := b.uploads[handle.ID]
	if u == nil || u.key != handle.Key || u.completed {
		return nil, b.fail(backend.ErrUploadGone, handle.Key, "")
	}
	return u, nil
}

// PutPart implements backend.Multipart.
func (b *Bucket) PutPart(ctx context.Context, handle backend.Upload, number int, off int64, data backend.Data) (backend.Part, error) {
	return serve(ctx, b, Call{Method: PutPart, Key: handle.Key, Part: number, Off: off, N: data.Size}, func() (backend.Part, error) {
		received, err := b.receive(handle.Key, data)
		if err != nil {
			return backend.Part{}, err
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		u, err := b.findUpload(handle)
		if err != nil {
			return backend.Part{}, err
		}
		if u.sequential {
			// Like a resumable session, which ignores bytes sent again.
			if sent, again := u.parts[number]; again {
				return sent.Part, nil
			}
			var end int64
			for _, p := range u.parts {
				end += p.Size
			}
			if number != len(u.parts)+1 || off != end || off%sequentialUnit != 0 {
				return backend.Part{}, b.fail(backend.ErrInvalid, u.key, "part %d at %d cannot follow %d parts of %d bytes", number, off, len(u.parts), end)
			}
		}
		return b.addPart(u, number, received)
	})
}

func (b *Bucket) addPart(u *upload, number int, data []byte) (backend.Part, error) {
	if number < 1 || number > b.traits.MaxParts {
		return backend.Part{}, b.fail(backend.ErrInvalid, u.key, "part %d of at most %d", number, b.traits.MaxParts)
	}
	b.serial++
	p := part{backend.Part{Number: number, Size: int64(len(data)), Tag: fmt.Sprint("part-", b.serial)}, data}
	u.parts[number] = p
	if u.scratch != "" {
		b.store(u.partKey(number), data, backend.Props{})
	}
	return p.Part, nil
}

// CopyPart implements backend.Multipart.
func (b *Bucket) CopyPart(ctx context.Context, handle backend.Upload, number int, src backend.Object, srcOff, n int64) (backend.Part, error) {
	if handle.Sequential || !b.traits.CopiesRanges && (srcOff != 0 || n != src.Size) {
		return backend.Part{}, b.fail(backend.ErrUnsupported, handle.Key, "this part cannot be copied")
	}
	call := Call{Method: CopyPart, Key: handle.Key, Source: src.Key, Part: number, Off: srcOff, N: n}
	return atomically(ctx, b, call, func() (backend.Part, error) {
		u, err := b.findUpload(handle)
		if err != nil {
			return backend.Part{}, err
		}
		o, err := b.source(src)
		switch {
		case err != nil:
			return backend.Part{}, err
		case srcOff < 0 || n <= 0 || srcOff+n > o.info.Size:
			return backend.Part{}, b.fail(backend.ErrInvalid, src.Key, "%d bytes at %d of %d", n, srcOff, o.info.Size)
		case n > b.traits.MaxCopySize:
			return backend.Part{}, b.fail(backend.ErrTooLarge, src.Key, "a copy of %d bytes", n)
		}
		return b.addPart(u, number, o.data[srcOff:srcOff+n])
	})
}

func (b *Bucket) holds(u *upload, p backend.Part) bool {
	stored, ok := u.parts[p.Number]
	return ok && stored.Part == p && (u.scratch == "" || b.objects[u.partKey(p.Number)] != nil)
}

// StoredParts implements backend.Multipart.
func (b *Bucket) StoredParts(ctx context.Context, handle backend.Upload, parts []backend.Part) ([]backend.Part, error) {
	return atomically(ctx, b, Call{Method: StoredParts, Key: handle.Key}, func() ([]backend.Part, error) {
		u, err := b.findUpload(handle)
		if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(slices.Clone(parts), func(p backend.Part) bool { return !b.holds(u, p) }), nil
	})
}

// CompleteUpload implements backend.Multipart.
func (b *Bucket) CompleteUpload(ctx context.Context, handle backend.Upload, w backend.Write, parts []backend.Part) (backend.Object, error) {
	return atomically(ctx, b, Call{Method: CompleteUpload, Key: w.Key}, func() (backend.Object, error) {
		u, err := b.findUpload(handle)
		if err != nil {
			return backend.Object{}, err
		}
		if w.Key != u.key || len(parts) == 0 {
			return backend.Object{}, b.fail(backend.ErrInvalid, w.Key, "%d parts of an upload to %q", len(parts), u.key)
		}
		if err := b.checkCondition(w); err != nil {
			return backend.Object{}, err
		}
		data, err := b.join(u, parts)
		if err != nil {
			return backend.Object{}, err
		}
		if b.fixesProps(u) {
			w.Props = u.props
		}
		o, err := b.commit(w, data)
		u.completed = err == nil
		if u.completed && u.scratch == "" {
			b.discard(handle.ID)
		}
		return o, err
	})
}

func (b *Bucket) join(u *upload, parts []backend.Part) ([]byte, error) {
	if u.sequential && len(parts) != len(u.parts) {
		return nil, b.fail(backend.ErrInvalid, u.key, "a sequential upload cannot leave out a part")
	}
	pieces := make([][]byte, len(parts))
	for i, p := range parts {
		last := i == len(parts)-1
		switch {
		case !b.holds(u, p):
			return nil, b.fail(backend.ErrUploadGone, u.key, "part %d is missing", p.Number)
		case i > 0 && p.Number <= parts[i-1].Number:
			return nil, b.fail(backend.ErrInvalid, u.key, "part %d is out of order", p.Number)
		case !last && p.Size < b.traits.MinPartSize:
			return nil, b.fail(backend.ErrInvalid, u.key, "part %d has only %d bytes", p.Number, p.Size)
		case b.traits.EqualParts && (p.Size > parts[0].Size || !last && p.Size != parts[0].Size):
			return nil, b.fail(backend.ErrInvalid, u.key, "part %d differs in size from the first", p.Number)
		}
		pieces[i] = u.parts[p.Number].data
	}
	return bytes.Join(pieces, nil), nil
}

// AbortUpload implements backend.Multipart.
func (b *Bucket) AbortUpload(ctx context.Context, handle backend.Upload) error {
	_, err := atomically(ctx, b, Call{Method: AbortUpload, Key: handle.Key}, func() (any, error) {
		b.discard(handle.ID)
		return nil, nil
	})
	return err
}
