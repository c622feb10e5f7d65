// Package upload makes every change to the bucket.
package upload

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

var errUnbuilt = errors.New("writing is not built yet")

type State struct{ dir string }

func OpenState(dir, source string) (*State, error) { return &State{dir}, nil }
func (s *State) Dir() string                       { return s.dir }
func (s *State) ID() string                        { return "" }
func (s *State) Close() error                      { return nil }

type Options struct {
	Prefix    string
	WriteBack bool
	Log       *zap.Logger
	Stored    func(backend.Object)
	Removed   func(key string)
	PartSize  int64
}

type Presence int

const (
	Unchanged Presence = iota
	Present
	Absent
)

type Info struct {
	Key     string
	Size    int64
	Meta    backend.Metadata
	Written time.Time
	Dirty   bool
	Base    backend.Object
}

// Stats is what status shows of the writes.
type Stats struct {
	Pending  []Progress `json:"pending"`
	Kept     []Kept     `json:"kept"`
	Failures []Failure  `json:"late_failures"`
}

// Progress is a change that the bucket has not confirmed.
type Progress struct {
	Key    string `json:"key"`
	Action string `json:"action"` // writing, storing, removing or moving
	Size   int64  `json:"size"`
	Sent   int64  `json:"sent"`
}

// Kept is a file that was not published, and whose bytes are on local disk.
type Kept struct {
	Key    string    `json:"key"`
	Path   string    `json:"path"`
	Size   int64     `json:"size"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

// Failure is a change that failed after its caller had been answered.
type Failure struct {
	Key    string    `json:"key"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

type Store struct{}

func New(*State, backend.Backend, Options) (*Store, error)                 { return &Store{}, nil }
func (s *Store) Create(key string, meta backend.Metadata) (*File, error)   { return nil, errUnbuilt }
func (s *Store) Edit(obj backend.Object) *File                             { return &File{} }
func (s *Store) Acquire(key string) *File                                  { return nil }
func (s *Store) Pending(key string) (Info, Presence)                       { return Info{}, Unchanged }
func (s *Store) PendingIn(folder string) (present []Info, absent []string) { return nil, nil }
func (s *Store) MoveFolder(ctx context.Context, from, to string) error     { return errUnbuilt }
func (s *Store) Drain(ctx context.Context) error                           { return nil }
func (s *Store) SyncFolder(ctx context.Context, folder string) error       { return nil }
func (s *Store) Close() error                                              { return nil }
func (s *Store) Stats() Stats                                              { return Stats{} }
func (s *Store) Space() (total, free uint64)                               { return 0, 0 }

type File struct{}

// StoredReader fills p with the bytes of obj at off.
type StoredReader = func(ctx context.Context, obj backend.Object, p []byte, off int64) error

func (f *File) Retain()                                                {}
func (f *File) Release()                                               {}
func (f *File) Info() Info                                             { return Info{} }
func (f *File) WriteAt(ctx context.Context, p []byte, off int64) error { return errUnbuilt }
func (f *File) ReadAt(ctx context.Context, p []byte, off int64, stored StoredReader) (int, error) {
	return 0, errUnbuilt
}
func (f *File) Truncate(size int64) error                { return errUnbuilt }
func (f *File) Allocate(mode uint32, off, n int64) error { return errUnbuilt }
func (f *File) CopyFrom(ctx context.Context, src backend.Object, srcOff, off, n int64) error {
	return errUnbuilt
}
func (f *File) EditMeta(ctx context.Context, edit func(backend.Metadata)) error { return errUnbuilt }
func (f *File) Commit(ctx context.Context) error                                { return errUnbuilt }
func (f *File) Sync(ctx context.Context) error                                  { return errUnbuilt }
func (f *File) Publish()                                                        {}
func (f *File) Rename(ctx context.Context, key string, replaced *File) error    { return errUnbuilt }
func (f *File) Remove(ctx context.Context) error                                { return errUnbuilt }
