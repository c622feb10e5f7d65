package gcs

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/crc32c"
	"github.com/objmount/objmount/backend/transport"
)

// quantum divides every chunk of a session but the one that publishes the object.
const quantum = 256 << 10

// session is a resumable upload. Since sending the last bytes publishes the
// object, a part's Tag holds back those that do not fill a quantum.
type session struct {
	*bucket
	key string
	id  uploadID
}

func (b *bucket) beginSession(ctx context.Context, w backend.Write) (uploadID, error) {
	response, err := b.send(ctx, w.Key, b.insert("resumable", w).withJSON(resourceOf(w.Key, w.Props)))
	if err != nil {
		return uploadID{}, transport.Recast(err, backend.ErrNotFound, backend.ErrNoBucket)
	}
	discard(response)
	location, err := response.Location()
	if err != nil {
		return uploadID{}, b.explain(ctx, w.Key, errors.New("the answer names no upload session"))
	}
	// Only the query is kept, so that the token goes to no host but the endpoint.
	query := location.Query()
	query.Del("userProject")
	return uploadID{Session: query.Encode(), Replaces: w.Replaces}, nil
}

func (s session) request(ctx context.Context, r request) (*http.Response, error) {
	r.path = "/upload" + s.objectsPath()
	r.query, _ = url.ParseQuery(s.id.Session) // which beginSession encoded
	response, err := s.send(ctx, s.key, r)
	return response, transport.Recast(err, backend.ErrNotFound, backend.ErrUploadGone)
}

// chunk sends n bytes from off. A total of "*" leaves the session open.
func (s session) chunk(body io.Reader, off, n int64, total string) request {
	span := "*"
	if n > 0 {
		span = fmt.Sprintf("%d-%d", off, off+n-1)
	}
	return request{method: http.MethodPut, body: body, size: n, header: http.Header{"Content-Range": {"bytes " + span + "/" + total}}}
}

// persisted reads from an answer how many bytes the session has, and closes it.
// A finished session has them all.
func persisted(response *http.Response) (n int64) {
	discard(response)
	if response.StatusCode != http.StatusPermanentRedirect {
		return maxSize
	}
	if _, err := fmt.Sscanf(response.Header.Get("Range"), "bytes=0-%d", &n); err != nil {
		return 0
	}
	return n + 1
}

func (s session) putPart(ctx context.Context, number int, off int64, data backend.Data) (backend.Part, error) {
	whole := data.Size / quantum * quantum
	tag := append(crcBytes(data.CRC32C), make([]byte, data.Size-whole)...)
	if _, err := io.ReadFull(io.NewSectionReader(data.ReaderAt, whole, data.Size-whole), tag[4:]); err != nil {
		return backend.Part{}, fmt.Errorf("%s: read the bytes to upload: %w", s.URL(s.key), err)
	}
	for sent := int64(0); sent < whole; { // a chunk may persist only in part
		payload := transport.NewPayload(backend.Data{ReaderAt: io.NewSectionReader(data.ReaderAt, sent, whole-sent), Size: whole - sent})
		response, err := s.request(ctx, s.chunk(payload, off+sent, whole-sent, "*"))
		payload.Release()
		if err != nil {
			return backend.Part{}, err
		}
		kept := (persisted(response) - off) / quantum * quantum
		if kept <= sent {
			return backend.Part{}, s.explain(ctx, s.key, errors.New("the store kept none of a chunk"))
		}
		sent = kept
	}
	return backend.Part{Number: number, Size: data.Size, Tag: base64.StdEncoding.EncodeToString(tag)}, nil
}

func (s session) copyPart(context.Context, int, backend.Object) (backend.Part, error) {
	return backend.Part{}, &backend.Error{Kind: backend.ErrUnsupported, URL: s.URL(s.key), Reason: "a resumable session takes no copies"}
}

func (s session) storedParts(ctx context.Context, parts []backend.Part) ([]backend.Part, error) {
	response, err := s.request(ctx, s.chunk(nil, 0, 0, "*"))
	if err != nil {
		return nil, err
	}
	left := persisted(response)
	slices.SortFunc(parts, func(a, b backend.Part) int { return a.Number - b.Number })
	for i, p := range parts {
		if left -= p.Size / quantum * quantum; left < 0 || p.Number != i+1 {
			return parts[:i], nil
		}
	}
	return parts, nil
}

func (s session) complete(ctx context.Context, w backend.Write, parts []backend.Part) (backend.Object, error) {
	if w.Replaces != s.id.Replaces {
		return backend.Object{}, s.otherCondition(ctx, w.Replaces)
	}
	var (
		size int64
		sum  uint32
		tail []byte
	)
	for _, p := range parts {
		tag, err := base64.StdEncoding.DecodeString(p.Tag)
		if err != nil || len(tag) < 4 || len(tail) > 0 {
			return backend.Object{}, &backend.Error{Kind: backend.ErrInvalid, URL: s.URL(s.key), Reason: "the parts do not fit a resumable session"}
		}
		size, sum, tail = size+p.Size, crc32c.Join(sum, binary.BigEndian.Uint32(tag), p.Size), tag[4:]
	}
	r := s.chunk(bytes.NewReader(tail), size-int64(len(tail)), int64(len(tail)), fmt.Sprint(size))
	r.header.Set("X-Goog-Hash", "crc32c="+transport.CRCText(sum))
	response, err := s.request(ctx, r)
	if err != nil {
		return backend.Object{}, err
	}
	if response.StatusCode == http.StatusPermanentRedirect {
		kind := backend.ErrUnavailable // the tail persisted in part
		if persisted(response) < size-int64(len(tail)) {
			kind = backend.ErrUploadGone
		}
		return backend.Object{}, &backend.Error{Kind: kind, URL: s.URL(s.key), Reason: "the session lacks some of the bytes"}
	}
	return s.decodeObject(ctx, s.key, response)
}

// otherCondition is the failure to complete under a condition that the session,
// which takes one only at its start, does not have.
func (s session) otherCondition(ctx context.Context, replaces backend.Version) error {
	current, err := s.Stat(ctx, s.key)
	switch {
	case transport.Gone(err) != nil:
		return err
	case replaces != backend.AnyVersion && replaces != current.Version:
		return &backend.Error{Kind: backend.ErrChanged, URL: s.URL(s.key)}
	}
	return &backend.Error{Kind: backend.ErrUploadGone, URL: s.URL(s.key), Reason: "its session was opened to replace another version"}
}

func (s session) abort(ctx context.Context) error {
	response, err := s.request(ctx, request{method: http.MethodDelete})
	if err == nil {
		discard(response)
	}
	// A session that failed its condition repeats that answer, and holds nothing.
	return transport.Recast(err, backend.ErrChanged, backend.ErrUploadGone)
}
