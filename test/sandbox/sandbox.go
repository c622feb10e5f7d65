// Package sandbox runs shell commands as an administrator would, in namespaces
// of their own. What a test mounts, starts or writes to the usual places there
// never reaches the machine, and ends with the test.
package sandbox

import (
	"bufio"
	"context"
	_ "embed" // for the script
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/objmount/objmount/test/harness"
)

// patience is long, because it only matters once a test has failed.
const patience = 5 * time.Minute

//go:embed setup.bash
var setup string

// Shell runs bash scripts, which stop at their first failure.
type Shell struct {
	t     testing.TB
	enter []string // the command that the script's bash is given to
	env   []string
}

// New returns root's shell in a sandbox with objmount and its mount helpers
// installed, an empty fstab and fuse.conf, and the empty folder /mnt/data.
func New(t testing.TB) Shell {
	t.Helper()
	unshare := []string{"--mount", "--pid", "--mount-proc", "--fork"}
	enter := []string{"--mount", "--pid"}
	if os.Geteuid() != 0 {
		if said, err := exec.Command("unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "tmpfs", "/mnt").CombinedOutput(); err != nil {
			t.Skipf("this needs root or user namespaces: %s", said)
		}
		unshare, enter = append(unshare, "--map-root-user"), append(enter, "--user", "--preserve-credentials")
	}
	first := exec.Command("unshare", append(unshare, "bash", "-euc", setup, harness.Binary(t))...)
	first.Dir, first.Stderr = Repository(t), os.Stderr
	alive, err := first.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	ready, err := first.StdoutPipe()
	if err == nil {
		err = first.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(alive.Close(), first.Wait()); err != nil {
			t.Errorf("end the sandbox: %v", err)
		}
	})
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		t.Fatalf("start the sandbox: %v", err)
	}
	return Enter(t, first.Process, enter...).With("PATH=/run/bin:"+os.Getenv("PATH"), "HOME=/run/home")
}

// Repository is the folder of the module under test.
func Repository(t testing.TB) string {
	t.Helper()
	dir, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// Local returns a shell with no sandbox, for a test that itself runs in a guest.
func Local(t testing.TB) Shell {
	return Shell{t: t, enter: []string{"env"}, env: []string{"LC_ALL=C.UTF-8", "TZ=UTC"}}
}

// Enter returns a shell in those namespaces of parent's child that nsenter's flags name.
func Enter(t testing.TB, parent *os.Process, namespaces ...string) Shell {
	t.Helper()
	child, err := exec.Command("ps", "-o", "pid=", "--ppid", strconv.Itoa(parent.Pid)).Output()
	if err != nil {
		t.Fatalf("find the first process: %v", err)
	}
	s := Local(t)
	s.enter = append([]string{"nsenter", "--target", strings.TrimSpace(string(child))}, namespaces...)
	return s
}

// For returns the shell for a subtest.
func (s Shell) For(t testing.TB) Shell {
	s.t = t
	return s
}

// With adds variables to the environment.
func (s Shell) With(env ...string) Shell {
	s.env = slices.Concat(s.env, env)
	return s
}

// As returns the shell of an ordinary user, after making that home.
func (s Shell) As(user, home string) Shell {
	if os.Geteuid() != 0 {
		s.t.Skip("only root can become another user")
	}
	s.t.Helper()
	group := s.Run("id -g " + user)
	s.Run("install -d -o " + user + " " + home)
	s.enter = slices.Concat(s.enter, []string{"setpriv", "--reuid", user, "--regid", group, "--clear-groups"})
	return s.With("HOME=" + home)
}

// Try returns both outputs of a script without the space around them, and its exit code.
func (s Shell) Try(script string) (string, int) {
	s.t.Helper()
	// Not a pipe, which a process left in the background would keep open.
	output, err := os.CreateTemp(s.t.TempDir(), "")
	if err != nil {
		s.t.Fatal(err)
	}
	defer output.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.enter[0], slices.Concat(s.enter[1:], []string{"bash", "-ec", "umask 022; cd; " + script})...)
	cmd.Env, cmd.Stdout, cmd.Stderr = s.env, output, output
	if err := cmd.Run(); cmd.ProcessState == nil {
		s.t.Fatal(err)
	}
	said, err := os.ReadFile(output.Name())
	if err := errors.Join(err, ctx.Err()); err != nil {
		s.t.Fatalf("%s\n%s\n%v", script, said, err)
	}
	return strings.TrimSpace(string(said)), cmd.ProcessState.ExitCode()
}

// Run is Try for a script that must succeed.
func (s Shell) Run(script string) string {
	s.t.Helper()
	said, code := s.Try(script)
	if code != 0 {
		s.t.Fatalf("%s\nexited with %d:\n%s", script, code, said)
	}
	return said
}

// Want runs a script that must print exactly that.
func (s Shell) Want(script, want string) {
	s.t.Helper()
	if got := s.Run(script); got != want {
		s.t.Errorf("%s\nprinted:\n%s\nwant:\n%s", script, got, want)
	}
}

// Says runs a script that must exit with code, and print each of the phrases.
func (s Shell) Says(script string, code int, phrases ...string) string {
	s.t.Helper()
	said, got := s.Try(script)
	if got != code || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(said, p) }) {
		s.t.Errorf("%s\nexited with %d:\n%s\nwant %d and %q", script, got, said, code, phrases)
	}
	return said
}

// Await runs a script until it succeeds.
func (s Shell) Await(script string) {
	s.t.Helper()
	harness.Eventually(s.t, script, func() bool {
		_, code := s.Try(script)
		if code != 0 {
			time.Sleep(50 * time.Millisecond)
		}
		return code == 0
	})
}

// Mounts lists objmount's mounts as "SOURCE MOUNTPOINT", one a line.
func (s Shell) Mounts() string {
	s.t.Helper()
	return s.Run("findmnt --raw --noheadings --types fuse.objmount --output SOURCE,TARGET | grep ' /mnt/' || true")
}

// WantNothingLeft checks that nothing is mounted, and waits until no objmount runs.
func (s Shell) WantNothingLeft() {
	s.t.Helper()
	if mounts := s.Mounts(); mounts != "" {
		s.t.Errorf("still mounted: %s", mounts)
	}
	s.Await("! ps -e -o stat=,comm= | grep '^[^Z].*objmount'")
}

// Reaching gives scripts the store's credentials, its address as $ENDPOINT, and
// the arguments that mount it, but for the mount point, as $STORE.
func (s Shell) Reaching(store *harness.Store) Shell {
	return s.With(store.Env...).With("ENDPOINT="+store.URL, "STORE="+strings.Join(store.Flags, " ")+" "+store.Source)
}
