package gcs

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"cloud.google.com/go/storage"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

const maxSize = 5 << 40

type bucket struct {
	account *account
	name    string

	cannotMove atomic.Bool
	layout     atomic.Pointer[bool] // whether the namespace is hierarchical, once known
	composes   atomic.Pointer[bool] // whether temporary objects suit the bucket, once known
}

func (b *bucket) Traits() backend.Traits {
	return backend.Traits{
		Cloud:         backend.GCS,
		ListsMetadata: true,
		PageSize:      pageSize,
		MaxMetadata:   8 << 10,
		MaxSize:       maxSize,
		MaxCopySize:   maxSize,
		MinPartSize:   1,
		MaxPartSize:   maxSize,
		MaxParts:      10000,
	}
}

func (b *bucket) URL(key string) string { return "gs://" + b.name + "/" + key }

func (b *bucket) explain(ctx context.Context, key string, err error) error {
	if err == nil {
		return nil
	}
	return transport.Explain(ctx, b.URL(key), err)
}

// client refuses a key that JSON would silently turn into another.
func (b *bucket) client(ctx context.Context, key string) (*client, error) {
	if !utf8.ValidString(key) {
		return nil, &backend.Error{Kind: backend.ErrInvalid, URL: b.URL(key), Reason: "a name must be valid UTF-8"}
	}
	c, err := b.account.session.Get(ctx)
	return c, b.explain(ctx, key, err)
}

func (b *bucket) handle(ctx context.Context, key string) (*storage.BucketHandle, error) {
	c, err := b.client(ctx, key)
	if err != nil {
		return nil, err
	}
	return c.sdk.Bucket(b.name), nil
}

// result converts what the SDK returns for a request about key.
func (b *bucket) result(ctx context.Context, key string) func(*storage.ObjectAttrs, error) (backend.Object, error) {
	return func(a *storage.ObjectAttrs, err error) (backend.Object, error) {
		if err == nil && (a == nil || a.Generation == 0) {
			err = errors.New("the answer describes no object")
		}
		if err != nil {
			return backend.Object{}, b.explain(ctx, key, err)
		}
		return objectOf(a), nil
	}
}

func (b *bucket) path() string                 { return apiPath + "/b/" + transport.Escape(b.name) }
func (b *bucket) objectsPath() string          { return b.path() + "/o" }
func (b *bucket) objectPath(key string) string { return b.objectsPath() + "/" + transport.Escape(key) }

// conditions is for the SDK, and is nil where any version will do.
func conditions(replaces backend.Version) *storage.Conditions {
	switch replaces {
	case backend.AnyVersion:
		return nil
	case "", folderVersion:
		return &storage.Conditions{DoesNotExist: true}
	}
	return &storage.Conditions{GenerationMatch: generation(replaces)}
}

func target(h *storage.BucketHandle, key string, replaces backend.Version) *storage.ObjectHandle {
	if c := conditions(replaces); c != nil {
		return h.Object(key).If(*c)
	}
	return h.Object(key)
}

// conditional is the query of a direct request.
func conditional(replaces backend.Version) url.Values {
	query := url.Values{}
	if c := conditions(replaces); c != nil {
		query.Set("ifGenerationMatch", string(version(c.GenerationMatch)))
	}
	return query
}

func anyIfEmpty(v backend.Version) backend.Version {
	if v == "" {
		return backend.AnyVersion
	}
	return v
}

func (b *bucket) Stat(ctx context.Context, key string) (backend.Object, error) {
	h, err := b.handle(ctx, key)
	if err != nil {
		return backend.Object{}, err
	}
	o, err := b.result(ctx, key)(h.Object(key).Attrs(ctx))
	if errors.Is(err, backend.ErrNotFound) && b.mayBeFolder(key) {
		return b.statFolder(ctx, key)
	}
	return o, err
}

func (b *bucket) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	r := transport.Range{URL: b.URL(key), Version: v, Off: off, N: n}
	query := conditional(anyIfEmpty(v))
	query.Set("alt", "media")
	response, err := b.send(ctx, key, request{
		method: http.MethodGet, path: b.objectPath(key), query: query,
		// To a client that does not take gzip, GCS sends a gzipped object inflated and whole.
		header: http.Header{"Range": {r.Header()}, "Accept-Encoding": {"gzip"}},
	})
	if err != nil {
		return r.Failed(err)
	}
	return r.Open(ctx, transport.Answer{
		Body:         response.Body,
		Version:      backend.Version(response.Header.Get("X-Goog-Generation")),
		ContentRange: response.Header.Get("Content-Range"),
		Length:       response.ContentLength,
	})
}

// insert begins the request for an upload of any type.
func (b *bucket) insert(uploadType string, w backend.Write) request {
	query := conditional(w.Replaces)
	query.Set("uploadType", uploadType)
	query.Set("name", w.Key)
	if key := w.Props.Native[nativeKMSKey]; key != "" {
		query.Set("kmsKeyName", key)
	}
	return request{method: http.MethodPost, path: "/upload" + b.objectsPath(), query: query}
}

func (b *bucket) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	described := resourceOf(w.Key, w.Props)
	described.CRC32C = crcBytes(data.CRC32C)
	if described.ContentType == "" {
		described.ContentType = octetStream
	}
	text, err := json.Marshal(described)
	if err != nil {
		return backend.Object{}, err
	}
	boundary := rand.Text()
	head := fmt.Sprintf("--%[1]s\r\nContent-Type: application/json\r\n\r\n%[2]s\r\n--%[1]s\r\nContent-Type: %[3]s\r\n\r\n",
		boundary, text, strings.NewReplacer("\r", " ", "\n", " ").Replace(described.ContentType))
	tail := "\r\n--" + boundary + "--\r\n"
	payload := transport.NewPayload(data)
	defer payload.Release()

	r := b.insert("multipart", w)
	r.header = http.Header{"Content-Type": {"multipart/related; boundary=" + boundary}}
	r.body = io.MultiReader(strings.NewReader(head), payload, strings.NewReader(tail))
	r.size = int64(len(head)+len(tail)) + data.Size
	o, err := b.write(ctx, w.Key, r)
	return o, transport.Recast(err, backend.ErrNotFound, backend.ErrNoBucket)
}

const octetStream = "application/octet-stream"

func (b *bucket) Copy(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	src, props, err := transport.CopyProps(ctx, b, src, w)
	if err != nil {
		return backend.Object{}, err
	}
	if src.Version == folderVersion {
		return b.Put(ctx, backend.Write{Key: w.Key, Replaces: w.Replaces, Props: props}, backend.Data{})
	}
	h, err := b.handle(ctx, w.Key)
	if err != nil {
		return backend.Object{}, err
	}
	copier := target(h, w.Key, w.Replaces).CopierFrom(target(h, src.Key, anyIfEmpty(src.Version)))
	copier.ObjectAttrs = *resourceOf("", props).attrs()
	if copier.ContentType == "" { // with nothing given, GCS would copy the source's properties
		copier.ContentType = octetStream
	}
	copier.DestinationKMSKeyName = props.Native[nativeKMSKey]
	o, err := b.result(ctx, w.Key)(copier.Run(transport.Patient(ctx, src.Size)))
	// A rewrite that GCS has forgotten midway begins again.
	return o, transport.Pinned(transport.Recast(err, backend.ErrUploadGone, backend.ErrUnavailable))
}

func (b *bucket) Move(ctx context.Context, src backend.Object, key string, replaces backend.Version) (backend.Object, error) {
	unsupported := &backend.Error{Kind: backend.ErrUnsupported, URL: b.URL(src.Key), Reason: "this bucket has no move"}
	if b.cannotMove.Load() || b.mayBeFolder(src.Key) { // a move would leave the folder behind
		return backend.Object{}, unsupported
	}
	h, err := b.handle(ctx, key)
	if err != nil {
		return backend.Object{}, err
	}
	moved, err := b.result(ctx, key)(target(h, src.Key, anyIfEmpty(src.Version)).
		Move(ctx, storage.MoveObjectDestination{Object: key, Conditions: conditions(replaces)}))
	switch {
	case errors.Is(err, backend.ErrNotFound): // of the source, or of the method itself
		current, statErr := b.Stat(ctx, src.Key)
		if statErr != nil {
			return backend.Object{}, transport.Pinned(statErr)
		} else if current.Version != src.Version {
			return backend.Object{}, transport.Pinned(err)
		}
	case errors.Is(err, backend.ErrInvalid): // perhaps of this name alone, which a copy will tell
		return backend.Object{}, transport.Recast(err, backend.ErrInvalid, backend.ErrUnsupported)
	case !errors.Is(err, backend.ErrUnsupported):
		return moved, err
	}
	b.cannotMove.Store(true)
	return backend.Object{}, unsupported
}

// Update goes direct because the SDK cannot remove one name from the metadata. It
// sends only what differs: the generation does not show a rival's change to the rest.
func (b *bucket) Update(ctx context.Context, old backend.Object, meta backend.Metadata) (backend.Object, error) {
	if old.Version == folderVersion {
		return b.Put(ctx, backend.Write{Key: old.Key, Props: backend.Props{Meta: meta}}, backend.Data{})
	}
	changes := make(map[string]*string, len(meta))
	for name := range old.Meta {
		if _, kept := meta[name]; !kept {
			changes[name] = nil
		}
	}
	for name, value := range meta {
		if was, had := old.Meta[name]; !had || was != value {
			changes[name] = &value
		}
	}
	r := request{method: http.MethodPatch, path: b.objectPath(old.Key), query: conditional(old.Version)}
	o, err := b.write(ctx, old.Key, r.withJSON(map[string]any{"metadata": changes}))
	return o, transport.Pinned(err)
}

func (b *bucket) Delete(ctx context.Context, key string, v backend.Version) error {
	h, err := b.handle(ctx, key)
	if err != nil {
		return err
	}
	if v != folderVersion {
		err = transport.Deleted(ctx, b, key, b.explain(ctx, key, target(h, key, anyIfEmpty(v)).Delete(ctx)))
	}
	if err == nil && b.mayBeFolder(key) {
		return b.deleteFolder(ctx, key)
	}
	return err
}
