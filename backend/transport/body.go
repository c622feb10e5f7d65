package transport

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
	"sync"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/crc32c"
)

var errPastEnd = Subkind(backend.ErrInvalid, "the range starts past the end")

// Range is a read of N bytes from Off, of one version unless that is empty.
type Range struct {
	URL     string
	Version backend.Version
	Off, N  int64
}

// Header is the value of the request's Range header.
func (r Range) Header() string { return fmt.Sprintf("bytes=%d-%d", r.Off, r.Off+r.N-1) }

// Answer is what a store sent for a Range.
type Answer struct {
	Body         io.ReadCloser
	Version      backend.Version
	ContentRange string
	Length       int64 // negative if unknown
	Meta         backend.Metadata
}

// Failed is the result of a read that met err, which is already explained.
func (r Range) Failed(err error) (backend.Body, error) {
	if errors.Is(err, errPastEnd) {
		return backend.Body{ReadCloser: io.NopCloser(strings.NewReader(""))}, nil
	}
	if r.Version != "" {
		err = Pinned(err)
	}
	return backend.Body{}, err
}

// Open checks that a holds the bytes that were asked for, since a store or a
// proxy may ignore both the condition and the range.
func (r Range) Open(ctx context.Context, a Answer) (backend.Body, error) {
	fail := func(err error) (backend.Body, error) {
		_ = a.Body.Close()
		return backend.Body{}, Explain(ctx, r.URL, err)
	}
	if r.Version != "" && a.Version != "" && a.Version != r.Version {
		return fail(&backend.Error{Kind: backend.ErrChanged, URL: r.URL, Reason: "the store sent another version"})
	}
	d := &download{ctx: ctx, url: r.URL, body: a.Body, left: r.N}
	if a.ContentRange == "" { // the whole object
		if _, err := io.CopyN(io.Discard, a.Body, r.Off); err != nil && !errors.Is(err, io.EOF) {
			return fail(err)
		}
		if d.sized = a.Length >= 0; d.sized {
			d.left = max(min(r.N, a.Length-r.Off), 0)
		}
		return backend.Body{ReadCloser: d, Meta: a.Meta}, nil
	}
	var first, last, size int64
	fields, _ := fmt.Sscanf(a.ContentRange, "bytes %d-%d/%d", &first, &last, &size)
	if fields == 3 {
		d.left = max(min(r.N, size-r.Off), 0)
	} else {
		d.left = min(r.N, last+1-r.Off)
	}
	if d.sized = true; fields < 2 || first != r.Off || d.left < 0 {
		return fail(fmt.Errorf("asked for %s and got %q", r.Header(), a.ContentRange))
	}
	return backend.Body{ReadCloser: d, Meta: a.Meta}, nil
}

// download reads from the socket straight into the caller's buffer.
type download struct {
	ctx   context.Context
	url   string
	body  io.ReadCloser
	left  int64
	sized bool // the object is known to have the bytes that are left
}

func (d *download) Read(p []byte) (int, error) {
	if d.left == 0 {
		return 0, io.EOF
	}
	n, err := d.body.Read(p[:min(int64(len(p)), d.left)])
	d.left -= int64(n)
	switch {
	case err == nil, d.left == 0:
		return n, nil
	case err == io.EOF && !d.sized:
		return n, io.EOF
	}
	return n, Explain(d.ctx, d.url, fmt.Errorf("the download was cut: %w", err))
}

func (d *download) Close() error { return d.body.Close() }

// dataError is a failure on this side of the network.
type dataError struct{ err error }

func (e *dataError) Error() string { return "read the bytes to upload: " + e.err.Error() }
func (e *dataError) Unwrap() error { return e.err }

// Payload is Data as a request body. net/http may go on reading a body after
// the answer has come, so release it before the Data goes back to its owner.
type Payload struct {
	mu       sync.Mutex
	section  *io.SectionReader
	released bool
}

// NewPayload reads data from its start.
func NewPayload(data backend.Data) *Payload {
	return &Payload{section: io.NewSectionReader(data.ReaderAt, 0, data.Size)}
}

func (p *Payload) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.released {
		return 0, io.ErrClosedPipe
	}
	n, err := p.section.Read(b)
	if err == io.EOF {
		if at, _ := p.section.Seek(0, io.SeekCurrent); at < p.section.Size() {
			err = io.ErrUnexpectedEOF
		}
	}
	if err != nil && err != io.EOF {
		err = &dataError{err}
	}
	return n, err
}

// Seek lets an SDK find the size, and start again.
func (p *Payload) Seek(offset int64, whence int) (int64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.section.Seek(offset, whence)
}

// Release ends all use of the Data.
func (p *Payload) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released = true
}

// Derive feeds data to another digest, for a store that does not know CRC32C,
// and checks on the way that the bytes are still those that were written.
func Derive(location string, data backend.Data, digest io.Writer) error {
	check := crc32.New(crc32c.Table)
	if _, err := copyChunks(io.MultiWriter(check, digest), NewPayload(data)); err != nil {
		return fmt.Errorf("%s: %w", location, err)
	}
	if check.Sum32() != data.CRC32C {
		return Damaged(location)
	}
	return nil
}

// Damaged says that the bytes of an upload do not match their checksum.
func Damaged(location string) error {
	return &backend.Error{Kind: BadChecksum.Kind, URL: location, Reason: BadChecksum.Remedy}
}

// BadChecksum is the meaning of a store's refusal of damaged bytes. Sending them
// again helps if the damage was done on the way.
var BadChecksum = Meaning{backend.ErrUnavailable, "the bytes do not match their checksum; if this repeats, check the disk under --state-dir"}
