package pubsub

import (
	"bufio"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// The demo's notifications are fake-gcs-server's, so nobody here chose their form.
func TestTheDemoHasALiveTopicAndWatchesItsBucket(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	dir := filepath.Join(home, "mnt")
	demo := exec.Command(harness.Binary(t), "demo", "--cache-ttl", "1h", dir)
	demo.Env = append(store.Env(), "HOME="+home, "XDG_RUNTIME_DIR="+home, "PATH=/usr/bin:/bin")
	demo.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	greeting, err := demo.StdoutPipe()
	must(t, err)
	must(t, demo.Start())
	defer func() {
		must(t, demo.Process.Signal(syscall.SIGTERM))
		must(t, demo.Wait())
	}()
	var bucket string
	for words := bufio.NewScanner(greeting); bucket == "" && words.Scan(); {
		_, bucket, _ = strings.Cut(words.Text(), "STORAGE_EMULATOR_HOST=")
	}
	bucket, _, _ = strings.Cut(bucket, " ")
	shows := func(script, want string) {
		t.Helper()
		harness.Eventually(t, script+" prints "+want, func() bool {
			got, _ := harness.Sh(dir, script)
			return got == want
		})
	}
	send := func(method, path, body string) {
		request, err := http.NewRequest(method, bucket+path, strings.NewReader(body))
		must(t, err)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		must(t, response.Body.Close())
	}

	shows("cat "+inbox+"/* | jq -s '.[0].order'", "1\n")
	shows("head -1 .pubsub/orders/tail | jq '.data | fromjson | .order > 20'", "true\n")
	const look = "cat sales/outside 2>/dev/null || echo none"
	shows(look, "none\n")
	for _, content := range []string{"one", "two"} {
		send(http.MethodPost, "/upload/storage/v1/b/demo/o?uploadType=media&name=sales/outside", content)
		shows(look, content)
	}
	send(http.MethodDelete, "/storage/v1/b/demo/o/sales%2Foutside", "")
	shows(look, "none\n")
}
