package vfs

import (
	"context"
	"slices"
)

// claim keeps places still across a wait. An exclusive one, held by whatever
// adds, removes or renames a name, keeps every other claim off its places and
// all below them. Claims are granted in order, and a call never holds two.
type claim struct {
	fs        *FS
	places    []place
	exclusive bool
	ended     chan struct{} // made by the first to wait
}

const (
	shared    = false
	exclusive = true
)

func (p place) isWithin(other place) bool {
	for ; p.parent != nil; p = p.parent.place {
		if p == other {
			return true
		}
	}
	return false
}

func (c *claim) excludes(p place) bool {
	return c.exclusive && slices.ContainsFunc(c.places, p.isWithin)
}

func (c *claim) obstacle() *claim {
	for _, earlier := range c.fs.claims[:slices.Index(c.fs.claims, c)] {
		if slices.ContainsFunc(c.places, earlier.excludes) || slices.ContainsFunc(earlier.places, c.excludes) {
			return earlier
		}
	}
	return nil
}

func (fs *FS) claim(ctx context.Context, exclusive bool, places ...place) (*claim, error) {
	c := &claim{fs: fs, places: places, exclusive: exclusive}
	fs.claims = append(fs.claims, c)
	for earlier := c.obstacle(); earlier != nil; earlier = c.obstacle() {
		if earlier.ended == nil {
			earlier.ended = make(chan struct{})
		}
		if err := fs.await(ctx, earlier.ended); err != nil {
			c.end()
			return nil, err
		}
	}
	return c, nil
}

func (c *claim) end() {
	c.fs.claims = slices.DeleteFunc(c.fs.claims, func(other *claim) bool { return other == c })
	if c.ended != nil {
		close(c.ended)
	}
}

func (fs *FS) await(ctx context.Context, event <-chan struct{}) error {
	return fs.unlocked(func() error {
		select {
		case <-event:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// hold claims n's place, wherever a rename under way leaves it.
func (n *inode) hold(ctx context.Context) (*claim, error) {
	for {
		at := n.place
		c, err := n.fs.claim(ctx, shared, at)
		if err != nil || n.place == at {
			return c, err
		}
		c.end()
	}
}

// isChanging reports whether a shared claim on p would have to wait.
func (p place) isChanging() bool {
	return slices.ContainsFunc(p.parent.fs.claims, func(c *claim) bool { return c.excludes(p) })
}
