package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

func TestTheDiskCacheOutlivesTheMountAndNeverServesWrongBytes(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		dir, content := t.TempDir(), harness.Bytes(1, 300*kib)
		s.Bucket.Add("f", content)
		m := s.Mount(t, "--disk-cache=64MiB", "--disk-cache-dir="+dir, "--hedge=false")
		downloads := func() (n int) {
			t.Helper()
			s.TakeRequests()
			if got, err := os.ReadFile(m.Path("f")); err != nil || !bytes.Equal(got, content) {
				t.Fatalf("read %d bytes that are not the object's: %v", len(got), err)
			}
			for _, r := range s.TakeRequests() {
				if r.Op == store.OpGet {
					n++
				}
			}
			return n
		}
		downloads()
		m.Remount()
		if n := downloads(); n != 0 {
			t.Errorf("%d downloads after a restart", n)
		}

		files, _ := filepath.Glob(dir + "/*")
		for _, name := range files {
			if _, err := open(t, name, os.O_WRONLY).WriteAt([]byte("damage"), 100); err != nil {
				t.Fatal(err)
			}
		}
		m.Remount()
		if downloads() == 0 {
			t.Error("a damaged cache was believed")
		}

		content = harness.Bytes(2, len(content))
		s.Bucket.Add("f", content)
		m.Remount()
		downloads()
	})
}
