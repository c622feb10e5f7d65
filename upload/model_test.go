package upload

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

// inode is the reference's idea of a file.
type inode struct {
	data, committedData []byte
	mode, committedMode string
	committed, edited   bool
	file                *File // while open
}

func (n *inode) commit() {
	n.edited = false
	n.committedData, n.committedMode, n.committed = slices.Clone(n.data), n.mode, true
}

func (n *inode) resize(size int) {
	n.edited = n.edited || size != len(n.data) || size == 0
	n.data = append(n.data[:min(size, len(n.data))], make([]byte, max(0, size-len(n.data)))...)
}

func (n *inode) write(data []byte, off int) {
	n.resize(max(len(n.data), off+len(data)))
	n.edited = true
	copy(n.data[off:], data)
}

// model compares a Store with files in memory.
type model struct {
	*world
	t     *rapid.T
	names map[string]*inode
	held  []*inode
	// shadowed are the keys where an uncommitted file stands over what it replaced.
	shadowed map[string]*inode
	outage   atomic.Bool
	rivals   uint64
}

var modelKeys = []string{"a/x", "a/y.txt", "a/.tmp", "b/x", "c", "a/_SUCCESS"}

func (m *model) key() string { return rapid.SampledFrom(modelKeys).Draw(m.t, "key") }

func (m *model) existing() string {
	if len(m.names) == 0 {
		m.t.Skip("no files")
	}
	return rapid.SampledFrom(slices.Sorted(maps.Keys(m.names))).Draw(m.t, "existing")
}

func (m *model) handle() *inode {
	if len(m.held) == 0 {
		m.t.Skip("no open files")
	}
	return m.held[rapid.IntRange(0, len(m.held)-1).Draw(m.t, "handle")]
}

func (m *model) size(label string) int {
	return rapid.SampledFrom([]int{0, 1, 700, 1024, 3000, testPart, testPart + 1, 3*testPart + 5, 9 * testPart}).Draw(m.t, label)
}

func (m *model) committed(n *inode) {
	n.commit()
	maps.DeleteFunc(m.shadowed, func(key string, _ *inode) bool { return m.names[key] == n })
}

func (m *model) closeHandle(n *inode) {
	m.close(n.file)
	m.committed(n)
	n.file, m.held = nil, slices.DeleteFunc(m.held, func(x *inode) bool { return x == n })
}

func (m *model) move(from, to string) {
	n := m.names[from]
	if n.committed && !n.edited {
		n.commit()
	}
	if old := m.names[to]; n.committed {
		delete(m.shadowed, to)
	} else if old != nil && old.committed {
		m.shadowed[to] = &inode{committedData: old.committedData, committedMode: old.committedMode, committed: true}
	}
	delete(m.names, from)
	delete(m.shadowed, from)
	m.names[to] = n
}

// stored is what the bucket must hold once it has every commit.
func (m *model) stored() map[string]*inode {
	want := maps.Clone(m.shadowed)
	for key, n := range m.names {
		if n.committed {
			want[key] = n
		}
	}
	return want
}

func (m *model) checkBucket() {
	m.ok(m.Drain(bg))
	want := m.stored()
	m.hasKeys(slices.Sorted(maps.Keys(want))...)
	for key, n := range want {
		m.holds(key, n.committedData)
		if got := m.object(key).Meta["mode"]; got != n.committedMode {
			m.t.Fatalf("%s has mode %q, want %q", key, got, n.committedMode)
		}
	}
}

// overwrite acts as another client.
func (m *model) overwrite(key string) {
	m.checkBucket()
	m.rivals++
	n := &inode{data: random(100+m.rivals, 1+m.size("n"))}
	m.bucket.Set(key, slices.Clone(n.data))
	m.names[key] = n
	m.committed(n)
}

// delay makes requests take varied times, and most of them fail during an outage.
func (m *model) delay() {
	var calls atomic.Int64
	vary := func(ctx context.Context, _ mem.Call) error {
		n := calls.Add(1)
		if err := pause(ctx, time.Duration(n*7%23)*time.Millisecond); err != nil || !m.outage.Load() || n%3 == 0 {
			return err
		}
		return backend.ErrUnavailable
	}
	m.bucket.SetHooks(mem.Hooks{Before: vary, After: vary})
}

func (m *model) actions() map[string]func(*rapid.T) {
	writeSome := func(t *rapid.T) {
		n := m.handle()
		off := rapid.SampledFrom([]int{len(n.data), len(n.data), 0, len(n.data) / 2, len(n.data) + 2000}).Draw(t, "off")
		data := random(rapid.Uint64Range(0, 3).Draw(t, "seed"), max(1, m.size("n")))
		m.ok(write(n.file, data, int64(off)))
		n.write(data, off)
	}
	return map[string]func(*rapid.T){
		"open": func(*rapid.T) {
			key := m.key()
			n := m.names[key]
			switch {
			case n == nil:
				n = &inode{file: m.create(key, nil)}
				m.names[key] = n
			case n.file == nil:
				n.file = m.open(key)
			default:
				return
			}
			m.held = append(m.held, n)
		},
		"save": func(t *rapid.T) {
			if key := m.key(); m.names[key] == nil {
				n := &inode{data: random(rapid.Uint64Range(0, 3).Draw(t, "seed"), m.size("n"))}
				m.close(m.create(key, n.data))
				m.names[key] = n
				m.committed(n)
			}
		},
		"write": writeSome, "write more": writeSome,
		"truncate": func(*rapid.T) {
			n, size := m.handle(), m.size("size")
			m.ok(n.file.Truncate(int64(size)))
			n.resize(size)
		},
		"punch": func(*rapid.T) {
			n, off, size := m.handle(), m.size("off"), 1+m.size("n")
			m.ok(n.file.Allocate(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(off), int64(size)))
			n.edited = n.edited || off < len(n.data)
			clear(n.data[min(off, len(n.data)):min(off+size, len(n.data))])
		},
		"copy": func(*rapid.T) {
			n, key, off := m.handle(), m.existing(), m.size("off")
			if _, presence := m.Pending(key); presence == Unchanged && len(m.names[key].data) > 0 {
				m.ok(n.file.CopyFrom(bg, m.object(key), 0, int64(off), m.object(key).Size))
				n.write(slices.Clone(m.names[key].data), off)
			}
		},
		"chmod": func(t *rapid.T) {
			n := m.handle()
			n.mode = rapid.SampledFrom([]string{"600", "755"}).Draw(t, "mode")
			m.ok(setMeta(n.file, "mode", n.mode))
		},
		"commit": func(t *rapid.T) {
			n := m.handle()
			if rapid.Bool().Draw(t, "sync") {
				m.ok(n.file.Sync(bg))
			} else {
				n.file.Publish()
			}
			m.committed(n)
		},
		"close": func(*rapid.T) { m.closeHandle(m.handle()) },
		"rename": func(*rapid.T) {
			if from, to := m.existing(), m.key(); from != to {
				m.ok(m.rename(from, to))
				m.move(from, to)
			}
		},
		"remove": func(*rapid.T) {
			key := m.existing()
			m.ok(m.remove(key))
			delete(m.names, key)
			delete(m.shadowed, key)
		},
		"move folder": func(t *rapid.T) {
			folders := rapid.Permutation([]string{"a/", "b/", "d/"}).Draw(t, "folders")
			from, to, keys := folders[0], folders[1], slices.Sorted(maps.Keys(m.names))
			if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, to) }) {
				return
			}
			m.ok(m.MoveFolder(bg, from, to))
			for _, key := range keys {
				if rest, ok := strings.CutPrefix(key, from); ok {
					m.move(key, to+rest)
				}
			}
		},
		"sleep": func(t *rapid.T) {
			time.Sleep(time.Duration(rapid.SampledFrom([]int{1, 10, 35, 60, 3000}).Draw(t, "ms")) * time.Millisecond)
		},
		"outage": func(*rapid.T) {
			m.outage.Store(true)
			time.Sleep(100 * time.Millisecond)
			m.outage.Store(false)
			synctest.Wait()
		},
		"outside change": func(*rapid.T) {
			if key := m.key(); len(m.held) == 0 {
				m.overwrite(key)
			}
		},
		"lose a race": func(*rapid.T) {
			key := m.existing()
			if n := m.names[key]; len(m.held) == 1 && n.file != nil {
				m.ok(write(n.file, []byte("mine"), 0))
				m.overwrite(key)
				m.fails(n.file.Sync(bg), backend.ErrChanged)
				n.file.Release()
				m.held = nil
			}
		},
		"drain": func(*rapid.T) { m.checkBucket() },
		"crash": func(*rapid.T) {
			m.restart()
			m.delay()
			m.names, m.held, m.shadowed = m.stored(), nil, map[string]*inode{}
			for _, n := range m.names {
				n.data, n.mode, n.edited, n.file = slices.Clone(n.committedData), n.committedMode, false, nil
			}
		},
		"": func(t *rapid.T) {
			if len(m.held) > 0 && rapid.IntRange(0, 3).Draw(t, "read") == 0 {
				n := m.handle()
				m.reads(n.file, n.data)
			}
		},
	}
}

func TestRandomOperationsAndCrashesMatchAReference(t *testing.T) {
	for _, traits := range mem.Clouds() {
		for name, writeBack := range map[string]bool{"through": false, "back": true} {
			t.Run(string(traits.Cloud)+" write-"+name, func(t *testing.T) {
				rapid.Check(t, func(t *rapid.T) {
					rapid.SyncTest(t, func(t *rapid.T) { runModel(t, mem.Small(traits), writeBack) })
				})
			})
		}
	}
}

func runModel(t *rapid.T, traits backend.Traits, writeBack bool) {
	traits.EqualParts = traits.Cloud == backend.S3 && rapid.Bool().Draw(t, "equal parts")
	if rapid.Bool().Draw(t, "small copies") {
		traits.MaxCopySize = 2 * testPart
	}
	m := &model{world: newWorld(t, traits, Options{WriteBack: writeBack}), t: t, names: map[string]*inode{}, shadowed: map[string]*inode{}}
	m.delay()
	t.Repeat(m.actions())
	for len(m.held) > 0 {
		m.reads(m.held[0].file, m.held[0].data)
		m.closeHandle(m.held[0])
	}
	time.Sleep(retryPause) // for any cleaning up that met an outage
	m.checkBucket()
	m.nothingLeft()
}
