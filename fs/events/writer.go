package events

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/objmount/objmount/fs/node"
)

var byteOrderMark = []byte("\uFEFF")

// writer is one open of a table's file. It gathers its own lines, so those of
// several writers never mix, however their writes are cut.
type writer struct {
	node.BaseHandle
	tables *Tables
	file   string

	mu       sync.Mutex
	router   router
	in       io.Writer // takes the file's bytes; nil before the first
	partial  []byte    // a line that has not ended
	overlong bool      // and whose start was already rejected
	sorted   map[destination]*[]byte
	unsynced map[*batch]struct{}
	err      error // once events are lost, no close may succeed
}

func newWriter(t *Tables, file string) *writer {
	return &writer{tables: t, file: file, router: router{Route: t.Route},
		sorted: map[destination]*[]byte{}, unsynced: map[*batch]struct{}{}}
}

func (*writer) Caching() node.Caching { return node.Direct }

// Read finds nothing: events are read from the bucket.
func (*writer) Read(context.Context, []byte, int64) (node.Data, error) { return node.Data{}, nil }

func (w *writer) Write(_ context.Context, p []byte, _ int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	if w.in == nil {
		w.in = (*lineSplitter)(w)
		if bytes.HasPrefix(p, []byte{0xff, 0xfe}) || bytes.HasPrefix(p, []byte{0xfe, 0xff}) { // UTF-16, as PowerShell writes
			w.in = transform.NewWriter(w.in, unicode.BOMOverride(transform.Nop))
		}
	}
	_, w.err = w.in.Write(p)
	return w.journal()
}

// lineSplitter is a writer's side that takes UTF-8.
type lineSplitter writer

// Write ends a line at CR too, which JSON allows only as a space.
func (s *lineSplitter) Write(p []byte) (int, error) {
	w := (*writer)(s)
	if bytes.IndexByte(p, '\r') >= 0 {
		p = bytes.ReplaceAll(p, []byte("\r"), []byte("\n"))
	}
	for line := range bytes.Lines(p) {
		line, ended := bytes.CutSuffix(line, []byte("\n"))
		if ended && len(w.partial) == 0 && !w.overlong {
			w.take(line)
			continue
		}
		w.partial = append(w.partial, line...)
		if w.overlong = w.overlong || len(w.partial) > maxLine; ended {
			w.endLine()
		} else if len(w.partial) > maxLine {
			w.endLine()
			w.overlong = true
		}
	}
	return len(p), nil
}

func (w *writer) endLine() {
	if !w.overlong {
		w.take(w.partial)
	} else if len(w.partial) > 0 {
		w.reject(w.partial, fmt.Errorf("it is part of a line of over %d MiB", maxLine>>20))
	}
	w.partial, w.overlong = w.partial[:0], false
}

func trim(line []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(line, byteOrderMark)) }

// take sorts a line into its table, or the rejects.
func (w *writer) take(line []byte) {
	event := trim(line)
	if len(event) == 0 {
		return
	}
	if table, err := w.tableOf(event); err != nil {
		w.reject(line, err)
	} else {
		w.sort(destination{table: table}, event)
	}
}

func checkEvent(event []byte) error {
	switch {
	case !utf8.Valid(event):
		return errors.New("it is not UTF-8")
	case !json.Valid(event):
		return fmt.Errorf("it is not JSON: %w", json.Unmarshal(event, new(json.RawMessage)))
	case event[0] != '{':
		return errors.New("it is not a JSON object")
	}
	return nil
}

func (w *writer) tableOf(event []byte) (string, error) {
	if err := checkEvent(event); err != nil || w.router.Route == nil {
		return w.file, err
	}
	table, err := w.router.table(event, w.file)
	if err != nil || w.sorted[destination{table: table}] != nil {
		return table, err
	}
	if err := w.tables.checkTable(table); err != nil {
		return "", fmt.Errorf("the route gave %.200q, which cannot be a table: %w", table, err)
	}
	return table, nil
}

// rejected is a line of a rejects file. Bytes that are not UTF-8 are kept whole in Base64.
type rejected struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	Line   string    `json:"line"`
	Base64 []byte    `json:"base64,omitempty"`
}

func (w *writer) reject(line []byte, reason error) {
	r := rejected{Time: time.Now().UTC(), Reason: reason.Error(), Line: string(line)}
	if !utf8.Valid(line) {
		r.Base64 = line
	}
	text, _ := json.Marshal(r) // its fields always marshal
	w.sort(destination{w.file, true}, text)
}

func (w *writer) sort(to destination, line []byte) {
	lines := w.sorted[to]
	if lines == nil {
		lines = lineBuffers.Get().(*[]byte)
		w.sorted[to] = lines
	}
	*lines = append(append(*lines, line...), '\n')
}

var lineBuffers = sync.Pool{New: func() any { return new([]byte) }}

// journal hands the sorted lines to their batches.
func (w *writer) journal() error {
	for to, lines := range w.sorted {
		if w.err == nil {
			var b *batch
			if b, w.err = w.tables.add(to, w.file, *lines); w.err == nil {
				w.note(b)
			}
		}
		*lines = (*lines)[:0]
		lineBuffers.Put(lines)
	}
	clear(w.sorted)
	return w.err
}

// note remembers b for the next close, and forgets the batches that are stored,
// since a file may stay open for months.
func (w *writer) note(b *batch) {
	if _, ok := w.unsynced[b]; !ok && len(w.unsynced)%1024 == 1023 {
		w.tables.dropStored(w.unsynced)
	}
	w.unsynced[b] = struct{}{}
}

// Flush takes a last line with no newline if it is a whole event, or if no more can follow.
func (w *writer) Flush(_ context.Context, stillOpen func() bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.partial) > 0 && (!w.overlong && checkEvent(trim(w.partial)) == nil || !stillOpen()) {
		w.endLine()
	}
	if err := w.journal(); err != nil {
		return err
	}
	for b := range w.unsynced {
		if err := w.tables.secure(b); err != nil {
			w.err = cmp.Or(w.err, fmt.Errorf("journal events: %w", err))
		}
	}
	clear(w.unsynced)
	return w.err
}

func (w *writer) Sync(ctx context.Context) error {
	if err := w.Flush(ctx, func() bool { return true }); err != nil {
		return err
	}
	return w.tables.drain(ctx, w.file)
}

// Release rejects the fragment of a line, if one is left.
func (w *writer) Release() { _ = w.Flush(context.Background(), func() bool { return false }) }
