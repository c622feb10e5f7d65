package gcs

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"

	"cloud.google.com/go/auth"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// signer lies under both the SDK and the direct requests. It says who asks and
// who pays, and turns an error answer into a *transport.Refusal.
type signer struct {
	next        http.RoundTripper
	credentials *auth.Credentials
	billing     string
}

func (s signer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if err := s.sign(r); err != nil {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, err
	}
	response, err := s.next.RoundTrip(r)
	// 308 is how a resumable upload asks for more.
	if err != nil || response.StatusCode < 300 || response.StatusCode == http.StatusPermanentRedirect && r.URL.Query().Has("upload_id") {
		return response, err
	}
	defer func() { _ = response.Body.Close() }()
	return nil, refusalOf(response)
}

func (s signer) sign(r *http.Request) error {
	r.Header.Set("User-Agent", transport.UserAgent)
	if s.billing != "" {
		r.URL.RawQuery = strings.TrimPrefix(r.URL.RawQuery+"&userProject="+url.QueryEscape(s.billing), "&")
	}
	if s.credentials == nil {
		return nil
	}
	token, err := s.credentials.Token(r.Context())
	if err != nil {
		return err
	}
	r.Header.Set("Authorization", "Bearer "+token.Value)
	quota, err := s.credentials.QuotaProjectID(r.Context())
	if quota != "" && s.billing == "" {
		r.Header.Set("X-Goog-User-Project", quota)
	}
	return err
}

func refusalOf(response *http.Response) *transport.Refusal {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	r := &transport.Refusal{Status: response.StatusCode, Header: response.Header, Message: string(text)} // a download's is plain text
	var answer struct {
		Error struct {
			Message string
			Errors  []struct{ Reason string }
		}
	}
	if json.Unmarshal(text, &answer) == nil {
		if r.Message = answer.Error.Message; len(answer.Error.Errors) > 0 {
			r.Code = answer.Error.Errors[0].Reason
		}
	}
	r.Meaning = meaningOf(r)
	return r
}

// statusCancelled answers a request about a resumable upload that was aborted.
const statusCancelled = 499

// meaningOf goes by the message too, since GCS gives most faults one reason.
func meaningOf(r *transport.Refusal) transport.Meaning {
	says := func(words string) bool { return strings.Contains(strings.ToLower(r.Message), words) }
	bad := r.Status == http.StatusBadRequest
	switch {
	case r.Status == http.StatusNotFound && says("specified bucket does not exist"):
		return noBucket
	case r.Status == http.StatusGone, r.Status == statusCancelled:
		return transport.Meaning{Kind: backend.ErrUploadGone}
	case r.Status == http.StatusUnauthorized && says("anonymous caller"):
		return transport.Meaning{Remedy: "the bucket is not public: give credentials"}
	case r.Status == http.StatusUnauthorized:
		return transport.Meaning{Remedy: "the token has expired or was revoked: renew the credentials"}
	case r.Status == http.StatusConflict:
		return transport.Meaning{Kind: errConflict}
	case r.Code == "rateLimitExceeded", r.Code == "userRateLimitExceeded":
		return transport.Meaning{Kind: backend.ErrThrottled}
	case r.Code == "orgPolicyConstraintFailed": // a 412 that is not about a version
		return transport.Meaning{Kind: backend.ErrDenied, Remedy: "a policy of the organisation forbids this: ask its administrator"}
	case r.Code == "retentionPolicyNotMet", r.Code == "objectUnderActiveHold":
		return transport.Meaning{Kind: backend.ErrDenied, Remedy: "the bucket's retention or a hold protects the object: write under another name"}
	case bad && says("requester pays"):
		return transport.Meaning{Kind: backend.ErrDenied, Remedy: "name the project that pays with --billing-project"}
	case bad && says("customer-supplied encryption key"):
		return transport.Meaning{Kind: backend.ErrDenied, Remedy: "objects under customer-supplied keys cannot be read through a mount"}
	case bad && says("crc32c"):
		return transport.BadChecksum
	case bad && says("invalid bucket name"):
		return noBucket
	case bad && (says("too large") || says("maximum object length")):
		return transport.Meaning{Kind: backend.ErrTooLarge}
	}
	return transport.Meaning{}
}

var noBucket = transport.Meaning{Kind: backend.ErrNoBucket, Remedy: "check the bucket's name"}

// request is one direct call of the JSON API.
type request struct {
	method string
	path   string // from the endpoint, escaped
	query  url.Values
	header http.Header
	body   io.Reader
	size   int64
}

func (r request) withJSON(v any) request {
	text, _ := json.Marshal(v) // of strings and maps of them, which cannot fail
	r.body, r.size = bytes.NewReader(text), int64(len(text))
	r.header = http.Header{"Content-Type": {"application/json"}}
	return r
}

// send returns the answer to a request about key, whose body the caller closes.
func (b *bucket) send(ctx context.Context, key string, r request) (*http.Response, error) {
	c, err := b.client(ctx, key)
	if err != nil {
		return nil, err
	}
	if r.size == 0 {
		r.body = nil
	}
	sent, err := http.NewRequestWithContext(ctx, r.method, c.root+r.path+"?"+r.query.Encode(), r.body)
	if err != nil {
		return nil, b.explain(ctx, key, err)
	}
	if sent.ContentLength = r.size; r.header != nil {
		sent.Header = r.header
	}
	response, err := c.http.Do(sent)
	return response, b.explain(ctx, key, err)
}

// decode reads a JSON answer into v, and closes it.
func (b *bucket) decode(ctx context.Context, key string, response *http.Response, v any) error {
	defer func() { _ = response.Body.Close() }()
	return b.explain(ctx, key, transport.ReadDocument(response.Body, func(text []byte) error { return json.Unmarshal(text, v) }))
}

// write sends a request that is answered with an object.
func (b *bucket) write(ctx context.Context, key string, r request) (backend.Object, error) {
	response, err := b.send(ctx, key, r)
	if err != nil {
		return backend.Object{}, err
	}
	return b.decodeObject(ctx, key, response)
}

func (b *bucket) decodeObject(ctx context.Context, key string, response *http.Response) (backend.Object, error) {
	var answer resource
	if err := b.decode(ctx, key, response, &answer); err != nil {
		return backend.Object{}, err
	}
	return b.result(ctx, key)(answer.attrs(), nil)
}

// discard reads what is left of an answer, so that its connection is used again.
func discard(response *http.Response) {
	_, _ = io.Copy(io.Discard, response.Body)
	_ = response.Body.Close()
}
