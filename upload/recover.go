package upload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/upload/journal"
)

// moveGrace is how long New waits for interrupted folder renames, so that
// programs do not see one half done.
const moveGrace = 10 * time.Second

// saved is a journal's records by kind, each under the rest of its name.
type saved struct {
	spools      map[string]spoolState
	changes     map[uint64]changeState
	transfers   map[string]transferState
	parts       map[string]string
	temporaries map[string]struct{}
	moves       map[string]folderMove
}

// checked is a record that can tell whether objmount could have written it.
type checked interface{ valid() bool }

func decodeKind[T any](table journal.Table, kind string, problems *[]error) map[string]T {
	records := map[string]T{}
	for name, text := range table {
		if rest, ok := strings.CutPrefix(name, kind); ok {
			var record T
			err := json.Unmarshal(text, &record)
			if r, ok := any(record).(checked); ok && err == nil && !r.valid() {
				err = errors.New("it makes no sense")
			}
			if err != nil {
				*problems = append(*problems, fmt.Errorf("record %s: %w", name, err))
				continue
			}
			records[rest] = record
		}
	}
	return records
}

// decode returns what it can read, even beside an error.
func decode(table journal.Table) (saved, error) {
	var problems []error
	all := saved{
		spools:      decodeKind[spoolState](table, spoolRecords, &problems),
		changes:     map[uint64]changeState{},
		transfers:   decodeKind[transferState](table, transferRecords, &problems),
		parts:       decodeKind[string](table, partRecords, &problems),
		temporaries: decodeKind[struct{}](table, temporaryRecords, &problems),
		moves:       decodeKind[folderMove](table, moveRecords, &problems),
	}
	for name, c := range decodeKind[changeState](table, changeRecords, &problems) {
		seq, err := strconv.ParseUint(name, 10, 63)
		if err != nil || seq == 0 {
			problems = append(problems, fmt.Errorf("record %s%s has no number", changeRecords, name))
		}
		all.changes[seq] = c
	}
	return all, errors.Join(problems...)
}

// recover rebuilds the queue from the journal, keeps the files that were still
// open, and cleans up the rest.
func (s *Store) recover() error {
	path := s.state.path(journalFile)
	table, damaged, err := journal.Read(path)
	if err != nil {
		return err
	}
	all, err := decode(table)
	if damaged = damaged || err != nil; damaged {
		// Replaying part of a history could undo later changes, so replay none.
		aside := path + ".damaged"
		s.log.Error("the journal is damaged, so unsent files are kept and not published", zap.String("journal", aside), zap.Error(err))
		if err := os.Rename(path, aside); err != nil {
			return err
		}
		all.changes, all.moves = nil, nil
		maps.DeleteFunc(table, func(name string, _ json.RawMessage) bool {
			return !strings.HasPrefix(name, transferRecords) && !strings.HasPrefix(name, temporaryRecords)
		})
	}
	names, err := os.ReadDir(s.state.path(spoolFolder))
	if err != nil {
		return err
	}
	if s.kept, err = s.state.listKept(); err != nil {
		return err
	}
	for _, entry := range names {
		if state := all.spools[entry.Name()]; isName(entry.Name()) && (damaged || state.Open) {
			if err := s.keepOrphan(entry.Name(), state, damaged); err != nil {
				return err
			}
		}
	}
	if s.journal, err = journal.Open(path, table); err != nil {
		return err
	}

	s.mu.Lock()
	r := &recovery{s: s, saved: all, files: map[uint64]*File{}, spools: map[string]*spool{}, uploads: map[string]*transfer{}}
	if r.queue(); r.err != nil { // leave everything as it is on disk
		s.mu.Unlock()
		return r.err
	}
	for name := range all.spools {
		if r.spools[name] == nil {
			s.journal.Delete(spoolRecords + name)
		}
	}
	for _, entry := range names {
		if isName(entry.Name()) && r.spools[entry.Name()] == nil {
			_ = os.Remove(s.state.path(spoolFolder, entry.Name())) // the next mount tries again
		}
	}
	movers := r.resumeMoves()
	s.unlock()

	ctx, cancel := context.WithTimeout(s.ctx, moveGrace)
	defer cancel()
	for _, m := range movers {
		_ = s.await(ctx, m.answered) // it goes on in the background, and reports for itself
	}
	return nil
}

type recovery struct {
	s       *Store
	saved   saved
	files   map[uint64]*File
	spools  map[string]*spool
	uploads map[string]*transfer
	err     error
}

func (r *recovery) queue() {
	s := r.s
	for name, state := range r.saved.transfers {
		t := s.newTransfer(name, state.Key, "", newLayout())
		t.upload, t.begun, t.meta, t.resumed = state.Upload, state.Upload.Key != "", state.Meta, true
		t.copies = !t.upload.Sequential
		for _, size := range state.Sizes {
			t.addPart(size)
			p := t.parts[len(t.parts)-1]
			p.tag, p.stored = r.saved.parts[name+"/"+strconv.Itoa(p.number)]
		}
		if s.traits.EqualParts && len(t.parts) > 0 {
			t.partSize = max(t.partSize, t.parts[0].size)
		}
		r.uploads[name] = t
	}
	for _, seq := range slices.Sorted(maps.Keys(r.saved.changes)) {
		r.queueChange(seq, r.saved.changes[seq])
	}
	for name, t := range r.uploads {
		if c, ok := s.changes.Get(r.saved.transfers[name].Change); ok && c.file != nil {
			t.seal(c)
		} else {
			t.abort()
		}
	}
	for key := range r.saved.temporaries {
		if strings.HasPrefix(key, s.scratch()) && !r.adoptTemporary(key) {
			s.dropTemporary(key)
		}
	}
	if n := s.changes.Len(); n > 0 {
		s.log.Info("resuming changes from before the last stop", zap.Int("changes", n))
	}
	for _, c := range s.changes.Scan {
		s.begin(c)
	}
}

func (r *recovery) adoptTemporary(key string) (used bool) {
	for id, o := range r.s.origins {
		if id.key == key {
			o.temporary, used = true, true
		}
	}
	return used
}

func (r *recovery) queueChange(seq uint64, state changeState) {
	s := r.s
	s.serial = max(s.serial, seq, state.File)
	at := s.slot(state.Key)
	if len(at.changes) == 0 {
		at.stored = backend.Object{Key: state.Key, Version: state.Replaces}
	}
	if at.file != nil {
		old := at.file
		old.detach()
		old.unlinked = true
	}
	var f *File
	var rev *revision
	if state.File != 0 {
		if f = r.files[state.File]; f == nil {
			f = &File{s: s, id: state.File, base: state.Base.object(), written: time.Now()}
			r.files[state.File] = f
		} else if f.slot != nil {
			f.detach()
		}
		f.key = state.Key
		rev = &revision{content: r.content(f, state.Extents), meta: state.Meta}
		f.sealed, f.content, f.meta = rev, rev.content.clone(), rev.meta
		f.link(at)
	}
	c := s.newChange(seq, at, f, rev)
	c.token, c.renamed, c.acknowledged, c.doubtful, c.recovered = state.Token, state.Renamed, true, true, true
	for _, needed := range state.Needs {
		if earlier, ok := s.changes.Get(needed); ok {
			s.dependOn(c, earlier)
		}
	}
	s.enqueue(c)
}

func (r *recovery) content(f *File, extents []extentState) *layout {
	content := newLayout()
	for _, state := range extents {
		e := extent{off: content.size, n: state.Size, shift: state.Shift}
		switch {
		case state.Spool != "":
			e.src = r.spool(f, state.Spool)
		case state.Upload != "":
			t := r.uploads[state.Upload]
			if t == nil {
				t = &transfer{name: state.Upload}
			}
			e.src, t.dropped = t, true
		case state.Object.Version != "":
			e.src = f.use(state.Object.object())
		}
		content.set(e)
	}
	return content
}

// spool opens a spool. One that a loss of power took is made empty, and fails its check.
func (r *recovery) spool(f *File, name string) source {
	if p := r.spools[name]; p != nil {
		return p
	}
	runs := r.saved.spools[name].Sealed
	if !isName(name) || len(runs) == 0 {
		return &transfer{}
	}
	p, err := r.s.openSpool(name, os.O_CREATE)
	if err != nil {
		r.err = err
		return &transfer{}
	}
	p.sealed, p.frozen = runs, runs[len(runs)-1].To
	r.spools[name], f.spools = p, append(f.spools, p)
	return p
}

func (r *recovery) resumeMoves() (movers []*mover) {
	for name, move := range r.saved.moves {
		m := &mover{s: r.s, folderMove: move, name: moveRecords + name, begun: true, unheard: true, answered: make(chan struct{})}
		r.s.log.Info("finishing a folder rename", zap.String("from", r.s.bucket.URL(move.From)), zap.String("to", r.s.bucket.URL(move.To)))
		r.s.chore(m.run)
		movers = append(movers, m)
	}
	return movers
}
