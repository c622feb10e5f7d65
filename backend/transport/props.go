package transport

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"mime"
	"net/url"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
)

// Value returns what p points to, or the zero value.
func Value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// Optional returns nil for the zero value, which an SDK then leaves out.
func Optional[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

// Version is an ETag without the quotes that only some answers put round it.
func Version(etag string) backend.Version {
	return backend.Version(strings.Trim(strings.TrimPrefix(etag, "W/"), `"`))
}

// Conditions returns If-Match and If-None-Match for a Write.Replaces.
func Conditions(replaces backend.Version) (match, noneMatch *string) {
	if replaces == "" {
		return nil, new("*")
	}
	return Match(replaces), nil
}

// Match returns If-Match for a version, or nil if any will do.
func Match(v backend.Version) *string {
	if v == "" || v == backend.AnyVersion {
		return nil
	}
	return new(`"` + string(v) + `"`)
}

// Escape makes any text one element of a URL. It leaves no "+", since stores
// differ on whether that is a space.
func Escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

// CRCText spells a CRC32C as S3 and GCS do.
func CRCText(sum uint32) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, sum))
}

// EncodeValue makes a metadata value fit a header, as an RFC 2047 word if need be.
func EncodeValue(v string) string {
	unsafe := func(r rune) bool { return r < ' ' || r > '~' }
	if !strings.ContainsFunc(v, unsafe) && strings.TrimSpace(v) == v && DecodeValue(v) == v {
		return v
	}
	return "=?UTF-8?B?" + base64.StdEncoding.EncodeToString([]byte(v)) + "?="
}

// DecodeValue undoes EncodeValue, and S3's own encoding of what is not ASCII.
func DecodeValue(v string) string {
	if strings.HasPrefix(v, "=?") {
		if decoded, err := new(mime.WordDecoder).DecodeHeader(v); err == nil {
			return decoded
		}
	}
	return v
}

// CopyProps returns the properties that a Copy of src gives its result. No
// store's own copy keeps them all (storage class, encryption key and tags are
// variously lost), and no listing names them all, so this may take a Stat.
func CopyProps(ctx context.Context, b backend.Backend, src backend.Object, w backend.Write) (backend.Object, backend.Props, error) {
	if !w.KeepProps {
		return src, w.Props, nil
	}
	if src.Complete {
		return src, src.Props, nil
	}
	current, err := b.Stat(ctx, src.Key)
	if err == nil && current.Version != src.Version {
		err = &backend.Error{Kind: backend.ErrChanged, URL: b.URL(src.Key)}
	}
	return current, current.Props, Pinned(err)
}

// SortPage puts a page in byte order, which a few stores do not keep to.
func SortPage(page backend.Page) {
	for i := 1; i < len(page.Objects); i++ { // not IsSortedFunc, which copies each object twice
		if page.Objects[i].Key < page.Objects[i-1].Key {
			slices.SortFunc(page.Objects, func(a, b backend.Object) int { return strings.Compare(a.Key, b.Key) })
			break
		}
	}
	slices.Sort(page.Prefixes)
}
