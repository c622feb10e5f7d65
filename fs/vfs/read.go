package vfs

import (
	"context"
	"errors"
	"sync"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/prefetch"
	"github.com/objmount/objmount/upload"
)

// Read implements node.Handle.
func (h *handle) Read(ctx context.Context, dest []byte, off int64) (node.Data, error) {
	file := h.beginRead(int64(len(dest)))
	if file == nil {
		source := h.sources.use(h.object)
		slices, done, err := source.Read(ctx, off, len(dest))
		if h.sources.leave(source); !errors.Is(err, backend.ErrChanged) {
			return node.Data{Slices: slices, Done: done}, err
		}
		// This mount may have just moved the object, or set it aside.
		if file = h.beginRead(0); file == nil {
			h.n.fs.Changed(h.object.Key)
			return node.Data{}, err
		}
	}
	n, err := file.ReadAt(ctx, dest, off, h.sources.readAt)
	return node.Data{Slices: [][]byte{dest[:n]}}, err
}

// beginRead takes fs.mu itself, and returns the File to read through, if there is one.
func (h *handle) beginRead(length int64) *upload.File {
	n := h.n
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	h.read += length
	if h.edits == n.pages.edits && h.caching != node.Direct { // its open is over, so the kernel has dropped what it was told to
		n.pages.trusted, n.pages.served = h.edits, n.pages.served+length
	}
	return n.open.file
}

// sources keeps a handle's download open from one read to the next. It moves on
// when a commit or a rename puts the file's bytes in another object.
type sources struct {
	fs      *FS
	mu      sync.Mutex
	current *source
}

type source struct {
	*prefetch.Reader
	key     string
	version backend.Version
	users   int
}

func (s *sources) use(obj backend.Object) *source {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.current; old == nil || old.key != obj.Key || old.version != obj.Version {
		s.current = &source{s.fs.o.Engine.Open(s.fs.o.Backend, obj), obj.Key, obj.Version, 1}
		old.drop()
	}
	s.current.users++
	return s.current
}

func (s *sources) leave(used *source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	used.drop()
}

func (s *sources) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.drop()
	s.current = nil
}

func (s *source) drop() {
	if s == nil {
		return
	}
	if s.users--; s.users == 0 {
		s.Close()
	}
}

// readAt is an upload.StoredReader.
func (s *sources) readAt(ctx context.Context, obj backend.Object, p []byte, off int64) error {
	source := s.use(obj)
	defer s.leave(source)
	_, err := source.ReadAt(ctx, p, off)
	return err
}
