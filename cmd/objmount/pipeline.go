package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend/view"
	"github.com/objmount/objmount/cmd/objmount/hadoop"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/fs/decompress"
)

type pipelineOptions struct {
	selection selectionOptions
	get       getOptions
	decoding  decodingOptions
	events    eventOptions
}

func (o *pipelineOptions) declareForMount() *option.Group {
	g := option.NewGroup("Views, decompression and events")
	o.selection.declareRegex(g, "Show only the objects whose whole key has a match of this RE2 expression, "+
		"read-only and at the versions that they have at the start.")
	g.Path(&o.selection.from, "from", "FILE", "Show only the objects of this listing, read-only and at their listed versions.")
	o.decoding.declare(g, "Show `x.csv`, decoded and read-only, beside `x.csv.gz`.")
	o.events.declare(g)
	return g
}

type decodingOptions struct {
	on    bool
	codec *decompress.Codec
	limit int64
}

func (o *decodingOptions) declare(g *option.Group, help string) {
	g.Bool(&o.on, "decompress", help)
	codec := g.Func("codec", "NAME", "Decode with this codec, whatever the extension says. It implies `--decompress`.",
		func(name string) (err error) {
			o.codec, err = decompress.Named(name)
			return err
		})
	codec.Choices, codec.Default = decompress.Names(), "by extension"
	g.Size(&o.limit, "decompress-limit", decompress.DefaultLimit, 1, "Refuse a file that decodes to more than this.")
}

func (o *decodingOptions) wanted() bool { return o.on || o.codec != nil }

// applyView replaces m.bucket with a read-only view, if one is asked for.
func (m *mount) applyView(ctx context.Context) (err error) {
	o := m.pipeline.selection
	if o.Regex == nil && o.from == "" {
		return nil
	}
	if m.bucket == nil {
		return option.Usagef("--regex and --from need a source that names one bucket")
	}
	o.Prefix = m.source.Folder()
	var pinned *view.Pinned
	if o.from == "" {
		pinned, err = view.PinSelection(ctx, m.bucket, o.Selection)
	} else {
		pinned, err = m.pinListing(ctx, o)
	}
	if err != nil {
		return err
	}
	if pinned.Len() == 0 {
		m.log.Warn("the view is empty: no object is selected", zap.Stringer("source", m.source))
	}
	m.bucket, m.mounting.readOnly = pinned, true
	return nil
}

func (m *mount) pinListing(ctx context.Context, o selectionOptions) (*view.Pinned, error) {
	entries, err := o.readListing()
	if err != nil {
		return nil, err
	}
	bucket := source.Source{Scheme: m.source.Scheme, Bucket: m.source.Bucket}
	selected := entries[:0]
	for _, entry := range entries {
		var bucketURL string
		bucketURL, entry.Key = splitURL(entry.URL)
		url, err := hadoop.ParseURL(bucketURL)
		if err != nil {
			return nil, option.Usagef("--from %s: %w", o.from, err)
		}
		if src, err := source.Parse(url.Source); err != nil || src != bucket {
			return nil, option.Usagef("--from %s lists objects outside %s; a mount shows one bucket", o.from, bucket)
		}
		if strings.HasPrefix(entry.Key, o.Prefix) && entry.Key != "" && !strings.HasSuffix(entry.Key, "/") && o.Matches(entry.Key) {
			selected = append(selected, entry)
		}
	}
	return view.PinListing(ctx, m.bucket, selected)
}

// addPipelines wraps m.root for decompression, and grafts the event tables onto it.
func (m *mount) addPipelines(context.Context) error {
	if o := m.pipeline.decoding; o.wanted() && m.store != nil {
		tree, err := decompress.New(m.root, decompress.Options{Dir: filepath.Join(m.state.Dir(), "decoded"), Codec: o.codec, Limit: o.limit})
		if err != nil {
			return fmt.Errorf("prepare for --decompress: %w", err)
		}
		m.root = tree.Root()
		m.onClose(tree.Close)
	}
	return m.addEvents()
}
