package main

import (
	"fmt"
	"math"
	"os"
	"regexp"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/view"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
)

// selectionOptions choose objects, for ls, get and a mount's view.
type selectionOptions struct {
	view.Selection
	from string
	json bool
}

func (o *selectionOptions) declareRegex(g *option.Group, help string) {
	g.Func("regex", "PATTERN", help, func(text string) (err error) {
		o.Regex, err = regexp.Compile(text)
		return err
	})
}

func (o *selectionOptions) declare() *option.Group {
	g := option.NewGroup("Selecting")
	o.declareRegex(g, "Take only the objects whose whole key has a match of this RE2 expression.")
	g.Bool(&o.TopLevel, "top-level", "Take only the objects with no `/` after the source's prefix.")
	g.Int(&o.Limit, "limit", 0, 0, math.MaxInt32, "Stop after this many objects. 0 is no limit.")
	g.Bool(&o.json, "json", "Print one line of JSON for each object.")
	return g
}

// readListing reads the file that --from names.
func (o *selectionOptions) readListing() (entries []view.Entry, err error) {
	file := os.Stdin
	if o.from != "-" {
		if file, err = os.Open(o.from); err != nil {
			return nil, option.Usagef("--from: %w", err)
		}
		defer func() { _ = file.Close() }() // it is only read
	}
	if entries, err = view.ReadListing(file); err != nil {
		return nil, option.Usagef("--from %s: %w", o.from, err)
	}
	return entries, nil
}

// sayIfLimited goes to standard error, which keeps standard output a listing.
func (o *selectionOptions) sayIfLimited(limited bool) {
	if limited {
		fmt.Fprintf(os.Stderr, "stopped at --limit %d; more objects may match\n", o.Limit)
	}
}

// openBucket opens the one bucket that src must name.
func (a *app) openBucket(src source.Source) (backend.Backend, error) {
	store, err := a.openStore(src.Cloud())
	if err != nil {
		return nil, err
	}
	if src.Bucket == "" {
		return nil, option.Usagef("name a bucket, as in %sBUCKET", src)
	}
	return store.Bucket(src.Bucket), nil
}
