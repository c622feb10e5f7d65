package pubsubfs

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/objmount/objmount/fs/node"
)

// retryFile, when created in a batch, gives the batch back.
const retryFile = "retry"

// batches is the folder that holds the open batch.
type batches struct {
	entry
	topic *topic
}

func (d *batches) members() map[string]member {
	if b := d.topic.openBatch(); b != nil {
		return map[string]member{b.name: b}
	}
	return nil
}

func (d *batches) OpenDir(ctx context.Context) (node.DirReader, error) {
	err := d.topic.prepare(ctx)
	return listed(d.members()), err
}

func (d *batches) Peek(name string) (node.Node, node.Attr) { return peeked(d.members()[name]) }

func (d *batches) Lookup(ctx context.Context, name string) (node.Node, node.Attr, error) {
	if err := d.topic.prepare(ctx); err != nil {
		return nil, node.Attr{}, err
	}
	return found(d.members()[name])
}

func (d *batches) Mkdir(ctx context.Context, name string, _ node.Creator) (node.Node, node.Attr, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.topic.fs.life, cancel)()
	if err := d.topic.withTurn(ctx, func() error { return d.topic.begin(ctx, name) }); err != nil {
		return nil, node.Attr{}, err
	}
	return found(d.members()[name])
}

func (d *batches) Rmdir(ctx context.Context, name string) error {
	return d.topic.withTurn(ctx, func() error {
		switch b := d.topic.openBatch(); {
		case b == nil || b.name != name:
			return syscall.ENOENT
		case len(b.members()) > 0:
			return syscall.ENOTEMPTY
		}
		return d.topic.commit(ctx)
	})
}

// Rename has mv copy a batch into the bucket and then remove it, which commits it.
func (d *batches) Rename(_ context.Context, _ string, to node.Node, _ string, _ bool) error {
	if _, ours := node.Unwrap(to).(member); ours {
		return syscall.EPERM
	}
	return syscall.EXDEV
}

// batch is the open batch's folder. Removing a part only hides it: the spool stays whole until the commit.
type batch struct {
	entry
	topic *topic
	name  string

	mu    sync.Mutex
	parts map[string]member
}

func loadBatch(t *topic, name string) (*batch, error) {
	b := &batch{entry: t.fs.folder(), topic: t, name: name, parts: map[string]member{}}
	b.attr.Valid = 0
	return b, eachPart(t.spoolDir, func(path string, info os.FileInfo) error {
		if info.Size() > 0 {
			b.parts[filepath.Base(path)] = &part{t.fs.file(info.Size(), info.ModTime()), b, path}
		}
		return nil
	})
}

func (b *batch) isOpen() bool { return b.topic.openBatch() == b }

func (b *batch) members() map[string]member {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.parts)
}

func (b *batch) find(name string) member {
	if !b.isOpen() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.parts[name]
}

func (b *batch) OpenDir(context.Context) (node.DirReader, error) {
	if !b.isOpen() {
		return nil, syscall.ENOENT
	}
	return listed(b.members()), nil
}

func (b *batch) Peek(name string) (node.Node, node.Attr) { return peeked(b.find(name)) }

func (b *batch) Lookup(_ context.Context, name string) (node.Node, node.Attr, error) {
	return found(b.find(name))
}

func (b *batch) Unlink(_ context.Context, name string) error {
	if b.find(name) == nil {
		return syscall.ENOENT
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.parts, name)
	return nil
}

func (b *batch) Rename(ctx context.Context, name string, to node.Node, newName string, noReplace bool) error {
	p, ok := b.find(name).(*part)
	if !ok {
		return syscall.ENOENT
	}
	content, err := p.open()
	if err != nil {
		return err
	}
	defer content.Release()
	if err := b.topic.fs.store(ctx, content.file, p.attr, to, newName, noReplace); err != nil {
		return err
	}
	return b.Unlink(ctx, name)
}

func (b *batch) Create(ctx context.Context, name string, _ int, _ node.Creator) (node.Node, node.Attr, node.Handle, error) {
	if !strings.EqualFold(name, retryFile) {
		return nil, node.Attr{}, nil, syscall.EPERM
	}
	err := b.topic.withTurn(ctx, func() error {
		if !b.isOpen() {
			return syscall.ENOENT
		}
		b.topic.wanted.Store(true)
		return b.topic.reset(ctx)
	})
	if err != nil {
		return nil, node.Attr{}, nil, err
	}
	receipt := &sink{b.topic.fs.file(0, time.Now())}
	return receipt, receipt.attr, discard{}, nil
}

// discard is the open retry file.
type discard struct{ node.BaseHandle }

func (discard) Caching() node.Caching                      { return node.Direct }
func (discard) Write(context.Context, []byte, int64) error { return nil }

// part is one file of a batch.
type part struct {
	entry
	batch *batch
	path  string
}

func (p *part) Open(_ context.Context, flags int) (node.Handle, error) {
	if !onlyReads(flags) {
		return nil, syscall.EACCES
	}
	return p.open()
}

func (p *part) open() (*openPart, error) {
	file, err := os.Open(p.path)
	if err != nil {
		return nil, err
	}
	opened := &openPart{file: file}
	if !p.batch.isOpen() { // so the path may be a later batch's
		opened.Release()
		return nil, syscall.ENOENT
	}
	return opened, nil
}

type openPart struct {
	node.BaseHandle
	file *os.File
}

func (p *openPart) Read(_ context.Context, dest []byte, off int64) (node.Data, error) {
	n, err := p.file.ReadAt(dest, off)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return node.Data{Slices: [][]byte{dest[:n]}}, err
}

func (p *openPart) Release() { _ = p.file.Close() }
