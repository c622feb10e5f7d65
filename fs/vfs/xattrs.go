package vfs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
)

// The mount's own attributes can be read but are not listed, so cp -a leaves them.
const (
	ownXattrs    = "user.objmount."
	urlXattr     = ownXattrs + "url"
	versionXattr = ownXattrs + "version"
)

// Xattr implements node.Node.
func (n *inode) Xattr(ctx context.Context, name string) ([]byte, error) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	if name == urlXattr && n.folder != nil {
		return []byte(n.fs.o.Backend.URL(n.folder.prefix)), nil
	} else if name == urlXattr {
		return []byte(n.fs.o.Backend.URL(n.key())), nil
	}
	if _, err := n.refresh(ctx); err != nil {
		return nil, err
	}
	if name == versionXattr && n.folder == nil && n.entry.Version != "" {
		return []byte(n.entry.Version), nil
	}
	if value, ok := posix.Xattrs(n.entry.Meta.Map())[name]; ok {
		return value, nil
	}
	return nil, syscall.ENODATA
}

// XattrNames implements node.Node.
func (n *inode) XattrNames(ctx context.Context) ([]string, error) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	if _, err := n.refresh(ctx); err != nil || n.entry.Meta == "" {
		return nil, err
	}
	return slices.Sorted(maps.Keys(posix.Xattrs(n.entry.Meta.Map()))), nil
}

// SetXattr implements node.Node.
func (n *inode) SetXattr(ctx context.Context, name string, value []byte, flags int) error {
	return n.editXattr(ctx, name, func(xattrs map[string][]byte, exists bool) error {
		switch {
		case exists && flags&unix.XATTR_CREATE != 0:
			return syscall.EEXIST
		case !exists && flags&unix.XATTR_REPLACE != 0:
			return syscall.ENODATA
		}
		xattrs[name] = append([]byte{}, value...)
		return nil
	})
}

// RemoveXattr implements node.Node.
func (n *inode) RemoveXattr(ctx context.Context, name string) error {
	return n.editXattr(ctx, name, func(xattrs map[string][]byte, exists bool) error {
		if delete(xattrs, name); !exists {
			return syscall.ENODATA
		}
		return nil
	})
}

func (n *inode) editXattr(ctx context.Context, name string, edit func(xattrs map[string][]byte, exists bool) error) error {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	switch err := n.fs.checkWritable(); {
	case err != nil:
		return err
	case strings.HasPrefix(name, ownXattrs):
		return syscall.EPERM
	case !utf8.ValidString(name):
		return syscall.EILSEQ
	}
	if _, err := n.refresh(ctx); err != nil {
		return err
	}
	err := n.amend(ctx, func(_ *posix.Attrs, meta backend.Metadata) error {
		xattrs := posix.Xattrs(meta)
		_, exists := xattrs[name]
		err := edit(xattrs, exists)
		if err == nil {
			posix.SetXattrs(meta, xattrs)
		}
		return err
	})
	if errors.Is(err, backend.ErrTooLarge) { // setxattr(2) has its own errno for this
		return fmt.Errorf("%s: %w", err.Error(), syscall.ENOSPC)
	}
	if err == nil {
		n.changed = time.Now()
	}
	return err
}
