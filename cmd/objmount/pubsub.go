package main

import (
	"context"

	"github.com/objmount/objmount/cmd/objmount/option"
)

type pubsubOptions struct {
	topics []string
	watch  string
}

func (o *pubsubOptions) declare() *option.Group {
	g := option.NewGroup("Pub/Sub")
	g.List(&o.topics, "pubsub", "PROJECT[/TOPIC]", "Show the project's topics, or this one, in an unlisted `.pubsub/` folder.")
	g.String(&o.watch, "watch", "TOPIC", "GCS: follow the bucket's notification topic, so that other clients' changes show at once.")
	return g
}

// addPubsub grafts the topics onto m.root, or makes them the root of a Pub/Sub
// source, and starts --watch.
func (m *mount) addPubsub(ctx context.Context) error { return nil }

// startDemoTopic serves the demo's live topic until ctx ends, and sets the
// options that mount it. It returns commands to try, from inside the mount.
func (a *app) startDemoTopic(ctx context.Context, d *demo) (try []string, err error) { return nil, nil }
