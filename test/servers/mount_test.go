//go:build servers

package servers

import (
	"bytes"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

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

// filesIn returns the paths from root of the files at or below name.
func filesIn(t *testing.T, root, name string) (files []string) {
	must(t, fs.WalkDir(os.DirFS(root), name, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files = append(files, name)
		}
		return err
	}))
	return files
}

// eachFile calls visit, several at once, with each file's bytes.
func eachFile(t *testing.T, root string, files []string, visit func(name string, data []byte) error) {
	var group errgroup.Group
	group.SetLimit(16)
	for _, name := range files {
		group.Go(func() error {
			data, err := os.ReadFile(filepath.Join(root, name))
			if err != nil {
				return err
			}
			return visit(name, data)
		})
	}
	must(t, group.Wait())
}

// share is a part of a tree: some files and whole folders, and all the files in those.
type share struct{ tops, files []string }

// divide adds name to the shares, of which none gets more than most files.
func divide(t *testing.T, shares []share, root, name string, most int) []share {
	files := filesIn(t, root, name)
	if len(files) > most {
		entries, err := os.ReadDir(filepath.Join(root, name))
		must(t, err)
		for _, entry := range entries {
			shares = divide(t, shares, root, filepath.Join(name, entry.Name()), most)
		}
		return shares
	}
	if len(shares) == 0 || len(shares[len(shares)-1].files)+len(files) > most {
		shares = append(shares, share{})
	}
	last := &shares[len(shares)-1]
	last.tops, last.files = append(last.tops, name), append(last.files, files...)
	return shares
}

func TestAnotherClientsTreeReadsTheSame(t *testing.T) {
	t.Parallel()
	sources := goSources(t)
	for name, start := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The emulators search all their objects for each request, which takes
			// minutes with the whole tree. So each share gets a server of its own.
			most := 1500
			if name == "minio" {
				most = math.MaxInt
			}
			for _, part := range divide(t, nil, sources, ".", most) {
				t.Run("from "+part.files[0], func(t *testing.T) {
					s := start(t)
					eachFile(t, sources, part.files, s.other.put)
					m := s.Mount(t, "--read-only")
					for _, top := range part.tops {
						said, err := exec.CommandContext(t.Context(), "diff", "-r", filepath.Join(sources, top), m.Path(top)).CombinedOutput()
						if err != nil || len(said) > 0 {
							t.Errorf("diff of %s: %v\n%.2000s", top, err, said)
						}
					}
				})
			}
		})
	}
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

		eachFile(t, local, filesIn(t, local, "."), func(name string, want []byte) error {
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
