// Package journal keeps a table of named JSON records in an append-only file.
//
// Each line of the file is one atomic batch: eight hex digits of CRC32C, a
// space, and a JSON object that maps names to records, or to null for deletion.
package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
)

// slack is how much superseded text the file may hold beyond three times its records.
const slack = 1 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Table maps names to records.
type Table map[string]json.RawMessage

// Parse replays a journal. A bad last line is a write that never finished, and
// is ignored. A bad line before a good one is damage: the table then holds what
// could be read, which may be out of date.
func Parse(text []byte) (table Table, damaged bool) {
	table = Table{}
	sawBad := false
	for line := range bytes.Lines(text) {
		batch, ok := parseLine(line)
		if !ok {
			// A torn write has no newline, so a whole line that is wrong was damaged.
			sawBad, damaged = true, damaged || line[len(line)-1] == '\n' && bytes.IndexByte(line, 0) < 0
			continue
		}
		damaged = damaged || sawBad
		for name, record := range batch {
			if string(record) == "null" {
				delete(table, name)
			} else {
				table[name] = record
			}
		}
	}
	return table, damaged
}

func parseLine(line []byte) (batch Table, ok bool) {
	line, whole := bytes.CutSuffix(line, []byte("\n"))
	sum, body, _ := bytes.Cut(line, []byte(" "))
	if !whole || string(sum) != checksum(body) {
		return nil, false
	}
	return batch, json.Unmarshal(body, &batch) == nil
}

func checksum(body []byte) string { return fmt.Sprintf("%08x", crc32.Checksum(body, castagnoli)) }

// formatLine writes a nil record as null.
func formatLine(batch Table) []byte {
	line := []byte("00000000 {")
	for name, record := range batch {
		if record == nil {
			record = json.RawMessage("null")
		}
		line = append(append(append(append(line, marshal(name)...), ':'), record...), ',')
	}
	line[len(line)-1] = '}'
	copy(line, checksum(line[9:]))
	return append(line, '\n')
}

func marshal(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("journal: cannot encode a %T: %v", value, err))
	}
	return text
}

// Journal is an open journal. It is not safe for concurrent use.
type Journal struct {
	path   string
	file   *os.File
	table  Table
	staged Table
	size   int64 // of the file
	live   int64 // of the records
	err    error
}

// Open starts the file at path afresh, atomically, holding the given table.
func Open(path string, table Table) (*Journal, error) {
	j := &Journal{path: path, table: Table{}, staged: Table{}}
	for name, record := range table {
		j.set(name, record)
	}
	clear(j.staged)
	return j, j.rewrite()
}

// Read parses the file at path. A missing file is an empty table.
func Read(path string) (table Table, damaged bool, err error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, err
	}
	table, damaged = Parse(text)
	return table, damaged, nil
}

// Set stages a record for the next Flush.
func (j *Journal) Set(name string, record any) { j.set(name, marshal(record)) }

func (j *Journal) set(name string, record json.RawMessage) {
	j.live += int64(len(record) - len(j.table[name]))
	j.table[name], j.staged[name] = record, record
}

// Delete stages the removal of a record, if there is one.
func (j *Journal) Delete(name string) {
	if old, ok := j.table[name]; ok {
		j.live -= int64(len(old))
		delete(j.table, name)
		j.staged[name] = nil
	}
}

// Flush writes what is staged as one batch, which then outlives the process. It
// returns nil if the file holds the whole table. After a failure, the next
// Flush with anything staged tries to write all of the table again.
func (j *Journal) Flush() error {
	if len(j.staged) == 0 {
		return j.err
	}
	if j.err != nil || j.size > slack+4*j.live {
		j.err = j.rewrite()
	} else {
		j.err = j.append(formatLine(j.staged))
	}
	j.staged = Table{}
	return j.err
}

func (j *Journal) append(line []byte) error {
	n, err := j.file.Write(line)
	j.size += int64(n)
	return err
}

// Sync is Flush, and makes the table outlive a loss of power.
func (j *Journal) Sync() error {
	if err := j.Flush(); err != nil {
		return err
	}
	return j.file.Sync()
}

// Close syncs and closes the file.
func (j *Journal) Close() error { return errors.Join(j.Sync(), j.file.Close()) }

func (j *Journal) rewrite() error {
	if len(j.table) == 0 && j.file != nil {
		j.size = 0
		return j.file.Truncate(0) // needs no free space
	}
	var text []byte
	for name, record := range j.table {
		text = append(text, formatLine(Table{name: record})...)
	}
	if err := WriteFile(j.path, text); err != nil {
		return err
	}
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if j.file != nil {
		_ = j.file.Close() // its text has been replaced
	}
	j.file, j.size = file, int64(len(text))
	return nil
}

// WriteFile replaces the file at path so that even a loss of power leaves the
// old text or the new.
func WriteFile(path string, text []byte) error {
	temp := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(text); err == nil && len(text) > 0 {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	return os.Rename(temp, path)
}
