package cache

import (
	"slices"
	"sort"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
)

// page is part of a listing, sorted by name, and never changed once it is built.
// A name is on the first page that reaches the last key that can bear on it.
type page struct {
	entries []Entry
	end     string // the last key listed, without the folder's prefix
	last    bool
	at      instant
}

// reaches reports whether the page ends at or after every key that can bear on name.
func (p *page) reaches(name string) bool {
	if rest, ok := strings.CutPrefix(p.end, name); ok {
		return p.last || rest >= posix.HadoopSuffix
	}
	return p.last || p.end > name
}

func (p *page) index(name string) (int, bool) {
	i := sort.Search(len(p.entries), func(i int) bool { return p.entries[i].Name >= name })
	return i, i < len(p.entries) && p.entries[i].Name == name
}

func (p *page) find(name string) Entry {
	if i, ok := p.index(name); ok {
		return p.entries[i]
	}
	return Entry{Name: name}
}

// IsName reports whether a part of a key can be a file's name.
func IsName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= unix.NAME_MAX && !strings.ContainsAny(name, "/\x00")
}

// addPage turns the store's page into the listing's next. f.mu is held.
func (f *Folder) addPage(l *listing, listed backend.Page, at instant) {
	p := page{last: listed.Next == "", at: at}
	if len(l.pages) > 0 {
		p.end = l.pages[len(l.pages)-1].end
	}
	entries := slices.Grow(l.unsettled, len(listed.Objects)+len(listed.Prefixes))
	marker := Entry{}
	for _, o := range listed.Objects {
		p.end = max(p.end, o.Key[len(f.prefix):])
		if o.Key == f.prefix {
			marker = EntryOf("", o, f.cache.traits.ListsMetadata)
		} else {
			entries = append(entries, EntryOf(f.prefix, o, f.cache.traits.ListsMetadata))
		}
	}
	for _, prefix := range listed.Prefixes {
		p.end = max(p.end, prefix[len(f.prefix):])
		entries = append(entries, Entry{
			Name: prefix[len(f.prefix) : len(prefix)-1], Kind: Subfolder, Described: f.cache.traits.ListsMetadata,
		})
	}
	byName := func(a, b Entry) int { return strings.Compare(a.Name, b.Name) }
	if !slices.IsSortedFunc(entries, byName) {
		slices.SortFunc(entries, byName)
	}

	l.unsettled, p.entries = nil, entries[:0]
	reserved := false
	for i := 0; i < len(entries); {
		e := entries[i]
		for i++; i < len(entries) && entries[i].Name == e.Name; i++ {
			var hidden bool
			if e, hidden = merge(e, entries[i]); hidden {
				f.reportHidden(e.Name, "a folder has the same name")
			}
		}
		switch {
		case !p.reaches(e.Name):
			l.unsettled = append(l.unsettled, e)
		case e.Name == backend.ReservedFolder && f.prefix == f.cache.Prefix:
			reserved = true
		case !IsName(e.Name):
			l.hides = true
			f.reportHidden(e.Name, "this part of its key cannot be a file name")
		default:
			f.number(&e, f.newest(e.Name).Entry)
			p.entries = append(p.entries, e)
			if e.Kind == Subfolder {
				l.subfolders = append(l.subfolders, e.Name)
			}
		}
	}
	// The marker of a bucket's root is in the reserved folder, so a listing can only rule it out.
	if len(l.pages) == 0 && l.after == "" && (f.markerKey() == f.prefix || p.last && !reserved) && (p.last || p.end != "" || marker.Kind != Missing) {
		f.noteMarker(marker, at)
	}
	l.pages, l.entries = append(l.pages, p), l.entries+len(p.entries)
}

func (f *Folder) reportHidden(name, reason string) {
	f.cache.Log.Warn("an object is not shown: "+reason, zap.String("url", f.cache.bucket.URL(f.prefix+name)))
}
