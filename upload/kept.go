package upload

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// Kept is a file that was not published, and whose bytes are on local disk.
type Kept struct {
	Key    string    `json:"key"`
	Path   string    `json:"path"`
	Size   int64     `json:"size"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

// partialWarning stops a user from publishing a kept edit as if it were the whole file.
const partialWarning = "; this is not the whole file: it has holes for the bytes that the bucket had"

// keptNote is the file beside a kept file's folder.
type keptNote struct {
	Kept
	// Written lists the ranges that the file holds, if it is not all there.
	Written [][2]int64 `json:"written,omitempty"`
	// Base is the version that the file was an edit of.
	Base backend.Version `json:"base,omitempty"`
}

func (s *Store) newKept(key string, size int64, reason string) Kept {
	now := time.Now().UTC()
	name := path.Base("/" + key)
	if name == "/" || name == "." || name == ".." || len(name) > 255 {
		name = "data"
	}
	folder := now.Format("20060102T150405Z-") + newName()[:8]
	return Kept{Key: key, Path: s.state.path(keptFolder, folder, name), Size: size, Reason: reason, Time: now}
}

// keep arranges for the file's local bytes to be saved once the lock is
// released, and returns where, or "" if there are none.
func (f *File) keep(cause error) string {
	s := f.s
	note := keptNote{Kept: s.newKept(f.key, f.content.size, cause.Error()), Base: f.base.Version}
	var local []extent
	partial := false
	for _, e := range f.content.all() {
		if _, ok := e.src.(*spool); ok {
			local = append(local, e)
			note.Written = append(note.Written, [2]int64{e.off, e.end()})
		} else if e.src != nil {
			partial = true
		}
	}
	if len(local) == 0 {
		return ""
	}
	if partial {
		note.Reason += partialWarning
	} else {
		note.Written = nil
	}
	// The spool itself can be the kept file, unless a commit needs bytes past the end.
	linkable := local[0].n == note.Size && local[0].src.(*spool).frozen <= note.Size
	f.holds++
	f.reopenSpools()
	s.chores++
	s.later(func() {
		err := s.saveKept(note, func(path string) error {
			if only := local[0].src.(*spool).file; linkable {
				return errors.Join(os.Link(only.Name(), path), only.Truncate(note.Size)) // takes no space
			}
			return assemble(path, note.Size, local)
		})
		s.mu.Lock()
		defer s.unlock()
		s.chores--
		s.announce()
		if err != nil { // the hold stays, and the next mount keeps the spools
			s.log.Error("a file was not published, and its bytes are still in the spool", zap.String("url", s.bucket.URL(note.Key)),
				zap.String("spool", local[0].src.(*spool).file.Name()), zap.Error(errors.Join(cause, err)))
			return
		}
		s.kept = append(s.kept, note.Kept)
		f.holds--
		for _, p := range f.spools {
			p.open = p.open && f.dirty
			f.recordSpool(p)
		}
		f.collect()
	})
	return note.Path
}

// assemble makes a sparse file of the local extents.
func assemble(path string, size int64, local []extent) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = file.Truncate(size)
	for _, e := range local {
		if err == nil {
			err = copyN(io.NewOffsetWriter(file, e.off), io.NewSectionReader(e.src.(*spool).file, e.off, e.n), e.n)
		}
	}
	return errors.Join(err, file.Close())
}

func (s *Store) saveKept(note keptNote, write func(path string) error) error {
	folder := filepath.Dir(note.Path)
	text, err := json.MarshalIndent(note, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	if err := write(note.Path); err != nil {
		return errors.Join(err, os.RemoveAll(folder))
	}
	// On a full disk the bytes matter more than the note, and the log has its text.
	noteErr := os.WriteFile(folder+".json", append(text, '\n'), 0o600)
	s.log.Error("a file was not published, and what was written to it is kept", zap.String("url", s.bucket.URL(note.Key)),
		zap.String("kept", note.Path), zap.String("reason", note.Reason), zap.Error(noteErr))
	return nil
}

// keepOrphan keeps a spool that an earlier mount had open.
func (s *Store) keepOrphan(name string, state spoolState, damaged bool) error {
	from := s.state.path(spoolFolder, name)
	info, err := os.Stat(from)
	if err != nil || info.Size() == 0 {
		return err
	}
	reason := "it was still open when the mount stopped"
	if damaged {
		reason = "the journal was damaged"
	}
	if state.Partial {
		reason += partialWarning
	}
	note := keptNote{Kept: s.newKept(cmp.Or(state.Key, name), info.Size(), reason)}
	// A link, since a change may need the earlier bytes.
	if err := s.saveKept(note, func(path string) error { return os.Link(from, path) }); err != nil {
		return err
	}
	s.kept = append(s.kept, note.Kept)
	return nil
}

// listKept reads the notes, and deletes those whose files the user has taken away.
func (s *State) listKept() (kept []Kept, err error) {
	entries, err := os.ReadDir(s.path(keptFolder))
	for _, entry := range entries {
		folder, isNote := strings.CutSuffix(s.path(keptFolder, entry.Name()), ".json")
		text, err := os.ReadFile(folder + ".json")
		var note Kept
		if !isNote || err != nil || json.Unmarshal(text, &note) != nil || note.Path == "" {
			continue
		}
		note.Path = filepath.Join(folder, filepath.Base(note.Path)) // the state folder may have moved
		if exists(note.Path) {
			kept = append(kept, note)
		} else if os.Remove(folder) == nil || !exists(folder) {
			_ = os.Remove(folder + ".json") // harmless if it stays
		}
	}
	return kept, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
