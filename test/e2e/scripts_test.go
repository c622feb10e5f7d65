package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/objmount/objmount/test/harness"
)

func TestToolsBehaveAsOnALocalDisk(t *testing.T) { compareWithLocalDisk(t, "tools") }

func TestOperationsBehaveAsOnALocalDisk(t *testing.T) { compareWithLocalDisk(t, "operations") }

// script is a bash file in testdata. Its function run works in an empty folder, and
// again, if there is one, follows after a remount. $SCRATCH is a local folder.
type script struct {
	name, path string
	// local is what run and again print on a local disk.
	local func() ([2]string, error)
}

var steps = [2]string{"run", "again"}

// do runs one step in the script's own folder below dir, and then describes that folder.
func (s script) do(step, dir, scratch string) (string, error) {
	common := filepath.Join(filepath.Dir(s.path), "../common.bash")
	return harness.Sh(dir, `source "$COMMON"; source "$SCRIPT"; mkdir -p "$NAME" "$SCRATCH"; cd "$NAME"; ("$STEP"); describe`,
		"COMMON="+common, "SCRIPT="+s.path, "NAME="+s.name, "STEP="+step, "SCRATCH="+filepath.Join(scratch, s.name))
}

func findScripts(t *testing.T, group string) (scripts []script) {
	folder, err := filepath.Abs(filepath.Join("testdata", group))
	must(t, err)
	entries, err := os.ReadDir(folder)
	must(t, err)
	dir, scratch := t.TempDir(), t.TempDir()
	for _, entry := range entries {
		s := script{name: entry.Name(), path: filepath.Join(folder, entry.Name())}
		s.local = sync.OnceValues(func() (printed [2]string, err error) {
			for i := 0; i < len(steps) && err == nil; i++ {
				printed[i], err = s.do(steps[i], dir, scratch)
			}
			return printed, err
		})
		scripts = append(scripts, s)
	}
	return scripts
}

func compareWithLocalDisk(t *testing.T, group string) {
	t.Parallel()
	scripts := findScripts(t, group)
	for mode, flags := range modes {
		t.Run(mode, func(t *testing.T) {
			harness.EachTarget(t, func(t *testing.T, target harness.Target) {
				m := target.Mount(t, flags...)
				compareStep(t, m, scripts, 0)
				mtime := "%T@"
				if strings.HasPrefix(target.Source, "s3:") { // a plain file takes its object's time there
					mtime = ""
				}
				everything := `find . -mindepth 1 \( -type d -printf '%p %m %U:%G\n' -o -printf '%p %y %m %U:%G %s ` + mtime + ` %l\n' \) | sort`
				before := m.Sh(everything)
				m.Remount()
				if after := m.Sh(everything); after != before {
					t.Errorf("a remount changed the files:\n%s", difference(after, before))
				}
				compareStep(t, m, scripts, 1)
			})
		})
	}
}

func compareStep(t *testing.T, m *harness.Mount, scripts []script, step int) {
	for _, s := range scripts {
		t.Run(s.name+"-"+steps[step], func(t *testing.T) {
			want, err := s.local()
			if err != nil {
				t.Fatalf("on a local disk: %v", err)
			}
			got, err := s.do(steps[step], m.Dir, m.Scratch)
			must(t, err)
			if got != want[step] {
				t.Errorf("the result is not a local disk's:\n%s", difference(got, want[step]))
			}
		})
	}
}

// difference shows the lines that only one of the texts has.
func difference(got, want string) (text string) {
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	only := func(label string, lines, others []string) {
		lines = slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
		for _, line := range lines[:min(len(lines), 10)] {
			text += fmt.Sprintf("%s %.300s\n", label, line)
		}
	}
	only(" got", gotLines, wantLines)
	only("want", wantLines, gotLines)
	return text
}
