package fs

import (
	"io"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/objmount/objmount/fs/node"
)

// dots is how many entries, "." and "..", come before a folder's own.
const dots = 2

// openFolder gives the entries of one pass the offsets that the kernel seeks by.
type openFolder struct {
	mu     sync.Mutex
	reader node.DirReader
	// recent holds the entries from offset first that the reader has given. The
	// kernel may ask again for those that did not fit in its caller's buffer.
	recent []node.DirEntry
	first  uint64
	ended  error // io.EOF, or the failure that the kernel has yet to hear
	used   bool
}

func (a *adapter) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	c := a.begin("open folder", cancel, &in.InHeader)
	folder := new(openFolder)
	err := folder.rewind(c)
	if err == nil {
		out.Fh = a.folders.add(folder)
	}
	return c.end(err)
}

func (f *openFolder) rewind(c *call) error {
	reader, err := c.node.OpenDir(c)
	if err != nil {
		return err
	}
	if f.reader != nil {
		f.reader.Close()
	}
	f.reader, f.first, f.ended = reader, 0, nil
	f.recent = []node.DirEntry{{Name: ".", Ino: c.ino.Load(), Type: syscall.S_IFDIR}, {Name: "..", Type: syscall.S_IFDIR}}
	return nil
}

// read passes add the entries from offset on, until it declines one or the next would be a wait.
func (f *openFolder) read(c *call, offset uint64, add func(fuse.DirEntry) bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if offset < f.first || offset == 0 && f.used {
		if err := f.rewind(c); err != nil {
			return err
		}
	}
	f.used = true
	for at := offset; ; {
		if passed := min(offset-f.first, uint64(len(f.recent))); passed > 0 {
			f.recent, f.first = append(f.recent[:0], f.recent[passed:]...), f.first+passed
		}
		answered := at > max(offset, dots)
		if at < f.first+uint64(len(f.recent)) {
			entry := f.recent[at-f.first]
			if at++; !add(fuse.DirEntry{Name: entry.Name, Ino: entry.Ino, Mode: entry.Type, Off: at}) {
				return nil
			}
			continue
		}
		if answered && !f.reader.Ready() {
			return nil
		}
		if err := f.advance(c); err != nil {
			if at > offset || err == io.EOF { //nolint:errorlint // a failure that wraps EOF is not the end
				return nil
			}
			f.ended = nil
			return err
		}
	}
}

func (f *openFolder) advance(c *call) error {
	if f.ended == nil {
		var entry node.DirEntry
		if entry, f.ended = f.reader.Next(c); f.ended == nil {
			f.recent = append(f.recent, entry)
		}
	}
	return f.ended
}

func (a *adapter) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	c := a.begin("list", cancel, &in.InHeader)
	return c.end(a.folders.get(in.Fh).read(c, in.Offset, out.AddDirEntry))
}

func (a *adapter) ReadDirPlus(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	a.awaitPruning()
	c := a.begin("list", cancel, &in.InHeader)
	return c.end(a.folders.get(in.Fh).read(c, in.Offset, func(entry fuse.DirEntry) bool {
		lookup := out.AddDirLookupEntry(entry)
		if lookup != nil && entry.Off > dots {
			if n, attr := c.node.Peek(entry.Name); n != nil {
				a.introduce(n, attr, lookup)
				out.FixMode(attr.Mode)
			}
		}
		return lookup != nil
	}))
}

func (a *adapter) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	c := a.begin("fsync folder", cancel, &in.InHeader)
	return c.end(c.node.SyncDir(c))
}

func (a *adapter) ReleaseDir(in *fuse.ReleaseIn) { a.folders.remove(in.Fh).reader.Close() }
