package main

import (
	"context"

	"github.com/objmount/objmount/cmd/objmount/option"
)

type pipelineOptions struct {
	regex, from, events string
	decompress          bool
}

func (o *pipelineOptions) declareForMount() *option.Group {
	g := option.NewGroup("Views, decompression and events")
	g.String(&o.regex, "regex", "PATTERN", "Show only the objects whose key matches, read-only.")
	g.Path(&o.from, "from", "FILE", "Show only the objects of this listing, at their listed versions, read-only.")
	g.Bool(&o.decompress, "decompress", "Show `x.csv`, read-only, beside `x.csv.gz`.")
	g.String(&o.events, "events", "FOLDER", "Store the JSON lines appended to `.events/TABLE` in batches, under this folder of the bucket.")
	return g
}

// applyView may replace m.bucket with a view, and set m.mounting.readOnly.
func (m *mount) applyView(ctx context.Context) error { return nil }

// addPipelines may wrap m.root for decompression, and graft the event tables onto it.
func (m *mount) addPipelines(ctx context.Context) error { return nil }

func lsCommand() command {
	return command{
		Command: option.Command{Name: "ls", Args: []string{"SOURCE"}, Summary: "list objects, with no mount"},
		groups:  (*options).storeGroups,
		run:     func(ctx context.Context, a *app, args []string) error { return errUnbuilt },
	}
}

func getCommand() command {
	return command{
		Command: option.Command{Name: "get", Args: []string{"SOURCE FOLDER", "--from FILE FOLDER"}, Summary: "download objects, with no mount"},
		groups:  (*options).storeGroups,
		run:     func(ctx context.Context, a *app, args []string) error { return errUnbuilt },
	}
}
