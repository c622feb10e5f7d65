package transport

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

// maxDocument is several times the largest page that a store can send.
const maxDocument = 256 << 20

var documents = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// ReadDocument reads an answer to its end and lends it to decode.
func ReadDocument(body io.Reader, decode func(document []byte) error) error {
	buffer := documents.Get().(*bytes.Buffer)
	defer documents.Put(buffer)
	buffer.Reset()
	if _, err := buffer.ReadFrom(io.LimitReader(body, maxDocument)); err != nil {
		return err
	}
	if err := decode(buffer.Bytes()); err != nil {
		return fmt.Errorf("the answer cannot be read (%w); check that the endpoint is the store's API, and that no proxy answers for it", err)
	}
	return nil
}

type divertKey struct{}

// Divert has decode read the XML of a successful answer in the SDK's stead,
// which sees an empty document. The SDKs take ten times as long over a listing.
func Divert(ctx context.Context, decode func(document []byte) error) context.Context {
	return context.WithValue(ctx, divertKey{}, decode)
}

type diverter struct{ next http.RoundTripper }

func (d diverter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(r)
	decode, wanted := r.Context().Value(divertKey{}).(func([]byte) error)
	// An SDK may fetch a token under the listing's context, but never with a prefix.
	if err != nil || !wanted || response.StatusCode != http.StatusOK || !r.URL.Query().Has("prefix") {
		return response, err
	}
	body := response.Body
	defer func() { _ = body.Close() }()
	if err := ReadDocument(body, decode); err != nil {
		return nil, err
	}
	const empty = "<Diverted></Diverted>"
	response.Body, response.ContentLength = io.NopCloser(strings.NewReader(empty)), int64(len(empty))
	return response, nil
}
