package faults_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

const (
	sessionToken = "made-up-session-token"
	accessToken  = "made-up-access-token"
	sasSignature = "madeUpSasSignature"
)

// signIn gives the mount each cloud's most talkative credentials, and returns their secrets.
func signIn(t *testing.T, s *harness.Store) []string {
	switch s.Cloud {
	case backend.S3:
		s.Env = append(s.Env, "AWS_SESSION_TOKEN="+sessionToken)
		return []string{store.SecretAccessKey, sessionToken}
	case backend.Azure:
		s.Env = append(s.Env, "OBJMOUNT_SAS=sv=2024-01-01&sp=racwdl&sig="+sasSignature)
		return []string{store.AzureKey, sasSignature}
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	private := string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	file, err := json.Marshal(map[string]string{"type": "service_account", "client_email": "test@example.com", "private_key": private, "token_uri": s.URL + "/token"})
	if err != nil {
		t.Fatal(err)
	}
	s.Env = append(s.Env, "OBJMOUNT_KEY_JSON="+string(file))
	s.Flags = slices.DeleteFunc(s.Flags, func(flag string) bool { return flag == "--anonymous" })
	s.SetRules(store.Rules{Strict: true, NoTemporaries: true}) // so that uploads need a session URL
	return []string{strings.Split(private, "\n")[2], accessToken}
}

func TestNoSecretShowsInLogsStatusOrMetrics(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, bucket *harness.Store) {
		secrets := signIn(t, bucket)
		var (
			sent     syncSet // every credential that reached the store
			refusing atomic.Bool
		)
		bucket.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			query, authorization := r.URL.Query(), r.Header.Get("Authorization")
			_, signature, _ := strings.Cut(authorization, "Signature=")
			for _, credential := range []string{signature, strings.TrimPrefix(authorization, "Bearer "), r.Header.Get("X-Amz-Security-Token"), query.Get("sig")} {
				sent.add(credential)
			}
			if id := query.Get("upload_id"); id != "" {
				sent.add("upload_id=" + id)
			}
			switch {
			case r.URL.Path == "/token":
				w.Header().Set("Content-Type", "application/json")
				fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, accessToken)
			case refusing.Load(): // as a proxy does, which quotes the request
				http.Error(w, "cannot forward "+r.URL.String(), http.StatusBadGateway)
			default:
				bucket.ServeHTTP(w, r)
			}
		}))
		s := mount(t, bucket, map[string]string{"f": "text"}, []string{"--log-level", "debug", "--pprof", "--cache-ttl", "0s", "--max-attempts", "3"})

		var seen syncSet
		s.faultIf(func(r store.Request) bool { return seen.add(fmt.Sprint(r.Op)) }, store.Fault{Drop: true})
		s.Sh(fmt.Sprintf("cat f; head -c %d /dev/zero >big; mv f g; rm g", twoParts))
		s.store.SetHook(func(r store.Request) store.Fault {
			refusing.Store(r.Op == store.OpPart)
			return store.Fault{Drop: r.Op == store.OpPart}
		})
		if err := os.WriteFile(s.Path("refused"), make([]byte, twoParts), 0o644); err == nil {
			t.Error("a write succeeded that the store refused")
		}
		refusing.Store(true)
		if _, err := s.TrySh("ls"); err == nil {
			t.Error("a listing succeeded that the store refused")
		}

		shown := map[string]string{"the failure": s.xattr("", "error")}
		shown["status"], _ = s.objmount("status", s.Dir)
		shown["status as JSON"], _ = s.objmount("status", "--json", s.Dir)
		shown["the metrics"], _ = s.fetch(s.report().Metrics)
		for name, path := range map[string]string{"the command line": fmt.Sprintf("/proc/%d/cmdline", s.PID()), "the mount table": "/proc/self/mountinfo"} {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			shown[name] = string(text)
		}
		refusing.Store(false)
		s.heal()
		shown["unmount"], _ = s.Unmount()
		shown["the log"] = s.Log()

		if !sent.has(secrets[1]) {
			t.Errorf("the store never saw %s", secrets[1])
		}
		for credential := range sent.members.Range {
			secrets = append(secrets, credential.(string))
		}
		for where, text := range shown {
			for _, secret := range secrets {
				if secret != "" && strings.Contains(text, secret) {
					t.Errorf("%s shows %q", where, secret)
				}
			}
		}
	})
}
