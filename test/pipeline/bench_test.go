package pipeline

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// onRig is a shell whose store is on the rig's cloud network, and spends no CPU on checks.
func onRig(b *testing.B, cloud backend.Cloud) *shell {
	s := harness.NewStore(b, cloud)
	s.SetRules(store.Rules{})
	s.SetNetwork(store.Networks["cloud"])
	return newShell(b, s)
}

// median reports and returns the median of what round returns.
func median(b *testing.B, round func() time.Duration) time.Duration {
	var times []time.Duration
	for b.Loop() {
		times = append(times, round())
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds(), "s")
	return times[len(times)/2]
}

// timed touches and frees that much memory first: a virtual machine may be slow to give idle pages back.
func timed(b *testing.B, memory int, work func()) time.Duration {
	pages, err := unix.Mmap(-1, 0, memory, unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		b.Fatal(err)
	}
	_ = unix.Madvise(pages, unix.MADV_HUGEPAGE) // as the page cache will take them
	clear(pages)
	_ = unix.Munmap(pages)
	began := time.Now()
	work()
	return time.Since(began)
}

const rclone = `rclone copy --config /dev/null --s3-provider Other --s3-env-auth --s3-endpoint "$OBJMOUNT_ENDPOINT" \
	--use-server-modtime --ignore-checksum --no-check-dest --inplace --s3-no-head-object --s3-no-check-bucket --fast-list `

// BenchmarkGet races get with rclone at its best, and with bare requests from
// this process, which sign and check nothing and so show the machine's limit.
func BenchmarkGet(b *testing.B) {
	for _, load := range []struct {
		name        string
		count, size int
		rclone      string
	}{
		{"1GiB", 1, 1 << 30, "--multi-thread-streams 32 --multi-thread-chunk-size 16M --multi-thread-write-buffer-size 1M"},
		{"2000x16KiB", 2000, 16 << 10, "--transfers 256 --checkers 64 --buffer-size 0"},
	} {
		data := harness.Bytes(1, load.size)
		var keys []string
		for i := range load.count {
			keys = append(keys, fmt.Sprintf("d%02d/f%04d", i%20, i))
		}
		race := func(name string, cloud backend.Cloud, download func(*shell)) {
			b.Run(load.name+"/"+name, func(b *testing.B) {
				sh := onRig(b, cloud)
				for _, key := range keys {
					sh.Bucket.Add(key, data)
				}
				if err := os.WriteFile(sh.dir+"/want", data, 0o600); err != nil {
					b.Fatal(err)
				}
				want := sh.run(`cksum <want; rm want`)
				median(b, func() time.Duration {
					sh.TakeCounts()
					took := timed(b, 2<<30, func() { download(sh) })
					counts := sh.TakeCounts()
					b.ReportMetric(float64(counts.Reads+counts.Lists), "requests")
					sh.prints(`cksum out/*/* | cut -d' ' -f1,2 | uniq -c; rm -r out`, fmt.Sprint(load.count, " ", want))
					return took
				})
			})
		}
		for _, cloud := range harness.Clouds {
			race("objmount-"+string(cloud), cloud, func(sh *shell) { sh.run(`objmount get $B out`) })
		}
		race("rclone", backend.S3, func(sh *shell) {
			if !errors.Is(unix.Access("/", unix.W_OK), unix.EROFS) {
				sh.Fatal("a peer runs only confined; use make bench-pipeline")
			}
			sh.run(rclone + load.rclone + ` :s3:` + store.Name + ` out`)
		})
		race("bare", backend.S3, func(sh *shell) { sh.fetchBare(keys, load.size) })
	}
}

func (sh *shell) fetchBare(keys []string, size int) {
	const block = 8 << 20
	parallel := 256
	if size > block {
		parallel = 32
	}
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: parallel}}
	defer client.CloseIdleConnections()
	for i := 0; i < len(keys); i += 1000 {
		answer, err := client.Get(sh.URL + "/" + store.Name + "?list-type=2") // as long as the next page would be
		if err != nil {
			sh.Fatal(err)
		}
		_ = answer.Body.Close()
	}
	fetch := func(key string, off int) error {
		request, _ := http.NewRequest(http.MethodGet, sh.URL+"/"+store.Name+"/"+key, nil)
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", off, off+block-1))
		answer, err := client.Do(request)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		path := filepath.Join(sh.dir, "out", key)
		_ = os.MkdirAll(filepath.Dir(path), 0o755) // OpenFile reports it
		file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o644)
		if err != nil {
			return err
		}
		_, err = io.CopyBuffer(io.NewOffsetWriter(file, int64(off)), answer.Body, make([]byte, min(size, 256<<10)))
		return errors.Join(err, file.Close())
	}
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, key := range keys {
		for off := 0; off < size; off += block {
			group.Go(func() error { return fetch(key, off) })
		}
	}
	if err := group.Wait(); err != nil {
		sh.Fatal(err)
	}
}

// writeLines writes the local file of that name.
func (sh *shell) writeLines(name string, count int, line func(text []byte, i int, random *rand.Rand) []byte) {
	random := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for i := range count {
		text = line(text, i, random)
	}
	if err := os.WriteFile(sh.dir+"/"+name, text, 0o600); err != nil {
		sh.Fatal(err)
	}
}

var words = strings.Fields("north south east west anvil bucket ladder rope view click purchase")

// BenchmarkDecompress reads 64 MB of CSV from a cold mount: as a twin, as a twin
// for the second time, and through the tool's own decoder.
func BenchmarkDecompress(b *testing.B) {
	for _, tool := range tools {
		b.Run(tool[0], func(b *testing.B) {
			sh := onRig(b, backend.S3)
			sh.writeLines("plain", 1_000_000, func(text []byte, i int, r *rand.Rand) []byte {
				return fmt.Appendf(text, "%d,%s,user%d,%s,%.2f,%08x\n", i, time.Unix(1767225600+int64(i), 0).UTC().Format(time.RFC3339),
					r.IntN(100_000), words[r.IntN(len(words))], 1000*r.Float64(), r.Uint32())
			})
			want := sh.run(`XZ_OPT=-2 ` + tool[0] + ` -c plain >x.` + tool[1] + `; cksum <plain`)
			sh.upload("x.*")
			for _, way := range [][3]string{{"twin", "", "cat $M/x"}, {"again", "cksum $M/x", "cat $M/x"}, {"tool", "", tool[0] + " -dc $M/x." + tool[1]}} {
				b.Run(way[0], func(b *testing.B) {
					sh := &shell{b, sh.Store, sh.dir, sh.env}
					median(b, func() time.Duration {
						defer sh.mount("--decompress").Kill()
						sh.run(way[1])
						return timed(b, 512<<20, func() { sh.prints(way[2]+" | cksum", want) })
					})
				})
			}
		})
	}
}

// BenchmarkEvents times events of about 100 bytes from their first write until they are in the bucket.
func BenchmarkEvents(b *testing.B) {
	for _, load := range []struct {
		name  string
		count int
		write string
		flags []string
	}{
		{"plain", 1_000_000, "cat events", nil},
		{"plain-10x", 10_000_000, "for i in {1..10}; do cat events; done", nil},
		{"4KiB-writes", 1_000_000, "dd if=events bs=4K", nil},
		{"csv-gzip", 1_000_000, "cat events", []string{"--events-format", "csv", "--events-gzip"}},
		{"key", 1_000_000, "cat events", []string{"--events-key", "id"}},
		{"route", 1_000_000, "cat events", []string{"--events-route", `(.timestamp[:10]) + "/events"`}},
	} {
		b.Run(load.name, func(b *testing.B) {
			sh := onRig(b, backend.S3)
			sh.writeLines("events", 1_000_000, func(text []byte, i int, r *rand.Rand) []byte {
				return fmt.Appendf(text, `{"id":%d,"timestamp":%q,"user":"user%d","type":%q,"amount":%.2f}`+"\n", i,
					time.Unix(1767225600+int64(i), 0).UTC().Format(time.RFC3339), r.IntN(100_000), words[r.IntN(len(words))], 1000*r.Float64())
			})
			took := median(b, func() time.Duration {
				m := sh.mount(append(load.flags, "--events", "ev")...)
				defer m.Kill()
				took := timed(b, 1<<30, func() { sh.run(load.write + ` >>$M/.events/t; sync $M/.events/t`) })
				b.ReportMetric(float64(m.PeakMemory()>>20), "peak-MiB")
				sh.prints(`find $M/ev -type f -exec zcat -f {} + | grep -vc '^id,'`, fmt.Sprint(load.count))
				for _, key := range sh.Keys() {
					sh.Bucket.Delete(key)
				}
				return took
			})
			b.ReportMetric(float64(load.count)/took.Seconds(), "events/s")
		})
	}
}
