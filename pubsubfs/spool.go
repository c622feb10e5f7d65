package pubsubfs

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// A spool is a folder with a record and a batch's parts. It counts for as long as the record is there.
const (
	spoolsDir     = "batches"
	recordFile    = "batch.json"
	recordVersion = 1
)

type record struct {
	Version int    `json:"version"`
	Batch   []byte `json:"name"` // a file name need not be UTF-8
	Topic   Name   `json:"topic"`
}

func partName(number int) string { return fmt.Sprintf("part-%05d.jsonl", number) }

func readRecord(dir string) (r record, err error) {
	text, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil {
		return r, err
	}
	if json.Unmarshal(text, &r) != nil || r.Version != recordVersion || len(r.Batch) == 0 {
		return r, fmt.Errorf("%s is damaged, or from a newer objmount; save the batch's files beside it, then remove the folder", filepath.Join(dir, recordFile))
	}
	return r, nil
}

func createSpool(dir, name string, topic Name) error {
	text, err := json.Marshal(record{recordVersion, []byte(name), topic})
	if err == nil {
		err = os.RemoveAll(dir) // parts without a record were committed or sought back over
	}
	if err == nil {
		err = writeDurably(filepath.Join(dir, recordFile), text)
	}
	if err != nil {
		return err
	}
	return errors.Join(syncFolder(filepath.Dir(dir)), syncFolder(filepath.Dir(filepath.Dir(dir))))
}

func removeSpool(dir string) error {
	if err := os.Remove(filepath.Join(dir, recordFile)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(dir)
}

// writeDurably replaces a file, whole or not at all.
func writeDurably(file string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(file+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), file); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(file))
}

func syncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// eachPart visits a spool's parts in order.
func eachPart(dir string, visit func(path string, info os.FileInfo) error) error {
	for number := 1; ; number++ {
		path := filepath.Join(dir, partName(number))
		info, err := os.Stat(path)
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		if err == nil {
			err = visit(path, info)
		}
		if err != nil {
			return err
		}
	}
}

// trimPart cuts off what a crash left after the last whole line. That was never
// synced, so never acknowledged.
func trimPart(path string, info os.FileInfo) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	var read, whole int64
	for lines := bufio.NewReaderSize(f, copyChunk); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if read += int64(len(line)); json.Valid(line) {
			whole = read
		}
	}
	if whole == info.Size() {
		return nil
	}
	return os.Truncate(path, whole)
}

// partWriter fills a spool's parts, one after the other.
type partWriter struct {
	dir     string
	perPart int

	lines    int
	current  *os.File
	buffer   *bufio.Writer
	finished []*os.File // written out, but not yet synced
	created  bool       // a part, since the last checkpoint
	covered  int        // lines at the last checkpoint
	failure  error      // once a write has failed, no checkpoint succeeds
}

func (w *partWriter) write(line []byte) error {
	if w.failure == nil {
		w.failure = w.append(line)
	}
	return w.failure
}

func (w *partWriter) append(line []byte) (err error) {
	if w.current == nil {
		path := filepath.Join(w.dir, partName(w.lines/w.perPart+1))
		if w.current, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
		if w.buffer == nil {
			w.buffer = bufio.NewWriterSize(nil, copyChunk)
		}
		w.buffer.Reset(w.current)
		w.created = true
	}
	if _, err := w.buffer.Write(line); err != nil {
		return err
	}
	if w.lines++; w.lines%w.perPart != 0 {
		return nil
	}
	err = w.buffer.Flush()
	w.current, w.finished = nil, append(w.finished, w.current)
	return err
}

// checkpoint returns a function that makes all lines so far durable. It may run
// beside write, and must be called before the next checkpoint.
func (w *partWriter) checkpoint() func() error {
	errs := []error{w.failure}
	var current *os.File
	if w.current != nil && w.lines > w.covered {
		current, errs = w.current, append(errs, w.buffer.Flush())
	}
	finished, created := w.finished, w.created
	w.finished, w.created, w.covered = nil, false, w.lines
	return func() error {
		for _, f := range finished {
			errs = append(errs, f.Sync(), f.Close())
		}
		if current != nil {
			errs = append(errs, current.Sync())
		}
		if created {
			errs = append(errs, syncFolder(w.dir))
		}
		return errors.Join(errs...)
	}
}

// close syncs nothing: what no checkpoint covered was not acknowledged either.
func (w *partWriter) close() {
	for _, f := range append(w.finished, w.current) {
		_ = f.Close() // even nil
	}
}
