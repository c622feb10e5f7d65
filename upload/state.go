package upload

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/upload/journal"
)

// stateFormat is the version of the layout in docs/state.md.
const stateFormat = 1

// The entries of a state folder.
const (
	identityFile = "state.json"
	journalFile  = "journal"
	spoolFolder  = "spool"
	keptFolder   = "kept"
)

// ErrStateBusy says that a running mount holds the state folder.
var ErrStateBusy = errors.New("in use by another mount")

// State is a locked state folder. It serves one Store at a time.
type State struct {
	dir  string
	id   string
	lock *os.File
}

type identity struct {
	Format int    `json:"format"`
	Source string `json:"source"`
	ID     string `json:"id"`
}

// OpenState creates or opens the state folder of source, and locks it.
func OpenState(dir, source string) (*State, error) {
	s := &State{}
	if err := s.open(dir, source); err != nil {
		_ = s.lock.Close() // may be nil; the first error is the one to report
		return nil, fmt.Errorf("state folder %s: %w", dir, err)
	}
	return s, nil
}

func (s *State) open(dir, source string) (err error) {
	if s.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return fmt.Errorf("%w; choose another with --state-dir", err)
	}
	if s.lock, err = os.Open(s.dir); err != nil {
		return fmt.Errorf("%w; choose another with --state-dir", err)
	}
	if err := unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("%w; unmount that one, or choose another --state-dir", ErrStateBusy)
	} else if err != nil {
		return fmt.Errorf("lock: %w", err)
	}
	info, err := s.lock.Stat()
	if err != nil {
		return err
	}
	// Whoever can write to the folder decides what the next mount stores and deletes.
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != os.Geteuid() {
		return fmt.Errorf("belongs to user %d; choose a --state-dir of your own", owner)
	}
	who, err := s.identify(source, info.Mode())
	if err != nil {
		return err
	}
	s.id = who.ID
	return errors.Join(s.lock.Chmod(0o700), os.MkdirAll(s.path(spoolFolder), 0o700), os.MkdirAll(s.path(keptFolder), 0o700))
}

func (s *State) identify(source string, mode fs.FileMode) (who identity, err error) {
	text, err := os.ReadFile(s.path(identityFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return s.claim(source, mode)
	case err != nil:
		return who, err
	case json.Unmarshal(text, &who) != nil || who.Format < 1 || who.Format == stateFormat && !isName(who.ID):
		return who, fmt.Errorf("%s is damaged; move the folder aside, and look in its %s and %s for unsent files", identityFile, spoolFolder, keptFolder)
	case who.Format > stateFormat:
		return who, fmt.Errorf("has format %d, from a newer objmount; upgrade, or choose another --state-dir", who.Format)
	case who.Source != source:
		return who, fmt.Errorf("belongs to %s, not %s; choose another --state-dir", who.Source, source)
	}
	return who, nil
}

// claim makes a folder a state folder, unless that would lock others out of their files.
func (s *State) claim(source string, mode fs.FileMode) (identity, error) {
	names, err := s.lock.Readdirnames(-1)
	if err != nil {
		return identity{}, err
	}
	inUse := slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" })
	if inUse && mode&0o077 != 0 {
		return identity{}, errors.New("holds other files and is open to other users; give --state-dir a folder of its own")
	}
	who := identity{Format: stateFormat, Source: source, ID: newName()}
	text, err := json.Marshal(who)
	if err != nil {
		return who, err
	}
	return who, journal.WriteFile(s.path(identityFile), append(text, '\n'))
}

// Dir is the folder's absolute path.
func (s *State) Dir() string { return s.dir }

// ID names this folder's temporary objects in the bucket.
func (s *State) ID() string { return s.id }

// Unfinished counts the changes that an earlier mount left for the next Store.
func (s *State) Unfinished() int {
	table, _, _ := journal.Read(s.path(journalFile)) // that Store reports what cannot be read
	all, _ := decode(table)
	return len(all.changes) + len(all.moves)
}

// Close unlocks the folder.
func (s *State) Close() error { return s.lock.Close() }

func (s *State) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

const nameLength = 20

// newName returns a random name that is safe in a path, a key and a header.
func newName() string { return strings.ToLower(rand.Text()[:nameLength]) }

func isName(name string) bool {
	return len(name) == nameLength && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz234567") == ""
}
