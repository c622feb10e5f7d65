package decompress

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/objmount/objmount/fs/node"
)

// twinIno keeps the sources' order, and is past any number from node.NextIno.
func twinIno(source uint64) uint64 { return source | 1<<62 }

type twinKey struct {
	source *node.Link
	id     contentID
}

// twin is the decoded form of one version of a file. Each reference to it holds
// one to its source.
type twin struct {
	node.Base
	tree   *Tree
	source node.Node
	id     contentID
	codec  *Codec

	// tree.mu guards these.
	references uint64
	attr       node.Attr
}

// twinOf takes over a reference to source.
func (t *Tree) twinOf(ctx context.Context, source node.Node, codec *Codec) (node.Node, node.Attr, error) {
	file := &twin{tree: t, source: source, codec: codec}
	id, attr, err := file.identify(ctx)
	if err == nil {
		file.id = id
		attr.Size, err = t.copies.size(ctx, id, file.decode)
	}
	if err != nil {
		source.Forget(1)
		return nil, node.Attr{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.twins[file.key()]; known != nil {
		file = known
	}
	t.twins[file.key()] = file
	file.references++
	attr.Ino, attr.Mode, attr.Valid = twinIno(attr.Ino), attr.Mode&^0o7222, 0
	file.attr = attr
	return file, attr, nil
}

func (f *twin) key() twinKey { return twinKey{f.source.Link(), f.id} }

func (f *twin) Forget(n uint64) {
	f.tree.mu.Lock()
	if f.references -= n; f.references == 0 {
		delete(f.tree.twins, f.key())
	}
	f.tree.mu.Unlock()
	f.source.Forget(n)
}

// identify names what the source holds now. The version alone would miss
// changes that are not stored yet.
func (f *twin) identify(ctx context.Context) (contentID, node.Attr, error) {
	attr, err := f.source.Attr(ctx)
	if err != nil {
		return contentID{}, attr, err
	}
	version, err := f.source.Xattr(ctx, "user.objmount.version")
	if err != nil && !errors.Is(err, syscall.ENODATA) {
		return contentID{}, attr, err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %d %d", f.url(ctx), version, attr.Size, attr.Mtime.UnixNano(), attr.Ctime.UnixNano()))
	return contentID(sum[:]), attr, nil
}

func (f *twin) url(ctx context.Context) []byte {
	url, _ := f.source.Xattr(ctx, "user.objmount.url") // not every tree has them
	return url
}

func (f *twin) decode(ctx context.Context, dst io.Writer) (int64, error) {
	handle, err := f.source.Open(ctx, os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	size, err := f.codec.Decode(dst, &handleReader{ctx: ctx, handle: handle}, f.tree.options.Limit)
	handle.Release()
	if id, _, idErr := f.identify(ctx); idErr == nil && id != f.id {
		return 0, syscall.ESTALE // it was rewritten meanwhile
	}
	if err != nil {
		return 0, fmt.Errorf("decompress %s: %w", f.url(ctx), err)
	}
	return size, nil
}

// Attr is as of the last lookup, so that an open twin outlives its source.
func (f *twin) Attr(context.Context) (node.Attr, error) {
	f.tree.mu.Lock()
	defer f.tree.mu.Unlock()
	return f.attr, nil
}

func (*twin) SetAttr(context.Context, node.Change) (node.Attr, error) {
	return node.Attr{}, syscall.EROFS
}

func (f *twin) Open(ctx context.Context, flags int) (node.Handle, error) {
	if flags&(syscall.O_ACCMODE|syscall.O_TRUNC) != os.O_RDONLY {
		return nil, syscall.EROFS
	}
	file, err := f.tree.copies.open(ctx, f.id, f.decode)
	if err != nil {
		return nil, err
	}
	return &copyHandle{file: file}, nil
}

// handleReader reads an open file from its start.
type handleReader struct {
	ctx    context.Context
	handle node.Handle
	off    int64
}

func (r *handleReader) Read(p []byte) (n int, err error) {
	data, err := r.handle.Read(r.ctx, p, r.off)
	if err != nil {
		return 0, err
	}
	for _, slice := range data.Slices {
		n += copy(p[n:], slice)
	}
	if data.Done != nil {
		data.Done()
	}
	if r.off += int64(n); n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return n, nil
}

// copyHandle reads a decoded copy.
type copyHandle struct {
	node.BaseHandle
	file *os.File
}

func (*copyHandle) Caching() node.Caching { return node.KeepPages }

func (h *copyHandle) Read(_ context.Context, dest []byte, off int64) (node.Data, error) {
	n, err := h.file.ReadAt(dest, off)
	if err != nil && !errors.Is(err, io.EOF) {
		return node.Data{}, err
	}
	return node.Data{Slices: [][]byte{dest[:n]}}, nil
}

func (h *copyHandle) Release() { _ = h.file.Close() }
