package systemd

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestInstallingKeepsUpdatedbOutOfMounts(t *testing.T) {
	for before, after := range map[string]string{
		"PRUNEFS=\"NFS afs\"\n":         "PRUNEFS=\"fuse.objmount NFS afs\"\n",
		"PRUNEFS = \"9p\"\n":            "PRUNEFS = \"fuse.objmount 9p\"\n",
		"# PRUNEFS=\"fuse.objmount\"\n": "# PRUNEFS=\"fuse.objmount\"\n\nPRUNEFS=\"fuse.objmount\"\n",
	} {
		conf := filepath.Join(t.TempDir(), "updatedb.conf")
		if UpdatedbCrawls(conf) {
			t.Error("a machine without updatedb is warned about")
		}
		if err := os.WriteFile(conf, []byte(before), 0o644); err != nil || !UpdatedbCrawls(conf) {
			t.Fatalf("%q is not warned about (%v)", before, err)
		}
		for range 2 {
			if out, err := exec.Command("package/prune-updatedb", conf).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
		}
		if got, _ := os.ReadFile(conf); string(got) != after || UpdatedbCrawls(conf) {
			t.Errorf("%q became %q", before, got)
		}
	}
}
