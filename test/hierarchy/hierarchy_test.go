// Package hierarchy tests stores whose folders are real: GCS buckets and Azure
// accounts with a hierarchical namespace. No emulator has one, so these are
// models of what the clouds document, in front of the rig's store.
package hierarchy

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
)

// namespace is a store with real folders.
type namespace interface {
	http.Handler
	// mkdir makes a folder and those above it, as another client would.
	mkdir(name string)
	// folders returns the names of all, each ending in a slash.
	folders() []string
}

func eachNamespace(t *testing.T, test func(*testing.T, *harness.Store, namespace)) {
	t.Parallel()
	for cloud, model := range map[backend.Cloud]func(*harness.Store) namespace{backend.GCS: newGCS, backend.Azure: newDataLake} {
		t.Run(string(cloud), func(t *testing.T) {
			t.Parallel()
			s := harness.NewStore(t, cloud)
			n := model(s)
			s.SetHandler(n)
			test(t, s, n)
		})
	}
}

// above returns the folders that hold key, outermost first.
func above(key string) (folders []string) {
	for i, c := range key {
		if c == '/' {
			folders = append(folders, key[:i+1])
		}
	}
	return folders
}

// edited passes a request to the store, and lets edit change a successful answer.
func edited(s *harness.Store, w http.ResponseWriter, r *http.Request, edit func(body []byte) []byte) {
	answer := httptest.NewRecorder()
	s.ServeHTTP(answer, r)
	body := answer.Body.Bytes()
	maps.Copy(w.Header(), answer.Header())
	if answer.Code < 300 {
		if body = edit(body); r.Method != http.MethodHead {
			w.Header().Del("Content-Length")
		}
	}
	w.WriteHeader(answer.Code)
	_, _ = w.Write(body)
}

func holds(t *testing.T, n namespace, want ...string) {
	t.Helper()
	got := slices.DeleteFunc(n.folders(), func(name string) bool { return strings.HasPrefix(name, backend.ReservedFolder) })
	if !slices.Equal(got, want) {
		t.Errorf("the store has the folders %q, want %q", got, want)
	}
}

func plant(s *harness.Store, n namespace) {
	for _, name := range []string{"top/empty/inner/", "top/full/", "top/full-too/"} {
		n.mkdir(name)
	}
	for _, key := range []string{"top/full/f", "top/full-too/g", "top/full.txt"} {
		s.Bucket.Add(key, []byte(key))
	}
}

const planted = "empty/\nempty/inner/\nfull-too/\nfull-too/g\nfull.txt\nfull/\nfull/f\n"

func shows(t *testing.T, m *harness.Mount, folder, want string) {
	t.Helper()
	if got := m.Sh(`find ` + folder + ` -mindepth 1 \( -type d -printf '%P/\n' -o -printf '%P\n' \) | sort`); got != want {
		t.Errorf("%s shows\n%swant\n%s", folder, got, want)
	}
}

func TestEmptyFoldersShowAndCanBeRemoved(t *testing.T) {
	eachNamespace(t, func(t *testing.T, s *harness.Store, n namespace) {
		plant(s, n)
		m := s.Mount(t)
		m.Sh("test -d top/empty/inner")
		shows(t, m, "top", planted)
		m.Sh("chmod 700 top/empty; rm top/full/f")
		m.Remount()
		m.Sh("test -d top/full; test $(stat -c %a top/empty) = 700; rm -r top")
		holds(t, n)
	})
}

func TestARenameTakesEveryFolderAlong(t *testing.T) {
	eachNamespace(t, func(t *testing.T, s *harness.Store, n namespace) {
		plant(s, n)
		m := s.Mount(t)
		m.Sh("chmod 700 top/full; mv top new; mv new/empty/inner lone; mv lone new/empty/inner")
		holds(t, n, "new/", "new/empty/", "new/empty/inner/", "new/full-too/", "new/full/")
		m.Remount()
		shows(t, m, "new", planted)
		m.Sh("test $(stat -c %a new/full) = 700")
	})
}

func TestATreeCanBeWrittenAndRemoved(t *testing.T) {
	for mode, flags := range map[string][]string{"by default": nil, "with write-back": {"--write-back"}} {
		t.Run(mode, func(t *testing.T) {
			eachNamespace(t, func(t *testing.T, s *harness.Store, n namespace) {
				m := s.Mount(t, flags...)
				m.Sh("mkdir -p a/b/c a/b-2; echo x >a/b/f; head -c 17M /dev/zero >a/large")
				m.Remount()
				shows(t, m, "a", "b-2/\nb/\nb/c/\nb/f\nlarge\n")
				m.Sh("rm -r a")
				m.Remount()
				holds(t, n)
				if left := n.folders(); len(left) > 2 { // the reserved folder, and the mount's own inside it
					t.Errorf("an upload left the folders %q", left)
				}
			})
		})
	}
}
