package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/objmount/objmount/test/rig/store"
)

// mount is a running mounter.
type mount struct {
	home, dir string
	cmd       *exec.Cmd
	exited    chan struct{}
}

func startMount(mounter, home, endpoint string, env []string) (*mount, error) {
	m := &mount{home: home, dir: filepath.Join(home, "mnt"), cmd: exec.Command("bash", mounter), exited: make(chan struct{})}
	m.cmd.Dir = filepath.Join(home, "cwd")
	if err := errors.Join(os.Mkdir(m.dir, 0o755), os.Mkdir(m.cmd.Dir, 0o700), os.Mkdir(filepath.Join(home, "cache"), 0o700)); err != nil {
		return nil, err
	}
	m.cmd.Env = append(append(env, store.Env()...), "PATH="+os.Getenv("PATH"), "HOME="+home, "TMPDIR="+home, "XDG_RUNTIME_DIR="+home,
		"CACHE="+filepath.Join(home, "cache"), "MNT="+m.dir, "ENDPOINT="+endpoint, "BUCKET="+store.Name)
	var said bytes.Buffer
	m.cmd.Stdout, m.cmd.Stderr, m.cmd.WaitDelay = &said, &said, time.Second
	if err := m.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = m.cmd.Wait()
		close(m.exited)
	}()
	for deadline := time.After(20 * time.Second); !m.mounted(); {
		select {
		case <-time.After(5 * time.Millisecond):
			continue
		case <-m.exited:
		case <-deadline:
		}
		m.stop()
		return nil, fmt.Errorf("did not mount: %q", said.Bytes()[max(0, said.Len()-300):])
	}
	time.Sleep(300 * time.Millisecond) // some mounters tune the kernel just after mounting
	return m, nil
}

func (m *mount) mounted() bool {
	table, _ := os.ReadFile("/proc/self/mounts")
	return bytes.Contains(table, []byte(" "+m.dir+" "))
}

func (m *mount) stop() {
	_ = m.cmd.Process.Kill()
	_ = syscall.Unmount(m.dir, syscall.MNT_FORCE|syscall.MNT_DETACH)
	<-m.exited
	if !m.mounted() {
		_ = os.RemoveAll(m.home)
	}
}

func (m *mount) proc(name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", m.cmd.Process.Pid, name))
	return string(text)
}

// cpu is the mounter's user and system time so far.
func (m *mount) cpu() time.Duration {
	_, rest, _ := strings.Cut(m.proc("stat"), ") ")
	fields := strings.Fields(rest)
	if len(fields) < 13 {
		return 0
	}
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return time.Duration(user+system) * 10 * time.Millisecond
}

func (m *mount) memoryMiB(field string) (kib int) {
	_, rest, _ := strings.Cut(m.proc("status"), field)
	_, _ = fmt.Sscan(rest, &kib)
	return kib >> 10
}
