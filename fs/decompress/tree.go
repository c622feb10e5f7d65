package decompress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"syscall"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/fs/node"
)

// Options configure a Tree.
type Options struct {
	// Dir holds the decoded copies. It is the tree's alone, and is emptied.
	Dir   string
	Codec *Codec // nil follows each name's extension
	Limit int64  // of one decoded file
}

// Tree is another tree in which each compressed file has a decoded twin, unless
// something else has the twin's name.
type Tree struct {
	options Options
	root    node.Node
	copies  *copies

	mu    sync.Mutex
	twins map[twinKey]*twin // those that the kernel knows
}

// New wraps root. The caller closes the Tree.
func New(root node.Node, o Options) (*Tree, error) {
	copies, err := newCopies(o.Dir)
	if err != nil {
		return nil, err
	}
	t := &Tree{options: o, copies: copies, twins: map[twinKey]*twin{}}
	t.root = &folder{root, t}
	return t, nil
}

// Root returns the wrapped root.
func (t *Tree) Root() node.Node { return t.root }

// Close removes the decoded copies.
func (t *Tree) Close() error { return t.copies.close() }

// wrap makes the folders below a wrapped one wrapped too.
func (t *Tree) wrap(n node.Node, attr node.Attr) node.Node {
	if n != nil && attr.Mode&syscall.S_IFMT == syscall.S_IFDIR {
		return &folder{n, t}
	}
	return n
}

type folder struct {
	node.Node
	tree *Tree
}

func (f *folder) Unwrap() node.Node { return f.Node }

// Lookup never lets the kernel remember a twin's name or its absence, since a
// change to another name decides it.
func (f *folder) Lookup(ctx context.Context, name string) (node.Node, node.Attr, error) {
	n, attr, err := f.Node.Lookup(ctx, name)
	if !errors.Is(err, syscall.ENOENT) {
		return f.tree.wrap(n, attr), attr, err
	}
	source, codec, err := f.sourceOf(ctx, name)
	if err != nil {
		return nil, node.Attr{}, err
	}
	return f.tree.twinOf(ctx, source, cmp.Or(f.tree.options.Codec, codec))
}

// Peek leaves twins to Lookup, so that listing decodes nothing.
func (f *folder) Peek(name string) (node.Node, node.Attr) {
	n, attr := f.Node.Peek(name)
	return f.tree.wrap(n, attr), attr
}

func (f *folder) Mkdir(ctx context.Context, name string, as node.Creator) (node.Node, node.Attr, error) {
	n, attr, err := f.Node.Mkdir(ctx, name, as)
	return f.tree.wrap(n, attr), attr, err
}

func (f *folder) Unlink(ctx context.Context, name string) error {
	return f.refuseTwin(ctx, name, f.Node.Unlink(ctx, name))
}

func (f *folder) Rename(ctx context.Context, name string, to node.Node, newName string, noReplace bool) error {
	return f.refuseTwin(ctx, name, f.Node.Rename(ctx, name, to, newName, noReplace))
}

// refuseTwin turns the wrapped folder's "no such name" into "read-only" if name is a twin's.
func (f *folder) refuseTwin(ctx context.Context, name string, err error) error {
	if errors.Is(err, syscall.ENOENT) {
		if source, _, err := f.sourceOf(ctx, name); err == nil {
			source.Forget(1)
			return syscall.EROFS
		}
	}
	return err
}

// sourceOf returns a reference to the first file that decodes to name.
func (f *folder) sourceOf(ctx context.Context, name string) (node.Node, *Codec, error) {
	inner, ok := node.Unwrap(f.Node).(finder)
	if !ok {
		return nil, nil, syscall.ENOENT
	}
	candidates, err := inner.FilesAmong(ctx, strings.TrimSuffix(name, ".tar")+".", sourcesOf(name))
	if errors.Is(err, backend.ErrDenied) || errors.Is(err, backend.ErrInvalid) {
		return nil, nil, syscall.ENOENT // where nothing can be listed, files can still be created
	} else if err != nil {
		return nil, nil, err
	}
	for _, candidate := range candidates {
		_, codec := Split(candidate)
		source, attr, err := f.Node.Lookup(ctx, candidate)
		switch {
		case errors.Is(err, syscall.ENOENT):
		case err != nil:
			return nil, nil, err
		case attr.Mode&syscall.S_IFMT == syscall.S_IFREG:
			return source, codec, nil
		default:
			source.Forget(1)
		}
	}
	return nil, nil, syscall.ENOENT
}

// finder is a folder that can hold compressed files, and finds them without being read whole.
type finder interface {
	FilesAmong(ctx context.Context, start string, names []string) ([]string, error)
}

func (f *folder) OpenDir(ctx context.Context) (node.DirReader, error) {
	reader, err := f.Node.OpenDir(ctx)
	if err != nil {
		return nil, err
	}
	return &withTwins{DirReader: reader, taken: map[string]struct{}{}}, nil
}

// withTwins lists the twins last, when it knows which names are free.
type withTwins struct {
	node.DirReader
	taken map[string]struct{}
	twins []node.DirEntry
	ended bool // the wrapped reader has
}

func (w *withTwins) Ready() bool { return w.ended || w.DirReader.Ready() }

func (w *withTwins) Next(ctx context.Context) (node.DirEntry, error) {
	if !w.ended {
		entry, err := w.DirReader.Next(ctx)
		if err == nil {
			w.taken[entry.Name] = struct{}{}
			if plain, codec := Split(entry.Name); codec != nil && (entry.Type == syscall.S_IFREG || entry.Type == 0) {
				w.twins = append(w.twins, node.DirEntry{Name: plain, Ino: twinIno(entry.Ino), Type: syscall.S_IFREG})
			}
		}
		if w.ended = errors.Is(err, io.EOF); !w.ended {
			return entry, err
		}
	}
	for len(w.twins) > 0 {
		entry := w.twins[0]
		w.twins = w.twins[1:]
		if _, ok := w.taken[entry.Name]; !ok {
			w.taken[entry.Name] = struct{}{}
			return entry, nil
		}
	}
	return node.DirEntry{}, io.EOF
}
