package decompress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
	"github.com/pierrec/lz4/v4"
)

// maxChunk bounds one chunk of Hadoop's framing, packed or not. Hadoop's own
// are 256 KiB unless it is told otherwise.
const maxChunk = 64 << 20

var errOverrun = errors.New("a chunk holds more than its block")

// hadoopReader reads the framing of Hadoop's BlockCompressorStream. A block is
// its decoded length, then chunks until they add up to that. A chunk is its
// packed length and its bytes. Lengths are four bytes, big-endian.
type hadoopReader struct {
	src io.Reader
	// expand decodes a chunk of at most limit bytes, reusing buf.
	expand func(buf, packed []byte, limit int) ([]byte, error)

	blockLeft     int64
	packed, chunk []byte
	unread        []byte
}

func (h *hadoopReader) Read(p []byte) (int, error) {
	for len(h.unread) == 0 {
		if err := h.nextChunk(); err != nil {
			return 0, err
		}
	}
	n := copy(p, h.unread)
	h.unread = h.unread[n:]
	return n, nil
}

func (h *hadoopReader) nextChunk() (err error) {
	for h.blockLeft == 0 {
		if h.blockLeft, err = h.length(); err != nil {
			return err
		}
	}
	size, err := h.length()
	if err != nil {
		return notEOF(err)
	}
	if size == 0 || size > maxChunk {
		return fmt.Errorf("it is in neither the standard framing nor Hadoop's: a chunk claims %d bytes", size)
	}
	h.packed = slices.Grow(h.packed[:0], int(size))[:size]
	if _, err := io.ReadFull(h.src, h.packed); err != nil {
		return notEOF(err)
	}
	if h.chunk, err = h.expand(h.chunk, h.packed, int(min(h.blockLeft, maxChunk))); err != nil {
		return err
	}
	h.unread = h.chunk
	h.blockLeft -= int64(len(h.chunk))
	return nil
}

func (h *hadoopReader) length() (int64, error) {
	var field [4]byte
	_, err := io.ReadFull(h.src, field[:])
	return int64(binary.BigEndian.Uint32(field[:])), err
}

func expandLZ4(buf, packed []byte, limit int) ([]byte, error) {
	const bestRatio = 255
	limit = min(limit, bestRatio*len(packed))
	buf = slices.Grow(buf[:0], limit)[:limit]
	n, err := lz4.UncompressBlock(packed, buf)
	return buf[:n], err
}

func expandSnappy(buf, packed []byte, limit int) ([]byte, error) {
	n, err := snappy.DecodedLen(packed)
	if err != nil {
		return nil, err
	}
	if n > limit {
		return nil, errOverrun
	}
	return snappy.Decode(buf[:cap(buf)], packed)
}
