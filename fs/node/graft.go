package node

import (
	"context"
	"syscall"
)

// Graft returns root with tree inside it as name. The name can be entered but
// is not listed, so that tools which walk root never touch the tree.
func Graft(root Node, name string, tree Node) Node { return &graft{root, name, tree} }

type graft struct {
	Node
	name string
	tree Node
}

func (g *graft) Unwrap() Node { return g.Node }

func (g *graft) Attach(k Kernel) {
	g.Node.Attach(k)
	g.tree.Attach(k)
}

func (g *graft) Lookup(ctx context.Context, name string) (Node, Attr, error) {
	if name != g.name {
		return g.Node.Lookup(ctx, name)
	}
	attr, err := g.tree.Attr(ctx)
	return g.tree, attr, err
}

// OpenDir leaves out a stored entry of the same name, which would lead a walk into the tree.
func (g *graft) OpenDir(ctx context.Context) (DirReader, error) {
	reader, err := g.Node.OpenDir(ctx)
	if err != nil {
		return nil, err
	}
	return &without{reader, g.name}, nil
}

func (g *graft) Rmdir(ctx context.Context, name string) error {
	if name == g.name {
		return syscall.EBUSY
	}
	return g.Node.Rmdir(ctx, name)
}

func (g *graft) Rename(ctx context.Context, name string, to Node, newName string, noReplace bool) error {
	if name == g.name || newName == g.name && to.Link() == g.Link() {
		return syscall.EBUSY
	}
	return g.Node.Rename(ctx, name, to, newName, noReplace)
}

type without struct {
	DirReader
	name string
}

func (w *without) Next(ctx context.Context) (DirEntry, error) {
	entry, err := w.DirReader.Next(ctx)
	if err == nil && entry.Name == w.name {
		return w.DirReader.Next(ctx)
	}
	return entry, err
}
