package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
)

// Refusal is an error answer from a store.
type Refusal struct {
	Status        int
	Code, Message string
	Header        http.Header
	// Meaning is what the provider knows of Code. Without it the status decides.
	Meaning
}

// Meaning is the kind of a store's error code, and what to do about it.
type Meaning struct {
	Kind   error
	Remedy string
}

func (r *Refusal) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", r.Status, r.Code))
	if message := strings.TrimRight(r.Message, ". "); message != "" && message != r.Code {
		text += ": " + message
	}
	return text
}

func (r *Refusal) kind() error {
	switch status := r.Status; {
	case r.Kind != nil:
		return r.Kind
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusProxyAuthRequired:
		return backend.ErrDenied
	case status == http.StatusNotFound:
		return backend.ErrNotFound
	case status == http.StatusPreconditionFailed, status == http.StatusNotModified:
		return backend.ErrChanged
	case status == http.StatusRequestEntityTooLarge:
		return backend.ErrTooLarge
	case status == http.StatusRequestedRangeNotSatisfiable:
		return errPastEnd
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable:
		return backend.ErrThrottled
	case status == http.StatusNotImplemented, status == http.StatusMethodNotAllowed:
		return backend.ErrUnsupported
	case status == http.StatusRequestTimeout, status >= 500, status < 300:
		return backend.ErrUnavailable
	}
	return backend.ErrInvalid
}

// tolerableSkew is the least difference of clocks that any store refuses.
const tolerableSkew = 5 * time.Minute

func (r *Refusal) explain(url string) *backend.Error {
	e := &backend.Error{Kind: r.kind(), URL: url, Reason: r.Error()}
	remedy := r.Remedy
	storeTime, err := http.ParseTime(r.Header.Get("Date"))
	if err != nil {
		storeTime = time.Now()
	}
	if errors.Is(e.Kind, backend.ErrDenied) {
		remedy = cmp.Or(remedy, "check which credentials are in use, and that they have the permissions in docs/credentials.md")
		if skew := time.Since(storeTime).Abs(); skew > tolerableSkew {
			remedy = fmt.Sprintf("this machine's clock is %v off the store's: set it right", skew.Round(time.Second))
		}
	}
	if remedy != "" {
		e.Reason += "; " + remedy
	}
	e.Reason = Scrub(e.Reason)

	wait := r.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(wait, 10, 31); err == nil {
		e.RetryAfter = time.Duration(seconds) * time.Second
	} else if until, err := http.ParseTime(wait); err == nil {
		e.RetryAfter = max(until.Sub(storeTime), 0)
	}
	return e
}

// SetupError is a failure to get as far as a request: a missing credential, say.
type SetupError struct {
	Err error
	// Passing says that a token service could not be reached, and may be later.
	Passing bool
}

func (e *SetupError) Error() string { return e.Err.Error() }
func (e *SetupError) Unwrap() error { return e.Err }

// Unreachable reports whether err is a failure of the network.
func Unreachable(err error) bool {
	var (
		operation *net.OpError
		request   *url.Error
	)
	return errors.As(err, &operation) || errors.As(err, &request) || errors.Is(err, context.DeadlineExceeded)
}

// Explain turns the failure of a request about the object at location into a
// backend.Error. The end of ctx, and a failure to read the caller's own Data,
// are not the store's doing and get no kind.
func Explain(ctx context.Context, location string, err error) error {
	var (
		explained   *backend.Error
		refusal     *Refusal
		local       *dataError
		setup       *SetupError
		certificate *tls.CertificateVerificationError
		request     *url.Error
		lookup      *net.DNSError
	)
	fail := func(kind error, reason string) error {
		return &backend.Error{Kind: kind, URL: location, Reason: Scrub(reason)}
	}
	switch {
	case err == nil:
		return nil
	case errors.As(err, &explained):
		return explained
	case errors.As(err, &refusal):
		return refusal.explain(location)
	case ctx.Err() != nil:
		return fmt.Errorf("%s: %w", location, ctx.Err())
	case errors.As(err, &local):
		return fmt.Errorf("%s: %w", location, local)
	case errors.As(err, &certificate):
		return fail(backend.ErrDenied, certificate.Error()+"; check the endpoint and this machine's clock, or name the authority with --ca-bundle")
	case errors.As(err, &setup) && setup.Passing:
		return fail(backend.ErrUnavailable, setup.Error())
	case errors.As(err, &setup):
		return fail(backend.ErrDenied, setup.Error())
	case errors.Is(err, http.ErrSchemeMismatch):
		return fail(backend.ErrInvalid, "the endpoint does not speak TLS; begin it with http://")
	case errors.As(err, &lookup) && lookup.IsNotFound:
		return fail(backend.ErrUnavailable, lookup.Error()+"; check the endpoint, the region and the network")
	case errors.As(err, &request):
		err = request.Err // without the URL, which may be a credential
	}
	return fail(backend.ErrUnavailable, err.Error())
}

// Subkind returns a kind that matches kind, and that a provider can tell apart.
func Subkind(kind error, text string) error { return &subkind{kind, text} }

type subkind struct {
	kind error
	text string
}

func (k *subkind) Error() string { return k.text }
func (k *subkind) Unwrap() error { return k.kind }

// Recast gives err the kind to if it has the kind from.
func Recast(err, from, to error) error {
	var e *backend.Error
	if !errors.As(err, &e) || !errors.Is(e.Kind, from) {
		return err
	}
	recast := *e
	recast.Kind = to
	return &recast
}

// Pinned is for a request that named a version: a missing object has changed.
func Pinned(err error) error { return Recast(err, backend.ErrNotFound, backend.ErrChanged) }

// Deleted is the result of a delete that met err. A key that is gone is a
// success, though some stores call that a failed condition.
func Deleted(ctx context.Context, b backend.Backend, key string, err error) error {
	if errors.Is(err, backend.ErrChanged) {
		if _, missing := b.Stat(ctx, key); missing != nil {
			err = missing
		}
	}
	return Gone(err)
}

// Gone returns nil for a missing object, and any other err as it is.
func Gone(err error) error {
	if errors.Is(err, backend.ErrNotFound) {
		return nil
	}
	return err
}

const maxReason = 700

var secrets = regexp.MustCompile(`(?i)(\b(?:sig|signature|upload_id|uploadid|[\w-]*token|[\w-]*secret|assertion|accountkey)"?(?:=|%3D|":\s*")|\bbearer )[^\s&;"'<]+`)

// Scrub makes text from an SDK or a store fit for a log: one line, of bounded
// length, with no credential in it.
func Scrub(text string) string {
	text = secrets.ReplaceAllString(strings.Join(strings.Fields(text), " "), "${1}REDACTED")
	if len(text) > maxReason { // keep both ends: the remedy comes last
		text = strings.ToValidUTF8(text[:maxReason/2]+" ... "+text[len(text)-maxReason/2:], "")
	}
	return text
}

// ParseEndpoint checks the URL of a store. One with no scheme is https.
func ParseEndpoint(endpoint string) (*url.URL, error) {
	if endpoint = strings.TrimSpace(endpoint); !strings.Contains(endpoint, "://") {
		endpoint = "https://" + endpoint
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the endpoint must be a URL such as https://host:port, with no user or password in it")
	}
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), ""
	return u, nil
}
