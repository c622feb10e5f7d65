package gcs

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// In a bucket with a hierarchical namespace a folder is a resource of its own,
// which outlasts its objects. An empty one is shown as a marker object of
// folderVersion, so that it is found, renamed and removed like any other.
const folderVersion backend.Version = "folder"

// askLayout learns whether the namespace is hierarchical. A store that does not
// know the question, or will not say, is flat.
func (b *bucket) askLayout(ctx context.Context, prefix string) error {
	var layout struct{ HierarchicalNamespace struct{ Enabled bool } }
	// The prefix lets credentials ask that may list only there.
	response, err := b.send(ctx, prefix, request{method: http.MethodGet, path: b.path() + "/storageLayout", query: url.Values{"prefix": {prefix}}})
	if err == nil {
		err = b.decode(ctx, prefix, response, &layout)
	}
	if backend.Retryable(err) || ctx.Err() != nil {
		return err
	}
	b.layout.Store(&layout.HierarchicalNamespace.Enabled)
	return nil
}

func (b *bucket) hierarchical() bool { return transport.Value(b.layout.Load()) }

func (b *bucket) mayBeFolder(key string) bool { return strings.HasSuffix(key, "/") && b.hierarchical() }

func (b *bucket) folderRequest(method, key string) request {
	return request{method: method, path: b.path() + "/folders/" + transport.Escape(key)}
}

func (b *bucket) statFolder(ctx context.Context, key string) (backend.Object, error) {
	var folder struct{ UpdateTime time.Time }
	response, err := b.send(ctx, key, b.folderRequest(http.MethodGet, key))
	if err == nil {
		err = b.decode(ctx, key, response, &folder)
	}
	if err != nil {
		return backend.Object{}, transport.Recast(err, backend.ErrDenied, backend.ErrNotFound)
	}
	return backend.Object{Key: key, Version: folderVersion, Modified: folder.UpdateTime, Complete: true}, nil
}

// errConflict is a 409: a write that overlapped another, or a folder in use.
var errConflict = transport.Subkind(backend.ErrUnavailable, "in conflict with another request")

// deleteFolder leaves a folder that is not empty, as deleting a marker does.
func (b *bucket) deleteFolder(ctx context.Context, key string) error {
	response, err := b.send(ctx, key, b.folderRequest(http.MethodDelete, key))
	if err == nil {
		discard(response)
	} else if errors.Is(err, errConflict) {
		return nil
	}
	return transport.Gone(err)
}
