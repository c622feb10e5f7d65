package azure

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/transport"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

func TestMain(m *testing.M) {
	harness.IsolateSDKs()
	m.Run()
}

func openAccount(s *harness.Store) backend.Account {
	return New(Options{Endpoint: s.URL + "/" + store.AzureAccount, Key: store.AzureKey})
}

func open(s *harness.Store) backend.Backend { return openAccount(s).Bucket(store.Name) }

func TestConformance(t *testing.T) {
	for name, native := range map[string]map[string]string{"plain": nil, "in an encryption scope": {nativeScope: "scope-1"}} {
		t.Run(name, func(t *testing.T) {
			backendtest.Run(t, open(harness.NewStore(t, backend.Azure)), backendtest.Options{Props: backend.Props{
				ContentType: "text/csv", ContentEncoding: "br", ContentDisposition: "attachment", ContentLanguage: "nl", CacheControl: "no-cache",
				StorageClass: "Cool", Meta: backend.Metadata{"colour": "blue"}, Tags: map[string]string{"a": "b"}, Native: native,
			}})
		})
	}
}

func TestAWholeAccountAndContainerCanBeListed(t *testing.T) {
	s := harness.NewStore(t, backend.Azure)
	s.Bucket.Add("a", nil)
	account := openAccount(s)
	if names, err := account.Buckets(t.Context()); !slices.Equal(names, []string{store.Name}) {
		t.Errorf("the containers are %q (%v)", names, err)
	}
	if page, err := account.Bucket(store.Name).List(t.Context(), backend.Query{}); len(page.Objects) != 1 {
		t.Errorf("the root holds %+v (%v)", page, err)
	}
	if _, err := account.Bucket("typo").List(t.Context(), backend.Query{}); !errors.Is(err, backend.ErrNoBucket) {
		t.Errorf("a missing container: %v", err)
	}
}

func TestAShallowListingStartsWithinItsOwnLevel(t *testing.T) {
	for after, want := range map[string]string{"": "", "d/a": "d/a", "d/a/b/c": "d/a"} {
		if got := startOf(backend.Query{Prefix: "d/", Shallow: true, After: after}); got != want {
			t.Errorf("after %q it starts at %q, want %q", after, got, want)
		}
	}
}

func TestARefusalHasItsKindAndIsSentOnce(t *testing.T) {
	s := harness.NewStore(t, backend.Azure)
	b := open(s)
	for _, c := range []struct {
		status int
		code   string
		want   error
	}{
		{403, "AuthenticationFailed", backend.ErrDenied}, {412, "LeaseIdMissing", backend.ErrDenied}, {409, "BlobArchived", backend.ErrArchived},
		{409, "BlobAlreadyExists", backend.ErrChanged}, {503, "ServerBusy", backend.ErrThrottled}, {500, "OperationTimedOut", backend.ErrUnavailable},
	} {
		s.SetHook(func(store.Request) store.Fault { return store.Fault{Status: c.status, Code: c.code} })
		_, err := b.Put(t.Context(), backend.Write{Key: "f"}, mem.NewData([]byte("x")))
		if sent := len(s.TakeRequests()); !errors.Is(err, c.want) || sent != 1 {
			t.Errorf("%s: %v after %d requests", c.code, err, sent)
		}
	}
}

func TestANameThatAzureWouldAlterIsNeverSent(t *testing.T) {
	s := harness.NewStore(t, backend.Azure)
	b := open(s)
	for _, key := range []string{`a\b`, "report."} {
		w := backend.Write{Key: key}
		_, put := b.Put(t.Context(), w, mem.NewData(nil))
		_, copied := b.Copy(t.Context(), backend.Object{Key: "f"}, w)
		_, begun := b.BeginUpload(t.Context(), w, "")
		for _, err := range []error{put, copied, begun} {
			if !errors.Is(err, backend.ErrInvalid) {
				t.Errorf("a write to %s: %v", key, err)
			}
		}
		if _, err := b.Stat(t.Context(), key); !errors.Is(err, backend.ErrNotFound) || len(s.TakeRequests()) > 0 {
			t.Errorf("a Stat of %s: %v", key, err)
		}
	}
}

// upload stores parts at "f", of which a nil one is a copy of all of old.
func upload(t *testing.T, b backend.Backend, old backend.Object, parts ...[]byte) backend.Object {
	w := backend.Write{Key: "f", Replaces: old.Version, Props: backend.Props{Meta: backend.Metadata{backend.TokenKey: "t"}}}
	u, err := b.BeginUpload(t.Context(), w, "")
	must(t, err)
	stored := make([]backend.Part, len(parts))
	for i, data := range parts {
		if data == nil {
			stored[i], err = b.CopyPart(t.Context(), u, i+1, old, 0, old.Size)
		} else {
			stored[i], err = b.PutPart(t.Context(), u, i+1, 0, mem.NewData(data))
		}
		must(t, err)
	}
	o, err := b.CompleteUpload(t.Context(), u, w, stored)
	must(t, err)
	return o
}

func TestAnAppendKeepsTheBlocksInPlace(t *testing.T) {
	s := harness.NewStore(t, backend.Azure)
	b, block := open(s), harness.Bytes(1, leastReused)
	upload(t, b, upload(t, b, backend.Object{}, block, block), nil, []byte("more"))
	got, _ := s.Bucket.Get("f")
	copied := slices.ContainsFunc(s.TakeRequests(), func(r store.Request) bool { return r.Op == store.OpCopyPart })
	if copied || !bytes.Equal(got, slices.Concat(block, block, []byte("more"))) {
		t.Errorf("the blob has %d bytes, and copied is %v", len(got), copied)
	}
}

func TestAnotherToolsLeftoverBlocksDoNotStopAnUpload(t *testing.T) {
	s := harness.NewStore(t, backend.Azure)
	id := base64.StdEncoding.EncodeToString([]byte("block-000001"))
	s.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("PUT", "/"+store.AzureAccount+"/"+store.Name+"/f?comp=block&blockid="+id, strings.NewReader("theirs")))
	upload(t, open(s), backend.Object{}, []byte("all "), []byte("mine"))
	if got, _ := s.Bucket.Get("f"); string(got) != "all mine" {
		t.Errorf("the blob holds %q", got)
	}
}

func TestCredentialsAreReadInEveryUsualForm(t *testing.T) {
	const public = "https://acct.blob.core.windows.net"
	for _, c := range []struct {
		o    Options
		file string
		want identity
		err  string
	}{
		{o: Options{Account: "Acct"}, file: "\uFEFFa2V5\r\n", want: identity{public, "acct", "a2V5", ""}},
		{o: Options{Endpoint: "acct.dfs.core.windows.net/", Key: "a2V5"}, want: identity{public, "acct", "a2V5", ""}},
		{o: Options{Account: "acct"}, file: "?sv=1&sig=s", want: identity{public, "acct", "", "sv=1&sig=s"}},
		{file: public + "/data?sv=1&sig=s", want: identity{public, "acct", "", "sv=1&sig=s"}},
		{file: "BlobEndpoint=" + public + "/;SharedAccessSignature=sv=1&sig=s", want: identity{public, "acct", "", "sv=1&sig=s"}},
		{
			file: "DefaultEndpointsProtocol=https;AccountName=acct;AccountKey=a2V5==;EndpointSuffix=core.chinacloudapi.cn\n",
			want: identity{"https://acct.blob.core.chinacloudapi.cn", "acct", "a2V5==", ""},
		},
		{file: "UseDevelopmentStorage=true", want: identity{"http://127.0.0.1:10000/devstoreaccount1", developmentAccount, developmentKey, ""}},
		{o: Options{Account: "acct", Anonymous: true}, file: "a2V5", want: identity{public, "acct", "", ""}},
		{file: "a2V5", err: "no storage account is named"},
		{o: Options{ConnectionString: "DefaultEndpointsProtocol=https"}, err: "quote it in a shell"},
		{o: Options{Account: "acct", SAS: "sv=1"}, err: "has no signature"},
	} {
		if c.file != "" {
			c.o.KeyFile = filepath.Join(t.TempDir(), "key")
			must(t, os.WriteFile(c.o.KeyFile, []byte(c.file), 0o600))
		}
		if got, err := c.o.identify(); c.err == "" && (err != nil || got != c.want) || c.err != "" && !strings.Contains(fmt.Sprint(err), c.err) {
			t.Errorf("%+v with %q: got %+v (%v)", c.o, c.file, got, err)
		}
	}
}

func TestAnExpiredSASIsNamedAndARenewedOneIsUsedAtOnce(t *testing.T) {
	s := harness.NewStore(t, backend.Azure)
	s.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("sig") == "renewed" {
			s.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	path := filepath.Join(t.TempDir(), "sas")
	b := New(Options{Endpoint: s.URL + "/" + store.AzureAccount, KeyFile: path}).Bucket(store.Name)
	must(t, os.WriteFile(path, []byte("se=2020-01-01&sig=hush"), 0o600))
	if _, err := b.List(t.Context(), backend.Query{}); !errors.Is(err, backend.ErrDenied) ||
		!strings.Contains(err.Error(), "expired at 2020-01-01") || strings.Contains(err.Error(), "hush") {
		t.Errorf("got %v", err)
	}
	must(t, os.WriteFile(path, []byte("se=2999-01-01&sig=renewed"), 0o600))
	_, err := b.List(t.Context(), backend.Query{})
	must(t, err)
}

func TestTheDefaultCredentialSignsInAndRenewsItsToken(t *testing.T) {
	s := harness.NewStore(t, backend.Azure)
	var tokens atomic.Int32
	var seen atomic.Value
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/identity" { // an App Service's, whose token is about to expire
			_, _ = fmt.Fprintf(w, `{"access_token":"t%d","expires_on":"%d","token_type":"Bearer"}`, tokens.Add(1), time.Now().Unix())
			return
		}
		seen.Store(r.Header.Get("Authorization"))
		s.ServeHTTP(w, r)
	}))
	defer server.Close()
	o := Options{Endpoint: server.URL + "/" + store.AzureAccount, HTTP: transport.Options{NoVerify: true}}
	if _, err := New(o).Buckets(t.Context()); !errors.Is(err, backend.ErrDenied) || !strings.Contains(err.Error(), "az login") {
		t.Errorf("with no credential: %v", err)
	}

	t.Setenv("IDENTITY_ENDPOINT", server.URL+"/identity")
	t.Setenv("IDENTITY_HEADER", "header")
	t.Setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
	b := New(o).Bucket(store.Name)
	for _, want := range []string{"Bearer t1", "Bearer t2"} {
		if _, err := b.List(t.Context(), backend.Query{}); err != nil || seen.Load() != want {
			t.Errorf("sent %q (%v), want %q", seen.Load(), err, want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
