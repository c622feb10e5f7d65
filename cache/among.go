package cache

import (
	"context"
	"slices"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/scan"
)

// Survey makes sure that Peek has fresh facts about files of those names, which
// all begin with start. It takes at most one listing of that start.
func (f *Folder) Survey(ctx context.Context, start string, names []string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	horizon := f.horizon()
	if !slices.ContainsFunc(names, func(name string) bool {
		s := f.newest(name)
		return s.at < max(horizon, s.voided)
	}) {
		return nil
	}
	f.mu.Unlock()
	at := f.cache.now()
	found, err := f.entriesAmong(ctx, start, names)
	f.mu.Lock()
	if err != nil {
		return err
	}
	for _, name := range names {
		e := found[name]
		e.Name = name
		f.record(e, at)
	}
	return nil
}

func (f *Folder) entriesAmong(ctx context.Context, start string, names []string) (map[string]Entry, error) {
	f.cache.misses.Add(1)
	found := map[string]Entry{}
	add := func(e Entry) {
		if slices.Contains(names, e.Name) {
			found[e.Name], _ = merge(found[e.Name], e)
		}
	}
	for page, err := range scan.Pages(ctx, f.cache.bucket, backend.Query{Prefix: f.prefix + start, Shallow: true}) {
		if err != nil {
			return nil, err
		}
		for _, o := range page.Objects {
			add(EntryOf(f.prefix, o, f.cache.traits.ListsMetadata))
		}
		for _, prefix := range page.Prefixes {
			add(Entry{Name: prefix[len(f.prefix) : len(prefix)-1], Kind: Subfolder, Described: f.cache.traits.ListsMetadata})
		}
	}
	return found, nil
}
