package events

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/objmount/objmount/fs/node"
)

// folder holds a file for every name that can be a table, and lists those in use.
type folder struct {
	node.Base
	tables *Tables
	attr   node.Attr

	mu    sync.Mutex
	files map[string]*tableFile // those that the kernel knows
}

func newFolder(t *Tables) *folder {
	searchable := t.Mode | t.Mode&0o444>>2 | t.Mode&0o222>>1
	return &folder{tables: t, files: map[string]*tableFile{}, attr: node.Attr{
		Ino: node.NextIno(), Mode: syscall.S_IFDIR | searchable, UID: t.UID, GID: t.GID, Mtime: time.Now(), Valid: time.Hour,
	}}
}

func (f *folder) Attr(context.Context) (node.Attr, error) { return f.attr, nil }

// Lookup finds no hidden names, which are those of editors' and rsync's temporary files.
func (f *folder) Lookup(_ context.Context, name string) (node.Node, node.Attr, error) {
	if strings.HasPrefix(name, ".") || f.tables.checkTable(name) != nil {
		return nil, node.Attr{}, syscall.ENOENT
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.files[name]
	if file == nil {
		file = &tableFile{folder: f, name: name, attr: f.attr}
		file.attr.Ino, file.attr.Mode = node.NextIno(), syscall.S_IFREG|f.tables.Mode
		f.files[name] = file
	}
	file.references++
	return file, file.attr, nil
}

// Create is reached only by a name that Lookup refused.
func (*folder) Create(context.Context, string, int, node.Creator) (node.Node, node.Attr, node.Handle, error) {
	return nil, node.Attr{}, nil, syscall.EINVAL
}

func (f *folder) OpenDir(context.Context) (node.DirReader, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var entries []node.DirEntry
	for _, name := range slices.Sorted(maps.Keys(f.files)) {
		if file := f.files[name]; file.written {
			entries = append(entries, node.DirEntry{Name: name, Ino: file.attr.Ino, Type: syscall.S_IFREG})
		}
	}
	return node.Entries(entries), nil
}

func (f *folder) SyncDir(ctx context.Context) error { return f.tables.Drain(ctx) }

// tableFile is always empty: whatever is written to it, at any offset, is appended to its table.
type tableFile struct {
	node.Base
	folder *folder
	name   string
	attr   node.Attr

	// folder.mu guards these.
	references uint64
	written    bool
}

func (t *tableFile) Forget(n uint64) {
	t.folder.mu.Lock()
	defer t.folder.mu.Unlock()
	if t.references -= n; t.references == 0 {
		delete(t.folder.files, t.name)
	}
}

func (t *tableFile) Attr(context.Context) (node.Attr, error) { return t.attr, nil }

// SetAttr lets > and cp -p succeed, and changes nothing.
func (t *tableFile) SetAttr(context.Context, node.Change) (node.Attr, error) { return t.attr, nil }

func (t *tableFile) Open(_ context.Context, flags int) (node.Handle, error) {
	t.folder.mu.Lock()
	defer t.folder.mu.Unlock()
	t.written = t.written || flags&syscall.O_ACCMODE != syscall.O_RDONLY
	return newWriter(t.folder.tables, t.name), nil
}
