package get

import (
	"bytes"
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"sync/atomic"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/prefetch"
)

const chunkSize = 1 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (j *Job) download(ctx context.Context, it *item) error {
	if j.DryRun {
		it.outcome = Planned
		return nil
	}
	reader := j.Engine.Open(it.bucket, backend.Object{Key: it.key, Version: it.version, Size: it.size, Modified: it.modified})
	defer reader.Close()
	defer j.files.Add(1)
	// Waiting for the first bytes here keeps descriptors and decoders from idling.
	if _, err := reader.Pin(ctx); err != nil {
		return err
	}
	err := j.save(it, newSource(ctx, reader, it, &j.bytes))
	if _, named := errors.AsType[*backend.Error](err); err != nil && !named {
		return fmt.Errorf("%s: %w", it.bucket.URL(it.key), err)
	}
	if err == nil {
		it.outcome = Downloaded
	}
	return err
}

func (j *Job) save(it *item, src *source) error {
	file, err := newDraft(j.root, it.path)
	if err != nil {
		return err
	}
	defer file.discard()
	if it.codec != nil {
		j.decoders <- struct{}{}
		_, err = it.codec.Decode(file, src, j.DecompressLimit)
		<-j.decoders
		if err == nil {
			err = src.copyTo(io.Discard) // so that the checksum covers it all
		}
	} else {
		err = src.copyTo(file)
	}
	if err != nil {
		return err
	}
	if src.digest != nil && !bytes.Equal(src.digest.Sum(nil), src.want) {
		return errors.New("the bytes that arrived do not have the checksum that the store gives; nothing was written")
	}
	return file.publish(it.modified)
}

// source reads an object once from start to end, and sums it.
type source struct {
	ctx       context.Context
	reader    *prefetch.Reader
	off, size int64
	digest    hash.Hash // nil where the store vouches for none
	want      []byte
	progress  *atomic.Int64
}

func newSource(ctx context.Context, reader *prefetch.Reader, it *item, progress *atomic.Int64) *source {
	s := &source{ctx: ctx, reader: reader, size: it.size, progress: progress}
	if it.checksum.CRC32C != nil {
		s.digest, s.want = crc32.New(castagnoli), it.checksum.CRC32C
	} else if it.checksum.MD5 != nil {
		s.digest, s.want = md5.New(), it.checksum.MD5
	}
	return s
}

func (s *source) count(p []byte) {
	if s.digest != nil {
		s.digest.Write(p)
	}
	s.off += int64(len(p))
	s.progress.Add(int64(len(p)))
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.reader.ReadAt(s.ctx, p, s.off)
	s.count(p[:n])
	return n, err
}

// copyTo writes the rest straight from the engine's buffers.
func (s *source) copyTo(dst io.Writer) error {
	for s.off < s.size {
		slices, done, err := s.reader.Read(s.ctx, s.off, int(min(chunkSize, s.size-s.off)))
		if err != nil {
			return err
		}
		for _, p := range slices {
			if err == nil {
				s.count(p)
				_, err = dst.Write(p)
			}
		}
		done()
		if err != nil {
			return err
		}
	}
	return nil
}
