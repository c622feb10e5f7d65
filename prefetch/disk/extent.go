package disk

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	unitSize  = 16 << 10 // bytes under one checksum
	sumSize   = crc32.Size
	diskBlock = 4 << 10
	suffix    = ".v1" // changes with the format
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// extent is the bytes of a content from off up to end. Its file holds them, then
// a checksum for each unit.
type extent struct {
	key      Key
	off, end int64
}

func ceilDiv(n, by int64) int64 { return (n + by - 1) / by }

func (x extent) len() int64      { return x.end - x.off }
func (x extent) fileSize() int64 { return x.len() + ceilDiv(x.len(), unitSize)*sumSize }
func (x extent) diskSize() int64 { return ceilDiv(x.fileSize(), diskBlock) * diskBlock }
func (x extent) name() string    { return fmt.Sprintf("%x-%d-%d%s", x.key[:], x.off, x.end, suffix) }

// parseName is the inverse of name.
func parseName(name string) (x extent, ok bool) {
	fields := strings.Split(strings.TrimSuffix(name, suffix), "-")
	if len(fields) != 3 {
		return x, false
	}
	// A field that does not parse makes the name come out differently.
	key, _ := hex.DecodeString(fields[0])
	copy(x.key[:], key)
	x.off, _ = strconv.ParseInt(fields[1], 10, 64)
	x.end, _ = strconv.ParseInt(fields[2], 10, 64)
	return x, x.off < x.end && x.name() == name
}

// seed starts a unit's checksum from where it belongs, so that good bytes in the
// wrong place fail too.
func (x extent) seed(unit int64) uint32 {
	return crc32.Checksum(binary.LittleEndian.AppendUint64(x.key[:], uint64(x.off+unit*unitSize)), castagnoli)
}

// sums returns the checksums of data, which starts with that unit.
func (x extent) sums(unit int64, data ...[]byte) (sums []byte) {
	sum, room := x.seed(unit), unitSize
	for _, part := range data {
		for len(part) > 0 {
			n := min(len(part), room)
			sum, part, room = crc32.Update(sum, castagnoli, part[:n]), part[n:], room-n
			if room == 0 {
				unit++
				sums = binary.LittleEndian.AppendUint32(sums, sum)
				sum, room = x.seed(unit), unitSize
			}
		}
	}
	if room < unitSize {
		sums = binary.LittleEndian.AppendUint32(sums, sum)
	}
	return sums
}

func (x extent) write(path string, data [][]byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	for _, part := range append(slices.Clip(data), x.sums(0, data...)) {
		if _, err = file.Write(part); err != nil {
			break
		}
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path) // or else the next Open finds it short
	}
	return err
}

// read fills p from off, which lie within x, and verifies every unit that it touches.
func (x extent) read(path string, p []byte, off int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()

	from := off - x.off
	first, past := from/unitSize, ceilDiv(from+int64(len(p)), unitSize)
	before := make([]byte, from-first*unitSize)
	after := make([]byte, min(past*unitSize, x.len())-from-int64(len(p)))
	stored := make([]byte, (past-first)*sumSize)
	at := first * unitSize
	for _, part := range [][]byte{before, p, after} {
		if _, err := file.ReadAt(part, at); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		at += int64(len(part))
	}
	if _, err := file.ReadAt(stored, x.len()+first*sumSize); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if !bytes.Equal(stored, x.sums(first, before, p, after)) {
		return fmt.Errorf("%s: wrong checksum", path)
	}
	return nil
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
