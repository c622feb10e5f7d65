//go:build servers

package servers

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
)

func goSources(t *testing.T) string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	must(t, err)
	sources, err := filepath.EvalSymlinks(filepath.Join(strings.TrimSpace(string(root)), "src"))
	must(t, err)
	return sources
}

// eachFile calls visit, several at once, with the path below root and the bytes of each file.
func eachFile(t *testing.T, root string, visit func(name string, data []byte) error) (names []string) {
	var group errgroup.Group
	group.SetLimit(16)
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			names = append(names, name)
			group.Go(func() error {
				data, err := os.ReadFile(filepath.Join(root, name))
				if err != nil {
					return err
				}
				return visit(name, data)
			})
		}
		return err
	})
	must(t, group.Wait())
	must(t, err)
	return names
}

func TestAnotherClientsTreeReadsTheSame(t *testing.T) {
	sources := goSources(t)
	eachServer(t, func(t *testing.T, _ string, s *server) {
		began := time.Now()
		names := eachFile(t, sources, func(name string, data []byte) error { return s.other.put("src/"+name, data) })
		t.Logf("uploaded %d files in %v", len(names), time.Since(began))
		m := s.Mount(t, "--read-only")
		began = time.Now()
		// Not Mount.Sh, whose patience is for short scripts.
		if said, err := exec.CommandContext(t.Context(), "diff", "-r", sources, m.Path("src")).CombinedOutput(); err != nil || len(said) > 0 {
			t.Errorf("diff: %v\n%.2000s", err, said)
		}
		t.Logf("compared them in %v", time.Since(began))
	})
}

// changes runs in the mount, and in a local folder to compare it with.
const changes = `
cp -r "$SOURCES/archive" tree
chmod -R u+w tree
mv tree/zip moved
rm -r tree/tar/testdata
sed -i s/Reader/Writer/ moved/reader.go
echo more >>moved/writer.go
: >empty
echo odd >'a b+c%41#é'

cp "$SCRATCH/large" large
cp large edited
printf patch | dd of=edited bs=1 seek=20000000 conv=notrunc status=none
cp large cut
truncate -s 17000000 cut
echo tail >>large
mv large renamed

mkdir -m 750 hollow
ln -s renamed link
chmod 640 renamed empty
touch -d @1500000000 renamed
`

func TestAnotherClientReadsWhatWasWritten(t *testing.T) {
	sources := goSources(t)
	eachServer(t, func(t *testing.T, _ string, s *server) {
		local, m := t.TempDir(), s.Mount(t)
		must(t, os.WriteFile(filepath.Join(m.Scratch, "large"), harness.Bytes(1, 40<<20+1), 0o644))
		for _, dir := range []string{local, m.Dir} {
			_, err := harness.Sh(dir, changes, "SOURCES="+sources, "SCRATCH="+m.Scratch)
			must(t, err)
		}

		eachFile(t, local, func(name string, want []byte) error {
			got, err := s.other.get(name)
			if err == nil && !bytes.Equal(got, want) {
				t.Errorf("%s differs, with %d bytes for %d", name, len(got), len(want))
			}
			return err
		})

		m.Remount()
		const describe = `find . -mindepth 1 -printf '%p %y %m %l\n' | sort; stat -c %Y renamed`
		want, err := harness.Sh(local, describe)
		must(t, err)
		if got := m.Sh(describe); got != want {
			t.Errorf("after a remount the mount shows\n%s\nwant\n%s", got, want)
		}
		m.Sh("diff -r . " + local)

		keys, err := s.other.keys()
		must(t, err)
		for _, key := range keys {
			name := strings.TrimSuffix(key, "/")
			if _, err := os.Lstat(filepath.Join(local, name)); err != nil && name != backend.ReservedFolder {
				t.Errorf("the bucket also holds %s", key)
			}
		}
	})
}
