package e2e

import (
	"os/exec"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
)

// A container that started after the mount has a copy of it, which the kernel keeps connected.
func TestACopyInAnotherNamespaceDoesNotKeepTheMountFromEnding(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*harness.Mount) error{
		"signal":  (*harness.Mount).Stop,
		"command": func(m *harness.Mount) error { _, err := m.Unmount(); return err },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := harness.NewStore(t, backend.GCS).Mount(t)
			container := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--mount", "sh", "-c", "echo; exec sleep 1000")
			started, err := container.StdoutPipe()
			if err == nil {
				err = container.Start()
			}
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = container.Wait() })
			if _, err := started.Read(make([]byte, 1)); err != nil {
				t.Skip("this machine allows no user namespace")
			}
			if err := end(m); err != nil || m.Mounted() {
				t.Fatalf("got %v, and mounted is %v", err, m.Mounted())
			}
		})
	}
}
