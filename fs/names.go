package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/fs/node"
)

func creator(in *fuse.InHeader, mode uint32) node.Creator {
	return node.Creator{Mode: mode & 0o7777, UID: in.Uid, GID: in.Gid}
}

func (c *call) endWithEntry(n node.Node, attr node.Attr, err error, out *fuse.EntryOut) fuse.Status {
	if err == nil {
		c.adapter.introduce(n, attr, out)
	}
	return c.end(err)
}

func (a *adapter) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	c := a.begin("look up", cancel, in)
	if len(name) > unix.NAME_MAX {
		return c.end(syscall.ENAMETOOLONG)
	}
	n, attr, err := c.node.Lookup(c, name)
	if isMissing(err) && attr.Valid > 0 {
		out.SetEntryTimeout(attr.Valid) // with no node ID, the kernel remembers the absence
		return c.end(nil)
	}
	return c.endWithEntry(n, attr, err, out)
}

func (a *adapter) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	c := a.begin("make folder", cancel, &in.InHeader)
	n, attr, err := c.node.Mkdir(c, name, creator(&in.InHeader, in.Mode))
	return c.endWithEntry(n, attr, err, out)
}

func (a *adapter) Symlink(cancel <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	c := a.begin("make symlink", cancel, in)
	n, attr, err := c.node.Symlink(c, name, target, creator(in, 0o777))
	return c.endWithEntry(n, attr, err, out)
}

func (a *adapter) Readlink(cancel <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	c := a.begin("read symlink", cancel, in)
	target, err := c.node.Readlink(c)
	return []byte(target), c.end(err)
}

// Mknod makes regular files only: a bucket has no devices, pipes or sockets.
func (a *adapter) Mknod(cancel <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	if in.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return fuse.EPERM
	}
	c := a.begin("create", cancel, &in.InHeader)
	n, attr, handle, err := c.node.Create(c, name, syscall.O_WRONLY|syscall.O_EXCL, creator(&in.InHeader, in.Mode))
	if err != nil {
		return c.end(err)
	}
	err = handle.Flush(c, func() bool { return false })
	handle.Release()
	if err != nil {
		n.Forget(1)
	}
	return c.endWithEntry(n, attr, err, out)
}

// Link answers as link(2) documents for a file system without hard links.
func (*adapter) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (a *adapter) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	c := a.begin("remove", cancel, in)
	return c.end(c.node.Unlink(c, name))
}

func (a *adapter) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	c := a.begin("remove folder", cancel, in)
	return c.end(c.node.Rmdir(c, name))
}

func (a *adapter) Rename(cancel <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	c := a.begin("rename", cancel, &in.InHeader)
	return c.end(c.node.Rename(c, name, a.inodes.get(in.Newdir).node, newName, in.Flags != 0))
}
