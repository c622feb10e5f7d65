package upload

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"sort"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/crc32c"
)

var errDropped = errors.New("the bytes were uploaded and then dropped from a nearly full disk; they can be read after fsync or close")

// StoredReader fills p with the bytes of obj at off.
type StoredReader = func(ctx context.Context, obj backend.Object, p []byte, off int64) error

// piece is an extent that can be read without the lock.
type piece struct {
	extent
	object backend.Object // of an origin
	bytes  []byte         // all of object, if it is at hand
}

func (l *layout) pieces(from, to int64) []piece {
	extents := l.slice(from, to)
	pieces := make([]piece, len(extents))
	for i, e := range extents {
		pieces[i].extent = e
		if o, ok := e.src.(*origin); ok {
			pieces[i].object, pieces[i].bytes = o.object, o.bytes
		}
	}
	return pieces
}

func samePieces(a, b []piece) bool {
	return slices.EqualFunc(a, b, func(a, b piece) bool { return a.extent == b.extent && idOf(a.object) == idOf(b.object) })
}

func (p piece) remote() bool { return p.object.Version != "" && p.bytes == nil }

// read fills dest from the file's offset off, for a piece that is not remote.
func (p piece) read(dest []byte, off int64) (err error) {
	switch src := p.src.(type) {
	case *spool:
		if _, err = src.file.ReadAt(dest, off); errors.Is(err, io.EOF) {
			err = fmt.Errorf("read %s: %w", src.file.Name(), io.ErrUnexpectedEOF)
		}
	case *origin:
		copy(dest, p.bytes[off+p.shift:])
	case *transfer:
		err = errDropped
	default:
		clear(dest)
	}
	return err
}

func (p piece) checksum() (uint32, error) {
	switch src := p.src.(type) {
	case *spool:
		return src.checksum(p.off, p.end())
	case *origin:
		return crc32.Checksum(p.bytes[p.off+p.shift:][:p.n], crc32c.Table), nil
	case *transfer:
		return 0, errDropped
	}
	return crc32c.Zeros(p.n), nil
}

// ReadAt fills p from off, and returns fewer bytes only at the end of the file.
// It calls stored for the ranges that are in the bucket.
func (f *File) ReadAt(ctx context.Context, p []byte, off int64, stored StoredReader) (int, error) {
	s := f.s
	s.mu.Lock()
	pieces := f.content.pieces(off, off+int64(len(p)))
	s.mu.Unlock()
	for {
		n, err := readPieces(ctx, pieces, p, stored)
		if err == nil || !errors.Is(err, backend.ErrChanged) && !errors.Is(err, os.ErrClosed) && !errors.Is(err, errDropped) {
			return n, err
		}
		// A commit of this file may have taken the bytes elsewhere, or be about to say so.
		failed := pieces
		moved := func() bool {
			pieces = f.content.pieces(off, off+int64(len(p)))
			return !samePieces(pieces, failed)
		}
		s.mu.Lock()
		interrupted := s.until(ctx, func() bool { return moved() || len(f.changes) == 0 })
		again := moved()
		s.unlock()
		if interrupted != nil {
			return 0, interrupted
		}
		if !again {
			return 0, err
		}
	}
}

func readPieces(ctx context.Context, pieces []piece, dest []byte, stored StoredReader) (n int, err error) {
	for _, p := range pieces {
		into := dest[n:][:p.n]
		if p.remote() {
			err = stored(ctx, p.object, into, p.off+p.shift)
		} else {
			err = p.read(into, p.off)
		}
		if err != nil {
			return 0, err
		}
		n += len(into)
	}
	return n, nil
}

// joined reads consecutive pieces, none of them remote, from offset 0.
type joined []piece

func (j joined) ReadAt(dest []byte, off int64) (n int, err error) {
	if len(j) > 0 {
		off += j[0].off
	}
	for _, p := range j[sort.Search(len(j), func(i int) bool { return j[i].end() > off }):] {
		if n == len(dest) {
			break
		}
		into := dest[n:][:min(int64(len(dest)-n), p.end()-off)]
		if err := p.read(into, off); err != nil {
			return n, err
		}
		n, off = n+len(into), off+int64(len(into))
	}
	if n < len(dest) {
		return n, io.EOF
	}
	return n, nil
}

// gather makes a request's body of pieces, downloading those that are remote.
// The caller calls done once it has been sent.
func (s *Store) gather(ctx context.Context, pieces []piece) (data backend.Data, done func(), err error) {
	done = func() {}
	if slices.ContainsFunc(pieces, piece.remote) {
		temp, err := s.newSpool()
		if err != nil {
			return data, done, err
		}
		done = temp.remove
		if err := s.download(ctx, pieces, temp); err != nil {
			return data, done, err
		}
	}
	data.ReaderAt = joined(pieces)
	for _, p := range pieces {
		crc, err := p.checksum()
		if err != nil {
			return data, done, err
		}
		data.Size, data.CRC32C = data.Size+p.n, crc32c.Join(data.CRC32C, crc, p.n)
	}
	return data, done, nil
}

// download moves the remote pieces to temp. Pieces that are gaps between edits
// of one object share a request, so that scattered writes do not cost one each.
func (s *Store) download(ctx context.Context, pieces []piece, temp *spool) error {
	for i, first := range pieces {
		if !first.remote() {
			continue
		}
		end := first.end()
		for j := i; j < len(pieces); j++ {
			if p := pieces[j]; p.remote() {
				if !p.aligned(first.extent) {
					break
				}
				end, pieces[j] = p.end(), piece{extent: extent{off: p.off, n: p.n, src: temp}}
			}
		}
		if err := s.fetch(ctx, &spoolWriter{temp, first.off}, first.object, first.off+first.shift, end-first.off); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) fetch(ctx context.Context, to io.Writer, obj backend.Object, off, n int64) error {
	body, err := s.bucket.Read(ctx, obj.Key, obj.Version, off, n)
	if err != nil {
		return err
	}
	return errors.Join(copyN(to, body, n), body.Close())
}
