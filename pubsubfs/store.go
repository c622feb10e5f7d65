package pubsubfs

import (
	"context"
	"errors"
	"io"
	"syscall"

	"github.com/objmount/objmount/fs/node"
)

const copyChunk = 1 << 20

// store is the first half of moving a file to another tree. It returns once the
// bucket has the object, even under write-back.
func (fs *FS) store(ctx context.Context, content io.Reader, attr node.Attr, folder node.Node, name string, noReplace bool) error {
	if _, ours := node.Unwrap(folder).(member); ours {
		return syscall.EPERM
	}
	file, handle, err := fs.openTarget(ctx, folder, name, noReplace)
	if err != nil {
		return err
	}
	defer file.Forget(1)
	defer handle.Release()
	// After a rename the kernel believes that the source's node is at the new name.
	if kernel := fs.root.kernel.Load(); kernel != nil {
		defer (*kernel).InvalidateName(folder, name)
	}
	chunk := make([]byte, min(attr.Size, copyChunk))
	for off := int64(0); off < attr.Size && err == nil; off += copyChunk {
		part := chunk[:min(attr.Size-off, copyChunk)]
		if _, err = io.ReadFull(content, part); err == nil {
			err = handle.Write(ctx, part, off)
		}
	}
	if err == nil {
		_, err = file.SetAttr(ctx, node.Change{Mtime: &attr.Mtime, ByHandle: true})
	}
	if err != nil {
		// Release would publish the fragment.
		return errors.Join(err, folder.Unlink(context.WithoutCancel(ctx), name))
	}
	return handle.Sync(ctx)
}

func (fs *FS) openTarget(ctx context.Context, folder node.Node, name string, noReplace bool) (node.Node, node.Handle, error) {
	file, attr, err := folder.Lookup(ctx, name)
	if errors.Is(err, syscall.ENOENT) {
		file, _, handle, err := folder.Create(ctx, name, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL, node.Creator{Mode: fs.FileMode, UID: fs.UID, GID: fs.GID})
		return file, handle, err
	}
	if err != nil {
		return nil, nil, err
	}
	var handle node.Handle
	switch {
	case noReplace:
		err = syscall.EEXIST
	case attr.Mode&syscall.S_IFMT != syscall.S_IFREG:
		err = syscall.EXDEV // mv then removes the symlink, and copies
	default:
		handle, err = file.Open(ctx, syscall.O_WRONLY|syscall.O_TRUNC)
	}
	if err != nil {
		file.Forget(1)
	}
	return file, handle, err
}
