// Package harness runs objmount as users do, for end-to-end tests: the real
// binary, in a process of its own, against the rig's strict store.
//
// The store lives in the test's process. So never give an exec.Cmd a Dir inside
// a mount: the fork would wait for the store, which may wait for the fork. Use
// Mount.Sh. Run such tests with -count=1, since Go's test cache cannot see the binary.
package harness

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. It is long, because it only matters once a test has failed.
const patience = 2 * time.Minute

var build = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("TEST_OBJMOUNT"); given != "" {
		return filepath.Abs(given)
	}
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	// Test packages take turns, so that one links and the others find its work.
	turn, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer func() { _ = turn.Close() }()
	if err := syscall.Flock(int(turn.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	binary := filepath.Join(root, "bin", "test", "objmount")
	if said, err := exec.Command("go", "build", "-C", root, "-buildvcs=false", "-o", binary, "./cmd/objmount").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build objmount: %w\n%s", err, said)
	}
	return binary, nil
})

// Binary returns the path of objmount: $TEST_OBJMOUNT, or else a fresh build.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// Eventually waits until done reports true, and fails the test if it never does.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v until %s", patience, what)
		}
	}
}

// Bytes returns n bytes that look random and follow from seed.
func Bytes(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}
