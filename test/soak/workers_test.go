package soak_test

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	dice "math/rand/v2"
	"os"
	"slices"
	"syscall"

	"github.com/objmount/objmount/test/harness"
)

const (
	// anchor is in each machine's folder throughout.
	anchor = "anchor"
	// constant never changes.
	constant = "shared/constant"
	// inParts is past the size from which a file is uploaded in parts.
	inParts = 17 << 20
)

var (
	sharedLogs    = []string{"shared/log0", "shared/log1", "shared/log2"}
	constantBytes = harness.Bytes(0, 48<<20)
)

func (s *soak) seed() {
	s.bucket.Add(constant, constantBytes)
	for _, cloud := range harness.Clouds {
		s.bucket.Add(string(cloud)+"/"+anchor, nil)
	}
	for _, key := range sharedLogs {
		s.bucket.Add(key, nil)
	}
}

// someBytes are never none, so that a file that shows up empty is noticed.
func someBytes() []byte {
	size := 1 + dice.N(1<<dice.N(19))
	if dice.N(150) == 0 {
		size += inParts
	}
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

// writeAt opens, writes and closes. A negative offset is the file's own.
func writeAt(path string, flags int, data []byte, off int64, sync bool) error {
	f, err := os.OpenFile(path, os.O_WRONLY|flags, 0o644)
	if err != nil {
		return err
	}
	if off < 0 {
		_, err = f.Write(data)
	} else {
		_, err = f.WriteAt(data, off)
	}
	if err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// owner takes one file after another through its life. Nobody else writes
// them, so it knows what each must hold. A change that failed may still take
// effect, so the file is then left alone until the audit.
type owner struct {
	*soak
	*machine
	names int

	key   string // empty between files
	data  []byte
	story string
}

func (o *owner) newKey() string {
	o.names++
	return fmt.Sprintf("%s/f%d", o.name, o.names)
}

func (o *owner) step() {
	if !o.up() {
		return
	}
	if o.key == "" {
		o.key, o.data, o.story = o.newKey(), nil, ""
		data := someBytes()
		o.write("create", os.O_CREATE|os.O_EXCL, data, -1, data)
		return
	}
	switch n := dice.N(100); {
	case n < 15:
		data := someBytes()
		o.write("overwrite", os.O_TRUNC, data, -1, data)
	case n < 35:
		data := someBytes()
		o.write("append", os.O_APPEND, data, -1, slices.Concat(o.data, data))
	case n < 50:
		data, off := someBytes(), dice.N(len(o.data))
		o.write("edit", 0, data, int64(off), slices.Concat(o.data[:off], data, o.data[min(len(o.data), off+len(data)):]))
	case n < 65:
		o.rename()
	case n < 85:
		o.readBack()
	case n < 98 || len(o.data) > inParts:
		o.remove()
	default:
		o.leave("", [2]state{o.state()})
	}
}

func (o *owner) state() state {
	if o.data == nil {
		return state{}
	}
	return stateOf(o.data)
}

// do reports whether the operation succeeded.
func (o *owner) do(what string, operation func() error) bool {
	err := o.try(o.machine, what+" of "+o.key+" after"+o.story, operation)
	o.story += fmt.Sprintf(" %s (%v)", what, err)
	return err == nil
}

func (o *owner) leave(newKey string, allowed ...[2]state) {
	o.ledger.settle(outcome{o.story, [2]string{o.key, newKey}, allowed})
	o.key = ""
}

// expectStored holds an acknowledgement to its word.
func (o *owner) expectStored(key string, want state, synced bool) {
	if got := stored(o.bucket, key); got != want && (synced || !o.writeBack) {
		o.Errorf("after%s, the bucket has %v at %s; want %v", o.story, got, key, want)
	}
}

func (o *owner) write(what string, flags int, data []byte, off int64, result []byte) {
	after, sync := stateOf(result), dice.N(4) == 0
	o.ledger.written.Store(after, true)
	if !o.do(what, func() error { return writeAt(o.Path(o.key), flags, data, off, sync) }) {
		o.leave("", [2]state{o.state()}, [2]state{after})
		return
	}
	o.data = result
	o.expectStored(o.key, after, sync)
}

func (o *owner) rename() {
	key, now := o.newKey(), o.state()
	if !o.do("rename", func() error { return syscall.Rename(o.Path(o.key), o.Path(key)) }) {
		o.leave(key, [2]state{now, {}}, [2]state{now, now}, [2]state{{}, now})
		return
	}
	o.expectStored(o.key, state{}, false)
	o.expectStored(key, now, false)
	o.leave("", [2]state{})
	o.key = key
}

func (o *owner) remove() {
	if !o.do("remove", func() error { return syscall.Unlink(o.Path(o.key)) }) {
		o.leave("", [2]state{o.state()}, [2]state{})
		return
	}
	o.expectStored(o.key, state{}, false)
	o.leave("", [2]state{})
}

func (o *owner) readBack() {
	var got []byte
	if o.do("read", func() (err error) { got, err = os.ReadFile(o.Path(o.key)); return err }) && !bytes.Equal(got, o.data) {
		o.Errorf("after%s, %s reads as %v; want %v", o.story, o.key, stateOf(got), o.state())
	}
}

// appendToSharedLog races with other machines, and may lose.
func (s *soak) appendToSharedLog(m *machine) {
	if !m.up() {
		return
	}
	key := pick(sharedLogs)
	line := fmt.Sprintln(key, m.name, rand.Text())
	s.ledger.noteLine(line, false)
	err := s.try(m, "append to "+key, func() error { return writeAt(m.Path(key), os.O_APPEND, []byte(line), -1, false) }, syscall.ESTALE)
	s.ledger.noteLine(line, err == nil)
}

func (s *soak) read(m *machine) {
	if m.up() {
		pick([]func(*machine){s.readConstant, s.readSharedLog, s.readAnothersFile})(m)
	}
}

func (s *soak) readConstant(m *machine) {
	got := make([]byte, 1+dice.N(1<<dice.N(22)))
	off := dice.N(len(constantBytes) - len(got))
	err := s.try(m, "read of "+constant, func() error {
		f, err := os.Open(m.Path(constant))
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.ReadFull(io.NewSectionReader(f, int64(off), int64(len(got))), got)
		return err
	})
	if err == nil && !bytes.Equal(got, constantBytes[off:][:len(got)]) {
		s.Errorf("%s read %d wrong bytes at %d", m.name, len(got), off)
	}
}

func (s *soak) readSharedLog(m *machine) {
	key := pick(sharedLogs)
	var text []byte
	if s.try(m, "read of "+key, func() (err error) { text, err = os.ReadFile(m.Path(key)); return err }, syscall.ESTALE) != nil {
		return
	}
	if _, err := s.ledger.checkLog(text); err != nil {
		s.Errorf("%s read %s: %v", m.name, key, err)
	}
}

// readAnothersFile must see some whole version. Only its own machine may see a file half written.
func (s *soak) readAnothersFile(m *machine) {
	folder := pick(slices.DeleteFunc(slices.Clone(s.machines), func(other *machine) bool { return other == m })).name
	var entries []os.DirEntry
	if s.try(m, "listing of "+folder, func() (err error) { entries, err = os.ReadDir(m.Path(folder)); return err }) != nil {
		return
	}
	if len(entries) == 0 || entries[0].Name() != anchor {
		s.Errorf("%s listed %s without its anchor: %v", m.name, folder, entries)
		return
	}
	// The longest of the highest names is the newest, and may be changing.
	name := slices.MaxFunc(entries[min(1, len(entries)-1):], func(a, b os.DirEntry) int {
		return cmp.Or(cmp.Compare(len(a.Name()), len(b.Name())), cmp.Compare(a.Name(), b.Name()))
	}).Name()
	if dice.N(4) == 0 {
		name = pick(entries).Name()
	}
	key := folder + "/" + name
	var data []byte
	if s.try(m, "read of "+key, func() (err error) { data, err = os.ReadFile(m.Path(key)); return err }, syscall.ESTALE, syscall.ENOENT) != nil {
		return
	}
	if _, known := s.ledger.written.Load(stateOf(data)); !known && (name != anchor || len(data) > 0) {
		s.Errorf("%s read %s as %v, which nobody wrote", m.name, key, stateOf(data))
	}
}
