package node

import (
	"context"
	"io"
	"syscall"
)

// Base is all of Node but Attr, for a node that allows nothing.
type Base struct{ link Link }

func (b *Base) Link() *Link { return &b.link }
func (*Base) Attach(Kernel) {}
func (*Base) Forget(uint64) {}

func (*Base) SetAttr(context.Context, Change) (Attr, error) { return Attr{}, syscall.EPERM }

func (*Base) Xattr(context.Context, string) ([]byte, error)       { return nil, syscall.ENODATA }
func (*Base) XattrNames(context.Context) ([]string, error)        { return nil, nil }
func (*Base) SetXattr(context.Context, string, []byte, int) error { return syscall.ENOTSUP }
func (*Base) RemoveXattr(context.Context, string) error           { return syscall.ENOTSUP }

func (*Base) Open(context.Context, int) (Handle, error) { return nil, syscall.EACCES }
func (*Base) Readlink(context.Context) (string, error)  { return "", syscall.EINVAL }

func (*Base) Lookup(context.Context, string) (Node, Attr, error) {
	return nil, Attr{}, syscall.ENOENT
}
func (*Base) Peek(string) (Node, Attr)                   { return nil, Attr{} }
func (*Base) OpenDir(context.Context) (DirReader, error) { return nil, syscall.ENOTDIR }
func (*Base) SyncDir(context.Context) error              { return nil }

func (*Base) Create(context.Context, string, int, Creator) (Node, Attr, Handle, error) {
	return nil, Attr{}, nil, syscall.EPERM
}

func (*Base) Mkdir(context.Context, string, Creator) (Node, Attr, error) {
	return nil, Attr{}, syscall.EPERM
}

func (*Base) Symlink(context.Context, string, string, Creator) (Node, Attr, error) {
	return nil, Attr{}, syscall.EPERM
}
func (*Base) Unlink(context.Context, string) error                     { return syscall.EPERM }
func (*Base) Rmdir(context.Context, string) error                      { return syscall.EPERM }
func (*Base) Rename(context.Context, string, Node, string, bool) error { return syscall.EPERM }

// BaseHandle is a Handle that can only be closed.
type BaseHandle struct{}

func (BaseHandle) Caching() Caching { return DropPages }

func (BaseHandle) Read(context.Context, []byte, int64) (Data, error) { return Data{}, syscall.EBADF }
func (BaseHandle) Write(context.Context, []byte, int64) error        { return syscall.EBADF }

func (BaseHandle) Allocate(context.Context, uint32, int64, int64) error { return syscall.ENOTSUP }

func (BaseHandle) CopyFrom(context.Context, Handle, int64, int64, int64) (int64, error) {
	return 0, syscall.ENOTSUP
}
func (BaseHandle) Flush(context.Context, func() bool) error { return nil }
func (BaseHandle) Sync(context.Context) error               { return nil }
func (BaseHandle) Release()                                 {}

// Entries returns a DirReader over a list that is already known.
func Entries(list []DirEntry) DirReader { return &entries{list} }

type entries struct{ rest []DirEntry }

func (e *entries) Next(context.Context) (DirEntry, error) {
	if len(e.rest) == 0 {
		return DirEntry{}, io.EOF
	}
	next := e.rest[0]
	e.rest = e.rest[1:]
	return next, nil
}
func (*entries) Ready() bool { return true }
func (*entries) Close()      {}
