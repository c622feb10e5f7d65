package events

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// plan says which events of a journal go in which file. It follows from the
// journal alone, so that storing can be repeated after any failure.
type plan struct {
	journal  io.ReaderAt
	size     int64 // of the journal's readable records
	damaged  bool
	replaced []bool // by event: a later one has its key
	files    []file
	stored   map[int]bool // by index in files
}

// position is an event's place in a journal.
type position struct {
	record int64 // where its record starts
	first  int   // the number of that record's first event
	number int
}

// file is the next count events, from start, that were not replaced.
type file struct {
	start   position
	count   int
	columns *columns // for CSV
}

func newPlan(journal io.ReaderAt, size int64, layout Layout) (*plan, error) {
	p := &plan{journal: journal, size: size, stored: map[int]bool{}}
	var keys duplicates
	all := readRecords(journal, int64(len(journalMagic)), size)
	for all.next() {
		if all.kind == kindStored && len(all.payload) == 4 {
			p.stored[int(binary.BigEndian.Uint32(all.payload))] = true
		}
		if all.kind == kindEvents && layout.Key != "" {
			for event := range bytes.Lines(all.payload) {
				keys.add(event, layout.Key)
			}
		}
	}
	if all.err != nil {
		return nil, all.err
	}
	p.size, p.damaged, p.replaced = all.end, all.damaged, keys.replaced()
	return p, p.divide(layout)
}

// events yields the events that were not replaced, each with its newline.
func (p *plan) events(from position, err *error) iter.Seq2[position, []byte] {
	return func(yield func(position, []byte) bool) {
		r := readRecords(p.journal, from.record, p.size)
		at := position{number: from.first}
		for r.next() {
			if r.kind != kindEvents {
				continue
			}
			at.record, at.first = r.start, at.number
			for event := range bytes.Lines(r.payload) {
				wanted := at.number >= from.number && (p.replaced == nil || !p.replaced[at.number])
				if wanted && !yield(at, event) {
					return
				}
				at.number++
			}
		}
		*err = r.err
	}
}

// divide fills p.files. A batch's CSV files share their columns, unless those grow too many.
func (p *plan) divide(layout Layout) (err error) {
	var current *file
	var size int
	names := newColumns()
	for at, event := range p.events(position{record: int64(len(journalMagic))}, &err) {
		if layout.Format == CSV && len(names.order) >= maxColumns {
			current, names = nil, newColumns()
		}
		if current == nil || current.count == layout.PerFile || size >= maxFileBytes {
			p.files = append(p.files, file{start: at, columns: names})
			current, size = &p.files[len(p.files)-1], 0
		}
		if layout.Format == CSV {
			names.add(event)
		}
		current.count++
		size += len(event)
	}
	return err
}

// duplicates tells events by 128 bits of their key's hash, which is as good as
// the key and much smaller.
type duplicates struct {
	keyed  []keyedEvent
	events int
}

type keyedEvent struct {
	hash   [2]uint64
	number int
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func (d *duplicates) add(event []byte, field string) {
	if value := fieldOf(gjson.ParseBytes(event), field); value.Type != gjson.Null {
		key := value.Raw
		if value.Type == gjson.String && strings.Contains(key, `\`) {
			key = `"` + value.Str + `"`
		}
		d.keyed = append(d.keyed, keyedEvent{[2]uint64{maphash.String(seeds[0], key), maphash.String(seeds[1], key)}, d.events})
	}
	d.events++
}

// fieldOf returns the field of that name, or else follows its dots into objects.
func fieldOf(object gjson.Result, field string) (found gjson.Result) {
	var nested gjson.Result
	object.ForEach(func(name, value gjson.Result) bool {
		if name.Str == field {
			found = value
		} else if rest, ok := strings.CutPrefix(field, name.Str); ok && rest[0] == '.' && value.IsObject() {
			nested = fieldOf(value, rest[1:])
		}
		return true
	})
	if found.Exists() {
		return found
	}
	return nested
}

func (d *duplicates) replaced() []bool {
	if len(d.keyed) == 0 {
		return nil
	}
	slices.SortFunc(d.keyed, func(a, b keyedEvent) int {
		if a.hash[0] != b.hash[0] {
			return cmp.Compare(a.hash[0], b.hash[0])
		}
		return cmp.Or(cmp.Compare(a.hash[1], b.hash[1]), cmp.Compare(a.number, b.number))
	})
	replaced := make([]bool, d.events)
	for i, event := range d.keyed[:len(d.keyed)-1] {
		replaced[event.number] = event.hash == d.keyed[i+1].hash
	}
	return replaced
}
