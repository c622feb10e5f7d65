// Package scan reads whole listings.
package scan

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
)

// more is the Next of every page but the last. It is no token of the store's.
const more = "more"

// Pages yields all that q selects, in key order, with no key or prefix twice.
// An error ends the listing.
func Pages(ctx context.Context, b backend.Backend, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		unsorted := b.Traits().ListsUnsorted
		outside := func(name string) bool { return name <= q.After || q.Before != "" && name >= q.Before }
		ask := q
		if unsorted {
			ask.After, ask.Before = "", ""
		}
		var out backend.Page
		seen := map[string]bool{}
		for {
			page, err := b.List(ctx, ask)
			if err != nil {
				yield(backend.Page{}, err)
				return
			}
			for _, o := range page.Objects {
				if !outside(o.Key) {
					out.Objects = append(out.Objects, o)
				}
			}
			for _, p := range page.Prefixes {
				if !outside(p) && !seen[p] {
					seen[p] = true
					out.Prefixes = append(out.Prefixes, p)
				}
			}
			if ask.Token = page.Next; ask.Token == "" {
				break
			}
			if !unsorted {
				out.Next = more
				if !yield(out, nil) {
					return
				}
				out = backend.Page{}
			}
		}
		slices.SortFunc(out.Objects, func(a, b backend.Object) int { return strings.Compare(a.Key, b.Key) })
		slices.Sort(out.Prefixes)
		yield(out, nil)
	}
}
