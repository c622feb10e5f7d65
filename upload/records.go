package upload

import (
	"slices"
	"strconv"

	"github.com/objmount/objmount/backend"
)

// The kinds of journal record, by the start of their names. docs/state.md
// describes them, and later releases must go on reading them.
const (
	spoolRecords     = "spool/"
	changeRecords    = "change/"
	transferRecords  = "upload/"
	partRecords      = "part/"
	temporaryRecords = "temporary/"
	moveRecords      = "move/"
)

type spoolState struct {
	Key    string
	Open   bool  `json:",omitempty"`
	Sealed []run `json:",omitempty"`
	// Partial says that an open file has other bytes, which are not in this spool.
	Partial bool `json:",omitempty"`
}

type changeState struct {
	Key      string
	Replaces backend.Version `json:",omitempty"`
	// Needs lists the changes that must succeed first.
	Needs   []uint64 `json:",omitempty"`
	Renamed bool     `json:",omitempty"`

	// A delete has none of the rest.
	File    uint64           `json:",omitempty"`
	Token   string           `json:",omitempty"`
	Base    objectState      `json:",omitzero"`
	Meta    backend.Metadata `json:",omitzero"`
	Extents []extentState    `json:",omitempty"`
}

func (c changeState) valid() bool {
	var off int64
	for _, e := range c.Extents {
		from := off + e.Shift
		if off += e.Size; e.Size <= 0 || off < 0 || e.Object.Version != "" && (from < 0 || from > e.Object.Size-e.Size) {
			return false
		}
	}
	return c.Key != ""
}

// objectState keeps the metadata, which the mount shows while the change is queued.
// A Stat brings the other properties back.
type objectState struct {
	Key     string
	Version backend.Version
	Size    int64
	CRC32C  []byte           `json:",omitempty"`
	MD5     []byte           `json:",omitempty"`
	Meta    backend.Metadata `json:",omitempty"`
}

func stateOf(obj backend.Object) objectState {
	return objectState{obj.Key, obj.Version, obj.Size, obj.Checksum.CRC32C, obj.Checksum.MD5, obj.Meta}
}

func (o objectState) object() backend.Object {
	return backend.Object{
		Key: o.Key, Version: o.Version, Size: o.Size,
		Checksum: backend.Checksum{CRC32C: o.CRC32C, MD5: o.MD5}, Props: backend.Props{Meta: o.Meta},
	}
}

// extentState follows the one before it, and is zeros unless it names a source.
type extentState struct {
	Size   int64
	Spool  string      `json:",omitempty"`
	Upload string      `json:",omitempty"`
	Object objectState `json:",omitzero"`
	Shift  int64       `json:",omitempty"`
}

type transferState struct {
	Key    string
	Upload backend.Upload `json:",omitzero"`

	// An upload with no Change is to be aborted.
	Change uint64           `json:",omitempty"`
	Meta   backend.Metadata `json:",omitempty"`
	Sizes  []int64          `json:",omitempty"`
}

func (t transferState) valid() bool {
	return !slices.ContainsFunc(t.Sizes, func(size int64) bool { return size <= 0 })
}

func changeRecord(seq uint64) string { return changeRecords + strconv.FormatUint(seq, 10) }

func (t *transfer) partRecord(number int) string {
	return partRecords + t.name + "/" + strconv.Itoa(number)
}

func (f *File) recordSpool(p *spool) {
	state := spoolState{Key: f.key, Open: p.open && !f.unlinked, Sealed: p.sealed}
	state.Partial = state.Open && slices.ContainsFunc(f.content.all(), func(e extent) bool { return e.src != nil && e.src != p })
	f.s.journal.Set(spoolRecords+p.name, state)
}

func (s *Store) record(changes ...*change) {
	for _, c := range changes {
		state := changeState{Key: c.slot.key, Replaces: c.slot.stored.Version, Renamed: c.renamed, Needs: c.needs}
		if f := c.file; f != nil {
			state.File, state.Token, state.Base, state.Meta = f.id, c.token, stateOf(f.base), c.revision.meta
			for _, e := range c.revision.content.all() {
				saved := extentState{Size: e.n, Shift: e.shift}
				switch src := e.src.(type) {
				case *spool:
					saved.Spool = src.name
				case *transfer:
					saved.Upload = src.name
				case *origin:
					saved.Object = stateOf(src.object)
				}
				state.Extents = append(state.Extents, saved)
			}
		}
		s.journal.Set(changeRecord(c.seq), state)
	}
}

func (t *transfer) record() {
	state := transferState{Key: t.key, Upload: t.upload}
	if t.change != nil && t.begun && !t.spoiled {
		state.Change, state.Meta = t.change.seq, t.meta
		for _, p := range t.parts {
			state.Sizes = append(state.Sizes, p.size)
		}
	}
	t.s.journal.Set(transferRecords+t.name, state)
}

// recordPart journals a stored part of a closed file. An open one is never resumed.
func (t *transfer) recordPart(p *part) {
	if t.change != nil && p.stored {
		t.s.journal.Set(t.partRecord(p.number), p.tag)
	}
}
