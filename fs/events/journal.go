package events

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"time"

	"github.com/objmount/objmount/backend/crc32c"
)

// A journal holds one batch. It starts with the line journalMagic, and goes on
// with records: a kind, the payload's length and its CRC-32C (four bytes each,
// big-endian), then the payload. The first record is the header.
const (
	journalVersion = "1"
	journalName    = "objmount events "
	journalMagic   = journalName + journalVersion + "\n"

	kindHeader = 'H' // a header, as JSON
	kindEvents = 'E' // whole lines
	kindStored = 'S' // the index of a file that is in the bucket, in four bytes

	recordHead = 9
	maxRecord  = 16 * maxLine // rejects grow as they are quoted
)

// header is all that decides a batch's files, so that a later mount with other
// options makes the very same ones.
type header struct {
	ID    string    `json:"id"`
	Start time.Time `json:"start"`
	Stem  string    `json:"stem"` // every key up to its N
	File  string    `json:"file"` // of the first event
	Layout
}

// journal holds no descriptor between calls, since a route can make thousands
// of tables. It is not safe for concurrent use.
type journal struct {
	path string
	size int64 // of its whole records
}

// appendHead appends what goes before payload in its record.
func appendHead(buf []byte, kind byte, payload []byte) []byte {
	buf = binary.BigEndian.AppendUint32(append(buf, kind), uint32(len(payload)))
	return binary.BigEndian.AppendUint32(buf, crc32.Checksum(payload, crc32c.Table))
}

// opening returns the bytes that a journal starts with.
func (h header) opening() []byte {
	text, _ := json.Marshal(h) // its fields always marshal
	return append(appendHead([]byte(journalMagic), kindHeader, text), text...)
}

// write adds all of a record or nothing.
func (j *journal) write(head, payload []byte) error {
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(head, j.size); err == nil {
		_, err = file.WriteAt(payload, j.size+int64(len(head)))
	}
	if err != nil {
		return errors.Join(err, file.Truncate(j.size), file.Close())
	}
	j.size += int64(len(head) + len(payload))
	return file.Close()
}

// syncPath makes a file or a folder's names survive a power cut.
func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// records reads a journal from some record on.
type records struct {
	in      *bufio.Reader
	left    int64 // bytes in the journal past end
	start   int64 // of the current record
	end     int64
	kind    byte
	payload []byte
	damaged bool // a record was passed over
	err     error
}

func readRecords(file io.ReaderAt, from, size int64) *records {
	in := bufio.NewReaderSize(io.NewSectionReader(file, from, size-from), int(min(size-from, 256<<10)))
	return &records{in: in, end: from, left: size - from}
}

// next stops at a record that a crash cut short. Nobody was told that it was safe.
func (r *records) next() bool {
	for r.left >= recordHead {
		var head [recordHead]byte
		if _, r.err = io.ReadFull(r.in, head[:]); r.err != nil {
			return false
		}
		length := int64(binary.BigEndian.Uint32(head[1:]))
		known := head[0] == kindHeader || head[0] == kindEvents || head[0] == kindStored
		if !known || length > maxRecord {
			r.damaged = true
			return false
		}
		if length > r.left-recordHead {
			return false
		}
		if int64(cap(r.payload)) < length {
			r.payload = make([]byte, length)
		}
		r.kind, r.payload = head[0], r.payload[:length]
		if _, r.err = io.ReadFull(r.in, r.payload); r.err != nil {
			return false
		}
		r.start, r.end, r.left = r.end, r.end+recordHead+length, r.left-recordHead-length
		if crc32.Checksum(r.payload, crc32c.Table) == binary.BigEndian.Uint32(head[5:]) {
			return true
		}
		r.damaged = true
	}
	return false
}

var (
	errNeverBegun = errors.New("it ends before its first event")
	errDamaged    = errors.New("it is damaged")
)

// readHeader reads the start of a journal of that size.
func readHeader(file io.ReaderAt, size int64) (h header, err error) {
	magic := make([]byte, len(journalMagic))
	if size < int64(len(magic)) {
		return h, errNeverBegun
	}
	if _, err := file.ReadAt(magic, 0); err != nil {
		return h, err
	}
	if !bytes.HasPrefix(magic, []byte(journalName)) {
		return h, errDamaged
	}
	if string(magic) != journalMagic {
		return h, fmt.Errorf("it is of version %q, and this objmount reads version %s; use the release that wrote it",
			bytes.TrimSpace(magic[len(journalName):]), journalVersion)
	}
	r := readRecords(file, int64(len(magic)), size)
	found := r.next()
	switch {
	case r.err != nil:
		return h, r.err
	case !found && !r.damaged:
		return h, errNeverBegun
	case r.damaged || r.kind != kindHeader || json.Unmarshal(r.payload, &h) != nil || h.PerFile < 1:
		return h, errDamaged
	}
	return h, nil
}
