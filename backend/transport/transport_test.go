package transport

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/objmount/objmount/backend"
)

func TestADownloadIsTheRangeOrAnError(t *testing.T) {
	text := func(s string) io.ReadCloser { return io.NopCloser(strings.NewReader(s)) }
	for name, c := range map[string]struct {
		answer Answer
		want   string
		err    error
	}{
		"as asked":                 {Answer{Body: text("234"), ContentRange: "bytes 2-4/10"}, "234", nil},
		"the object ends first":    {Answer{Body: text("23"), ContentRange: "bytes 2-3/4"}, "23", nil},
		"the range was ignored":    {Answer{Body: text("0123456789"), Length: 10}, "234", nil},
		"ignored, with no length":  {Answer{Body: text("0123"), Length: -1}, "23", nil},
		"the version was ignored":  {Answer{Body: text("234"), ContentRange: "bytes 2-4/10", Version: "v2"}, "", backend.ErrChanged},
		"another range":            {Answer{Body: text("012"), ContentRange: "bytes 0-2/10"}, "", backend.ErrUnavailable},
		"less than the object has": {Answer{Body: text("2"), ContentRange: "bytes 2-2/10"}, "2", backend.ErrUnavailable},
		"cut":                      {Answer{Body: text("23"), ContentRange: "bytes 2-4/10"}, "23", backend.ErrUnavailable},
	} {
		var got []byte
		body, err := Range{Version: "v1", Off: 2, N: 3}.Open(t.Context(), c.answer)
		if err == nil {
			got, err = io.ReadAll(body)
		}
		if string(got) != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q (%v), want %q (%v)", name, got, err, c.want, c.err)
		}
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	late := http.Header{"Date": {time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)}}
	if err := Explain(t.Context(), "u", &Refusal{Status: 403, Header: late}); !errors.Is(err, backend.ErrDenied) || !strings.Contains(err.Error(), "clock") {
		t.Errorf("with a wrong clock: %v", err)
	}
	var e *backend.Error
	err := Explain(t.Context(), "u", &Refusal{Status: 429, Header: http.Header{"Retry-After": {"7"}}})
	if !errors.As(err, &e) || !errors.Is(e, backend.ErrThrottled) || e.RetryAfter != 7*time.Second {
		t.Errorf("throttled: %#v", err)
	}
}

func TestALocalFailureIsNotTheStores(t *testing.T) {
	_, err := io.ReadAll(NewPayload(backend.Data{ReaderAt: strings.NewReader("short"), Size: 9}))
	if err = Explain(t.Context(), "u", err); !errors.Is(err, io.ErrUnexpectedEOF) || backend.Retryable(err) {
		t.Errorf("got %v", err)
	}
}

func TestScrubLeavesNoSecret(t *testing.T) {
	for _, text := range []string{
		"GET https://a/b?sv=1&sig=hush&se=2", "upload_id=hush", "X-Amz-Security-Token=hush", `{"access_token": "hush"}`,
		"Authorization: Bearer hush", "AccountName=a;AccountKey=hush;", "copy?sig%3Dhush", "client_secret=hush",
	} {
		if got := Scrub(text); strings.Contains(got, "hush") {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestAnyMetadataValueSurvivesAHeader(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.OneOf(rapid.String(), rapid.Just("=?UTF-8?B?YQ==?="), rapid.Just(" padded ")).Draw(t, "value")
		sent := EncodeValue(value)
		if DecodeValue(strings.TrimSpace(sent)) != value || strings.ContainsFunc(sent, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Fatalf("sent as %q", sent)
		}
	})
}

// fetch sends a request, and reads all of the answer.
func fetch(t *testing.T, o Options, url string, body io.Reader) (status int, err error) {
	client, err := NewClient(o)
	if err != nil {
		return 0, err
	}
	defer client.CloseIdleConnections()
	answer, err := client.Post(url, "", body)
	if err == nil {
		defer answer.Body.Close()
		status = answer.StatusCode
		_, err = io.Copy(io.Discard, answer.Body)
	}
	return status, Explain(t.Context(), "u", err)
}

func TestTheReadTimeoutEndsASilentRequest(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/midway" {
			_, _ = w.Write([]byte("x"))
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	}))
	defer server.Close()
	for _, path := range []string{"/unanswered", "/midway"} {
		_, err := fetch(t, Options{ReadTimeout: 50 * time.Millisecond}, server.URL+path, nil)
		if !errors.Is(err, backend.ErrUnavailable) || !strings.Contains(err.Error(), "read timeout") {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestAnEarlyRefusalIsNotABrokenConnection(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		c, _, _ := w.(http.Hijacker).Hijack()
		_, _ = io.WriteString(c, "HTTP/1.1 412 Precondition Failed\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
		_ = c.Close()
	}))
	defer server.Close()
	// On a machine that stalls for longer than answerTime, a retry has to follow.
	missed := 0
	for range 20 {
		if status, _ := fetch(t, Options{}, server.URL, iotest.HalfReader(bytes.NewReader(make([]byte, 8<<20)))); status != 412 {
			missed++
		}
	}
	if missed > 2 {
		t.Errorf("%d of 20 refusals were missed", missed)
	}
}

func TestCertificatesAreVerifiedUnlessToldOtherwise(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	write(t, bundle, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	if _, err := fetch(t, Options{}, server.URL, nil); !errors.Is(err, backend.ErrDenied) || !strings.Contains(err.Error(), "--ca-bundle") {
		t.Errorf("by default: %v", err)
	}
	for _, o := range []Options{{CABundle: bundle}, {NoVerify: true}} {
		if _, err := fetch(t, o, server.URL, nil); err != nil {
			t.Errorf("with %+v: %v", o, err)
		}
	}
}

func write(t *testing.T, name, text string) {
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestASessionFollowsItsFile(t *testing.T) {
	name, opened := filepath.Join(t.TempDir(), "key"), 0
	s := NewSession(func() (string, error) {
		opened++
		text, err := ReadKeyFile(name)
		if err == nil && text == "" {
			err = errors.New("half written")
		}
		return text, err
	}, name)
	var setup *SetupError
	if _, err := s.Get(t.Context()); !errors.As(err, &setup) || !strings.Contains(err.Error(), "cannot read the key file") {
		t.Errorf("with no file: %v", err)
	}
	for _, step := range []struct{ text, want string }{{"\uFEFFfirst\r\n", "first"}, {"", "first"}, {"the second", "the second"}} {
		write(t, name, step.text)
		if got, err := s.Get(t.Context()); got != step.want || err != nil {
			t.Errorf("after writing %q: got %q (%v)", step.text, got, err)
		}
	}
	before := opened
	if _, err := s.Get(t.Context()); err != nil || opened != before {
		t.Errorf("an unchanged file was read again (%v)", err)
	}
}

func TestASessionThatHangsDoesNotHoldItsCaller(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	s := NewSession(func() (int, error) {
		cancel()
		<-t.Context().Done()
		return 0, nil
	})
	if _, err := s.Get(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
