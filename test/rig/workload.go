package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/objmount/objmount/test/rig/store"
)

// workload is a bash file. README.md explains the variables that it may set.
type workload struct {
	name, path                   string
	waits, changes, alone, warms bool
	limit, rest                  time.Duration
}

// glob returns the files below dir that the comma-separated patterns match, in their order.
func glob(dir, patterns string, folder func(pattern string) string) (paths []string, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	for pattern := range strings.SplitSeq(patterns, ",") {
		found, _ := filepath.Glob(filepath.Join(dir, folder(pattern), pattern))
		if len(found) == 0 {
			return nil, fmt.Errorf("nothing in %s matches %q", dir, pattern)
		}
		for _, path := range found {
			if !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths, nil
}

func findWorkloads(dir, patterns string) (workloads []workload, err error) {
	paths, err := glob(filepath.Join(dir, "workloads"), patterns, func(pattern string) string {
		if strings.Contains(pattern, "/") {
			return ""
		}
		return "*"
	})
	for _, path := range paths {
		w := workload{name: filepath.Base(path), path: path}
		const describe = `source "$0"; declare -F warm >/dev/null && warms=1; echo ${waits:-0} ${changes:-0} ${alone:-0} ${warms:-0} ${limit:-0} ${rest:-0}`
		said, err := exec.Command("bash", "-c", describe, path).Output()
		if err == nil {
			_, err = fmt.Sscan(string(said), &w.waits, &w.changes, &w.alone, &w.warms, &w.limit, &w.rest)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		w.limit, w.rest = w.limit*time.Second, w.rest*time.Second
		workloads = append(workloads, w)
	}
	return workloads, err
}

// usual picks the mounters that run w when the user names none.
func (w workload) usual(mounters []mounter) []mounter {
	return slices.DeleteFunc(slices.Clone(mounters), func(m mounter) bool {
		return writesBack(m.name) && !w.changes || !ours(m.name) && w.alone
	})
}

// step calls one of the workload's shell functions inside dir. $SRC holds what
// setup left outside the bucket, and $OUT is empty.
func (w workload) step(ctx context.Context, name, dir, scratch string) ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	out, err := os.MkdirTemp(scratch, "out")
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", `warm() { :; }; source "$0"; cd "$2"; "$1"`, w.path, name, dir)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "RIG="+self, "SRC="+filepath.Join(scratch, "src"), "OUT="+out)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 200 * time.Millisecond
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		first, _, _ := bytes.Cut(complaints.Bytes(), []byte("\n"))
		return nil, fmt.Errorf("%w: %s", err, first)
	}
	return output, nil
}

// reference is a workload's data, and what a local folder makes of it.
type reference struct {
	seed   *store.Bucket
	output []byte
	sums   map[string]uint32
	bytes  int64
}

func (w workload) reference(scratch string) (ref reference, err error) {
	ctx, local := context.Background(), filepath.Join(scratch, "local")
	if err := errors.Join(os.Mkdir(local, 0o755), os.Mkdir(filepath.Join(scratch, "src"), 0o755)); err != nil {
		return ref, err
	}
	if _, err := w.step(ctx, "setup", local, scratch); err != nil {
		return ref, err
	}
	if ref.seed, err = load(local); err != nil {
		return ref, err
	}
	if ref.output, err = w.step(ctx, "run", local, scratch); err != nil {
		return ref, err
	}
	ref.sums = map[string]uint32{}
	buffer := make([]byte, 1<<20)
	err = eachFile(local, func(key string, f *os.File, size int64) error {
		sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
		_, err := io.CopyBuffer(sum, io.LimitReader(f, size), buffer)
		ref.sums[key], ref.bytes = sum.Sum32(), ref.bytes+size
		return err
	})
	return ref, errors.Join(err, os.RemoveAll(local), exec.Command("sync", "--file-system", scratch).Run())
}

// mapAbove is the size past which a file is left in the page cache, to spare memory.
const mapAbove = 2 << 30

// load makes a bucket of the files under dir, with no directory markers.
func load(dir string) (*store.Bucket, error) {
	bucket := store.NewBucket()
	return bucket, eachFile(dir, func(key string, f *os.File, size int64) (err error) {
		var data []byte
		if size > mapAbove {
			data, err = syscall.Mmap(int(f.Fd()), 0, int(size), syscall.PROT_READ, syscall.MAP_SHARED)
		} else {
			data = make([]byte, size)
			_, err = io.ReadFull(f, data)
		}
		bucket.Add(key, data)
		return err
	})
}

func eachFile(dir string, visit func(key string, f *os.File, size int64) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		key, _ := filepath.Rel(dir, path)
		return errors.Join(visit(key, f, info.Size()), f.Close())
	})
}
