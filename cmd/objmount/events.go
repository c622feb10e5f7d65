package main

import (
	"math"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/status"
	"github.com/objmount/objmount/fs/events"
	"github.com/objmount/objmount/fs/node"
)

type eventOptions struct {
	events.Options
	on bool
}

func (o *eventOptions) declare(g *option.Group) {
	g.Func("events", "FOLDER", "Store the JSON lines appended to `.events/TABLE` in batches, under this folder of the mount. "+
		"`[DATE]` and `[TIMESTAMP]` in it stand for the batch's start.", func(text string) (err error) {
		o.on = text != ""
		o.Folder, err = events.ParseFolder(text)
		return err
	})
	g.Duration(&o.Interval, "events-interval", events.DefaultInterval, "How long after its first event a batch ends.")
	g.Int(&o.PerFile, "events-per-file", events.DefaultPerFile, 1, math.MaxInt32, "The most events in one file of a batch.")
	option.Choice(g, &o.Format, "events-format", events.NDJSON, []events.Format{events.NDJSON, events.CSV}, "How a batch's files hold their events.")
	g.Bool(&o.Gzip, "events-gzip", "Compress a batch's files, and add `.gz` to their names.")
	g.String(&o.Key, "events-key", "FIELD", "Of the events of a batch that have one value in this field, keep only the last.")
	g.Func("events-route", "JQ", "A jq expression that gives each event's table. Slashes in it make folders.", func(text string) (err error) {
		o.Route, err = events.ParseRoute(text)
		return err
	}).Default = "the file's name"
}

func (m *mount) checkEventOptions() error {
	o := m.pipeline.events
	for _, s := range m.parsed.Settings {
		if strings.HasPrefix(s.Option.Name, "events-") && s.Origin == option.FromCommandLine && !o.on {
			return option.Usagef("--%s needs --events FOLDER", s.Option.Name)
		}
	}
	switch {
	case o.on && m.bucket == nil:
		return option.Usagef("--events needs a source that names one bucket")
	case o.on && m.mounting.readOnly:
		return option.Usagef("--events writes to the bucket, so it cannot go with --read-only, --regex or --from")
	case o.on && o.Interval < time.Millisecond:
		return option.Usagef("--events-interval must be at least 1ms")
	}
	return nil
}

// addEvents stores what an earlier mount journaled even if this one takes no events.
func (m *mount) addEvents() error {
	if err := m.checkEventOptions(); err != nil {
		return err
	}
	o := m.pipeline.events
	o.Dir = filepath.Join(m.state.Dir(), "events")
	left, err := events.Journals(o.Dir)
	if err != nil || !o.on && len(left) == 0 {
		return err
	}
	if m.mounting.readOnly {
		m.log.Warn("events of an earlier mount wait for one that is not read-only", zap.String("path", o.Dir))
		return nil
	}
	o.Bucket, o.Prefix, o.Log = m.bucket, m.source.Folder(), m.log
	o.UID, o.GID, o.Mode = m.mounting.uid, m.mounting.gid, m.mounting.fileMode
	o.Stored = m.files.Changed
	tables, err := events.Open(o.Options)
	if err != nil {
		return err
	}
	if o.on {
		m.root = node.Graft(m.root, events.Name, tables.Root())
	}
	m.onReport(func(r *status.Report) { r.Uploads.Pending = append(r.Uploads.Pending, tables.Pending()...) })
	m.onDrain(tables.Drain)
	m.onClose(tables.Close)
	return nil
}
