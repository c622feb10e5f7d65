package vfs_test

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/fs/vfs"
	"github.com/objmount/objmount/prefetch"
	"github.com/objmount/objmount/upload"
)

var background = context.Background()

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// client plays the kernel: it walks paths, holds the nodes that it is given, and
// retries once on ESTALE.
type client struct {
	*vfs.FS
	t       tester
	bucket  *mem.Bucket
	options vfs.Options
	state   string

	mu   sync.Mutex
	held map[node.Node]uint64
}

func eachCloud(t *testing.T, test func(*testing.T, *mem.Bucket)) {
	for _, traits := range mem.Clouds() {
		t.Run(string(traits.Cloud), func(t *testing.T) { test(t, mem.New(traits)) })
	}
}

func mount(t *testing.T, bucket *mem.Bucket, tweaks ...func(*vfs.Options)) *client {
	return mountIn(t, t.TempDir(), bucket, tweaks...)
}

func writeBack(o *vfs.Options) { o.WriteBack = true }

func mountIn(t tester, state string, bucket *mem.Bucket, tweaks ...func(*vfs.Options)) *client {
	engine, err := prefetch.New(prefetch.Options{Memory: prefetch.MinMemory})
	must(t, err)
	c := &client{t: t, bucket: bucket, state: state}
	c.options = vfs.Options{Backend: bucket, Engine: engine, TTL: time.Hour, FileMode: 0o644, DirMode: 0o755}
	for _, tweak := range tweaks {
		tweak(&c.options)
	}
	c.start()
	t.Cleanup(func() {
		c.stop()
		must(t, engine.Close())
	})
	return c
}

func (c *client) start() {
	var err error
	c.options.State, err = upload.OpenState(c.state, "test")
	must(c.t, err)
	c.FS, err = vfs.New(c.options)
	must(c.t, err)
	c.held = map[node.Node]uint64{}
	must(c.t, c.Check(background))
}

func (c *client) stop() { must(c.t, errors.Join(c.Close(), c.options.State.Close())) }

// remount unmounts cleanly, and mounts again.
func (c *client) remount() {
	must(c.t, c.Drain(background))
	c.stop()
	c.start()
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected failure: %v", err)
	}
}

func wantError(t tester, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func want[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func isStale(err error) bool {
	return errors.Is(err, syscall.ESTALE) || errors.Is(err, backend.ErrChanged)
}

func retried(do func() error) error {
	if err := do(); !isStale(err) {
		return err
	}
	return do()
}

func (c *client) hold(n node.Node) {
	if n != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.held[n]++
	}
}

func (c *client) forgetAll() {
	for n, refs := range c.held {
		n.Forget(refs)
	}
	clear(c.held)
}

func (c *client) find(name string) (n node.Node, err error) {
	n = c.Root()
	for part := range strings.SplitSeq(name, "/") {
		if part == "." {
			continue
		}
		if attr, _ := n.Attr(background); attr.Mode&syscall.S_IFMT != syscall.S_IFDIR {
			return nil, syscall.ENOTDIR
		}
		if n, _, err = n.Lookup(background, part); err != nil {
			return nil, err
		}
		c.hold(n)
	}
	return n, nil
}

// on calls do with the node at name.
func (c *client) on(name string, do func(node.Node) error) error {
	return retried(func() error {
		n, err := c.find(name)
		if err != nil {
			return err
		}
		return do(n)
	})
}

// in calls do with the folder that holds name.
func (c *client) in(name string, do func(dir node.Node, base string) error) error {
	return c.on(path.Dir(name)+"/.", func(dir node.Node) error {
		if attr, _ := dir.Attr(background); attr.Mode&syscall.S_IFMT != syscall.S_IFDIR {
			return syscall.ENOTDIR
		}
		return do(dir, path.Base(name))
	})
}

func (c *client) stat(name string) (attr node.Attr, err error) {
	err = c.on(name, func(n node.Node) error {
		attr, err = n.Attr(background)
		return err
	})
	return attr, err
}

func (c *client) attr(name string) node.Attr {
	c.t.Helper()
	attr, err := c.stat(name)
	must(c.t, err)
	return attr
}

func (c *client) set(name string, change node.Change) error {
	return c.on(name, func(n node.Node) error {
		_, err := n.SetAttr(background, change)
		return err
	})
}

func (c *client) mkdir(name string) error {
	return c.in(name, func(dir node.Node, base string) error {
		n, _, err := dir.Mkdir(background, base, node.Creator{Mode: 0o755})
		c.hold(n)
		return err
	})
}

func (c *client) symlink(name, target string) error {
	return c.in(name, func(dir node.Node, base string) error {
		n, _, err := dir.Symlink(background, base, target, node.Creator{Mode: 0o777})
		c.hold(n)
		return err
	})
}

func (c *client) readlink(name string) (target string) {
	c.t.Helper()
	must(c.t, c.on(name, func(n node.Node) (err error) {
		target, err = n.Readlink(background)
		return err
	}))
	return target
}

func (c *client) unlink(name string) error {
	return c.in(name, func(dir node.Node, base string) error { return dir.Unlink(background, base) })
}

func (c *client) rmdir(name string) error {
	return c.in(name, func(dir node.Node, base string) error { return dir.Rmdir(background, base) })
}

func (c *client) rename(from, to string) error {
	return c.in(from, func(dir node.Node, base string) error {
		return c.in(to, func(newDir node.Node, newBase string) error {
			return dir.Rename(background, base, newDir, newBase, false)
		})
	})
}

func (c *client) tryList(name string) (names []string, err error) {
	err = c.on(name, func(dir node.Node) error {
		reader, err := dir.OpenDir(background)
		if err != nil {
			return err
		}
		defer reader.Close()
		for {
			entry, err := reader.Next(background)
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			n, _ := dir.Peek(entry.Name)
			c.hold(n)
			names = append(names, entry.Name)
		}
	})
	slices.Sort(names)
	return names, err
}

// list returns the names, sorted and joined by spaces.
func (c *client) list(name string) string {
	c.t.Helper()
	names, err := c.tryList(name)
	must(c.t, err)
	return strings.Join(names, " ")
}

type file struct {
	node.Handle
	node node.Node
}

func (c *client) tryOpen(name string, flags int) (f file, err error) {
	err = c.in(name, func(dir node.Node, base string) (err error) {
		if f.node, _, err = dir.Lookup(background, base); err == nil {
			c.hold(f.node)
			f.Handle, err = f.node.Open(background, flags)
		} else if errors.Is(err, syscall.ENOENT) && flags&syscall.O_CREAT != 0 {
			f.node, _, f.Handle, err = dir.Create(background, base, flags, node.Creator{Mode: 0o644})
			c.hold(f.node)
		}
		return err
	})
	return f, err
}

func (c *client) open(name string, flags int) file {
	c.t.Helper()
	f, err := c.tryOpen(name, flags)
	must(c.t, err)
	return f
}

func (f file) text() (string, error) {
	data, err := f.Read(background, make([]byte, 1<<12), 0)
	if err != nil {
		return "", err
	}
	return string(data.Take()), nil
}

func (f file) close() error {
	defer f.Release()
	return f.Flush(background, func() bool { return false })
}

func (c *client) read(name string) string {
	c.t.Helper()
	f := c.open(name, syscall.O_RDONLY)
	defer f.Release()
	text, err := f.text()
	must(c.t, err)
	return text
}

func (c *client) write(name, text string) {
	c.t.Helper()
	f := c.open(name, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_TRUNC)
	must(c.t, errors.Join(f.Write(background, []byte(text), 0), f.close()))
}

// stored is what another client reads, or "(none)".
func (c *client) stored(key string) string {
	if data, ok := c.bucket.Get(key); ok {
		return string(data)
	}
	return "(none)"
}
