package fs

import (
	"cmp"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/fs/node"
)

// ioSize is the st_blksize that tools size their buffers by. Each read or write
// of theirs may be a round trip to this process, so larger is faster. An empty
// file is about to be written, and asks for the most. One with bytes may be read
// at random, where a large buffer would be filled in vain.
func ioSize(attr node.Attr) uint32 {
	if attr.Size == 0 && attr.Mode&syscall.S_IFMT == syscall.S_IFREG {
		return maxTransfer
	}
	return 128 << 10
}

func (i *inode) show(attr node.Attr, out *fuse.Attr) {
	i.ino.Store(attr.Ino)
	i.mode.Store(attr.Mode)
	*out = fuse.Attr{
		Ino:     attr.Ino,
		Size:    uint64(attr.Size),
		Blocks:  uint64(attr.Size+511) / 512,
		Mode:    attr.Mode,
		Nlink:   1, // on a folder, this tells find that the count of subfolders is unknown
		Owner:   fuse.Owner{Uid: attr.UID, Gid: attr.GID},
		Blksize: ioSize(attr),
	}
	if attr.Unlinked {
		out.Nlink = 0
	}
	mtime := cmp.Or(attr.Mtime, time.Unix(0, 0))
	atime, ctime := cmp.Or(attr.Atime, mtime), cmp.Or(attr.Ctime, mtime)
	out.SetTimes(&atime, &mtime, &ctime)
}

func (i *inode) answer(attr node.Attr, out *fuse.AttrOut) {
	i.show(attr, &out.Attr)
	out.SetTimeout(max(attr.Valid, 0))
}

// introduce hands the kernel one reference to n.
func (a *adapter) introduce(n node.Node, attr node.Attr, out *fuse.EntryOut) *inode {
	id, known := a.inodes.add(n)
	out.NodeId = id
	known.show(attr, &out.Attr)
	out.SetEntryTimeout(max(attr.Valid, 0))
	out.SetAttrTimeout(max(attr.Valid, 0))
	return known
}

func (a *adapter) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	c := a.begin("stat", cancel, &in.InHeader)
	attr, err := c.node.Attr(c)
	if err == nil {
		c.answer(attr, out)
	}
	return c.end(err)
}

func given[T any](value T, ok bool) *T {
	if !ok {
		return nil
	}
	return &value
}

func (a *adapter) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	const bothNow = fuse.FATTR_ATIME_NOW | fuse.FATTR_MTIME_NOW
	c := a.begin("set attributes", cancel, &in.InHeader)
	change := node.Change{
		Mode: given(in.GetMode()), UID: given(in.GetUID()), GID: given(in.GetGID()),
		Atime: given(in.GetATime()), Mtime: given(in.GetMTime()),
		Size:     given(int64(in.Size), in.Valid&fuse.FATTR_SIZE != 0),
		ByHandle: in.Valid&fuse.FATTR_FH != 0,
		Now:      in.Valid&bothNow == bothNow,
	}
	if change.ByHandle && change.Size != nil {
		a.writing(in.Fh)
	}
	if in.Valid&fuse.FATTR_KILL_SUIDGID != 0 && change.Mode == nil {
		change.Mode = c.unprivilegedMode()
	}
	attr, err := c.node.SetAttr(c, change)
	if err == nil {
		c.answer(attr, out)
	}
	return c.end(err)
}

// unprivilegedMode is the mode without the set-ID bits that a write or a chown
// takes away, or nil if it has none.
func (i *inode) unprivilegedMode() *uint32 {
	mode := i.mode.Load() & 0o7777
	plain := mode &^ syscall.S_ISUID
	if mode&syscall.S_IXGRP != 0 {
		plain &^= syscall.S_ISGID
	}
	return given(plain, plain != mode)
}

func (c *call) dropPrivileges() error {
	mode := c.unprivilegedMode()
	if mode == nil {
		return nil
	}
	attr, err := c.node.SetAttr(c, node.Change{Mode: mode, ByHandle: true})
	if err == nil {
		c.mode.Store(attr.Mode)
		c.adapter.InvalidateAttr(c.node)
	}
	return err
}

// Access is asked only where the kernel does not enforce modes. There the one
// user who can enter is like root, and may do all but run what is not a program.
func (a *adapter) Access(cancel <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	c := a.begin("access", cancel, &in.InHeader)
	if in.Mask&unix.X_OK == 0 || c.mode.Load()&syscall.S_IFMT != syscall.S_IFREG {
		return c.end(nil)
	}
	attr, err := c.node.Attr(c)
	if err == nil && attr.Mode&0o111 == 0 {
		err = syscall.EACCES
	}
	return c.end(err)
}

// StatFs shows a large, empty disk: a bucket has no size, and tools check for room.
func (a *adapter) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const block, blocks, files = 4096, 1 << 50 / 4096, 1 << 32
	*out = fuse.StatfsOut{
		Bsize: block, Frsize: block, Blocks: blocks, Bfree: blocks, Bavail: blocks,
		Files: files, Ffree: files, NameLen: unix.NAME_MAX,
	}
	return fuse.OK
}
