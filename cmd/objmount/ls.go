package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/view"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
)

func lsCommand() command {
	return command{
		Command: option.Command{
			Name: "ls", Args: []string{"SOURCE"}, Summary: "list objects, with no mount",
			About: "Lists the objects whose keys start with the source's prefix, which need not be a whole folder. " +
				"A terminal also gets sizes and times; anything else gets one URL a line, or JSON, which `get --from` reads.",
			Examples: []string{"objmount ls s3://lake/logs/2026-01", "objmount ls --json --regex '[.]csv$' gs://lake > listing.json"},
		},
		groups: func(o *options) []*option.Group {
			return append([]*option.Group{o.pipeline.selection.declare()}, o.storeGroups()...)
		},
		run: runLs,
	}
}

func runLs(ctx context.Context, a *app, args []string) error {
	if len(args) > 1 {
		return option.Usagef("ls takes one source; quote it if it has spaces")
	}
	src, err := a.resolveSource(append(args, "")[0])
	if err != nil {
		return err
	}
	o := a.pipeline.selection
	out := newLister(o.json)
	if src.Bucket == "" {
		return errors.Join(a.listBuckets(ctx, src, out), out.Flush())
	}
	bucket, err := a.openBucket(src)
	if err != nil {
		return err
	}
	entryOf := func(obj backend.Object) view.Entry {
		entry := view.EntryOf(bucket, obj)
		if a.hadoop.bucketURL != "" {
			entry.URL = a.hadoop.bucketURL + "/" + obj.Key
		}
		return entry
	}
	o.Prefix = src.Prefix
	summary, err := o.Each(ctx, bucket, func(obj backend.Object) error { return out.object(entryOf(obj)) })
	if out.table && err == nil {
		for _, folder := range summary.Folders {
			_, _ = fmt.Fprintf(out, tableRow, "folder", "", oneLine(entryOf(backend.Object{Key: folder}).URL)) // Flush reports it
		}
	}
	if flushErr := out.Flush(); err == nil {
		err = flushErr
	}
	o.sayIfLimited(summary.Limited)
	return err
}

func (a *app) listBuckets(ctx context.Context, src source.Source, out *lister) error {
	if o := a.pipeline.selection; o.json || o.Regex != nil || o.Limit > 0 {
		return option.Usagef("--json, --regex and --limit are for objects; name a bucket, as in %sBUCKET", src)
	}
	store, err := a.openStore(src.Cloud())
	if err != nil {
		return err
	}
	names, err := store.Buckets(ctx)
	for _, name := range names {
		_, _ = fmt.Fprintln(out, oneLine(src.String()+name)) // Flush reports it
	}
	return err
}

const tableRow = "%10s  %19s  %s\n"

// lister writes a listing to standard output.
type lister struct {
	*bufio.Writer
	encoder     *json.Encoder
	json, table bool
}

func newLister(asJSON bool) *lister {
	out := bufio.NewWriterSize(os.Stdout, 32<<10)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return &lister{out, encoder, asJSON, !asJSON && term.IsTerminal(int(os.Stdout.Fd()))}
}

// object falls back on JSON for a key that a plain line cannot hold.
func (l *lister) object(e view.Entry) (err error) {
	switch {
	case l.table:
		_, _ = fmt.Fprintf(l, tableRow, humanize.IBytes(uint64(e.Size)), e.Modified.Local().Format(time.DateTime), oneLine(e.URL))
		return l.Flush()
	case l.json || !e.Plain():
		return l.encoder.Encode(e)
	}
	_, err = fmt.Fprintln(l, e.URL)
	return err
}
