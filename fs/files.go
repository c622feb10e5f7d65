package fs

import (
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/objmount/objmount/fs/node"
)

// maxCopy is the most of one copy_file_range that the answer's 32 bits can report.
const maxCopy = 1<<32 - 4096

type openFile struct {
	node.Handle
	of     *inode
	opener uint32
	wrote  atomic.Bool
	// interrupted says that a signal to stop ended the latest write or fsync.
	interrupted atomic.Bool
}

func (f *openFile) note(status fuse.Status) fuse.Status {
	f.interrupted.Store(status == fuse.EINTR)
	return status
}

var cachingFlags = [...]uint32{
	node.DropPages: 0,
	node.KeepPages: fuse.FOPEN_KEEP_CACHE,
	node.Direct:    fuse.FOPEN_DIRECT_IO,
}

func (c *call) register(file *inode, handle node.Handle, flags uint32, out *fuse.OpenOut) {
	file.opened.Store(true)
	open := &openFile{Handle: handle, of: file, opener: c.pid}
	open.wrote.Store(flags&(syscall.O_CREAT|syscall.O_TRUNC) != 0)
	out.Fh = c.adapter.files.add(open)
	out.OpenFlags = cachingFlags[handle.Caching()]
	if flags&syscall.O_ACCMODE == syscall.O_RDONLY && flags&(syscall.O_CREAT|syscall.O_TRUNC) == 0 {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
}

func (a *adapter) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	c := a.begin("open", cancel, &in.InHeader)
	handle, err := c.node.Open(c, int(in.Flags))
	if err != nil {
		return c.end(err)
	}
	if in.Mode&fuse.OPEN_KILL_SUIDGID != 0 { // go-fuse's name for the kernel's open_flags
		if err := c.dropPrivileges(); err != nil {
			handle.Release()
			return c.end(err)
		}
	}
	c.register(c.inode, handle, in.Flags, out)
	return c.end(nil)
}

func (a *adapter) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	c := a.begin("create", cancel, &in.InHeader)
	n, attr, handle, err := c.node.Create(c, name, int(in.Flags), creator(&in.InHeader, in.Mode))
	if err == nil {
		c.register(a.introduce(n, attr, &out.EntryOut), handle, in.Flags|syscall.O_CREAT, &out.OpenOut)
	}
	return c.end(err)
}

// reply lets go-fuse write a handle's own buffers to the kernel.
type reply struct {
	fuse.ReadResult
	data node.Data
}

func (r *reply) Slices() ([][]byte, fuse.Status) { return r.data.Slices, fuse.OK }

func (r *reply) Done() {
	if r.data.Done != nil {
		r.data.Done()
	}
}

func (a *adapter) Read(cancel <-chan struct{}, in *fuse.ReadIn, dest []byte) (fuse.ReadResult, fuse.Status) {
	c := a.begin("read", cancel, &in.InHeader)
	data, err := a.files.get(in.Fh).Read(c, dest[:in.Size], int64(in.Offset))
	if err != nil {
		return nil, c.end(err)
	}
	r := &reply{fuse.ReadResultVector(data.Slices), data}
	if r.Size() == 0 { // go-fuse never finishes an empty result
		r.Done()
		return fuse.ReadResultData(nil), c.end(nil)
	}
	return r, c.end(nil)
}

// writing returns the open file that a change comes through.
func (a *adapter) writing(id uint64) *openFile {
	file := a.files.get(id)
	file.wrote.Store(true)
	return file
}

// holders returns the processes whose descriptors keep a close of file from being
// the last. One that changed nothing, such as touch's, leaves that to the writers.
func (a *adapter) holders(file *openFile) []uint32 {
	pids := []uint32{file.opener}
	if !file.wrote.Load() {
		a.files.each(func(other *openFile) {
			if other.of == file.of && other.wrote.Load() {
				pids = append(pids, other.opener)
			}
		})
	}
	return pids
}

func (a *adapter) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	c := a.begin("write", cancel, &in.InHeader)
	file := a.writing(in.Fh)
	err := file.Write(c, data, int64(in.Offset))
	if err == nil && in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 {
		err = c.dropPrivileges()
	}
	return uint32(len(data)), file.note(c.end(err))
}

func (a *adapter) Fallocate(cancel <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	c := a.begin("allocate", cancel, &in.InHeader)
	return c.end(a.writing(in.Fh).Allocate(c, in.Mode, int64(in.Offset), int64(in.Length)))
}

func (a *adapter) CopyFileRange(cancel <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	c := a.begin("copy", cancel, &in.InHeader)
	from, to := a.files.get(in.FhIn), a.writing(in.FhOut)
	n, err := to.CopyFrom(c, from.Handle, int64(in.OffIn), int64(in.OffOut), int64(min(in.Len, maxCopy)))
	return uint32(n), c.end(err)
}

func (a *adapter) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	c := a.begin("close", cancel, &in.InHeader)
	file := a.files.get(in.Fh)
	c.leaving = func() bool { return file.interrupted.Load() || diesOfSignal(c.pid) }
	status := c.end(file.Flush(c, func() bool {
		return heldForWriting(fileID{a.device.Load(), c.ino.Load()}, append(a.holders(file), c.pid)...)
	}))
	if status == fuse.EINTR {
		return fuse.EIO // Python and others take EINTR from close for success
	}
	return status
}

func (a *adapter) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	c := a.begin("fsync", cancel, &in.InHeader)
	file := a.files.get(in.Fh)
	return file.note(c.end(file.Sync(c)))
}

func (a *adapter) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { a.files.remove(in.Fh).Release() }
