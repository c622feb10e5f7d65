package vfs_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/fs/vfs"
)

func withMeta(pairs ...string) backend.Props {
	meta := backend.Metadata{}
	for i := 0; i < len(pairs); i += 2 {
		meta[pairs[i]] = pairs[i+1]
	}
	return backend.Props{Meta: meta}
}

func TestFoldersShowInEveryConvention(t *testing.T) {
	for _, lookFirst := range []bool{true, false} {
		bucket := mem.New(mem.Azure())
		bucket.Set("in/implicit/file", nil)
		bucket.Set("in/slash/", nil)
		bucket.Set("in/hadoop_$folder$", nil)
		bucket.SetProps("in/blobfuse", nil, withMeta("hdi_isfolder", "true"))
		bucket.SetProps("in/s3fs", nil, withMeta("mode", "16877"))
		c, names := mount(t, bucket), "blobfuse hadoop implicit s3fs slash"
		if !lookFirst {
			want(t, "the listing", c.list("in"), names)
		}
		for name := range strings.FieldsSeq(names) {
			want(t, name, c.attr("in/"+name).Mode, syscall.S_IFDIR|0o755)
		}
		must(t, c.unlink("in/implicit/file"))
		for name := range strings.FieldsSeq(names) {
			must(t, c.rmdir("in/"+name))
		}
		want(t, "what is left", fmt.Sprint(bucket.Keys()), "[in]")
	}
}

func TestKeysThatCannotBePathsHideNothingElse(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		for _, key := range []string{"d//b", "d/../c", "d/" + strings.Repeat("x", 256), "d/both", "d/both/in", "d/plain", ".objmount/x/y", "e//b"} {
			bucket.Set(key, []byte("text"))
		}
		c := mount(t, bucket)
		want(t, "the root", c.list("."), "d e")
		want(t, "the folder", c.list("d"), "both plain")
		want(t, "the folder that a file is named like", c.list("d/both"), "in")
		wantError(t, c.rmdir("e"), syscall.ENOTEMPTY)
		wantError(t, c.mkdir(".objmount"), syscall.EPERM)
		wantError(t, c.mkdir("x_$folder$"), syscall.EINVAL)
		wantError(t, c.mkdir("\xff"), syscall.EILSEQ)
	})
}

func TestAListingAnswersForEveryName(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		for i := range 1500 {
			bucket.Set(fmt.Sprintf("d/%04d", i), []byte("x"))
		}
		c := mount(t, bucket)
		bucket.ResetCounts()
		last := uint64(0)
		for name := range strings.FieldsSeq(c.list("d")) {
			ino := c.attr("d/" + name).Ino
			want(t, "whether inode numbers follow the listing", ino > last, true)
			last = ino
			_, err := c.stat("d/" + name + ".missing")
			wantError(t, err, syscall.ENOENT)
		}
		if n := bucket.Count(); n > 20 {
			t.Errorf("%d requests", n)
		}
	})
}

func TestOneNameInAnUnlistedFolderNeedsNoListingOfIt(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		bucket.Set("d/a", nil)
		c := mount(t, bucket)
		c.attr("d/a")
		for _, call := range bucket.Calls(mem.List) {
			want(t, "whether the folder was listed", call.Key == "d/", false)
		}
	})
}

func TestAnswersHoldForTheTTLAndInodeNumbersBeyondIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := mem.New(mem.GCS())
		bucket.Set("d/f", []byte("old"))
		c := mount(t, bucket, func(o *vfs.Options) { o.TTL = 5 * time.Second })
		c.list("d")
		before, folder := c.attr("d/f"), c.attr("d")
		c.forgetAll()
		bucket.Set("d/f", []byte("longer"))
		bucket.Set("d/g", nil)
		bucket.ResetCounts()
		time.Sleep(4 * time.Second)
		want(t, "the listing within the TTL", c.list("d"), "f")
		time.Sleep(time.Minute)
		want(t, "the requests of an idle mount", bucket.Count(), 0)
		want(t, "the listing after it", c.list("d"), "f g")
		want(t, "the size", c.attr("d/f").Size, 6)
		want(t, "the inode number", c.attr("d/f").Ino, before.Ino)
		want(t, "the folder's mtime", c.attr("d").Mtime, folder.Mtime)
	})
}

func TestAnotherClientsVersionIsAnotherNode(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		bucket.Set("f", []byte("old"))
		c := mount(t, bucket)
		stale, err := c.find("f")
		must(t, err)
		bucket.Set("f", []byte("new"))
		_, err = stale.Open(background, syscall.O_RDONLY)
		wantError(t, err, syscall.ESTALE)

		first := c.open("f", syscall.O_RDONLY)
		defer first.Release()
		bucket.Set("f", []byte("newer"))
		c.Changed("f")
		second := c.open("f", syscall.O_RDONLY)
		defer second.Release()
		want(t, "whether two versions share a node", first.node == second.node, false)
		for f, own := range map[file]string{first: "new", second: "newer"} {
			text, err := f.text()
			must(t, err)
			want(t, "a handle's text", text, own)
		}
	})
}

func TestPagesAreKeptOnlyWhileTheyAreRight(t *testing.T) {
	bucket := mem.New(mem.GCS())
	bucket.Set("f", []byte("old"))
	c := mount(t, bucket)
	caching := func() node.Caching {
		f := c.open("f", syscall.O_RDONLY)
		defer f.Release()
		return f.Caching()
	}
	c.read("f")
	bucket.ResetCounts()
	want(t, "the caching of a file that was read", caching(), node.KeepPages)
	want(t, "the requests to open it again", bucket.Count(), 0)
	c.write("f", "new")
	want(t, "the caching after a direct write", caching(), node.DropPages)
	c.read("f")
	want(t, "the caching once it is read again", caching(), node.KeepPages)
}

func TestAnOutageIsNeverAMissingFileOrAnEmptyFolder(t *testing.T) {
	eachCloud(t, func(t *testing.T, bucket *mem.Bucket) {
		bucket.Set("f", nil)
		c := mount(t, bucket, func(o *vfs.Options) { o.TTL = 0 })
		bucket.SetHooks(mem.Hooks{Before: func(context.Context, mem.Call) error { return backend.ErrUnavailable }})
		_, err := c.stat("f")
		wantError(t, err, backend.ErrUnavailable)
		_, err = c.tryList(".")
		wantError(t, err, backend.ErrUnavailable)
		want(t, "the root", c.attr(".").Mode, syscall.S_IFDIR|0o755)
		bucket.SetHooks(mem.Hooks{})
		want(t, "the listing afterwards", c.list("."), "f")
	})
}

func TestOtherMountersAttributesAreShown(t *testing.T) {
	tests := []struct {
		name   string
		traits backend.Traits
		file   backend.Props
		link   backend.Props
		body   string
	}{
		{"s3fs", mem.S3(), withMeta("mode", "33216", "uid", "7", "mtime", "1000"), withMeta("mode", "41471"), "f"},
		{"gcloud and old gcsfuse", mem.GCS(),
			withMeta("goog-reserved-posix-mode", "700", "goog-reserved-posix-uid", "7", "goog-reserved-file-mtime", "1000"),
			withMeta("gcsfuse_symlink_target", "f"), ""},
		{"rclone and blobfuse2", mem.Azure(),
			withMeta("mode", "0100700", "uid", "7", "mtime", "1970-01-01T00:16:40Z"), withMeta("is_symlink", "true"), "f"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			bucket := mem.New(test.traits)
			bucket.SetProps("d/f", []byte("x"), test.file)
			bucket.SetProps("d/link", []byte(test.body), test.link)
			c := mount(t, bucket)
			c.list("d")
			attr := c.attr("d/f")
			want(t, "the attributes", fmt.Sprintf("%o %d %d", attr.Mode, attr.UID, attr.Mtime.Unix()), "100700 7 1000")
			want(t, "the target", c.readlink("d/link"), "f")
			want(t, "the link's size", c.attr("d/link").Size, 1)
		})
	}
}

func TestAFolderCanTakeTheMtimeOfItsNewestFile(t *testing.T) {
	bucket := mem.New(mem.GCS())
	bucket.SetProps("d/a", nil, withMeta("mtime", "2000"))
	bucket.SetProps("d/b", nil, withMeta("mtime", "1000"))
	c := mount(t, bucket, func(o *vfs.Options) { o.NewestDirMtime = true })
	want(t, "the mtime", c.attr("d").Mtime.Unix(), 2000)
}

func TestEveryBucketIsAFolder(t *testing.T) {
	account := mem.Account{"one": mem.New(mem.S3()), "two": mem.New(mem.S3())}
	account["one"].Set("f", []byte("text"))
	buckets := vfs.NewBuckets(account, func(name string) (*vfs.FS, error) { return mount(t, account[name]).FS, nil }, vfs.Options{})
	lookUp := func(name string) node.Node {
		n, _, err := buckets.Lookup(background, name)
		must(t, err)
		return n
	}
	_, _, err := buckets.Lookup(background, "three")
	wantError(t, err, syscall.ENOENT)
	want(t, "whether a bucket keeps its node", lookUp("one"), lookUp("one"))
	wantError(t, lookUp("one").Rename(background, "f", lookUp("two"), "f", false), syscall.EXDEV)
}
