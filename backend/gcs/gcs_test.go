package gcs

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

func TestMain(m *testing.M) {
	harness.IsolateSDKs()
	m.Run()
}

func open(s *harness.Store) backend.Backend {
	return New(Options{Endpoint: s.URL, Anonymous: true}).Bucket(store.Name)
}

func TestConformance(t *testing.T) {
	for name, rules := range map[string]store.Rules{
		"composed":  {Strict: true},
		"resumable": {Strict: true, NoTemporaries: true, PartialChunks: true, NoMove: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.NewStore(t, backend.GCS)
			s.SetRules(rules)
			backendtest.Run(t, open(s), backendtest.Options{Props: backend.Props{
				ContentType: "text/csv", ContentEncoding: "br", ContentDisposition: "attachment", ContentLanguage: "nl", CacheControl: "no-cache",
				Meta: backend.Metadata{"colour": "blue"}, Native: map[string]string{nativeKMSKey: "key-1"},
			}})
		})
	}
}

func TestPartsAreTemporaryObjectsOnlyWhereThoseCostNothing(t *testing.T) {
	for name, c := range map[string]struct {
		class, bucket string
		unasked       bool // the permissions do not show, as with a grant for one prefix
		refused       store.Op
		sequential    bool
	}{
		"by default":            {},
		"a grant for a prefix":  {unasked: true},
		"no right to delete":    {unasked: true, refused: store.OpDelete, sequential: true},
		"a cold object":         {class: "COLDLINE", sequential: true},
		"a cold bucket":         {bucket: `{"storageClass":"NEARLINE"}`, sequential: true},
		"a bucket that retains": {bucket: `{"retentionPolicy":{"retentionPeriod":"60","effectiveTime":"2020-01-01T00:00:00Z"}}`, sequential: true},
	} {
		s := harness.NewStore(t, backend.GCS)
		s.SetHook(func(r store.Request) (f store.Fault) {
			if r.Op == c.refused {
				f.Status = 403
			}
			return f
		})
		s.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case c.bucket != "" && strings.HasSuffix(r.URL.Path, "/b/"+store.Name):
				_, _ = w.Write([]byte(c.bucket))
			case c.unasked && strings.HasSuffix(r.URL.Path, "/testPermissions"):
				_, _ = w.Write([]byte("{}"))
			default:
				s.ServeHTTP(w, r)
			}
		}))
		u, err := open(s).BeginUpload(t.Context(), backend.Write{Key: "f", Props: backend.Props{StorageClass: c.class}}, "scratch/")
		if err != nil || u.Sequential != c.sequential || c.refused == "" && len(s.Bucket.Keys()) > 0 {
			t.Errorf("%s: sequential is %v (%v), and the bucket holds %q", name, u.Sequential, err, s.Bucket.Keys())
		}
	}
}

func TestAWholeAccountAndBucketCanBeListed(t *testing.T) {
	s := harness.NewStore(t, backend.GCS)
	s.Bucket.Add("a", nil)
	t.Setenv("STORAGE_EMULATOR_HOST", strings.TrimPrefix(s.URL, "http://"))
	account := New(Options{})
	if names, err := account.Buckets(t.Context()); !slices.Equal(names, []string{store.Name}) {
		t.Errorf("the buckets are %q (%v)", names, err)
	}
	if page, err := account.Bucket(store.Name).List(t.Context(), backend.Query{}); len(page.Objects) != 1 {
		t.Errorf("the root holds %+v (%v)", page, err)
	}
	if _, err := account.Bucket("typo").Stat(t.Context(), "a"); !errors.Is(err, backend.ErrNoBucket) {
		t.Errorf("a missing bucket: %v", err)
	}
}

func TestARefusalHasItsKindAndIsSentOnce(t *testing.T) {
	s := harness.NewStore(t, backend.GCS)
	b := open(s)
	for _, c := range []struct {
		status int
		code   string
		want   error
	}{
		{401, "authError", backend.ErrDenied}, {403, "forbidden", backend.ErrDenied}, {412, "orgPolicyConstraintFailed", backend.ErrDenied},
		{403, "rateLimitExceeded", backend.ErrThrottled}, {429, "rateLimitExceeded", backend.ErrThrottled},
		{500, "backendError", backend.ErrUnavailable}, {408, "timeout", backend.ErrUnavailable},
	} {
		s.SetHook(func(store.Request) store.Fault { return store.Fault{Status: c.status, Code: c.code} })
		_, direct := b.Put(t.Context(), backend.Write{Key: "f"}, mem.NewData([]byte("x")))
		_, bySDK := b.Stat(t.Context(), "f")
		if sent := len(s.TakeRequests()); !errors.Is(direct, c.want) || !errors.Is(bySDK, c.want) || sent != 2 {
			t.Errorf("%s: %v and %v after %d requests", c.code, direct, bySDK, sent)
		}
	}
}

// signIn is a token service and a metadata server in front of a store.
type signIn struct {
	*harness.Store
	seen atomic.Value // the last request's token and payer
}

func newSignIn(t *testing.T) *signIn {
	s := &signIn{Store: harness.NewStore(t, backend.GCS)}
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(s.URL, "http://"))
	t.Setenv("HOME", t.TempDir())
	s.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch name := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/token/"), "/v1/instance/service-accounts/default/token"); {
		case name == "revoked":
			http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
		case name != r.URL.Path:
			_, _ = fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, strings.TrimPrefix(name, "/"))
		default:
			s.seen.Store(strings.TrimSpace(r.Header.Get("Authorization") + " " + r.URL.Query().Get("userProject") + r.Header.Get("X-Goog-User-Project")))
			s.ServeHTTP(w, r)
		}
	}))
	return s
}

// keyFor returns a service account's key, for which the token is name.
func (s *signIn) keyFor(t *testing.T, name string) string {
	private, err := rsa.GenerateKey(rand.Reader, 1024)
	must(t, err)
	key, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "mount@example.com", "token_uri": s.URL + "/token/" + name,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)})),
	})
	must(t, err)
	return string(key)
}

// asks checks who sends a request, or else why that fails.
func (s *signIn) asks(t *testing.T, b backend.Backend, want string) {
	t.Helper()
	_, err := b.Stat(t.Context(), "absent")
	if errors.Is(err, backend.ErrNotFound) && s.seen.Load() == want || want != "" && errors.Is(err, backend.ErrDenied) && strings.Contains(err.Error(), want) {
		return
	}
	t.Errorf("sent as %q (%v), want %q", s.seen.Load(), err, want)
}

func (s *signIn) open(o Options) backend.Backend {
	o.Endpoint = s.URL
	return New(o).Bucket(store.Name)
}

func TestCredentialsComeFromTheFirstSourceThatIsSet(t *testing.T) {
	s := newSignIn(t)
	save := func(name, text string) string {
		name = filepath.Join(os.Getenv("HOME"), name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)))
		return name
	}
	s.asks(t, s.open(Options{}), "Bearer computeMetadata")
	save(".config/gcloud/application_default_credentials.json", s.keyFor(t, "default"))
	s.asks(t, s.open(Options{}), "Bearer default")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", save("variable", s.keyFor(t, "variable")))
	s.asks(t, s.open(Options{}), "Bearer variable")
	o := Options{Key: Key{File: save("file", "\uFEFF"+s.keyFor(t, "file")+"\r\n")}}
	s.asks(t, s.open(o), "Bearer file")
	o.Key.JSON, o.BillingProject = s.keyFor(t, "text"), "payer"
	s.asks(t, s.open(o), "Bearer text payer")
	s.asks(t, s.open(Options{Key: o.Key, Anonymous: true}), "")
}

func TestABadKeyIsExplainedAndARenewedOneIsUsedAtOnce(t *testing.T) {
	s := newSignIn(t)
	path := filepath.Join(t.TempDir(), "key")
	b := s.open(Options{Key: Key{File: path}})
	s.asks(t, b, "cannot read the key file")
	for _, step := range [][2]string{
		{"id:secret", "is not a Google JSON key"}, {s.keyFor(t, "revoked"), "renew it"},
		{s.keyFor(t, "old"), "Bearer old"}, {s.keyFor(t, "renewed"), "Bearer renewed"},
	} {
		must(t, os.WriteFile(path, []byte(step[0]), 0o600))
		s.asks(t, b, step[1])
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnUpdateKeepsWhatARivalSetMeanwhile(t *testing.T) {
	b := open(harness.NewStore(t, backend.GCS))
	old, err := b.Put(t.Context(), backend.Write{Key: "f", Props: backend.Props{Meta: backend.Metadata{"mode": "644"}}}, mem.NewData([]byte("x")))
	_, rival := b.Update(t.Context(), old, backend.Metadata{"mode": "600"})
	now, ours := b.Update(t.Context(), old, backend.Metadata{"mode": "644", "mtime": "1"})
	if err := errors.Join(err, rival, ours); err != nil || now.Meta["mode"] != "600" || now.Meta["mtime"] != "1" {
		t.Errorf("got %v, %v", now.Meta, err)
	}
}
