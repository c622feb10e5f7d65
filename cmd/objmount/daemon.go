package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/systemd"
)

// A daemon is this program run again with the same arguments, with daemonVariable
// set, and with a pipe as descriptor readyFD on which it says that the mount answers.
const (
	daemonVariable = "_OBJMOUNT_DAEMON"
	readyFD        = 3
	daemonLog      = "objmount.log"
)

var isDaemon = sync.OnceValue(func() bool {
	if os.Getenv(daemonVariable) == "" {
		return false
	}
	// Neither is for the programs that the daemon runs.
	syscall.CloseOnExec(readyFD)
	return os.Unsetenv(daemonVariable) == nil
})

// pathVariables name files that an SDK may read again after the daemon has left the working folder.
var pathVariables = []string{
	"GOOGLE_APPLICATION_CREDENTIALS", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CA_BUNDLE",
	"AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE", "SSL_CERT_FILE", "TMPDIR",
}

// startDaemon returns once the daemon's mount answers. Until then the daemon has
// our standard error, and reports its own failure there.
func (a *app) startDaemon(ctx context.Context) error {
	if info, err := os.Stat(a.general.config); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return option.Usagef("--config names a pipe, which a mount in the background cannot read again; use a file, or add --foreground")
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	answer, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	daemon := &exec.Cmd{
		Path: program, Args: os.Args, Env: append(os.Environ(), daemonVariable+"=1"),
		Stdin: os.Stdin, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs},
	}
	for _, name := range pathVariables {
		if path, err := filepath.Abs(os.Getenv(name)); os.Getenv(name) != "" && err == nil {
			daemon.Env = append(daemon.Env, name+"="+path)
		}
	}
	if err := errors.Join(daemon.Start(), theirs.Close()); err != nil {
		return fmt.Errorf("cannot start the mount in the background: %w; try --foreground", err)
	}
	defer context.AfterFunc(ctx, func() { _ = daemon.Process.Signal(syscall.SIGTERM) })()
	if n, _ := answer.Read(make([]byte, 1)); n == 1 {
		return nil
	}
	err = daemon.Wait()
	if code := daemon.ProcessState.ExitCode(); code > 0 {
		return exitStatus(code)
	}
	return fmt.Errorf("the mount ended before it answered (%v); try --foreground to see why", err) //nolint:errorlint // err may be nil
}

// chooseLog moves a daemon's log into the state folder, unless it has a better place.
func (m *mount) chooseLog() {
	switch {
	case m.general.logFile != "" && m.general.logFile != "-":
		m.logPath = m.general.logFile
	case systemd.InJournal():
		m.logPath = "the journal (journalctl -t objmount)"
	case isDaemon():
		m.logPath = filepath.Join(m.state.Dir(), daemonLog)
		m.log = m.general.rotatingLogger(m.logPath)
	default:
		m.logPath = "standard error"
	}
}

// leaveTerminal lets go of everything that the daemon had from its parent, and
// tells the parent that the mount answers.
func (m *mount) leaveTerminal() error {
	// No sooner: only systemd's own process group may mount on an automount's
	// placeholder, and anyone else would wait there for this very mount.
	if _, err := unix.Setsid(); err != nil {
		return os.NewSyscallError("setsid", err)
	}
	signal.Ignore(syscall.SIGHUP)
	if err := replace(os.Stdin, os.DevNull, os.Open); err != nil {
		return err
	}
	if filepath.IsAbs(m.logPath) { // where a panic's trace goes
		if err := replace(os.Stderr, m.logPath, openLog); err != nil {
			return err
		}
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	parent := os.NewFile(readyFD, "parent")
	_, err := parent.Write([]byte{1})
	return errors.Join(err, parent.Close())
}

func replace(standard *os.File, path string, open func(string) (*os.File, error)) error {
	file, err := open(path)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("dup3", unix.Dup3(int(file.Fd()), int(standard.Fd()), 0)), file.Close())
}
