package cache

import (
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
)

// Kind is what a name stands for.
type Kind uint8

// The kinds. A symlink is a File whose metadata says so.
const (
	Missing Kind = iota
	File
	Subfolder
)

// Markers is a set of the objects that may stand for a folder named a.
type Markers uint8

// The conventions, in rising order of whose attributes are believed.
const (
	HadoopMarker Markers = 1 << iota // a_$folder$
	SlashMarker                      // a/
	BareMarker                       // a, typed as a folder
)

// Suffix is what one convention adds to a folder's name.
func (m Markers) Suffix() string {
	switch m {
	case HadoopMarker:
		return posix.HadoopSuffix
	case SlashMarker:
		return "/"
	}
	return ""
}

// Entry is one name in a folder, kept small because there may be millions. For a
// Subfolder, Version and Meta are those of its marker, if one is known.
type Entry struct {
	Name     string
	Version  backend.Version
	Meta     Meta
	Ino      uint64
	Size     int64
	modified int64
	Kind     Kind
	Marker   Markers // the one that Version belongs to
	Markers  Markers // all that are known
	// Described says that Meta is known, not merely absent from a listing.
	Described bool
	// settled says that Meta was read so long after the object's time that any
	// later change to it must show as another time.
	settled bool
}

// timeSlack covers a store's rounding of times, and the gap between a write's
// answer and the time that listings give for it.
const timeSlack = 2 * time.Second

// Modified is when the object was last written.
func (e Entry) Modified() time.Time { return time.Unix(0, e.modified) }

// Key is the key of the entry's object, in the folder with that prefix.
func (e Entry) Key(prefix string) string { return prefix + e.Name + e.Marker.Suffix() }

// EntryOf describes the object, which is in the folder with that prefix or is the
// marker of one of its subfolders. described says that o.Meta is known.
func EntryOf(prefix string, o backend.Object, described bool) Entry {
	e := Entry{
		Name: o.Key[len(prefix):], Version: o.Version, Meta: pack(o.Meta), Size: o.Size,
		modified: o.Modified.UnixNano(), Kind: Subfolder, Described: described,
		settled: described && time.Since(o.Modified) > 2*timeSlack,
	}
	switch {
	case strings.HasSuffix(e.Name, "/"):
		e.Marker = SlashMarker
	case o.Size == 0 && len(e.Name) > len(posix.HadoopSuffix) && strings.HasSuffix(e.Name, posix.HadoopSuffix):
		e.Marker = HadoopMarker
	case posix.IsBareMarker(o):
		e.Marker = BareMarker
	default:
		e.Kind = File
	}
	e.Name, e.Markers = e.Name[:len(e.Name)-len(e.Marker.Suffix())], e.Marker
	return e
}

// merge joins two entries of one name. A folder wins over a file, and takes an
// empty one for its marker. hidden says that a file with bytes lost its name.
func merge(a, b Entry) (merged Entry, hidden bool) {
	if a.Kind < b.Kind || a.Kind == b.Kind && a.Marker < b.Marker {
		a, b = b, a
	}
	if b.Kind == File && b.Size == 0 {
		b.Markers = BareMarker
	}
	a.Markers |= b.Markers
	return a, b.Kind == File && b.Size > 0
}

// succeed carries over what still holds from an earlier entry of the same name.
func (e *Entry) succeed(old Entry) {
	if old.Kind != e.Kind {
		return
	}
	if e.Ino == 0 {
		e.Ino = old.Ino
	}
	if e.Version == "" || e.Version != old.Version || time.Duration(e.modified-old.modified).Abs() >= timeSlack {
		return
	}
	e.Name, e.Version = old.Name, old.Version // shares their memory
	if !e.Described && old.settled {
		e.Meta, e.Described, e.settled = old.Meta, true, true
	}
	if !e.Described || e.Meta == old.Meta || !old.Described {
		e.modified = old.modified
	}
}

// Meta is an object's metadata in a fraction of a map's memory.
type Meta string

func pack(meta backend.Metadata) Meta {
	if len(meta) == 0 {
		return ""
	}
	var packed []byte
	for _, name := range slices.Sorted(maps.Keys(meta)) {
		for _, text := range [2]string{name, meta[name]} {
			packed = append(binary.BigEndian.AppendUint32(packed, uint32(len(text))), text...)
		}
	}
	return Meta(packed)
}

// All yields the names and values.
func (m Meta) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		rest := string(m)
		next := func() (text string) {
			end := 4 + int(binary.BigEndian.Uint32([]byte(rest[:4])))
			text, rest = rest[4:end], rest[end:]
			return text
		}
		for rest != "" && yield(next(), next()) {
		}
	}
}

// Map returns a copy that is never nil.
func (m Meta) Map() backend.Metadata { return maps.Collect(m.All()) }
