package e2e

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

func TestMovingAFolderDoesNotPassOldPagesOffAsANewerVersion(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("from/same", []byte("old"))
		s.Bucket.Add("from/longer", []byte("old"))
		m := s.Mount(t, cachedForEver)
		wantOutput(t, m, "cat from/*", "oldold")
		s.Bucket.Add("from/same", []byte("new"))
		s.Bucket.Add("from/longer", []byte("newer"))
		m.Sh("mv from to")
		wantFile(t, m.Path("to/same"), []byte("new"))
		wantOutput(t, m, "head -c 100 to/longer", "newer")
	})
}

func TestAFileThatIsOpenWhileItsFolderMovesKeepsToOneVersion(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		old, replacement := harness.Bytes(1, 4*mib), harness.Bytes(2, 4*mib)
		s.Bucket.Add("from/file", old)
		m := s.Mount(t, cachedForEver)
		file, first := open(t, m.Path("from/file"), os.O_RDONLY), make([]byte, kib)
		_, err := io.ReadFull(file, first)
		must(t, err)
		s.Bucket.Add("from/file", replacement)
		m.Sh("mv from to")
		if rest, err := io.ReadAll(file); !bytes.HasPrefix(old[kib:], rest) || err == nil && kib+len(rest) < len(old) {
			t.Errorf("read %d bytes that are not the rest of the old version (%v)", len(rest), err)
		}
		wantFile(t, m.Path("to/file"), replacement)
	})
}

func TestARenameThatOutlivesItsCallerReplacesTheTargetsPages(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("source", []byte("new"))
		s.Bucket.Add("target", []byte("old"))
		m := s.Mount(t, cachedForEver)
		wantOutput(t, m, "cat target", "old")
		open(t, m.Path("target"), unix.O_PATH) // so the kernel keeps them
		begun, interrupted := make(chan struct{}), make(chan struct{})
		begin := sync.OnceFunc(func() { close(begun) })
		s.SetHook(func(r store.Request) store.Fault {
			if r.Op.Changes() && r.Key == "target" {
				begin()
				<-interrupted
			}
			return store.Fault{}
		})
		mv := exec.Command("mv", m.Path("source"), m.Path("target"))
		must(t, mv.Start())
		<-begun
		must(t, mv.Process.Signal(syscall.SIGINT))
		_ = mv.Wait() // killed
		close(interrupted)
		m.Sh("sync .")
		wantObject(t, s, "target", []byte("new"))
		wantOutput(t, m, "cat target", "new")
	})
}

func TestAWriterOfAReplacedVersionDoesNotPostponeAnothersClose(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("file", []byte("old"))
		m := s.Mount(t, cachedForEver)
		open(t, m.Path("file"), os.O_WRONLY)
		s.Bucket.Add("file", []byte("theirs"))
		s.SetHook(func(r store.Request) store.Fault {
			if r.Op.Changes() {
				return store.Fault{Status: http.StatusForbidden, Code: "AccessDenied"}
			}
			return store.Fault{}
		})
		wantError(t, "closing", os.WriteFile(m.Path("file"), []byte("ours"), 0o644), syscall.EACCES)
	})
}

func TestTheLoserOfARaceCanStartAgainWhileItsFileIsStillOpen(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("file", []byte("old"))
		m := s.Mount(t, cachedForEver)
		loser := open(t, m.Path("file"), os.O_RDWR)
		must(t, write(loser, []byte("bad")))
		s.Bucket.Add("file", []byte("won"))
		wantError(t, "syncing", loser.Sync(), syscall.ESTALE)
		wantOutput(t, m, "cat file; echo more >> file; sync file; cat file", "wonwonmore\n")
		wantError(t, "syncing again", loser.Sync(), syscall.ESTALE)
		wantObject(t, s, "file", []byte("wonmore\n"))
	})
}

func TestAProgramKeepsWorkingInAFolderThatAnotherClientEmptied(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("a/b/only", []byte("x"))
		m := s.Mount(t, neverCached)
		folder, err := os.OpenRoot(m.Path("a/b"))
		must(t, err)
		defer func() { _ = folder.Close() }()
		s.Bucket.Delete("a/b/only")
		_, err = folder.Stat(".")
		must(t, err, folder.WriteFile("next", []byte("y"), 0o644))
		wantOutput(t, m, "cat a/b/next", "y")
	})
}
