package main

import (
	"context"
	"errors"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/fs"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/prefetch"
	"github.com/objmount/objmount/upload"
)

func mountCommand() command {
	return command{
		Command: option.Command{
			Name: "mount", Args: []string{"SOURCE MOUNTPOINT"}, Summary: "mount; returns once the mount answers",
		},
		groups: (*options).mountGroups,
		run:    runMount,
	}
}

func (o *options) mountGroups() []*option.Group {
	return append(append([]*option.Group{o.mounting.declare(), o.reading.declare()}, o.storeGroups()...),
		o.pipeline.declareForMount(), o.pubsub.declare(), o.status.declareForMount())
}

// mount is one source on one mount point. Its fields are filled in this order.
type mount struct {
	*app
	source  source.Source
	point   string // absolute, with no symlinks
	logPath string // the log's file, or words that say where else it goes
	state   *upload.State
	store   *store // nil for a Pub/Sub source
	engine  *prefetch.Engine
	bucket  backend.Backend // nil unless the source names one bucket
	root    node.Node
	server  *fs.Server

	drains  []func(context.Context) error
	closers []func() error
}

// onDrain adds work that must finish before the mount ends. It may run more than
// once. The last added runs first, so that a tree drains into the bucket's uploads.
func (m *mount) onDrain(drain func(context.Context) error) { m.drains = append(m.drains, drain) }

// onClose adds something to release at the end, or if mounting fails. The last added runs first.
func (m *mount) onClose(release func() error) { m.closers = append(m.closers, release) }

var errUnbuilt = errors.New("not built yet")

func runMount(ctx context.Context, a *app, args []string) error { return errUnbuilt }
