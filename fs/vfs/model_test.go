package vfs_test

import (
	"errors"
	"flag"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/fs/vfs"
)

// The seed is fixed unless -rapid.seed gives another; 0 draws one.
func init() {
	_ = errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "150"), flag.Set("rapid.nofailfile", "true"))
}

// state is all that the reference knows of a file, a symlink or a folder.
type state struct {
	mode uint32
	text string
}

func (s state) is(kind uint32) bool { return s.mode&syscall.S_IFMT == kind }

// item is an inode of the reference.
type item struct {
	state
	sealed     *state // as last committed
	dirty      bool
	superseded bool // by another client
}

type descriptor struct {
	file
	item     *item
	writable bool
}

// model is a local disk that keeps, beside what it shows, what a crash would leave.
type model struct {
	*client
	prefix  string
	shown   map[string]*item
	durable map[string]state
	files   []descriptor
}

func TestRandomOperationsAgreeWithALocalDisk(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bucket := mem.New(mem.Small(rapid.SampledFrom(mem.Clouds()).Draw(t, "cloud")))
		m := &model{prefix: rapid.SampledFrom([]string{"", "top/"}).Draw(t, "prefix")}
		m.durable = map[string]state{"a": {mode: syscall.S_IFDIR | 0o755}, "a/b": {syscall.S_IFREG | 0o644, "old"}}
		bucket.Set(m.prefix+"a/b", []byte("old"))
		dir, err := os.MkdirTemp("", "model")
		must(t, err)
		t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
		m.client = mountIn(t, dir, bucket, func(o *vfs.Options) {
			o.Prefix, o.WriteBack = m.prefix, rapid.Bool().Draw(t, "write-back")
			o.TTL = rapid.SampledFrom([]time.Duration{time.Hour, 0}).Draw(t, "ttl")
		})
		m.recover()
		t.Repeat(map[string]func(*rapid.T){
			"open": m.doOpen, "create": m.doCreate, "write": m.doWrite, "resize": m.doResize, "read": m.doRead,
			"sync": m.doSync, "close": m.doClose, "mkdir": m.doMkdir, "symlink": m.doSymlink, "chmod": m.doChmod,
			"unlink": m.doUnlink, "rmdir": m.doRmdir, "rename": m.doRename, "rename again": m.doRename,
			"outside": m.doOutside, "crash": m.doCrash, "compare": m.compare,
			"forget": func(*rapid.T) { m.forgetAll() },
		})
		m.compare(t)
		m.doCrash(t)
		m.compare(t)
	})
}

func (m *model) recover() {
	m.shown, m.files = map[string]*item{}, nil
	for name, s := range m.durable {
		m.shown[name] = &item{state: s, sealed: &s}
	}
}

func (m *model) names(match func(*item) bool) (names []string) {
	for name, it := range m.shown {
		if match(it) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (m *model) existing(t *rapid.T, match func(*item) bool) string {
	names := m.names(match)
	if len(names) == 0 {
		t.Skip("nothing to choose from")
	}
	return rapid.SampledFrom(names).Draw(t, "name")
}

// somewhere draws a name, taken or not, in a folder that exists.
func (m *model) somewhere(t *rapid.T) string {
	folders := append(m.names(func(it *item) bool { return it.is(syscall.S_IFDIR) }), ".")
	return path.Join(rapid.SampledFrom(folders).Draw(t, "folder"), rapid.SampledFrom([]string{"a", "b", "a.tmp"}).Draw(t, "base"))
}

func (m *model) descriptor(t *rapid.T, writable bool) (int, descriptor) {
	if len(m.files) == 0 {
		t.Skip("no file is open")
	}
	i := rapid.IntRange(0, len(m.files)-1).Draw(t, "descriptor")
	if writable && (!m.files[i].writable || m.files[i].item.superseded) {
		t.Skip("it cannot be written")
	}
	return i, m.files[i]
}

func (m *model) children(folder string) (names []string) {
	for name := range m.shown {
		if path.Dir(name) == folder {
			names = append(names, path.Base(name))
		}
	}
	slices.Sort(names)
	return names
}

func (m *model) commit(it *item) {
	it.sealed, it.dirty = new(it.state), false
	for name, other := range m.shown {
		if other == it {
			m.durable[name] = it.state
		}
	}
}

func (m *model) hasWriter(it *item) bool {
	return slices.ContainsFunc(m.files, func(d descriptor) bool { return d.item == it && d.writable })
}

func (m *model) doOpen(t *rapid.T) {
	name := m.existing(t, func(it *item) bool { return it.is(syscall.S_IFREG) })
	it, flags := m.shown[name], syscall.O_RDONLY
	if !m.hasWriter(it) {
		flags = rapid.SampledFrom([]int{syscall.O_RDONLY, syscall.O_RDWR, syscall.O_RDWR | syscall.O_TRUNC}).Draw(t, "flags")
	}
	m.files = append(m.files, descriptor{m.open(name, flags), it, flags != syscall.O_RDONLY})
	if flags&syscall.O_TRUNC != 0 {
		it.text, it.dirty = "", true
	}
}

func (m *model) doCreate(t *rapid.T) {
	name := m.somewhere(t)
	if m.shown[name] != nil {
		t.Skip("it exists")
	}
	m.shown[name] = &item{state: state{mode: syscall.S_IFREG | 0o644}, dirty: true}
	m.files = append(m.files, descriptor{m.open(name, syscall.O_RDWR|syscall.O_CREAT), m.shown[name], true})
}

func resized(text string, size int) string { return (text + strings.Repeat("\x00", size))[:size] }

func (m *model) doWrite(t *rapid.T) {
	_, d := m.descriptor(t, true)
	off, text := rapid.IntRange(0, 20).Draw(t, "offset"), rapid.StringMatching("[a-z]{1,9}").Draw(t, "text")
	must(t, d.Write(background, []byte(text), int64(off)))
	old := resized(d.item.text, max(len(d.item.text), off+len(text)))
	d.item.text, d.item.dirty = old[:off]+text+old[off+len(text):], true
}

func (m *model) doResize(t *rapid.T) {
	name := m.existing(t, func(it *item) bool { return it.is(syscall.S_IFREG) })
	it, size := m.shown[name], rapid.IntRange(0, 20).Draw(t, "size")
	must(t, m.set(name, node.Change{Size: new(int64(size))}))
	if it.text = resized(it.text, size); !it.dirty {
		m.commit(it)
	}
}

func (m *model) doRead(t *rapid.T) {
	_, d := m.descriptor(t, false)
	text, err := d.text()
	if !d.item.superseded || !isStale(err) {
		must(t, err)
		want(t, "an open file", text, d.item.text)
	}
}

func (m *model) doSync(t *rapid.T) {
	_, d := m.descriptor(t, true)
	must(t, d.Sync(background))
	m.commit(d.item)
	for name, it := range m.shown {
		if it == d.item {
			want(t, "the synced object", m.stored(m.prefix+name), it.text)
		}
	}
}

func (m *model) doClose(t *rapid.T) {
	i, d := m.descriptor(t, false)
	m.files = slices.Delete(m.files, i, i+1)
	must(t, d.close())
	if d.writable && d.item.dirty {
		m.commit(d.item)
	}
}

func (m *model) add(t *rapid.T, name string, s state, err error) {
	if m.shown[name] != nil {
		wantError(t, err, syscall.EEXIST)
		return
	}
	must(t, err)
	m.shown[name] = &item{state: s}
	m.commit(m.shown[name])
}

func (m *model) doMkdir(t *rapid.T) {
	name := m.somewhere(t)
	m.add(t, name, state{mode: syscall.S_IFDIR | 0o755}, m.mkdir(name))
}

func (m *model) doSymlink(t *rapid.T) {
	name, target := m.somewhere(t), rapid.StringMatching("[a-z]{1,3}").Draw(t, "target")
	m.add(t, name, state{syscall.S_IFLNK | 0o777, target}, m.symlink(name, target))
}

func (m *model) doChmod(t *rapid.T) {
	name := m.existing(t, func(it *item) bool { return !it.is(syscall.S_IFLNK) })
	it, mode := m.shown[name], rapid.SampledFrom([]uint32{0o600, 0o644, 0o755}).Draw(t, "mode")
	must(t, m.set(name, node.Change{Mode: &mode}))
	if it.mode = it.mode&syscall.S_IFMT | mode; !it.dirty {
		m.commit(it)
	}
}

func (m *model) remove(t *rapid.T, name string, err, refusal error) {
	if wantError(t, err, refusal); refusal == nil {
		delete(m.shown, name)
		delete(m.durable, name)
	}
}

// refusal is why a file, or a folder, could not be removed or replaced at name.
func (m *model) refusal(name string, folder bool) error {
	switch it := m.shown[name]; {
	case it == nil:
		return syscall.ENOENT
	case folder && !it.is(syscall.S_IFDIR):
		return syscall.ENOTDIR
	case !folder && it.is(syscall.S_IFDIR):
		return syscall.EISDIR
	case len(m.children(name)) > 0:
		return syscall.ENOTEMPTY
	}
	return nil
}

func (m *model) doUnlink(t *rapid.T) {
	name := m.somewhere(t)
	m.remove(t, name, m.unlink(name), m.refusal(name, false))
}

func (m *model) doRmdir(t *rapid.T) {
	name := m.somewhere(t)
	m.remove(t, name, m.rmdir(name), m.refusal(name, true))
}

func (m *model) doRename(t *rapid.T) {
	from, to := m.existing(t, func(*item) bool { return true }), m.somewhere(t)
	refusal := m.refusal(to, m.shown[from].is(syscall.S_IFDIR))
	switch {
	case from == to, errors.Is(refusal, syscall.ENOENT) && !strings.HasPrefix(to, from+"/"):
		refusal = nil
	case strings.HasPrefix(to, from+"/"):
		refusal = syscall.EINVAL
	}
	if wantError(t, m.rename(from, to), refusal); refusal != nil || from == to {
		return
	}
	for name, it := range maps.Clone(m.shown) {
		if rest, ok := strings.CutPrefix(name, from); ok && (rest == "" || rest[0] == '/') {
			delete(m.shown, name)
			delete(m.durable, name)
			if m.shown[to+rest] = it; it.sealed != nil {
				m.durable[to+rest] = *it.sealed
			}
		}
	}
}

// doOutside has another client write or delete a file that has no changes here.
func (m *model) doOutside(t *rapid.T) {
	name := m.somewhere(t)
	old := m.shown[name]
	if old != nil && (old.dirty || !old.is(syscall.S_IFREG)) {
		t.Skip("that would be a conflict")
	}
	must(t, m.Drain(background))
	if old != nil {
		old.superseded = true
	}
	if path.Dir(name) == "." && rapid.Bool().Draw(t, "delete") {
		m.bucket.Remove(m.prefix + name)
		m.remove(t, name, nil, nil)
	} else {
		s := state{syscall.S_IFREG | 0o644, rapid.StringMatching("[A-Z]{3,5}").Draw(t, "text")}
		if old != nil && old.text == s.text {
			s.text += "!" // S3 would give it the same version
		}
		m.bucket.Set(m.prefix+name, []byte(s.text))
		m.shown[name], m.durable[name] = &item{state: s, sealed: &s}, s
	}
	m.Changed(m.prefix + name)
}

func (m *model) doCrash(t *rapid.T) {
	m.stop()
	m.start()
	if rapid.Bool().Draw(t, "drain") {
		must(t, m.Drain(background))
	}
	m.recover()
}

func (m *model) compare(t *rapid.T) {
	want(t, "the root", m.list("."), strings.Join(m.children("."), " "))
	for _, name := range m.names(func(*item) bool { return true }) {
		it, attr := m.shown[name], m.attr(name)
		want(t, "the mode of "+name, attr.Mode, it.mode)
		switch {
		case it.is(syscall.S_IFDIR):
			want(t, name, m.list(name), strings.Join(m.children(name), " "))
		case it.is(syscall.S_IFLNK):
			want(t, name, m.readlink(name), it.text)
		default:
			want(t, "the size of "+name, attr.Size, int64(len(it.text)))
			want(t, name, m.read(name), it.text)
		}
	}
}
