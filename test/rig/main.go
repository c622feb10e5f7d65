// Command rig times bucket mounters side by side. See README.md.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"time"

	"github.com/objmount/objmount/test/rig/store"
)

// settings are those of one invocation.
type settings struct {
	dir, workloads, mounters, network string

	runs   int
	limit  time.Duration
	tls    bool
	strict bool
	full   bool
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("rig: ", err)
	}
}

func run() error {
	var s settings
	flag.StringVar(&s.dir, "dir", "test/rig", "the `folder` that holds workloads/ and mounters/")
	flag.StringVar(&s.workloads, "workloads", "core/*,tools/*,checks/*", "names or patterns, with commas; huge/* has the largest")
	flag.StringVar(&s.mounters, "mounters", "", "names or patterns, with commas (default objmount, and the tuned peers on PATH)")
	flag.StringVar(&s.network, "network", "cloud", "local, cloud, tail or flaky")
	flag.IntVar(&s.runs, "runs", 3, "runs of each pair; the median is shown")
	flag.DurationVar(&s.limit, "limit", 30*time.Second, "time allowed for one run")
	flag.BoolVar(&s.tls, "tls", false, "serve HTTPS")
	flag.BoolVar(&s.strict, "strict", false, "verify checksums and enforce the clouds' limits, which costs CPU")
	flag.BoolVar(&s.full, "full", false, "take no short cut: every run of every mounter, alone and to the limit")
	serve := flag.String("serve", "", "only serve a copy of this `folder`, and print the endpoint")
	report := flag.String("report", "", "only print the results in this `file` as Markdown")
	chart := flag.String("chart", "", "only print the results in this `file` as SVG")
	random := flag.Int64("random", 0, "only print this many `MiB` of random bytes, for a workload's setup")
	flag.Parse()

	_, known := store.Networks[s.network]
	switch {
	case !known:
		return fmt.Errorf("unknown network %q", s.network)
	case flag.NArg() > 0 || s.runs < 1:
		return errors.New("usage: rig [-workloads NAMES] [-mounters NAMES] [flags]; see rig -help")
	case *random > 0:
		_, err := io.CopyN(os.Stdout, rand.NewChaCha8([32]byte([]byte(fmt.Sprintf("%032d", rand.Uint64())))), *random<<20)
		return err
	case *report != "":
		return render(*report, markdown)
	case *chart != "":
		return render(*chart, svg)
	case *serve != "":
		bucket, err := load(*serve)
		if err != nil {
			return err
		}
		fmt.Println(httptest.NewServer(s.server(bucket)).URL)
		select {}
	}
	return s.bench(json.NewEncoder(os.Stdout))
}

func (s settings) server(bucket *store.Bucket) *store.Server {
	server := store.NewServer(bucket, store.Networks[s.network])
	server.SetRules(store.Rules{Strict: s.strict})
	return server
}

// bench races every workload. It fails in the end if objmount gave a wrong result.
func (s settings) bench(out *json.Encoder) error {
	workloads, err := findWorkloads(s.dir, s.workloads)
	if err != nil {
		return err
	}
	mounters, err := findMounters(s.dir, s.mounters)
	if err != nil {
		return err
	}
	var failures error
	for i, w := range workloads {
		entrants := mounters
		if s.mounters == "" {
			entrants = w.usual(mounters)
		}
		began := time.Now()
		results, err := s.race(w, entrants)
		if err != nil {
			return fmt.Errorf("%s on a local folder: %w", w.name, err)
		}
		for _, r := range results {
			log.Println(r)
			if err := out.Encode(r); err != nil {
				return err
			}
			if ours(r.Mounter) && !r.finished() {
				failures = errors.Join(failures, errors.New(r.String()))
			}
		}
		log.Printf("%-14s (%d of %d) took %v", w.name, i+1, len(workloads), time.Since(began).Round(time.Second))
	}
	return failures
}
