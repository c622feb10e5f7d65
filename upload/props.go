package upload

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"mime"
	"path"
	"strings"

	"github.com/objmount/objmount/backend"
)

// guessedMark ends the token of an object whose content type came from its name.
const guessedMark = "-t"

func guessType(key string) string {
	if strings.HasSuffix(key, "/") {
		return "application/x-directory"
	}
	// The name says nothing about the character set.
	kind, _, _ := strings.Cut(mime.TypeByExtension(path.Ext(key)), ";")
	return cmp.Or(kind, "application/octet-stream")
}

func typeIsGuessed(obj backend.Object) bool {
	return strings.HasSuffix(obj.Meta[backend.TokenKey], guessedMark) && obj.ContentType == guessType(obj.Key)
}

func hasToken(obj backend.Object, token string) bool {
	return strings.TrimSuffix(obj.Meta[backend.TokenKey], guessedMark) == token
}

// propsFor returns the properties of base's successor at key. base is Complete,
// or has no Version for a new file. A nil meta keeps base's.
func propsFor(base backend.Object, key string, meta backend.Metadata, token string) backend.Props {
	props := base.Props
	if meta != nil {
		props.Meta = meta
	}
	props = props.Clone()
	if base.Version == "" || typeIsGuessed(base) {
		props.ContentType = guessType(key)
		token += guessedMark
	}
	props.Meta[backend.TokenKey] = token
	return props
}

// sameMeta ignores the tokens.
func sameMeta(a, b backend.Metadata) bool {
	a, b = cloneMeta(a), cloneMeta(b)
	delete(a, backend.TokenKey)
	delete(b, backend.TokenKey)
	return maps.Equal(a, b)
}

// complete returns that version of obj with all its properties.
func (s *Store) complete(ctx context.Context, obj backend.Object) (backend.Object, error) {
	if obj.Complete || obj.Version == "" {
		return obj, nil
	}
	now, err := s.bucket.Stat(ctx, obj.Key)
	if errors.Is(err, backend.ErrNotFound) || err == nil && now.Version != obj.Version {
		return obj, s.changed(obj.Key)
	}
	return now, err
}

func (s *Store) changed(key string) error {
	return &backend.Error{Kind: backend.ErrChanged, URL: s.bucket.URL(key)}
}

// completeBase returns the file's base with all its properties.
func (f *File) completeBase(ctx context.Context) (backend.Object, error) {
	s := f.s
	s.mu.Lock()
	base := f.base
	s.mu.Unlock()
	if base.Complete {
		return base, nil
	}
	base, err := s.complete(ctx, base)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && !f.base.Complete && idOf(f.base) == idOf(base) {
		f.base = base
	}
	return base, err
}

// isFolderMarker recognises the markers of every convention that objmount writes.
func isFolderMarker(key string, meta backend.Metadata) bool {
	return strings.HasSuffix(key, "/") || strings.EqualFold(meta["hdi_isfolder"], "true")
}
