package decompress

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/dustin/go-humanize"
)

// DefaultLimit is the most that one file may decode to, unless told otherwise.
const DefaultLimit = 64 << 30

const (
	inputSize  = 256 << 10
	outputSize = 1 << 20
)

// The failures that lie in the input itself, so that trying again cannot help.
var (
	ErrCorrupt  = errors.New("cannot be decoded")
	ErrTooLarge = syscall.EFBIG
)

var (
	inputs  = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, inputSize) }}
	outputs = sync.Pool{New: func() any { return new([outputSize]byte) }}
)

// Decode writes all that src decodes to, and returns its size. An error of src
// or dst comes back as it is; any other is ErrCorrupt or ErrTooLarge.
func (c *Codec) Decode(dst io.Writer, src io.Reader, limit int64) (int64, error) {
	source := &watchedReader{Reader: src}
	out := newBackgroundWriter(dst)
	size, decodeErr := c.decode(out, source, limit)
	writeErr := out.close()
	switch {
	case source.err != nil:
		return size, source.err
	case writeErr != nil:
		return size, writeErr
	case size > limit:
		return size, fmt.Errorf("%w: it decodes to more than %s; raise --decompress-limit to read it",
			ErrTooLarge, humanize.IBytes(uint64(limit)))
	case decodeErr != nil:
		return size, fmt.Errorf("%w as %s: %w", ErrCorrupt, c.Name, decodeErr)
	}
	return size, nil
}

// decode stops early, with no error, past the limit or once out has failed.
func (c *Codec) decode(out *backgroundWriter, src io.Reader, limit int64) (size int64, err error) {
	input := inputs.Get().(*bufio.Reader)
	input.Reset(src)
	decoder, err := c.open(input)
	if err != nil {
		return 0, notEOF(err)
	}
	if closer, ok := decoder.(io.Closer); ok {
		defer func() { _ = closer.Close() }() // it only frees memory
	}
	for {
		buf := outputs.Get().(*[outputSize]byte)
		n := 0
		for n < len(buf) && err == nil {
			var got int
			got, err = decoder.Read(buf[n:])
			n += got
		}
		if size += int64(n); size > limit || !out.send(buf[:n]) {
			return size, nil
		}
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a stream that was cut
			// Only now is it certain that no goroutine of the decoder still reads input.
			input.Reset(nil)
			inputs.Put(input)
			return size, nil
		}
		if err != nil {
			return size, err
		}
	}
}

// watchedReader remembers a failure to read, which a decoder would report as bad input.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // as in decode
		w.err = err
	}
	return n, err
}

// backgroundWriter writes one buffer while the decoder fills the next.
type backgroundWriter struct {
	full chan []byte
	done chan struct{}
	err  error
}

func newBackgroundWriter(dst io.Writer) *backgroundWriter {
	w := &backgroundWriter{full: make(chan []byte, 2), done: make(chan struct{})}
	go func() {
		defer close(w.done)
		for buf := range w.full {
			if _, w.err = dst.Write(buf); w.err != nil {
				return
			}
			outputs.Put((*[outputSize]byte)(buf[:outputSize]))
		}
	}()
	return w
}

// send takes over a buffer of the outputs pool. It returns false once a write has failed.
func (w *backgroundWriter) send(buf []byte) bool {
	select {
	case w.full <- buf:
		return true
	case <-w.done:
		return false
	}
}

func (w *backgroundWriter) close() error {
	close(w.full)
	<-w.done
	return w.err
}
