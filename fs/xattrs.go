package fs

import (
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// errorXattr tells of a node's last failure, or on the root, of the mount's.
const errorXattr = "user.objmount.error"

// Only user attributes exist. ENOTSUP for the others tells ls and cp to stop asking about ACLs.
func isUserXattr(name string) bool { return strings.HasPrefix(name, "user.") }

func (a *adapter) GetXAttr(cancel <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	if !isUserXattr(name) {
		return 0, fuse.ENOTSUP
	}
	c := a.begin("get attribute", cancel, in)
	if name != errorXattr {
		value, err := c.node.Xattr(c, name)
		return c.endWith(dest, value, err)
	}
	failure := c.failure.Load()
	if in.NodeId == fuse.FUSE_ROOT_ID {
		failure = a.lastFailure.Load()
	}
	if failure == nil {
		return 0, c.end(syscall.ENODATA)
	}
	return c.endWith(dest, []byte(*failure), nil)
}

func (a *adapter) ListXAttr(cancel <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	c := a.begin("list attributes", cancel, in)
	names, err := c.node.XattrNames(c)
	var list []byte
	for _, name := range names {
		list = append(append(list, name...), 0)
	}
	return c.endWith(dest, list, err)
}

func (c *call) endWith(dest, value []byte, err error) (uint32, fuse.Status) {
	if err == nil && copy(dest, value) < len(value) {
		err = syscall.ERANGE
	}
	return uint32(len(value)), c.end(err)
}

func (a *adapter) SetXAttr(cancel <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	if !isUserXattr(name) {
		return fuse.ENOTSUP
	}
	c := a.begin("set attribute", cancel, &in.InHeader)
	return c.end(c.node.SetXattr(c, name, value, int(in.Flags)))
}

func (a *adapter) RemoveXAttr(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if !isUserXattr(name) {
		return fuse.ENOTSUP
	}
	c := a.begin("remove attribute", cancel, in)
	return c.end(c.node.RemoveXattr(c, name))
}
