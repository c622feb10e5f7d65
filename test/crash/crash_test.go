// Package crash kills a real mount with SIGKILL at every step of a change.
package crash

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
	"github.com/objmount/objmount/upload/journal"
)

const partSize = 16 << 20

// files maps names to their bytes. Folders are left out.
type files map[string][]byte

func (f files) has(name string, data []byte) bool {
	mine, ok := f[name]
	return ok && bytes.Equal(mine, data)
}

func (f files) equal(g files) bool { return maps.EqualFunc(f, g, bytes.Equal) }

func (f files) hasAnywhere(data []byte) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(f)), func(mine []byte) bool { return bytes.Equal(mine, data) })
}

func filesIn(s *harness.Store, folder string) files {
	found := files{}
	for _, key := range s.Keys() {
		if name, ok := strings.CutPrefix(key, folder); ok {
			if data, _ := s.Bucket.Get(key); len(data) > 0 {
				found[name] = data
			}
		}
	}
	return found
}

// change is a script that turns one content of a folder into another. It finds $SCRATCH/input.
type change struct {
	before, after files
	between       files // what a script of two commands leaves after the first
	input         []byte
	script        string
	flags         []string
}

func TestAKillAtAnyStepLeavesTheOldOrTheNew(t *testing.T) {
	t.Parallel()
	old, large := []byte("old\n"), harness.Bytes(1, partSize+1000)
	x, y := []byte("x\n"), []byte("y\n")
	changes := map[string]change{
		"commit":        {before: files{"f": old}, after: files{"f": []byte("new\n")}, script: `/bin/echo new >f`},
		"upload":        {before: files{"f": old}, after: files{"f": large}, input: large, script: `cp "$SCRATCH/input" f`},
		"folder rename": {before: files{"a/x": x, "a/sub/y": y}, after: files{"b/x": x, "b/sub/y": y}, script: `mv a b`},
		"write-back": {before: files{"log": old}, after: files{"log.1": old, "log": x}, flags: []string{"--write-back"},
			between: files{"log.1": old}, script: `mv log log.1; /bin/echo x >log`},
	}
	for name, c := range changes {
		t.Run(name, func(t *testing.T) {
			harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
				c.seed(s, 0)
				m := s.Mount(t, c.flags...)
				if err := os.WriteFile(filepath.Join(m.Scratch, "input"), c.input, 0o600); err != nil {
					t.Fatal(err)
				}
				step := 0
				for c.crash(t, s, m, step) {
					step++
				}
				if step < 2 {
					t.Errorf("the change had only %d steps", step)
				}
			})
		})
	}
}

func folderOf(step int) string { return fmt.Sprint("step", step, "/") }

func (c change) seed(s *harness.Store, step int) {
	for name, data := range c.before {
		s.Bucket.Put(folderOf(step)+name, data, store.Props{})
	}
}

// awaitRest waits until the journal is empty and the temporary objects are gone.
func awaitRest(t *testing.T, s *harness.Store, m *harness.Mount, killed *atomic.Bool) {
	t.Helper()
	harness.Eventually(t, "the mount has finished and cleaned up", func() bool {
		return killed.Load() || len(records(m)) == 0 && len(s.Temporaries()) == 0
	})
}

func records(m *harness.Mount) journal.Table {
	table, _, _ := journal.Read(filepath.Join(m.StateDir, "journal"))
	return table
}

// crash kills the mount just before (even steps) or just after (odd steps) one
// request, and mounts again. It reports whether the change had that many steps.
func (c change) crash(t *testing.T, s *harness.Store, m *harness.Mount, step int) bool {
	folder := folderOf(step)
	var requests, serving atomic.Int64
	s.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serving.Add(1)
		defer serving.Add(-1)
		s.ServeHTTP(w, r)
	}))
	var killed atomic.Bool
	kill := sync.OnceFunc(func() {
		killed.Store(true)
		m.Kill()
	})
	s.SetHook(func(r store.Request) store.Fault {
		if !r.Op.Changes() || strings.Contains(r.Key, "/probe") || requests.Add(1) <= int64(step/2) {
			return store.Fault{}
		}
		if step%2 == 1 && !killed.Load() {
			return store.Fault{Lost: true, Then: kill}
		}
		kill()
		return store.Fault{Drop: true}
	})
	_, err := m.TrySh("cd " + folder + "; " + c.script)
	acknowledged := err == nil
	if !acknowledged && !killed.Load() {
		t.Fatal(err)
	}
	awaitRest(t, s, m, &killed)
	reached := killed.Load()
	kill()
	harness.Eventually(t, "the dead mount's requests end", func() bool { return serving.Load() == 0 })
	s.SetHook(nil)

	now := filesIn(s, folder)
	for name, data := range now {
		if !c.before.has(name, data) && !c.after.has(name, data) {
			t.Fatalf("step %d: %s is neither old nor new", step, name)
		}
	}
	for name, data := range c.before {
		if c.after.hasAnywhere(data) && !now.hasAnywhere(data) {
			t.Fatalf("step %d: %s was deleted before its copy existed", step, name)
		}
	}

	c.seed(s, step+1)
	m.Start()
	awaitRest(t, s, m, new(atomic.Bool))
	now = filesIn(s, folder)
	if !now.equal(c.after) && (acknowledged || !now.equal(c.before) && (c.between == nil || !now.equal(c.between))) {
		t.Fatalf("step %d (acknowledged: %v): the bucket has %q", step, acknowledged, slices.Sorted(maps.Keys(now)))
	}
	return reached
}

func TestStoredPartsAreNotSentAgain(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		m, data := s.Mount(t, "--write-back"), harness.Bytes(2, 3*partSize)
		if err := os.WriteFile(filepath.Join(m.Scratch, "input"), data, 0o600); err != nil {
			t.Fatal(err)
		}
		var parts, stored atomic.Int64
		s.SetHook(func(r store.Request) store.Fault {
			if r.Size < 1<<20 {
				return store.Fault{}
			}
			hang := parts.Add(1) > 2
			if !hang {
				stored.Add(r.Size)
			}
			return store.Fault{Hang: hang}
		})
		m.Sh(`cp "$SCRATCH/input" f`)
		harness.Eventually(t, "the journal has two parts", func() bool {
			table := records(m)
			maps.DeleteFunc(table, func(name string, _ json.RawMessage) bool { return !strings.HasPrefix(name, "part/") })
			return len(table) == 2
		})
		m.Kill()
		s.SetHook(nil)
		s.TakeCounts()
		m.Start()
		if err := m.Stop(); err != nil {
			t.Fatal(err)
		}
		if sent := s.TakeCounts().BytesUp; !filesIn(s, "").has("f", data) || sent > int64(len(data))-stored.Load()+64<<10 {
			t.Errorf("recovery sent %d bytes, and the bucket has %q", sent, s.Keys())
		}
	})
}

func TestAFileThatWasOpenIsKeptAndNotPublished(t *testing.T) {
	s := harness.NewStore(t, backend.S3)
	s.Bucket.Put("f", []byte("old"), store.Props{})
	m := s.Mount(t)
	_, _ = m.TrySh(fmt.Sprintf(`exec 3>f; echo unfinished >&3; kill -9 %d`, m.PID())) // its close may fail
	m.Kill()
	m.Start()
	kept, _ := filepath.Glob(filepath.Join(m.StateDir, "kept", "*", "f"))
	if len(kept) != 1 {
		t.Fatalf("kept %q", kept)
	}
	data, _ := os.ReadFile(kept[0])
	status, err := m.Command("status", m.Dir).CombinedOutput()
	if string(data) != "unfinished\n" || !bytes.Contains(status, []byte(kept[0])) || m.Sh("cat f") != "old" {
		t.Errorf("kept %q, and status says (%v):\n%s", data, err, status)
	}
}
