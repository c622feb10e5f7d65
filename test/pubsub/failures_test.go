package pubsub

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// trouble is one way for a topic to be out of reach.
type trouble struct {
	topic, errno, logged string
	code                 codes.Code
	exit                 int
}

var troubles = map[string]trouble{
	"a missing topic":        {"missing", "No such file", "shop/missing: it does not exist", codes.OK, 1},
	"a missing permission":   {"orders", "Permission denied", "grant roles/pubsub.editor", codes.PermissionDenied, 1},
	"an unreachable service": {"orders", "Input/output error", "Pub/Sub is unreachable", codes.Unavailable, 75},
}

func eachTrouble(t *testing.T, test func(*testing.T, *service, trouble)) {
	t.Parallel()
	for name, trouble := range troubles {
		t.Run(name, func(t *testing.T) {
			s := newService(t)
			s.refuse(trouble.code)
			test(t, s, trouble)
		})
	}
}

// refused runs a mount that must not start, and returns what it says and its exit code.
func refused(t *testing.T, env []string, args ...string) (string, int) {
	t.Helper()
	home := t.TempDir()
	point := filepath.Join(home, "mnt")
	must(t, os.Mkdir(point, 0o755))
	cmd := exec.Command(harness.Binary(t), append(args, point)...)
	cmd.Env = append(append(store.Env(), "HOME="+home, "XDG_RUNTIME_DIR="+home, "PATH="+os.Getenv("PATH")), env...)
	said, err := cmd.CombinedOutput()
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		t.Fatalf("%v mounted: %v", args, errors.Join(err, exec.Command("fusermount3", "-uz", point).Run()))
	}
	return string(said), exit.ExitCode()
}

func TestATopicAloneIsNotMountedWhileItIsOutOfReach(t *testing.T) {
	eachTrouble(t, func(t *testing.T, s *service, trouble trouble) {
		said, exit := refused(t, s.env(), "--wait", "0s", "pubsub://shop/"+trouble.topic)
		contains(t, said, trouble.logged)
		equal(t, exit, trouble.exit)
	})
}

func TestTheBucketWorksWhileATopicIsOutOfReach(t *testing.T) {
	eachTrouble(t, func(t *testing.T, s *service, trouble trouble) {
		m := s.bucket(backend.GCS).Mount(t, "--pubsub", "shop/"+trouble.topic, "--watch", trouble.topic)
		folder := ".pubsub/" + trouble.topic
		for _, script := range []string{"ls messages", "cat messages/*", "ls batches", "mkdir batches/b", "cat tail"} {
			fails(t, m, "cd "+folder+"; "+script, trouble.errno)
		}
		contains(t, m.Log(), trouble.logged)
		status, _ := m.Command("status", m.Dir).CombinedOutput() // a degraded mount may be a failure
		contains(t, string(status), trouble.logged)
		equal(t, m.Sh("echo a > file; ls; cat file"), "file\na\n")

		s.SetHook(nil)
		must(t, s.CreateTopic(topics+"missing"))
		m.Sh("ls " + folder + "/batches; echo a > " + folder + "/publish")
		shown(t, m, folder+"/messages", 1)
	})
}

func TestAnOutageIsNotAnEmptyFolder(t *testing.T) {
	s := newService(t)
	m := s.mount()
	s.publish("a")
	shown(t, m, "orders/messages", 1)
	m.Sh("rm orders/messages/*")
	s.Close()
	fails(t, m, "ls orders/messages", "Input/output error")
	contains(t, m.Sh("getfattr --only-values -n user.objmount.error orders/messages"), "Pub/Sub is unreachable")
}

func TestWrongOptionsSayWhatToWrite(t *testing.T) {
	s := newService(t)
	for args, want := range map[string]string{
		"--pubsub shop/a/b gs://bucket":                                         "neither PROJECT/NAME",
		"--pubsub shop/1st gs://bucket":                                         "start with a letter",
		"--pubsub-window 5 gs://bucket":                                         "needs --pubsub",
		"--pubsub-expiry-days 366 pubsub://shop":                                "from 1 to 365",
		"--pubsub-subscription workers pubsub://shop":                           "write TOPIC=workers",
		"--pubsub-subscription refunds=workers pubsub://shop/orders":            "add --pubsub shop/refunds",
		"--pubsub-subscription one --pubsub-subscription two pubsub://s/orders": "two subscriptions",
		"--watch changes gs://bucket":                                           "write PROJECT/changes",
		"--watch shop/changes s3://bucket":                                      "needs a gs:// source",
	} {
		said, exit := refused(t, s.env(), append([]string{"--endpoint", "http://" + s.Addr()}, strings.Fields(args)...)...)
		contains(t, said, want)
		equal(t, exit, 2)
	}
	said, exit := refused(t, nil, "--anonymous", "pubsub://shop")
	contains(t, said, "Pub/Sub needs credentials")
	equal(t, exit, 2)
	said, exit = refused(t, nil, "--key-file", "/nonexistent/key.json", "pubsub://shop")
	contains(t, said, "/nonexistent/key.json")
	equal(t, exit, 1)
}

// No token is ever given, so Pub/Sub itself is never asked.
func TestAnOutageOfTheTokenServiceIsNotTakenForARefusal(t *testing.T) {
	t.Parallel()
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	must(t, err)
	private := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	for status, want := range map[int]int{http.StatusServiceUnavailable: 75, http.StatusBadRequest: 1} {
		tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		t.Cleanup(tokens.Close)
		text, err := json.Marshal(map[string]string{
			"type": "service_account", "client_email": "test@example.com", "private_key": string(private), "token_uri": tokens.URL,
		})
		must(t, err)
		said, exit := refused(t, []string{"OBJMOUNT_KEY_JSON=" + string(text)}, "--wait", "0s", "pubsub://shop")
		contains(t, said, "Google credentials")
		equal(t, exit, want)
	}
}
