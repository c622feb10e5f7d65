package events

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"strconv"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/crc32c"
)

// store puts those files of an ended batch in the bucket that are not there
// yet, then removes its journal.
func (t *Tables) store(ctx context.Context, b *batch) error {
	if b.journal.size == 0 { // its first write failed
		_ = os.Remove(b.journal.path) // if it was even made
		return nil
	}
	journal, err := os.OpenFile(b.journal.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = journal.Close() }() // nothing is written through it
	// What is planned here must be what a recovery would find.
	if err := journal.Sync(); err != nil {
		return err
	}
	p, err := newPlan(journal, b.journal.size, b.Layout)
	if err != nil {
		return err
	}
	if !p.damaged && p.size < b.journal.size {
		if err := journal.Truncate(p.size); err != nil {
			return err
		}
		b.journal.size = p.size
	}
	if err := t.storeFiles(ctx, b, p); err != nil {
		return err
	}
	if p.damaged {
		return t.setAside(b.journal.path)
	}
	return os.Remove(b.journal.path)
}

func (t *Tables) setAside(path string) error {
	t.Log.Error("a journal of events is damaged; whatever could be read of it is stored, and it is kept",
		zap.String("path", path+".damaged"))
	return os.Rename(path, path+".damaged")
}

func (t *Tables) storeFiles(ctx context.Context, b *batch, p *plan) error {
	group, groupCtx := errgroup.WithContext(ctx)
	for i := range p.files {
		if p.stored[i] {
			continue
		}
		if t.uploads.Acquire(groupCtx, 1) != nil {
			break
		}
		group.Go(func() error {
			defer t.uploads.Release(1)
			key, err := t.storeFile(ctx, b, p, i)
			if err != nil {
				return err
			}
			t.Stored(key)
			// This keeps a file that its reader has since moved away from being
			// stored again. Without it the file's token still tells, so a full
			// disk does not keep the journal from being emptied.
			b.mu.Lock()
			defer b.mu.Unlock()
			index := binary.BigEndian.AppendUint32(nil, uint32(i))
			_ = b.journal.write(appendHead(nil, kindStored, index), index)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// storeFile gives file i the first of its names that is free, or that it already
// has. No two files of a batch try the same name, so they can go in parallel.
func (t *Tables) storeFile(ctx context.Context, b *batch, p *plan, i int) (key string, err error) {
	spool := &spool{dir: t.Dir}
	defer spool.close()
	sum := crc32.New(crc32c.Table)
	if err := p.encode(io.MultiWriter(spool, sum), p.files[i], b.Layout); err != nil {
		return "", err
	}
	data := backend.Data{ReaderAt: spool.reader(), Size: spool.size, CRC32C: sum.Sum32()}
	token := b.ID + "-" + strconv.Itoa(i)
	for n := i + 1; ; n += len(p.files) {
		key = b.Stem + strconv.Itoa(n) + b.extension()
		props := backend.Props{ContentType: b.contentType(), Meta: backend.Metadata{backend.TokenKey: token}}
		if _, err = t.Bucket.Put(ctx, backend.Write{Key: key, Props: props}, data); !errors.Is(err, backend.ErrChanged) {
			return key, err
		}
		there, err := t.Bucket.Stat(ctx, key)
		if err != nil || there.Meta[backend.TokenKey] == token {
			return key, err
		}
	}
}
