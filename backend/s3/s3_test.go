package s3

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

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

func open(s *harness.Store) backend.Backend {
	return New(Options{Endpoint: s.URL, AccessKeyID: "id", SecretAccessKey: "secret"}).Bucket(store.Name)
}

func TestConformance(t *testing.T) {
	backendtest.Run(t, open(harness.NewStore(t, backend.S3)), backendtest.Options{Props: backend.Props{
		ContentType: "text/csv", ContentEncoding: "br", ContentDisposition: "attachment", ContentLanguage: "nl", CacheControl: "no-cache",
		StorageClass: "STANDARD_IA", Meta: backend.Metadata{"colour": "blue"}, Tags: map[string]string{"a b": "c+d"},
		Native: map[string]string{nativeEncryption: "aws:kms", nativeKMSKey: "key-1"},
	}})
}

func TestAWholeAccountAndBucketCanBeListed(t *testing.T) {
	s := harness.NewStore(t, backend.S3)
	s.Bucket.Add("a", nil)
	account := New(Options{Endpoint: s.URL, Anonymous: true})
	if names, err := account.Buckets(t.Context()); !slices.Equal(names, []string{store.Name}) {
		t.Errorf("the buckets are %q (%v)", names, err)
	}
	if page, err := account.Bucket(store.Name).List(t.Context(), backend.Query{}); len(page.Objects) != 1 {
		t.Errorf("the root holds %+v (%v)", page, err)
	}
	if _, err := account.Bucket("typo").List(t.Context(), backend.Query{}); !errors.Is(err, backend.ErrNoBucket) {
		t.Errorf("a missing bucket: %v", err)
	}
}

func TestARefusalHasItsKindAndIsSentOnce(t *testing.T) {
	s := harness.NewStore(t, backend.S3)
	b := open(s)
	for _, c := range []struct {
		status int
		code   string
		want   error
	}{
		{403, "AccessDenied", backend.ErrDenied}, {400, "ExpiredToken", backend.ErrDenied}, {403, "InvalidObjectState", backend.ErrArchived},
		{503, "SlowDown", backend.ErrThrottled}, {429, "Busy", backend.ErrThrottled}, {500, "InternalError", backend.ErrUnavailable},
		{409, "ConditionalRequestConflict", backend.ErrUnavailable}, {400, "RequestTimeout", backend.ErrUnavailable},
	} {
		s.SetHook(func(store.Request) store.Fault { return store.Fault{Status: c.status, Code: c.code} })
		_, err := b.Put(t.Context(), backend.Write{Key: "f"}, mem.NewData([]byte("x")))
		if sent := len(s.TakeRequests()); !errors.Is(err, c.want) || sent != 1 {
			t.Errorf("%s: %v after %d requests", c.code, err, sent)
		}
	}
}

func TestARaceOnCompletionLosesTheUpload(t *testing.T) {
	s := harness.NewStore(t, backend.S3)
	b, w := open(s), backend.Write{Key: "f"}
	u, err := b.BeginUpload(t.Context(), w, "")
	must(t, err)
	s.SetHook(func(store.Request) store.Fault { return store.Fault{Status: 409, Code: "ConditionalRequestConflict"} })
	if _, err := b.CompleteUpload(t.Context(), u, w, []backend.Part{{Number: 1, Tag: "t"}}); !errors.Is(err, backend.ErrUploadGone) {
		t.Errorf("got %v", err)
	}
}

func TestADeniedHeadOfAMissingKeyIsNotFound(t *testing.T) {
	s := harness.NewStore(t, backend.S3)
	s.Bucket.Add("present", nil)
	s.SetHook(func(r store.Request) (f store.Fault) {
		if r.Op == store.OpStat {
			f.Status = 403
		}
		return f
	})
	for key, want := range map[string]error{"pre": backend.ErrNotFound, "absent": backend.ErrNotFound, "present": backend.ErrDenied} {
		if _, err := open(s).Stat(t.Context(), key); !errors.Is(err, want) {
			t.Errorf("%s: %v", key, err)
		}
	}
}

// front lets refuse answer a request in the store's stead, which it reports.
func front(s *harness.Store, refuse func(http.ResponseWriter, *http.Request) bool) {
	s.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !refuse(w, r) {
			s.ServeHTTP(w, r)
		}
	}))
}

func TestAWrongRegionIsCorrectedOnce(t *testing.T) {
	s := harness.NewStore(t, backend.S3)
	var redirects atomic.Int32
	front(s, func(w http.ResponseWriter, r *http.Request) bool {
		wrong := !strings.Contains(r.Header.Get("Authorization"), "/eu-west-3/")
		if wrong {
			redirects.Add(1)
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
			w.WriteHeader(http.StatusMovedPermanently)
		}
		return wrong
	})
	b := open(s)
	for _, key := range []string{"a", "b"} {
		_, err := b.Put(t.Context(), backend.Write{Key: key}, mem.NewData([]byte("text")))
		if got, _ := s.Bucket.Get(key); string(got) != "text" || redirects.Load() != 1 {
			t.Errorf("stored %q after %d redirects (%v)", got, redirects.Load(), err)
		}
	}
}

func TestAStoreThatRefusesACRCGetsAnMD5(t *testing.T) {
	s := harness.NewStore(t, backend.S3)
	front(s, func(w http.ResponseWriter, r *http.Request) bool {
		refused := r.Header.Get("Content-Md5") == ""
		if refused {
			http.Error(w, "<Error><Code>InvalidArgument</Code><Message>Unsupported header x-amz-checksum-crc32c</Message></Error>", 400)
		}
		return refused
	})
	_, err := open(s).Put(t.Context(), backend.Write{Key: "f"}, mem.NewData([]byte("text")))
	must(t, err)
}

func TestAddressing(t *testing.T) {
	for _, c := range []struct {
		o    Options
		want string
	}{
		{Options{}, "https://data.s3.us-east-1.amazonaws.com/f"},
		{Options{Region: "eu-west-3", Addressing: AddressPath}, "https://s3.eu-west-3.amazonaws.com/data/f"},
		{Options{Endpoint: "store.example:9000/"}, "https://store.example:9000/data/f"},
		{Options{Endpoint: "http://store.example", Addressing: AddressVirtual}, "http://data.store.example/f"},
	} {
		c.o.Anonymous = true
		var sent unsent
		_, _ = call(t.Context(), New(c.o).Bucket("data").(*bucket), "f", (*sdk.Client).HeadObject,
			&sdk.HeadObjectInput{Bucket: new("data"), Key: new("f")}, func(o *sdk.Options) { o.HTTPClient = &sent })
		if sent.url != c.want || c.o.Compatible() != (c.o.Endpoint != "") {
			t.Errorf("%+v reaches %s, want %s", c.o, sent.url, c.want)
		}
	}
}

// unsent notes a request, and keeps it off the network.
type unsent struct{ url string }

func (u *unsent) Do(r *http.Request) (*http.Response, error) {
	u.url = r.URL.String()
	return nil, net.ErrClosed
}

// signedAs returns a function that reports the key ID and session token of a request.
func signedAs(t *testing.T, s *harness.Store, o Options) func() string {
	var seen atomic.Value
	var roles atomic.Int32
	front(s, func(w http.ResponseWriter, r *http.Request) bool {
		if action := r.PostFormValue("Action"); action != "" { // a role's keys, which are due for renewal
			_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>role%d</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"+
				"<SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>",
				action, roles.Add(1), time.Now().Add(time.Minute).UTC().Format(time.RFC3339))
			return true
		}
		_, scope, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		id, _, _ := strings.Cut(scope, "/")
		seen.Store(strings.TrimSpace(id + " " + r.Header.Get("X-Amz-Security-Token") + r.Header.Get("X-Amz-Request-Payer")))
		return false
	})
	t.Setenv("AWS_ENDPOINT_URL_STS", s.URL)
	o.Endpoint = s.URL
	b := New(o).Bucket(store.Name)
	return func() string {
		if _, err := b.List(context.Background(), backend.Query{}); errors.Is(err, backend.ErrDenied) {
			return err.Error()
		}
		id, _ := seen.Load().(string)
		return id
	}
}

func TestCredentials(t *testing.T) {
	const (
		file    = "FILE" // stands for the path of a file with the case's text
		profile = "[default]\naws_access_key_id=plain\naws_secret_access_key=s\n"
		work    = profile + "[work]\r\nAWS_ACCESS_KEY_ID = work\r\naws_secret_access_key = s\r\naws_session_token = t\r\n"
	)
	for name, c := range map[string]struct {
		o    Options
		env  []string
		text string
		want []string // in successive requests
	}{
		"anonymous":          {o: Options{Anonymous: true}, env: []string{"AWS_ACCESS_KEY_ID=env", "AWS_SECRET_ACCESS_KEY=s"}, want: []string{""}},
		"requester pays":     {o: Options{AccessKeyID: "id", SecretAccessKey: "s", RequesterPays: true}, want: []string{"id requester"}},
		"environment":        {env: []string{"AWS_ACCESS_KEY_ID=env", "AWS_SECRET_ACCESS_KEY=s", "AWS_SESSION_TOKEN=t"}, want: []string{"env t"}},
		"profile":            {o: Options{Profile: "work"}, env: []string{"AWS_SHARED_CREDENTIALS_FILE=" + file}, text: work, want: []string{"work t"}},
		"key file":           {o: Options{KeyFile: file, Profile: "work"}, text: "\uFEFF" + work, want: []string{"work t"}},
		"s3fs file":          {o: Options{KeyFile: file}, text: "# keys\nid:a/b+c=\n", want: []string{"id"}},
		"s3fs file, by name": {o: Options{KeyFile: file, Profile: "b"}, text: "a:one:s\nb:two:s\n", want: []string{"two"}},
		"assumed role": {
			env: []string{"AWS_CONFIG_FILE=" + file, "AWS_PROFILE=role"}, want: []string{"role1 t", "role2 t"},
			text: profile + "[profile role]\nrole_arn=arn:aws:iam::1:role/r\nsource_profile=default\n",
		},
		"web identity": {
			env:  []string{"AWS_WEB_IDENTITY_TOKEN_FILE=" + file, "AWS_ROLE_ARN=arn:aws:iam::1:role/r"},
			text: "jwt", want: []string{"role1 t", "role2 t"},
		},
		"process": {
			env: []string{"AWS_CONFIG_FILE=" + file}, want: []string{"process"},
			text: "[default]\n" + `credential_process=echo '{"Version":1,"AccessKeyId":"process","SecretAccessKey":"s"}'`,
		},
		"none":             {want: []string{"s3://bench/: access denied: found no AWS credentials"}},
		"no key file":      {o: Options{KeyFile: "/absent"}, want: []string{"s3://bench/: access denied: cannot read the key file"}},
		"no such profile":  {o: Options{Profile: "typo"}, want: []string{"s3://bench/: access denied: cannot load the AWS settings"}},
		"half of a secret": {o: Options{AccessKeyID: "id"}, want: []string{"s3://bench/: access denied: an access key needs both"}},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "keys")
			must(t, os.WriteFile(path, []byte(c.text), 0o600))
			for _, setting := range c.env {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, strings.Replace(value, file, path, 1))
			}
			c.o.KeyFile = strings.Replace(c.o.KeyFile, file, path, 1)
			next := signedAs(t, harness.NewStore(t, backend.S3), c.o)
			for _, want := range c.want {
				if got := next(); got != want && (!strings.Contains(want, "denied") || !strings.HasPrefix(got, want)) {
					t.Errorf("got %q, want %q", got, want)
				}
			}
		})
	}
}

func TestKeysThatExpireInAnOutageAreRenewedAsSoonAsItEnds(t *testing.T) {
	var (
		down    bool
		expires = time.Now().Add(-time.Second)
	)
	c := &explainedCredentials{CredentialsCache: cached(role{func(context.Context) (aws.Credentials, error) {
		if down {
			return aws.Credentials{}, &net.OpError{Op: "dial", Err: net.ErrClosed}
		}
		return aws.Credentials{AccessKeyID: "id", SecretAccessKey: "s", CanExpire: true, Expires: expires}, nil
	}})}
	_, err := c.Retrieve(t.Context())
	must(t, err)
	down = true
	if _, err := c.Retrieve(t.Context()); !backend.Retryable(transport.Explain(t.Context(), "u", err)) {
		t.Errorf("in the outage: %v", err)
	}
	down, expires = false, time.Now().Add(time.Hour)
	if keys, err := c.Retrieve(t.Context()); err != nil || keys.Expired() {
		t.Errorf("after it, the keys expire at %v (%v)", keys.Expires, err)
	}
}

// role is cached as the keys from a token service are.
type role struct{ aws.CredentialsProviderFunc }

func (role) UsesRefreshLifecycle() bool { return true }

func TestRewrittenKeysAreUsedAtOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", path)
	for _, o := range []Options{{}, {KeyFile: path}} {
		next := signedAs(t, harness.NewStore(t, backend.S3), o)
		for _, id := range []string{"old", "renewed"} {
			must(t, os.WriteFile(path, []byte("[default]\naws_secret_access_key=s\naws_access_key_id="+id), 0o600))
			if got := next(); got != id {
				t.Errorf("with %+v: signed as %q, want %q", o, got, id)
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
