package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/get"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/prefetch"
)

type getOptions struct {
	dryRun, flatten bool
	onError         string
}

func (o *pipelineOptions) declareForGet() *option.Group {
	g := option.NewGroup("Downloading")
	g.Path(&o.selection.from, "from", "FILE", "Take the objects from this listing, as JSON lines or URLs, instead of a source. "+
		"`-` is standard input. An object that was replaced since it was listed is refused.")
	g.Bool(&o.get.dryRun, "dry-run", "Say what would be downloaded, and write nothing.")
	g.Bool(&o.get.flatten, "flatten", "Keep only each object's name, in a numbered folder of its own.")
	option.Choice(g, &o.get.onError, "on-error", "stop", []string{"stop", "continue"},
		"Whether the objects after one that fails are still downloaded. The exit code is not 0 either way.")
	o.decoding.declare(g, "Write `x.csv.gz` as `x.csv`, decoded.")
	return g
}

func getCommand() command {
	return command{
		Command: option.Command{
			Name: "get", Args: []string{"SOURCE FOLDER", "--from FILE FOLDER"}, Summary: "download objects, with no mount",
			About: "Downloads each selected object to FOLDER/KEY. A file appears only when it is whole and verified, " +
				"and one that already has the object's size and time is skipped.",
			Examples: []string{"objmount get s3://lake/logs/2026-01 logs", "objmount get --from listing.json --decompress data"},
		},
		groups: func(o *options) []*option.Group {
			return append([]*option.Group{o.pipeline.selection.declare(), o.pipeline.declareForGet(), o.reading.declare()}, o.storeGroups()...)
		},
		run: runGet,
	}
}

func runGet(ctx context.Context, a *app, args []string) error {
	o := &a.pipeline
	switch listed := o.selection.from != ""; {
	case len(args) == 0 || len(args) > 2 || args[len(args)-1] == "" || looksLikeURL.MatchString(args[len(args)-1]):
		return option.Usagef("write objmount get SOURCE FOLDER, or objmount get --from FILE FOLDER, with a local folder")
	case listed && len(args) == 2:
		return option.Usagef("give a source or --from, not both")
	case listed && o.selection.TopLevel:
		return option.Usagef("--top-level needs a source, not --from")
	case a.reading.DiskCacheSize > 0 && a.reading.DiskCacheDir == "":
		a.reading.DiskCacheSize = 0 // it is a mount's, from a shared configuration file
	}
	a.reading.Log = a.log
	engine, err := prefetch.New(a.reading.Options)
	if err != nil {
		return err
	}
	job := get.New(get.Options{
		Folder: args[len(args)-1], Flatten: o.get.flatten, DryRun: o.get.dryRun, KeepGoing: o.get.onError == "continue",
		BlockSize: a.reading.BlockSize, Engine: engine,
	})
	var limited bool
	if o.selection.from != "" {
		limited, err = a.addListed(job)
	} else {
		limited, err = a.addSelected(ctx, job, append(args[:len(args)-1:len(args)-1], "")[0])
	}
	if err == nil {
		job.Decompress, job.Codec, job.DecompressLimit = o.decoding.wanted(), o.decoding.codec, o.decoding.limit
		spareCollector(job.Len())
		err = runJob(ctx, job, o.selection.json)
		o.selection.sayIfLimited(limited)
	}
	return cmp.Or(err, engine.Close())
}

// spareCollector trades memory for time where few objects keep the heap small:
// every request leaves garbage, and collecting it is a sixth of a small download.
func spareCollector(objects int) {
	const few, percent = 50_000, 400
	if objects <= few && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

func (a *app) addSelected(ctx context.Context, job *get.Job, text string) (limited bool, err error) {
	src, err := a.resolveSource(text)
	if err != nil {
		return false, err
	}
	bucket, err := a.openBucket(src)
	if err != nil {
		return false, err
	}
	selection := a.pipeline.selection.Selection
	selection.Prefix = src.Prefix
	summary, err := selection.Each(ctx, bucket, func(obj backend.Object) error {
		job.AddObject(bucket, obj)
		return nil
	})
	if errors.Is(err, context.Canceled) {
		err = errInterruptedGet
	}
	return summary.Limited, err
}

func (a *app) addListed(job *get.Job) (limited bool, err error) {
	selection := a.pipeline.selection
	entries, err := selection.readListing()
	if err != nil {
		return false, err
	}
	if err := a.loadHadoop(false); err != nil {
		return false, option.Usagef("%w", err)
	}
	buckets := map[string]backend.Backend{}
	added := 0
	for _, entry := range entries {
		var bucketURL string
		if bucketURL, entry.Key = splitURL(entry.URL); !selection.Matches(entry.Key) {
			continue
		}
		if added++; selection.Limit > 0 && added > selection.Limit {
			return true, nil
		}
		if buckets[bucketURL] == nil {
			if buckets[bucketURL], err = a.openListedBucket(bucketURL); err != nil {
				return false, fmt.Errorf("--from %s: %w", selection.from, err)
			}
		}
		job.AddEntry(buckets[bucketURL], entry)
	}
	return false, nil
}

// openListedBucket works on a copy of a, since Hadoop's settings differ by bucket.
func (a *app) openListedBucket(url string) (backend.Backend, error) {
	own := *a
	src, err := own.resolveSource(url)
	if err != nil {
		return nil, err
	}
	return own.openBucket(src)
}
