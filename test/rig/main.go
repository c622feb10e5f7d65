// Command rig times bucket mounters side by side. See README.md.
package main

import (
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/objmount/objmount/test/rig/store"
)

func main() {
	log.SetFlags(0)
	network := flag.String("network", "cloud", "local, cloud, tail or flaky")
	serve := flag.String("serve", "", "only serve a copy of this `folder`, and print the endpoint")
	var r race
	flag.IntVar(&r.runs, "runs", 3, "runs of each pair; the median is shown")
	flag.DurationVar(&r.limit, "limit", time.Minute, "time allowed for one run")
	flag.BoolVar(&r.tls, "tls", false, "serve HTTPS")
	flag.Parse()

	var known bool
	if r.network, known = store.Networks[*network]; !known {
		log.Fatalf("unknown network %q", *network)
	}
	if *serve != "" {
		bucket, err := load(*serve)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(httptest.NewServer(store.NewServer(bucket, r.network)).URL)
		select {}
	}
	if flag.NArg() < 2 {
		log.Fatal("usage: rig [flags] WORKLOAD MOUNTER...")
	}
	if err := r.run(flag.Arg(0), flag.Args()[1:]); err != nil {
		log.Fatal(err)
	}
}

// load makes a bucket of the files under dir, with no directory markers.
func load(dir string) (*store.Bucket, error) {
	bucket := store.NewBucket()
	return bucket, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		key, _ := filepath.Rel(dir, path)
		bucket.Add(key, data)
		return err
	})
}
