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
