package main

import (
	"context"

	"github.com/objmount/objmount/cmd/objmount/option"
)

type statusOptions struct {
	json    bool
	metrics string
	pprof   bool
}

func (o *statusOptions) declareForMount() *option.Group {
	g := option.NewGroup("Monitoring")
	g.String(&o.metrics, "metrics", "[HOST:]PORT", "Serve Prometheus metrics at `/metrics`, on loopback unless HOST is given.")
	g.Bool(&o.pprof, "pprof", "Also serve Go's profiles there, at `/debug/pprof/`.")
	return g
}

func statusCommand() command {
	return command{
		Command: option.Command{
			Name: "status", Args: []string{"[MOUNTPOINT]"}, Summary: "show what your mounts are doing",
			Examples: []string{"objmount status", "objmount status --json /mnt/data"},
		},
		groups: func(o *options) []*option.Group {
			g := option.NewGroup("Status")
			g.Bool(&o.status.json, "json", "Print the status once, as JSON.")
			return []*option.Group{g}
		},
		run: func(ctx context.Context, a *app, args []string) error { return errUnbuilt },
	}
}

func unmountCommand() command {
	return command{
		Command: option.Command{
			Name: "unmount", Args: []string{"MOUNTPOINT"}, Summary: "finish uploads, then unmount",
			Examples: []string{"objmount unmount /mnt/data"},
		},
		groups: func(*options) []*option.Group { return nil },
		run:    func(ctx context.Context, a *app, args []string) error { return errUnbuilt },
	}
}

// serveStatus opens the status socket and the metrics port.
func (m *mount) serveStatus() error { return nil }

func (m *mount) statusLine() string { return "" }
func (m *mount) progress() int64    { return 0 }
func (m *mount) finishStatus(error) {}
