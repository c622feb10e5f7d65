package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// race has two mounts write each file at once, and checks that the second to finish loses.
func race(t *testing.T, s *harness.Store) {
	s.Bucket.Add("existing", []byte("old"))
	s.Bucket.Add("large", []byte("old"))
	first, second := s.Mount(t), s.Mount(t)
	for key, size := range map[string]int{"existing": 10, "new": 20, "large": 17 * mib} {
		const flags = os.O_CREATE | os.O_WRONLY | os.O_TRUNC
		winner, loser := open(t, first.Path(key), flags), open(t, second.Path(key), flags)
		won, lost := large[1:][:size], large[2:][:size]
		must(t, write(winner, won), write(loser, lost), finish(winner))
		wantError(t, "finishing "+key+" second", finish(loser), syscall.ESTALE)
		wantObject(t, s, key, won)
		wantKept(t, second, lost)
		harness.Eventually(t, "the loser sees the winner's file", func() bool {
			got, _ := os.ReadFile(second.Path(key))
			return string(got) == string(won)
		})
	}
}

func TestOfTwoMountsThatWriteOneFileOneWinsAndTheOtherKeepsItsBytes(t *testing.T) { eachMode(t, race) }

func TestARaceIsNoticedOnAStoreThatIgnoresConditions(t *testing.T) {
	t.Parallel()
	s := harness.NewStore(t, backend.S3)
	s.SetRules(store.Rules{Strict: true, IgnoresConditions: true})
	race(t, s)
}

func TestAStaleViewDestroysNothing(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("source", []byte("mine"))
		s.Bucket.Add("d/", nil)
		m := s.Mount(t, cachedForEver)
		m.Sh("ls -lR")
		for _, key := range []string{"exclusive", "target", "d/f"} {
			s.Bucket.Add(key, []byte("theirs"))
		}
		// Whether each fails at once or, with --write-back, later, the other client's objects stay.
		m.Sh("(set -C; echo mine >exclusive) || true; mv -n source target || true; rmdir d || true")
		_ = m.Stop()
		for _, key := range []string{"exclusive", "target", "d/f"} {
			wantObject(t, s, key, []byte("theirs"))
		}
		wantObject(t, s, "source", []byte("mine"))
	})
}

func refuseChanges(r store.Request) (f store.Fault) {
	if r.Op.Changes() {
		f.Status, f.Code = 403, "AccessDenied"
	}
	return f
}

func TestARefusedUploadFailsCloseAndKeepsTheBytes(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("f", []byte("old"))
		m := s.Mount(t)
		s.SetHook(refuseChanges)
		wantError(t, "close", os.WriteFile(m.Path("f"), []byte("refused"), 0o644), syscall.EACCES)
		wantKept(t, m, []byte("refused"))
		wantError(t, "unlink", os.Remove(m.Path("f")), syscall.EACCES)
		wantError(t, "rename", os.Rename(m.Path("f"), m.Path("g")), syscall.EACCES)
		wantError(t, "mkdir", os.Mkdir(m.Path("d"), 0o755), syscall.EACCES)
		wantError(t, "chmod", os.Chmod(m.Path("f"), 0o600), syscall.EACCES)
		wantOutput(t, m, "ls; stat -c %a f; cat f", "f\n644\nold")

		s.SetHook(nil)
		m.Sh("echo allowed >f")
		wantObject(t, s, "f", []byte("allowed\n"))
	})
}

func TestALateFailureFailsUnmountAndKeepsTheBytes(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		m := s.Mount(t, writeBack)
		s.SetHook(refuseChanges)
		must(t, os.WriteFile(m.Path("refused.txt"), []byte("refused"), 0o644))
		if said, err := m.Unmount(); err == nil || !strings.Contains(said, "refused.txt") {
			t.Errorf("unmount said %q (%v)", said, err)
		}
		wantKept(t, m, []byte("refused"))
	})
}

func TestUnmountAndSIGTERMWaitForUploads(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.SetNetwork(store.Network{WriteMs: 100})
		m := s.Mount(t, writeBack)
		m.Sh("echo 1 >first")
		_, err := m.Unmount()
		must(t, err)
		wantKeys(t, s, "first")
		m.Start()
		m.Sh("echo 2 >second")
		must(t, m.Stop())
		wantKeys(t, s, "first", "second")
	})
}

// mountOnSmallDisk mounts with a state folder that has room for so many bytes.
func mountOnSmallDisk(t *testing.T, s *harness.Store, size int) *harness.Mount {
	if os.Geteuid() != 0 {
		t.Skip("only root can make a small disk")
	}
	m := s.Mount(t)
	must(t, m.Stop(), syscall.Mount("tmpfs", m.StateDir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=700", size)))
	t.Cleanup(func() { must(t, syscall.Unmount(m.StateDir, syscall.MNT_DETACH)) })
	m.Start()
	return m
}

func TestAFullDiskGivesENOSPCAndPublishesNothingCutShort(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("f", []byte("old"))
		m := mountOnSmallDisk(t, s, 4*mib)
		f := open(t, m.Path("f"), os.O_WRONLY|os.O_TRUNC)
		wantError(t, "write", write(f, large[:8*mib]), syscall.ENOSPC)
		if f.Close() == nil {
			t.Error("close succeeded after a failed write")
		}
		_ = m.Stop() // it may tell of the file that it kept
		wantObject(t, s, "f", []byte("old"))
	})
}

func TestAFileMayBeLargerThanTheLocalDisk(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		m := mountOnSmallDisk(t, s, 64*mib)
		f := open(t, m.Path("f"), os.O_CREATE|os.O_WRONLY)
		must(t, write(f, large), write(f, large))
		_, err := f.WriteAt(large[:100], 0)
		must(t, err, f.Close())
		wantObject(t, s, "f", slices.Concat(large, large))
	})
}
