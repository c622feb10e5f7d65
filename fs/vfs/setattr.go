package vfs

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/upload"
)

// amendment edits an object's attributes, or the rest of its metadata.
type amendment func(*posix.Attrs, backend.Metadata) error

// SetAttr implements node.Node.
func (n *inode) SetAttr(ctx context.Context, c node.Change) (node.Attr, error) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	if err := n.fs.checkWritable(); err != nil {
		return node.Attr{}, err
	}
	valid, err := n.refresh(ctx)
	if err == nil && c.Size != nil {
		err = n.resize(ctx, *c.Size, c.ByHandle)
	}
	if err != nil {
		return node.Attr{}, err
	}
	if c.Now && n.isUnflushed() && attrsOf(n.entry).Atime.IsZero() {
		// touch on a new file says nothing that its object's own time will not.
		n.written, n.unstamped, c.Atime, c.Mtime = time.Now(), true, nil, nil
	}
	if alters(c, n.attr(0)) {
		err = n.amend(ctx, func(a *posix.Attrs, _ backend.Metadata) error {
			apply(c, a)
			return nil
		})
	}
	if err != nil {
		return node.Attr{}, err
	}
	if n.changed = time.Now(); c.Mtime != nil {
		n.written = time.Time{}
	}
	return n.attr(valid), nil
}

// alters reports whether c is worth a request. A time always is: the one shown
// may not be the one that the next mount would show.
func alters(c node.Change, shown node.Attr) bool {
	differs := func(asked *uint32, is uint32) bool { return asked != nil && *asked != is }
	return c.Atime != nil || c.Mtime != nil || differs(c.Mode, shown.Mode&0o7777) || differs(c.UID, shown.UID) || differs(c.GID, shown.GID)
}

func apply(c node.Change, a *posix.Attrs) {
	for number, asked := range map[*posix.Number]*uint32{&a.Perm: c.Mode, &a.UID: c.UID, &a.GID: c.GID} {
		if asked != nil {
			*number = posix.Is(*asked)
		}
	}
	a.Atime, a.Mtime = *cmp.Or(c.Atime, &a.Atime), *cmp.Or(c.Mtime, &a.Mtime)
}

// rewrite returns an edit of n's metadata that first spells out what n shows by
// default, since the rewritten object gets a new time of its own.
func (n *inode) rewrite(change amendment, failure *error) func(backend.Metadata) {
	shown, written, cloud := n.attr(0), n.written, n.fs.traits.Cloud
	return func(meta backend.Metadata) {
		a := posix.Decode(maps.All(meta))
		a.Type = storedType(shown.Mode, a.Type)
		a.Perm = cmp.Or(a.Perm, posix.Is(shown.Mode&0o7777))
		a.UID, a.GID = cmp.Or(a.UID, posix.Is(shown.UID)), cmp.Or(a.GID, posix.Is(shown.GID))
		a.Mtime = cmp.Or(written, a.Mtime, shown.Mtime)
		if *failure = change(&a, meta); *failure == nil {
			a.Encode(cloud, meta)
		}
	}
}

// amend stores a change to n's metadata, or leaves it for the close that is coming.
func (n *inode) amend(ctx context.Context, change amendment) error {
	if n.folder != nil {
		return n.amendFolder(ctx, change)
	}
	return n.withFile(ctx, func(file *upload.File) error {
		var refusal error
		edit := n.rewrite(change, &refusal)
		if err := cmp.Or(n.fs.unlocked(func() error { return file.EditMeta(ctx, edit) }), refusal); err != nil {
			return err
		}
		n.unstamped = false
		return n.commitUnlessWriting(ctx, file)
	})
}

// resize is truncate(2).
func (n *inode) resize(ctx context.Context, size int64, byHandle bool) error {
	if size == n.entry.Size && size > 0 {
		return nil
	}
	return n.withFile(ctx, func(file *upload.File) error {
		if err := n.beginWrite(ctx, file); err != nil {
			return err
		}
		if err := n.fs.unlocked(func() error { return file.Truncate(size) }); err != nil {
			return err
		}
		if byHandle && n.open != nil {
			n.open.unflushed = true
		}
		return n.commitUnlessWriting(ctx, file)
	})
}

func (n *inode) commitUnlessWriting(ctx context.Context, file *upload.File) error {
	if n.isUnflushed() {
		n.open.unowned.add()
		return nil
	}
	if time.Since(n.changed) < justWritten {
		return n.commit(ctx, file, file.Retouch)
	}
	return n.commit(ctx, file, file.Commit)
}

// withFile lends n's File to change, whether or not n is open.
func (n *inode) withFile(ctx context.Context, change func(*upload.File) error) error {
	file, err := n.acquire(ctx)
	if err != nil {
		return err
	}
	defer n.fs.release(file)
	if err := change(file); err != nil {
		return err
	}
	n.follow(entryOf(file.Info()))
	return nil
}

func (n *inode) acquire(ctx context.Context) (*upload.File, error) {
	if n.open != nil && n.open.file != nil {
		n.open.file.Retain()
		return n.open.file, nil
	}
	claim, err := n.hold(ctx)
	if err != nil {
		return nil, err
	}
	defer claim.end()
	if _, err := n.confirm(ctx, recently); err != nil {
		return nil, err
	}
	return n.edit(n.entry), nil
}
