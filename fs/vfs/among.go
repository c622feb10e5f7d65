package vfs

import (
	"context"
	"slices"

	"github.com/objmount/objmount/cache"
)

// FilesAmong returns those of names that are files in the folder. They all begin
// with start, so that one request is enough however large the folder is.
func (n *inode) FilesAmong(ctx context.Context, start string, names []string) ([]string, error) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	cached := n.cached()
	if err := n.fs.unlocked(func() error { return cached.Survey(ctx, start, names) }); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		s, _ := place{n, name}.see(cached)
		return s.Kind != cache.File
	}), nil
}
