package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Mount is a mount point with its state folder, and the daemon that now serves
// it. Its methods fail the test unless they return an error.
type Mount struct {
	Dir      string
	StateDir string
	// Scratch is an empty local folder, which scripts know as $SCRATCH.
	Scratch string
	// Flags apply from the next Start.
	Flags []string

	t      testing.TB
	target Target
	home   string
	daemon *daemon
}

type daemon struct {
	process *os.Process
	exited  chan struct{}
	err     error // set before exited is closed
}

// Mount starts a daemon on the target, and returns once it answers. When the test
// ends the daemon is killed and unmounted, and its log is shown if the test failed.
func (target Target) Mount(t testing.TB, flags ...string) *Mount {
	t.Helper()
	home, err := os.MkdirTemp("", "objmount") // t.TempDir is too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	m := &Mount{
		Dir: filepath.Join(home, "mnt"), StateDir: filepath.Join(home, "state"), Scratch: filepath.Join(home, "scratch"),
		Flags: flags, t: t, target: target, home: home,
	}
	t.Cleanup(m.cleanUp)
	if err := errors.Join(os.Mkdir(m.Dir, 0o755), os.Mkdir(m.Scratch, 0o755), os.Mkdir(filepath.Join(home, "run"), 0o700)); err != nil {
		t.Fatal(err)
	}
	m.Start()
	return m
}

func (m *Mount) cleanUp() {
	m.Kill()
	log := m.Log()
	for _, sign := range []string{"panic:", "fatal error:", "WARNING: DATA RACE"} {
		if strings.Contains(log, sign) {
			m.t.Errorf("the daemon logged %q", sign)
		}
	}
	if m.t.Failed() {
		m.t.Logf("the end of the daemon's log:\n%s", log[max(0, len(log)-8<<10):])
	}
	if !m.Mounted() {
		_ = os.RemoveAll(m.home) // a test may leave folders that its user cannot enter
	}
}

// Path names a file in the mount.
func (m *Mount) Path(name string) string { return m.Dir + "/" + name }

// PID is the daemon's.
func (m *Mount) PID() int { return m.daemon.process.Pid }

// Log returns what every daemon of this mount has printed.
func (m *Mount) Log() string {
	text, _ := os.ReadFile(filepath.Join(m.home, "log"))
	return string(text)
}

// Mounted reports whether the mount table has the mount point.
func (m *Mount) Mounted() bool {
	table, _ := os.ReadFile("/proc/self/mounts")
	return bytes.Contains(table, []byte(" "+m.Dir+" "))
}

func (m *Mount) env() []string {
	private := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + m.home, "XDG_STATE_HOME=" + m.home, "XDG_RUNTIME_DIR=" + filepath.Join(m.home, "run")}
	return append(private, m.target.Env...)
}

// Command prepares objmount with args and the daemon's environment, as for status.
func (m *Mount) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(Binary(m.t), args...)
	cmd.Env = m.env()
	return cmd
}

// Start mounts again, with the same state folder, after Kill, Stop or Unmount.
func (m *Mount) Start() {
	m.t.Helper()
	if err := m.TryStart(); err != nil {
		m.t.Fatal(err)
	}
}

// TryStart is Start for a daemon that may fail to mount.
func (m *Mount) TryStart() error {
	log, err := os.OpenFile(filepath.Join(m.home, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	earlier := len(m.Log())
	cmd := m.Command(slices.Concat([]string{"--foreground", "--state-dir", m.StateDir}, m.target.Flags, m.Flags, []string{m.target.Source, m.Dir})...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return err
	}
	d := &daemon{process: cmd.Process, exited: make(chan struct{})}
	m.daemon = d
	go func() {
		d.err = cmd.Wait()
		close(d.exited)
	}()
	m.quitBeforeDeadline(d)
	for deadline := time.After(patience); !m.Mounted(); {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-d.exited:
			return errors.Join(errors.New("objmount ended without mounting"), d.err)
		case <-deadline:
			return fmt.Errorf("objmount did not mount in %v", patience)
		}
	}
	// Until it logs this, it may have a request open to its own mount, and could not be killed.
	for began := time.Now(); !strings.Contains(m.Log()[earlier:], "mounted") && time.Since(began) < 3*time.Second; {
		time.Sleep(2 * time.Millisecond) // flags may have sent the log elsewhere
	}
	_, err = os.Stat(m.Dir)
	return err
}

// quitBeforeDeadline frees a test that hangs on the mount while it can still clean up.
func (m *Mount) quitBeforeDeadline(d *daemon) {
	if t, ok := m.t.(*testing.T); ok {
		if deadline, ok := t.Deadline(); ok {
			timer := time.AfterFunc(time.Until(deadline)*9/10, func() { _ = d.process.Signal(syscall.SIGQUIT) })
			t.Cleanup(func() { timer.Stop() })
		}
	}
}

// Kill is kill -9, then a lazy unmount. Any goroutine may call it, a store's hook too.
func (m *Mount) Kill() {
	if d := m.daemon; d != nil {
		_ = d.process.Kill() // it may have ended already
		abort := time.AfterFunc(10*time.Second, func() { _ = syscall.Unmount(m.Dir, syscall.MNT_FORCE) })
		<-d.exited
		abort.Stop()
	}
	if m.Mounted() {
		if said, err := exec.Command("fusermount3", "-uz", m.Dir).CombinedOutput(); err != nil && m.Mounted() {
			m.t.Errorf("unmount %s: %v: %s", m.Dir, err, said)
		}
	}
}

// Wait returns how the daemon exits.
func (m *Mount) Wait() error {
	select {
	case <-m.daemon.exited:
		return m.daemon.err
	case <-time.After(patience):
		return errors.Join(fmt.Errorf("objmount did not exit in %v", patience), m.daemon.process.Signal(syscall.SIGQUIT))
	}
}

// Stop sends SIGTERM, and returns how the daemon exits.
func (m *Mount) Stop() error {
	if err := m.daemon.process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return m.Wait()
}

// Unmount runs "objmount unmount", and returns its output and how it exits.
func (m *Mount) Unmount() (string, error) {
	said, err := m.Command("unmount", m.Dir).CombinedOutput()
	if !m.Mounted() {
		_ = m.Wait() // the command has told how it went
	}
	return string(said), err
}

// Remount stops the daemon cleanly and starts a new one, which has nothing cached in memory.
func (m *Mount) Remount() {
	m.t.Helper()
	if err := m.Stop(); err != nil {
		m.t.Fatalf("stop objmount: %v", err)
	}
	m.Start()
}

// PeakMemory is the most that the daemon has had resident, in bytes.
func (m *Mount) PeakMemory() int64 { return m.memory("VmHWM:") }

// Memory is what the daemon has resident, in bytes.
func (m *Mount) Memory() int64 { return m.memory("VmRSS:") }

func (m *Mount) memory(field string) (kib int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID()))
	_, rest, _ := bytes.Cut(status, []byte(field))
	if _, err := fmt.Sscan(string(rest), &kib); err != nil {
		m.t.Errorf("read the daemon's %s %v", field, err)
	}
	return kib << 10
}

// Sh runs a bash script in the mount, and returns its standard output.
func (m *Mount) Sh(script string) string {
	m.t.Helper()
	output, err := m.TrySh(script)
	if err != nil {
		m.t.Fatalf("%v\n%s", err, output)
	}
	return output
}

// TrySh is Sh for a script that may fail. The error holds its standard error.
func (m *Mount) TrySh(script string) (string, error) {
	return Sh(m.Dir, script, "SCRATCH="+m.Scratch)
}

// Sh runs a bash script in dir, which stops at its first failure, with env added to the test's own.
func Sh(dir, script string, env ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	const prelude = `trap 'echo "failed: $BASH_COMMAND" >&2' ERR; umask 022; cd "$0"; `
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", prelude+script, dir)
	cmd.Env = slices.Concat(os.Environ(), []string{"LC_ALL=C", "TZ=UTC"}, env)
	// Another test's child can hold these pipes while its exec waits to close a file on a stalled mount.
	cmd.WaitDelay = patience
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", errors.Join(err, ctx.Err()), &complaints)
	}
	return string(output), err
}
