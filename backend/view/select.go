// Package view selects objects, reads and writes listings of them, and shows a
// selection as a read-only bucket that is pinned to the selected versions.
package view

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/scan"
)

// Selection says which objects of a bucket are wanted.
type Selection struct {
	Prefix   string         // of the key; it need not end at a "/"
	Regex    *regexp.Regexp // matches anywhere in the whole key; nil is every key
	TopLevel bool           // only keys with no "/" after Prefix
	Limit    int            // 0 is none
}

// Matches reports whether key passes the Regex.
func (s Selection) Matches(key string) bool { return s.Regex == nil || s.Regex.MatchString(key) }

// Summary is what a selection left out.
type Summary struct {
	Folders []string // that TopLevel did not enter
	Limited bool     // it stopped at Limit, before the end of the listing
}

// Each calls visit with every selected file, in key order. Folder markers and
// objmount's temporary objects are not files.
func (s Selection) Each(ctx context.Context, b backend.Backend, visit func(backend.Object) error) (Summary, error) {
	query := backend.Query{Prefix: s.Prefix, Shallow: s.TopLevel}
	if s.Limit > 0 && s.Regex == nil && !s.TopLevel {
		const spare = 16 // for markers, and to see whether more follows
		query.Limit = min(s.Limit, b.Traits().PageSize) + spare
		if query.Limit >= b.Traits().PageSize {
			query.Limit = 0
		}
	}
	var summary Summary
	visited := 0
	full := func() bool { return s.Limit > 0 && visited == s.Limit }
	for page, err := range scan.Pages(ctx, b, query) {
		if err != nil {
			return summary, err
		}
		for _, folder := range page.Prefixes {
			if !s.hides(folder) {
				summary.Folders = append(summary.Folders, folder)
			}
		}
		for _, obj := range page.Objects {
			if IsFolder(obj) || s.hides(obj.Key) || !s.Matches(obj.Key) {
				continue
			}
			if summary.Limited = full(); summary.Limited {
				return summary, nil
			}
			visited++
			if err := visit(obj); err != nil {
				return summary, err
			}
		}
		if summary.Limited = full() && page.Next != ""; summary.Limited {
			break
		}
	}
	return summary, nil
}

// hides reports whether key is in a reserved folder that Prefix does not name.
func (s Selection) hides(key string) bool {
	const reserved = backend.ReservedFolder + "/"
	below := key[strings.LastIndexByte(s.Prefix, '/')+1:]
	return strings.HasPrefix(below, reserved) || strings.Contains(below, "/"+reserved)
}

// IsFolder reports whether obj only marks a folder, in any mounter's convention.
func IsFolder(obj backend.Object) bool {
	return strings.HasSuffix(obj.Key, "/") || obj.Size == 0 &&
		(strings.EqualFold(obj.Meta["hdi_isfolder"], "true") || strings.HasSuffix(obj.Key, "_$folder$"))
}

// Confirm returns the object at key as the store now has it. If version is not
// empty and the object has another, the error is ErrChanged.
func Confirm(ctx context.Context, b backend.Backend, key string, version backend.Version) (backend.Object, error) {
	obj, err := b.Stat(ctx, key)
	if err == nil && version != "" && obj.Version != version {
		return backend.Object{}, &backend.Error{Kind: backend.ErrChanged, URL: b.URL(key),
			Reason: fmt.Sprintf("it was listed at version %s and is now at %s; list it again", version, obj.Version)}
	}
	return obj, err
}
