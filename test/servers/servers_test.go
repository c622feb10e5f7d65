//go:build servers

// Package servers tests objmount on servers that other projects wrote: MinIO and
// Azurite, which check every signature, and fake-gcs-server. Run `make test-servers`.
package servers

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fsouza/fake-gcs-server/fakestorage"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/azure"
	"github.com/objmount/objmount/backend/gcs"
	"github.com/objmount/objmount/backend/s3"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

const bucketName = "objmount"

// server is a running server with one empty bucket, which ends with the test.
type server struct {
	harness.Target
	url     string
	account backend.Account
	other   client
}

var servers = map[string]func(*testing.T) *server{"minio": startMinIO, "azurite": startAzurite, "fake-gcs-server": startFakeGCS}

func eachServer(t *testing.T, test func(t *testing.T, name string, s *server)) {
	t.Parallel()
	for name, start := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, name, start(t))
		})
	}
}

func startMinIO(t *testing.T) *server {
	address := freeAddress(t)
	cmd := exec.Command(program(t, "minio/bin", "minio"), "server", "--quiet", "--address", address, t.TempDir())
	cmd.Env = []string{
		"HOME=" + t.TempDir(), "MINIO_ROOT_USER=" + store.AccessKeyID, "MINIO_ROOT_PASSWORD=" + store.SecretAccessKey,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_DRIVE_SYNC=off", "MINIO_API_ODIRECT=off", "MINIO_CI_CD=on",
	}
	url := "http://" + address
	serve(t, cmd, url+"/minio/health/cluster", http.StatusOK)
	return &server{
		Target:  harness.Target{Source: "s3://" + bucketName, Flags: []string{"--endpoint", url}, Env: store.Env()},
		url:     url,
		account: s3.New(s3.Options{Endpoint: url, AccessKeyID: store.AccessKeyID, SecretAccessKey: store.SecretAccessKey}),
		other:   newS3Client(t, url),
	}
}

func startAzurite(t *testing.T) *server {
	address := freeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	cmd := exec.Command(program(t, "azurite/node_modules/.bin", "azurite-blob"), "--blobHost", host, "--blobPort", port,
		"--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry", "--silent")
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "AZURITE_ACCOUNTS=" + store.AzureAccount + ":" + store.AzureKey}
	url := "http://" + address + "/" + store.AzureAccount
	serve(t, cmd, url+"?comp=list", http.StatusForbidden)
	return &server{
		Target:  harness.Target{Source: "az://" + bucketName, Flags: []string{"--endpoint", url}, Env: store.Env()},
		url:     url,
		account: azure.New(azure.Options{Endpoint: url, Key: store.AzureKey}),
		other:   newAzureClient(t, url),
	}
}

func startFakeGCS(t *testing.T) *server {
	fake, err := fakestorage.NewServerWithOptions(fakestorage.Options{Scheme: "http", Host: "127.0.0.1", PublicHost: "127.0.0.1"})
	must(t, err)
	t.Cleanup(fake.Stop)
	return &server{
		Target:  harness.Target{Source: "gs://" + bucketName, Flags: []string{"--endpoint", fake.URL(), "--anonymous"}, Env: store.Env()},
		url:     fake.URL(),
		account: gcs.New(gcs.Options{Endpoint: fake.URL(), Anonymous: true}),
		other:   newGCSClient(t, fake.URL()),
	}
}

// program finds what the script "install" installs.
func program(t *testing.T, folder, name string) string {
	installed, _ := exec.LookPath(filepath.Join("../../.tools", folder, name))
	path, err := exec.LookPath(cmp.Or(installed, name))
	if err != nil {
		t.Fatalf("%v; run test/servers/install", err)
	}
	path, err = filepath.Abs(path)
	must(t, err)
	return path
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}

// serve starts cmd, and returns once url answers with status.
func serve(t *testing.T, cmd *exec.Cmd, url string, status int) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // it is killed
		close(exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
	})
	harness.Eventually(t, fmt.Sprintf("%s answers", filepath.Base(cmd.Path)), func() bool {
		select {
		case <-exited:
			said, _ := os.ReadFile(log.Name())
			t.Fatalf("%s ended:\n%s", cmd.Path, said)
		default:
		}
		answer, err := http.Get(url)
		return err == nil && answer.Body.Close() == nil && answer.StatusCode == status
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
