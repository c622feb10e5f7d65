package vfs_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/fs/vfs"
)

const create = syscall.O_WRONLY | syscall.O_CREAT | syscall.O_TRUNC

func stillOpen() bool { return true }

func TestNobodySeesAFileBeforeItsLastClose(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		bucket.Set("f", []byte("old"))
		c := mount(t, bucket)
		writer, idler := c.open("f", create), c.open("f", syscall.O_RDWR)
		must(t, errors.Join(writer.Flush(background, stillOpen), writer.Write(background, []byte("half"), 0)))
		must(t, c.set("f", node.Change{Mode: new(uint32(0o644)), Mtime: new(time.Unix(1, 0))}))
		want(t, "what this mount reads", c.read("f"), "half")
		want(t, "what others read", c.stored("f"), "old")
		must(t, writer.close())
		want(t, "what others read after the close", c.stored("f"), "half")
		must(t, idler.close())
	})
}

func TestAHandleThatWroteNothingPublishesNothing(t *testing.T) {
	c := mount(t, mem.New(mem.GCS()))
	writer := c.open("f", create)
	must(t, writer.Write(background, []byte("half"), 0))
	must(t, c.open("f", syscall.O_RDWR).close())
	want(t, "what others read", c.stored("f"), "(none)")
	must(t, writer.close())
}

// A forked child closes its copy of a descriptor just as its parent does.
func TestACloseThatOverlapsAnotherWaitsForTheBucketToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := mem.New(mem.GCS())
		c := mount(t, bucket)
		bucket.SetHooks(mem.Hooks{Before: func(context.Context, mem.Call) error {
			time.Sleep(time.Second)
			return nil
		}})
		f := c.open("f", create)
		must(t, f.Write(background, []byte("text"), 0))
		child := make(chan error)
		go func() { child <- f.Flush(background, func() bool { return false }) }()
		synctest.Wait()
		must(t, f.Flush(background, func() bool { return false }))
		want(t, "the object after the parent's close", c.stored("f"), "text")
		must(t, <-child)
		f.Release()
	})
}

func TestWritesAfterTheLastCloseArePublishedOnRelease(t *testing.T) {
	c := mount(t, mem.New(mem.GCS()))
	f := c.open("f", syscall.O_RDWR|syscall.O_CREAT)
	must(t, errors.Join(f.Flush(background, func() bool { return false }), f.Write(background, []byte("mapped"), 0)))
	f.Release()
	must(t, c.Drain(background))
	want(t, "the object", c.stored("f"), "mapped")
}

func TestAFileAndItsAttributesAreOneRequest(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		c, mtime := mount(t, bucket), time.Unix(1000, 123)
		c.write("plain", "text")
		want(t, "the writes of a plain file", bucket.Count(mem.Put, mem.Update, mem.Copy), 1)
		for _, name := range []string{"first", "second"} { // on S3 the first also flags the folder
			bucket.ResetCounts()
			f := c.open(name, create)
			must(t, f.Write(background, []byte("text"), 0))
			must(t, c.set(name, node.Change{Mode: new(uint32(0o700)), UID: new(uint32(7)), Mtime: &mtime}))
			must(t, f.close())
		}
		want(t, "the requests", bucket.Count(), 1)
		c.remount()
		attr := c.attr("second")
		want(t, "the attributes", fmt.Sprintf("%o %d %d", attr.Mode, attr.UID, attr.Mtime.UnixNano()), "100700 7 1000000000123")
	})
}

func TestOnlyATemporaryFilesAttributesWaitForItsRename(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		synctest.Test(t, func(t *testing.T) {
			c := mount(t, bucket)
			retouch := func(name string) int {
				c.write(name, "text")
				bucket.ResetCounts()
				must(t, errors.Join(c.set(name, node.Change{Mtime: new(time.Unix(1000, 0))}), c.set(name, node.Change{Mode: new(uint32(0o600))})))
				return bucket.Count(mem.Update)
			}
			want(t, "the updates of an ordinary file", retouch("plain"), 2)
			want(t, "the updates of a temporary file", retouch(".left"), 0)
			time.Sleep(time.Second)
			want(t, "its updates a moment later", bucket.Count(mem.Update), 1)
			retouch(".f.Xa3")
			must(t, c.rename(".f.Xa3", "f"))
			want(t, "the writes with a rename", bucket.Count(mem.Update, mem.Copy, mem.Move, mem.Put), 1)
			attr := mount(t, bucket).attr("f")
			want(t, "what another mount shows", fmt.Sprintf("%o %d", attr.Mode, attr.Mtime.Unix()), "100600 1000")
		})
	})
}

func TestAChangeOfBytesDatesAFileAndNothingElseDoes(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		synctest.Test(t, func(t *testing.T) {
			bucket.Set("moved", []byte("x"))
			bucket.Set("changed", []byte("x"))
			bucket.SetProps("written", []byte("x"), withMeta("mtime", "1000"))
			then := time.Now().Unix()
			time.Sleep(time.Hour)
			c := mount(t, bucket)
			must(t, errors.Join(c.mkdir("d"), c.rename("moved", "d/moved"), c.set("changed", node.Change{Mode: new(uint32(0o600))})))
			c.write("written", "y")
			c.remount()
			want(t, "the mtime after a rename", c.attr("d/moved").Mtime.Unix(), then)
			want(t, "the mtime after a chmod", c.attr("changed").Mtime.Unix(), then)
			want(t, "the mtime after a write", c.attr("written").Mtime.Unix(), then+3600)
		})
	})
}

func TestTheLoserOfARaceKeepsItsBytes(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		winner, loser := mount(t, bucket), mount(t, bucket)
		f := loser.open("f", create)
		must(t, f.Write(background, []byte("loser"), 0))
		winner.write("f", "winner")
		wantError(t, f.close(), backend.ErrChanged)
		want(t, "what the loser reads", loser.read("f"), "winner")
		kept, err := os.ReadFile(loser.Stats().Upload.Kept[0].Path)
		must(t, err)
		want(t, "the kept file", string(kept), "loser")
		must(t, winner.mkdir("d"))
		wantError(t, loser.mkdir("d"), syscall.EEXIST)
	})
}

func TestAWriterStartsFromTheObjectAsItIsNow(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		bucket.Set("known", []byte("old"))
		c := mount(t, bucket)
		for _, name := range []string{"known", "unknown"} {
			bucket.Set(name, []byte("newer"))
			f := c.open(name, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_APPEND)
			must(t, errors.Join(f.Write(background, []byte("!"), c.attr(name).Size), f.close()))
			want(t, name, c.stored(name), "newer!")
		}
	})
}

func TestARefusedFileFailsEveryCloseAndIsNotShown(t *testing.T) {
	bucket := mem.New(mem.GCS())
	bucket.Set("f", []byte("old"))
	c := mount(t, bucket)
	f := c.open("f", create)
	must(t, f.Write(background, []byte("new"), 0))
	bucket.SetHooks(mem.Hooks{Before: func(context.Context, mem.Call) error { return backend.ErrDenied }})
	wantError(t, f.Sync(background), backend.ErrDenied)
	wantError(t, f.close(), backend.ErrDenied)
	bucket.SetHooks(mem.Hooks{})
	want(t, "the file", c.read("f"), "old")
	again, err := c.find("f")
	must(t, err)
	want(t, "whether the refused pages are shown", again == f.node, false)
}

func TestAFolderOutlivesItsLastEntry(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		for _, key := range []string{"removed/f", "moved/f", "above/below/f", "full/a", "full/b"} {
			bucket.Set(key, []byte("x"))
		}
		c := mount(t, bucket)
		must(t, c.unlink("full/a"))
		want(t, "the markers of a folder that needs none", bucket.Count(mem.Put), 0)
		must(t, errors.Join(c.unlink("removed/f"), c.rename("moved/f", "f"), c.rename("above/below", "below")))
		c.remount()
		want(t, "the root", c.list("."), "above below f full moved removed")
	})
}

func TestAListingInFlightDoesNotUndoAChange(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		bucket.Set("d/gone", []byte("x"))
		bucket.Set("d/", nil)
		c := mount(t, bucket)
		listed, resume := make(chan struct{}), make(chan struct{})
		c.attr("d/gone")
		must(t, c.set("d", node.Change{Mode: new(uint32(0o700))}))
		bucket.SetHooks(mem.Hooks{After: func(_ context.Context, call mem.Call) error {
			if call.Method == mem.List && call.Key == "d/" {
				bucket.SetHooks(mem.Hooks{})
				close(listed)
				<-resume
			}
			return nil
		}})
		var group sync.WaitGroup
		group.Go(func() { _, _ = c.tryList("d") })
		<-listed
		must(t, c.unlink("d/gone"))
		close(resume)
		group.Wait()
		want(t, "the folder", c.list("d"), "")
	})
}

func TestWriteBackShowsARemovedTreeAsGone(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		bucket.Set("d/e/f", []byte("x"))
		c, resume := mount(t, bucket, writeBack, func(o *vfs.Options) { o.TTL = 0 }), make(chan struct{})
		bucket.SetHooks(mem.Hooks{Before: func(_ context.Context, call mem.Call) error {
			if call.Method == mem.Delete {
				<-resume
			}
			return nil
		}})
		must(t, errors.Join(c.unlink("d/e/f"), c.rmdir("d/e"), c.rmdir("d")))
		want(t, "the root", c.list("."), "")
		close(resume)
		c.write("d", "a file now")
		c.remount()
		want(t, "the keys", fmt.Sprint(bucket.Keys()), "[d]")
	})
}

func TestAFileStoredAheadOfItsFoldersMarkerCostsNoLookup(t *testing.T) {
	bucket, resume := mem.New(mem.GCS()), make(chan struct{})
	c := mount(t, bucket, writeBack)
	bucket.SetHooks(mem.Hooks{Before: func(_ context.Context, call mem.Call) error {
		if call.Key == "d/" {
			<-resume
		}
		return nil
	}})
	must(t, c.mkdir("d"))
	f := c.open("d/f", create)
	must(t, errors.Join(f.Sync(background), f.close()))
	close(resume)
	must(t, c.Drain(background))
	bucket.ResetCounts()
	c.attr("d/f")
	want(t, "the requests", bucket.Count(), 0)
}

func TestExtendedAttributes(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		c := mount(t, bucket, func(o *vfs.Options) { o.Prefix = "top/" })
		c.write("f", "x")
		must(t, c.mkdir("d"))
		for _, name := range []string{"f", "d", "."} {
			set := func(xattr string, size, flags int) error {
				return c.on(name, func(n node.Node) error { return n.SetXattr(background, xattr, make([]byte, size), flags) })
			}
			wantError(t, set("user.Name", 1, unix.XATTR_REPLACE), syscall.ENODATA)
			must(t, set("user.Name", 2, unix.XATTR_CREATE))
			wantError(t, set("user.Name", 1, unix.XATTR_CREATE), syscall.EEXIST)
			wantError(t, set("user.large", 1<<16, 0), syscall.ENOSPC)
			wantError(t, set("user.objmount.url", 1, 0), syscall.EPERM)
			c.remount()
			must(t, c.on(name, func(n node.Node) error {
				names, err := n.XattrNames(background)
				value, _ := n.Xattr(background, "user.Name")
				want(t, name, fmt.Sprintf("%v %d", names, value), "[user.Name] [0 0]")
				return err
			}))
		}
	})
}

func TestAPrivateFileStaysPrivateUnderOtherDefaults(t *testing.T) {
	bucket := mem.New(mem.S3())
	c := mount(t, bucket, func(o *vfs.Options) { o.FileMode = 0o600 })
	_, _, f, err := c.Root().Create(background, "secret", create, node.Creator{Mode: 0o600})
	must(t, err)
	must(t, file{Handle: f}.close())
	want(t, "the mode on another mount", mount(t, bucket).attr("secret").Mode, syscall.S_IFREG|0o600)
}

func TestTheStateFolderCountsWhatACrashLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mount(t, mem.New(mem.GCS()), writeBack)
		c.write("f", "text")
		c.stop()
		want(t, "the changes left", c.options.State.Unfinished(), 1)
		c.start()
		c.remount()
		want(t, "the changes left once they are stored", c.options.State.Unfinished(), 0)
	})
}

func TestNewEntriesTakeASetgidFoldersGroup(t *testing.T) {
	c := mount(t, mem.New(mem.S3()))
	must(t, c.mkdir("d"))
	must(t, c.set("d", node.Change{Mode: new(uint32(0o2775)), GID: new(uint32(9))}))
	must(t, c.mkdir("d/e"))
	c.write("d/e/f", "")
	c.remount()
	want(t, "the group", c.attr("d/e/f").GID, 9)
}

func TestCallersThatWorkAtOnceSeeTheirOwnChanges(t *testing.T) {
	for _, tweak := range []func(*vfs.Options){writeBack, func(o *vfs.Options) { o.TTL = 0 }} {
		eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
			c := mount(t, bucket, tweak)
			must(t, c.mkdir("d"))
			var group sync.WaitGroup
			for worker := range 6 {
				group.Go(func() {
					for round := range 10 {
						own, text := fmt.Sprintf("d/%d", worker), fmt.Sprint(round)
						must(t, c.mkdir(own+".new"))
						c.write(own+".new/f", text)
						must(t, c.set(own+".new/f", node.Change{Mode: new(uint32(0o600))}))
						f := c.open(own+".new/f", syscall.O_RDONLY)
						must(t, errors.Join(c.rename(own+".new", own+".dir"), c.rename(own+".dir/f", own), c.rmdir(own+".dir")))
						c.list("d")
						held, err := f.text()
						must(t, errors.Join(err, f.close()))
						want(t, own, held+c.read(own), text+text)
					}
				})
			}
			group.Wait()
			c.remount()
			want(t, "the folder", c.list("d"), "0 1 2 3 4 5")
		})
	}
}
