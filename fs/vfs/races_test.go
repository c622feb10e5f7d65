package vfs_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/fs/vfs"
)

// overtake runs change once, between the bucket's carrying out a call and its answer.
func overtake(bucket *mem.Bucket, method mem.Method, change func()) {
	change = sync.OnceFunc(change)
	bucket.SetHooks(mem.Hooks{After: func(_ context.Context, call mem.Call) error {
		if call.Method == method {
			change()
		}
		return nil
	}})
}

func TestNewsOfAChangeOutlivesTheAnswerThatItOvertook(t *testing.T) {
	for method, request := range map[mem.Method]func(*client){
		mem.Put:    func(c *client) { c.write("d/file", "ours") },
		mem.Delete: func(c *client) { must(c.t, c.unlink("d/file")) },
		mem.List:   func(c *client) { c.list("d") },
		mem.Stat:   func(c *client) { c.attr("d/file") },
	} {
		t.Run(string(method), func(t *testing.T) {
			bucket := mem.New(mem.GCS())
			bucket.Set("d/", nil)
			bucket.Set("d/file", []byte("old"))
			c := mount(t, bucket)
			overtake(bucket, method, func() {
				bucket.Set("d/file", []byte("their news"))
				c.Changed("d/file")
			})
			request(c)
			want(t, "the size", c.attr("d/file").Size, 10)
		})
	}
}

func TestOfTwoClosesAtOnceOneStoresTheFile(t *testing.T) {
	c := mount(t, mem.New(mem.GCS()))
	writer, idle := c.open("file", syscall.O_WRONLY|syscall.O_CREAT), c.open("file", syscall.O_WRONLY)
	defer writer.Release()
	must(t, writer.Write(background, []byte("text"), 0))
	must(t, writer.Flush(background, func() bool {
		must(t, idle.close()) // just after it was seen open
		return true
	}))
	want(t, "the object", c.stored("file"), "text")
}

// tree returns every path below folder, with a file's text.
func (c *client) tree(folder string) (lines []string) {
	for name := range strings.FieldsSeq(c.list(folder)) {
		if name = path.Join(folder, name); c.attr(name).Mode&syscall.S_IFDIR != 0 {
			lines = append(append(lines, name), c.tree(name)...)
		} else {
			lines = append(lines, name+"="+c.read(name))
		}
	}
	slices.Sort(lines)
	return lines
}

// Programs replace, move, remove and read the same few names. No reader may get
// part of a file, and in the end the mount must show what the bucket holds.
func TestProgramsThatShareNamesLeaveTheMountTrueToTheBucket(t *testing.T) {
	for mode, tweak := range map[string]func(*vfs.Options){"default": func(*vfs.Options) {}, "write-back": writeBack} {
		t.Run(mode, func(t *testing.T) {
			eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
				c := mount(t, bucket, tweak)
				var programs sync.WaitGroup
				for seed := range uint64(6) {
					programs.Go(func() {
						random := rand.New(rand.NewPCG(seed, 0))
						for step := range 150 {
							if err := c.meddle(random, fmt.Sprintf("t%d-%d", seed, step)); err != nil {
								t.Error(err)
							}
						}
					})
				}
				programs.Wait()
				must(t, c.Drain(background))
				shown := c.tree(".")
				c.remount()
				want(t, "the tree", strings.Join(shown, " "), strings.Join(c.tree("."), " "))
			})
		})
	}
}

func (c *client) meddle(random *rand.Rand, unique string) error {
	folder := func() string { return []string{"a", "b", "a/c"}[random.IntN(3)] }
	name := func() string { return folder() + []string{"/x", "/y"}[random.IntN(2)] }
	var err error
	step := random.IntN(12)
	switch step {
	case 0, 1, 2:
		var f file
		if f, err = c.tryOpen(unique, syscall.O_WRONLY|syscall.O_CREAT); err == nil {
			err = errors.Join(f.Write(background, []byte("<"+unique+">"), 0), f.close())
		}
		if err == nil {
			err = c.rename(unique, name())
		}
	case 3, 4:
		var f file
		if f, err = c.tryOpen(name(), syscall.O_RDONLY); err == nil {
			defer f.Release()
			if text, err := f.text(); err != nil || !strings.HasPrefix(text, "<") || !strings.HasSuffix(text, ">") {
				return fmt.Errorf("read %q: %w", text, err)
			}
		}
	case 5:
		err = c.unlink(name())
	case 6:
		err = c.mkdir(folder())
	case 7:
		err = c.rmdir(folder())
	case 8:
		err = c.rename(folder(), folder())
	case 9:
		err = c.rename(name(), name())
	case 10:
		err = c.set(name(), node.Change{Mode: new(uint32(0o600))})
	case 11:
		_, err = c.tryList(folder())
	}
	// Only these say that another program was quicker.
	if slices.Contains([]error{nil, syscall.ENOENT, syscall.EEXIST, syscall.ENOTEMPTY, syscall.EINVAL, syscall.ESTALE}, err) {
		return nil
	}
	return fmt.Errorf("step of kind %d: %w", step, err)
}

func TestAFloodOfNewsIsSummedUpAndLosesNoChange(t *testing.T) {
	bucket := mem.New(mem.GCS())
	bucket.Set("d/file", []byte("old"))
	c := mount(t, bucket)
	want(t, "the listing", c.list("d"), "file")
	bucket.Set("d/file", []byte("their news"))
	bucket.Set("d/new", nil)
	c.Changed("d/file")
	c.Changed("d/new")
	for i := range 10_000 {
		c.Changed(fmt.Sprint("d/passing", i))
	}
	want(t, "the size", c.attr("d/file").Size, 10)
	want(t, "the listing", c.list("d"), "file new")
}

// The cost of one notification must not grow with those before it, or with the folder.
func BenchmarkNewsOfABusyFolder(b *testing.B) {
	for _, files := range []int{1_000, 10_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			bucket := mem.New(mem.GCS())
			for i := range files {
				bucket.Set(fmt.Sprint("d/", i), nil)
			}
			c := mountIn(b, b.TempDir(), bucket)
			c.list("d")
			for i := 0; b.Loop(); i++ {
				c.Changed(fmt.Sprint("d/", i))
			}
		})
	}
}

func TestAnEarlierWriteDoesNotUndoAFoldersPendingMode(t *testing.T) {
	bucket := mem.New(mem.GCS())
	c := mount(t, bucket, writeBack)
	reached, proceed := make(chan struct{}, 2), make(chan struct{})
	defer close(proceed)
	bucket.SetHooks(mem.Hooks{Before: func(_ context.Context, call mem.Call) error {
		if call.Key == "shared/" && (call.Method == mem.Put || call.Method == mem.Update) {
			reached <- struct{}{}
			<-proceed
		}
		return nil
	}})
	must(t, c.mkdir("shared"))
	<-reached
	must(t, c.set("shared", node.Change{Mode: new(uint32(0o2775))}))
	shared, err := c.find("shared")
	must(t, err)
	proceed <- struct{}{}
	<-reached
	inner, attr, err := shared.Mkdir(background, "inner", node.Creator{Mode: 0o755})
	must(t, err)
	c.hold(inner)
	want(t, "the inherited bit", attr.Mode&syscall.S_ISGID, syscall.S_ISGID)
}
