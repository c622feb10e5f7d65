package mem

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/objmount/objmount/backend"
)

const maxKeyLength = 1024

// Put implements backend.Backend.
func (b *Bucket) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	return serve(ctx, b, Call{Method: Put, Key: w.Key, N: data.Size}, func() (backend.Object, error) {
		received, err := b.receive(w.Key, data)
		if err != nil {
			return backend.Object{}, err
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.commit(w, received)
	})
}

func (b *Bucket) receive(key string, data backend.Data) ([]byte, error) {
	if data.Size > b.traits.MaxPartSize {
		return nil, b.fail(backend.ErrTooLarge, key, "%d bytes in one request", data.Size)
	}
	received := make([]byte, data.Size)
	if _, err := io.ReadFull(io.NewSectionReader(data.ReaderAt, 0, data.Size), received); err != nil {
		return nil, fmt.Errorf("read the bytes for %s: %w", b.URL(key), err)
	}
	b.mu.Lock()
	b.up += data.Size
	b.mu.Unlock()
	if crc32.Checksum(received, castagnoli) != data.CRC32C {
		return nil, b.fail(backend.ErrInvalid, key, "the bytes do not match their checksum")
	}
	return received, nil
}

func (b *Bucket) checkLimits(key string, meta backend.Metadata) error {
	if key == "" || len(key) > maxKeyLength {
		return b.fail(backend.ErrInvalid, key, "a key has 1 to %d bytes", maxKeyLength)
	}
	size := 0
	for name, value := range meta {
		size += len(name) + len(value)
	}
	if size > b.traits.MaxMetadata {
		return b.fail(backend.ErrTooLarge, key, "%d bytes of metadata", size)
	}
	return nil
}

func (b *Bucket) checkCondition(w backend.Write) error {
	var now backend.Version
	if o := b.objects[w.Key]; o != nil {
		now = o.info.Version
	}
	if w.Replaces != now && w.Replaces != backend.AnyVersion {
		return b.fail(backend.ErrChanged, w.Key, "it is at version %q, not %q", now, w.Replaces)
	}
	return nil
}

func (b *Bucket) commit(w backend.Write, data []byte) (backend.Object, error) {
	if int64(len(data)) > b.traits.MaxSize {
		return backend.Object{}, b.fail(backend.ErrTooLarge, w.Key, "an object of %d bytes", len(data))
	}
	if err := b.checkLimits(w.Key, w.Props.Meta); err != nil {
		return backend.Object{}, err
	}
	if err := b.checkCondition(w); err != nil {
		return backend.Object{}, err
	}
	return b.store(w.Key, data, w.Props), nil
}

// Copy implements backend.Backend.
func (b *Bucket) Copy(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	return atomically(ctx, b, Call{Method: Copy, Key: w.Key, Source: src.Key, N: src.Size}, func() (backend.Object, error) {
		o, err := b.source(src)
		if err != nil {
			return backend.Object{}, err
		}
		if o.info.Size > b.traits.MaxCopySize {
			return backend.Object{}, b.fail(backend.ErrTooLarge, src.Key, "a copy of %d bytes", o.info.Size)
		}
		if w.KeepProps {
			w.Props = o.info.Props
		}
		return b.commit(w, o.data)
	})
}

// Move implements backend.Backend, on GCS alone.
func (b *Bucket) Move(ctx context.Context, src backend.Object, key string, replaces backend.Version) (backend.Object, error) {
	if b.traits.Cloud != backend.GCS {
		return backend.Object{}, b.fail(backend.ErrUnsupported, src.Key, "the store has no rename")
	}
	return atomically(ctx, b, Call{Method: Move, Key: key, Source: src.Key}, func() (backend.Object, error) {
		if key == src.Key {
			return backend.Object{}, b.fail(backend.ErrInvalid, key, "a move onto itself")
		}
		o, err := b.current(src)
		if err != nil {
			return backend.Object{}, err
		}
		moved, err := b.commit(backend.Write{Key: key, Replaces: replaces, Props: o.info.Props}, o.data)
		if err == nil {
			b.remove(src.Key)
		}
		return moved, err
	})
}

// Update implements backend.Backend.
func (b *Bucket) Update(ctx context.Context, old backend.Object, meta backend.Metadata) (backend.Object, error) {
	return atomically(ctx, b, Call{Method: Update, Key: old.Key}, func() (backend.Object, error) {
		if !old.Complete {
			return backend.Object{}, b.fail(backend.ErrInvalid, old.Key, "Update needs a Complete object")
		}
		o, err := b.current(old)
		if err != nil {
			return backend.Object{}, err
		}
		if err := b.checkLimits(old.Key, meta); err != nil {
			return backend.Object{}, err
		}
		updated := *o
		updated.info.Meta = b.asStored(backend.Props{Meta: meta}).Meta
		switch b.traits.Cloud {
		case backend.S3:
			if o.info.Size > b.traits.MaxCopySize {
				return backend.Object{}, b.fail(backend.ErrUnsupported, old.Key, "too large for one copy")
			}
			return b.store(old.Key, o.data, updated.info.Props), nil
		case backend.Azure:
			b.serial++
			updated.info.Version = backend.Version(fmt.Sprint(b.serial))
		}
		b.objects[old.Key] = &updated
		return updated.describe(), nil
	})
}

// Delete implements backend.Backend.
func (b *Bucket) Delete(ctx context.Context, key string, v backend.Version) error {
	_, err := atomically(ctx, b, Call{Method: Delete, Key: key}, func() (any, error) {
		if v != "" && b.objects[key] != nil {
			if err := b.checkCondition(backend.Write{Key: key, Replaces: v}); err != nil {
				return nil, err
			}
		}
		b.remove(key)
		return nil, nil
	})
	return err
}
