package get

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/prefetch"
)

// chunk stays in the processor's cache between being received and being written.
type chunk [256 << 10]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func (j *Job) download(ctx context.Context, it *item) (err error) {
	if j.DryRun {
		it.outcome = Planned
		return nil
	}
	defer j.files.Add(1)
	if sum := checksumOf(it); it.size > j.BlockSize && it.codec == nil && sum.joins() {
		err = j.save(it, func(file *draft) error { return j.scatter(ctx, it, file) })
	} else {
		err = j.stream(ctx, it, sum)
	}
	if _, named := errors.AsType[*backend.Error](err); err != nil && !named {
		return fmt.Errorf("%s: %w", it.bucket.URL(it.key), err)
	}
	if err == nil {
		it.outcome = Downloaded
	}
	return err
}

// save publishes it's file, if fill succeeds.
func (j *Job) save(it *item, fill func(*draft) error) error {
	file, err := newDraft(j.root, it.path)
	if err != nil {
		return err
	}
	defer file.discard()
	if err := fill(file); err != nil {
		return err
	}
	return file.publish(it.modified)
}

// stream reads an object from start to end, as a decoder or an MD5 needs it.
func (j *Job) stream(ctx context.Context, it *item, sum checksum) error {
	body, err := j.open(ctx, it)
	if err != nil {
		return err
	}
	defer body.Close()
	src := &tally{body, sum, &j.bytes}
	return j.save(it, func(file *draft) error {
		var rest io.Writer = file
		if it.codec != nil {
			j.decoders <- struct{}{}
			_, err := it.codec.Decode(file, src, j.DecompressLimit)
			if <-j.decoders; err != nil {
				return err
			}
			rest = io.Discard // so that the checksum covers it all
		}
		if err := drain(rest, src); err != nil {
			return err
		}
		return sum.verify(ctx, it)
	})
}

// open waits for the store's answer, so that no descriptor or decoder idles.
func (j *Job) open(ctx context.Context, it *item) (io.ReadCloser, error) {
	switch {
	case it.size == 0:
		return io.NopCloser(strings.NewReader("")), nil
	case it.size <= j.BlockSize && it.codec == nil: // a connection must not wait for a decoder
		return it.bucket.Read(ctx, it.key, it.version, 0, it.size)
	}
	reader := j.Engine.Open(it.bucket, backend.Object{Key: it.key, Version: it.version, Size: it.size, Modified: it.modified})
	if _, err := reader.Pin(ctx); err != nil {
		reader.Close()
		return nil, err
	}
	return &prefetched{ctx: ctx, reader: reader}, nil
}

type prefetched struct {
	ctx    context.Context
	reader *prefetch.Reader
	off    int64
}

func (r *prefetched) Read(p []byte) (int, error) {
	n, err := r.reader.ReadAt(r.ctx, p, r.off)
	r.off += int64(n)
	return n, err
}

func (r *prefetched) Close() error {
	r.reader.Close()
	return nil
}

// tally sums and counts what is read through it.
type tally struct {
	io.Reader
	sum      checksum
	progress *atomic.Int64
}

func (t *tally) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	t.sum.add(p[:n])
	t.progress.Add(int64(n))
	return n, err
}

func drain(dst io.Writer, src *tally) error {
	buffer := chunks.Get().(*chunk)
	defer chunks.Put(buffer)
	// The bare interface keeps io.CopyBuffer from finding a way round the buffer.
	_, err := io.CopyBuffer(struct{ io.Writer }{dst}, src, buffer[:])
	return err
}
