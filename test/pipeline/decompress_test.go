package pipeline

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// tools are the real compressors, each with its extension.
var tools = [][2]string{{"gzip", "gz"}, {"bzip2", "bz2"}, {"zstd", "zst"}, {"xz", "xz"}, {"lz4", "lz4"}}

// upload stores the local files that match pattern, under their own names.
func (sh *shell) upload(pattern string) {
	paths, _ := filepath.Glob(sh.dir + "/" + pattern)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			sh.Fatal(err)
		}
		sh.Bucket.Add(path[len(sh.dir)+1:], data)
	}
}

func TestTheRealToolsFilesReadBackIdentical(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		sh.run(`seq 200000 >plain; seq 10 >more; mkdir in untarred`)
		for _, tool := range tools {
			sh.run(`{ ` + tool[0] + ` -1 -c plain; ` + tool[0] + ` -c more; } >in/` + tool[0] + `.csv.` + tool[1])
		}
		sh.upload("in/*")
		sh.mount("--decompress")
		sh.run(`cat more >>plain
			objmount get --decompress $B got
			for name in gzip bzip2 zstd xz lz4; do
				twin=$M/in/$name.csv
				tail -n 12 $twin | cmp - <(tail -n 12 plain)
				cat $twin | cmp - plain
				cp -f $twin copy; cmp copy plain
				cmp <(dd if=$twin bs=1000 skip=777 count=3 status=none) <(dd if=plain bs=1000 skip=777 count=3 status=none)
				cmp got/in/$name.csv plain
			done
			tar -C $M -c in | tar -C untarred -x
			for twin in untarred/in/*.csv; do cmp $twin plain; done`)
		sh.prints(`files got | wc -l; files untarred | wc -l`, "5 10")
	})
}

func TestATwinIsDecodedOnceForEachVersionAndNeverByListing(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s, "real")
		sh.run(`echo one | gzip >x.gz; cp x.gz y.gz; cp x.gz real.gz`)
		sh.upload("*.gz")
		sh.mount("--decompress", "--cache-ttl", "0s")
		sh.prints(`ls $M; find $M -type f | wc -l`, "real real.gz x x.gz y y.gz 6")
		if keys := sh.requests(store.OpGet); len(keys) > 0 {
			t.Errorf("listing fetched %q", keys)
		}
		sh.prints(`stat -c '%s %A' $M/x; cat $M/x $M/x`, "4 -r--r--r-- one one")
		if keys := sh.requests(store.OpGet); !slices.Equal(keys, []string{"x.gz"}) {
			t.Errorf("reading one twin fetched %q", keys)
		}
		sh.prints(`cat $M/real`, "real")

		sh.run(`echo other | gzip >x.gz`)
		sh.upload("x.gz")
		sh.prints(`cat $M/x; echo through the mount | gzip >$M/x.gz; cat $M/x`, "other through the mount")
		for _, change := range []string{"rm -f $M/x", "mv $M/x $M/z", "truncate -s 0 $M/x", "chmod 600 $M/x"} {
			sh.says(`exits 1 `+change+`; cat $M/x`, "through the mount")
		}
		sh.prints(`rm $M/x.gz $M/real; ls $M; cat $M/real`, "real real.gz y y.gz one")
	})
}

func TestCorruptOrOversizedInputIsAnErrorNotAShortFile(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		sh.run(`seq 50000 | gzip >whole; head -c -1 whole >cut.gz; head -c 2000000 /dev/zero | gzip >bomb.gz; zstd -c whole >misnamed.gz`)
		sh.upload("*.gz")
		sh.mount("--decompress", "--decompress-limit", "1MiB")
		sh.says(`exits 1 cat $M/cut`, "Input/output error")
		sh.says(`exits 1 cat $M/bomb`, "File too large")
		sh.says(`exits 1 objmount get --on-error continue --decompress --decompress-limit 1MiB $B out`,
			"B/cut.gz: cannot be decoded as gzip", "raise --decompress-limit", "3 failed")
		sh.prints(`files out`, "")

		sh.mount("--codec", "zstd")
		sh.run(`cmp whole $M/misnamed; objmount get --codec zstd $B/mis out; cmp whole out/misnamed`)
		sh.says(`exits 2 objmount get --codec lzo $B out`, "gzip, bzip2, zstd, xz, deflate, lz4, snappy")
		sh.prints(`objmount get -D cdp.configuration.compression=GZIP $B/bomb out; wc -c <out/bomb`, "2000000")
	})
}

func TestAnOpenTwinOutlivesItsSourceAndAnUnstoredSourceHasOne(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := newShell(t, s)
		sh.run(`echo old | gzip >x.gz`)
		sh.upload("x.gz")
		sh.mount("--decompress", "--write-back")
		sh.fail(store.OpPut, map[string]store.Fault{"x.gz": {Hang: true}, "NEW.TGZ": {Hang: true}})
		sh.prints(`exec 3<$M/x; echo new | gzip >$M/x.gz; cat $M/x; rm $M/x.gz; cat <&3`, "new old")
		sh.prints(`test ! -e $M/NEW.tar; echo made | gzip >$M/NEW.TGZ; cat $M/NEW.tar`, "made")
	})
}

func TestATwinInAHugeFolderIsFoundWithoutListingIt(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		for i := range 20_000 {
			s.Bucket.Add(fmt.Sprintf("d/%05d", i), nil)
		}
		s.Source = string(s.Cloud) + "://"
		if s.Cloud == backend.GCS {
			s.Flags = append(s.Flags, "--project", "any")
		}
		sh := newShell(t, s)
		sh.run(`mkdir d; echo found | gzip >d/x.gz`)
		sh.upload("d/*")
		sh.mount("--decompress", "--cache-ttl", "1h")
		sh.prints(`cat $M/`+store.Name+`/d/x`, "found")
		if lists := sh.requests(store.OpList); len(lists) > 8 {
			t.Errorf("it listed %q", lists)
		}
	})
}
