package fs

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stopSignals ask a process to stop, even one that handles them. The kernel
// turns every other deadly signal into a pending SIGKILL.
const stopSignals = 1<<(syscall.SIGKILL-1) | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGTERM-1) | 1<<(syscall.SIGQUIT-1)

// askedToStop reports whether an interrupted thread has such a signal pending.
// One that cannot be seen, as in another PID namespace, is taken at its word.
func askedToStop(pid uint32) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return true
	}
	mask := func(name string) uint64 {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
		digits, _, _ := strings.Cut(rest, "\n")
		bits, _ := strconv.ParseUint(digits, 16, 64)
		return bits
	}
	return (mask("SigPnd")|mask("ShdPnd"))&^mask("SigBlk")&stopSignals != 0
}

// diesOfSignal reports whether a thread is exiting because a signal killed its process.
func diesOfSignal(pid uint32) bool {
	// As proc(5) numbers the fields. The second is a name, which may hold anything.
	const afterName, flagsField, exitField, exiting = 3, 9, 52, 0x4
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= exitField-afterName {
		return false
	}
	flags, _ := strconv.ParseUint(fields[flagsField-afterName], 10, 32)
	status, _ := strconv.ParseUint(fields[exitField-afterName], 10, 32)
	return flags&exiting != 0 && syscall.WaitStatus(status).Signaled()
}

// fileID is a file's identity on this machine.
type fileID struct{ device, ino uint64 }

// identify asks no file system server, so it cannot wait on this one.
func identify(path string) (fileID, error) {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st)
	return fileID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}, err
}

// inspectionLimit ends a look into /proc, which blocks while the process is in
// execve, and execve may be waiting for the very FLUSH that looks.
const inspectionLimit = time.Second

// heldForWriting reports whether one of the processes verifiably has a
// descriptor that can write to the file.
func heldForWriting(file fileID, pids ...uint32) bool {
	held := make(chan bool, 1)
	go func() {
		held <- slices.ContainsFunc(slices.Compact(pids), func(pid uint32) bool { return writesTo(pid, file) })
	}()
	select {
	case answer := <-held:
		return answer
	case <-time.After(inspectionLimit):
		return false
	}
}

func writesTo(pid uint32, file fileID) bool {
	folder := fmt.Sprintf("/proc/%d/fd/", pid)
	descriptors, _ := os.ReadDir(folder) // none if the process is gone
	return slices.ContainsFunc(descriptors, func(fd os.DirEntry) bool {
		if id, err := identify(folder + fd.Name()); err != nil || id != file {
			return false
		}
		link, err := fd.Info() // its mode shows how the file was opened
		return err == nil && link.Mode()&0o200 != 0
	})
}
