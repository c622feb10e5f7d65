package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/mountpoint"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/fs"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/fs/vfs"
	"github.com/objmount/objmount/prefetch"
	"github.com/objmount/objmount/systemd"
	"github.com/objmount/objmount/upload"
)

func mountCommand() command {
	return command{
		Command: option.Command{
			Name: "mount", Args: []string{"SOURCE MOUNTPOINT"}, Summary: "mount; returns once the mount answers",
			About: "A SOURCE is `gs://BUCKET`, `s3://BUCKET` or `az://CONTAINER`, with a `/PREFIX` if you like, or `pubsub://PROJECT`. " +
				"A bare `gs://`, `s3://` or `az://` shows every bucket as a folder. " +
				"The `--config` file may give both arguments, as `source` and `mountpoint`.",
			Examples: []string{
				"objmount gs://my-bucket ~/data",
				"objmount --read-only --cache-ttl 1h s3://my-bucket/datasets ~/data",
				"objmount --endpoint https://minio.example.com s3://my-bucket ~/data",
				"objmount --account myaccount --key-file ~/azure.key az://my-container ~/data",
				"objmount unmount ~/data",
			},
		},
		groups: (*options).mountGroups,
		run:    runMount,
	}
}

func (o *options) mountGroups() []*option.Group {
	return slices.Concat(
		[]*option.Group{o.mounting.declare(), o.reading.declare()},
		o.storeGroups(),
		[]*option.Group{o.pipeline.declareForMount(), o.pubsub.declare(), o.status.declareForMount()},
	)
}

// mount is one source on one mount point. Its fields are filled in this order.
type mount struct {
	*app
	source   source.Source
	point    string // absolute, with no symlinks
	notifier *systemd.Notifier
	state    *upload.State
	logPath  string // the log's file, or words that say where else it goes
	store    *store // nil for a Pub/Sub source
	engine   *prefetch.Engine
	bucket   backend.Backend // nil unless the source names one bucket
	topics   topics
	files    *vfs.FS // likewise
	root     node.Node
	monitor  monitor
	server   *fs.Server

	storeIsAway bool // at boot, the mount may go ahead without it

	drains []func(context.Context) error

	mu      sync.Mutex // guards closers, which a bucket adds to when it is first entered
	closers []func() error
}

// onDrain adds work that must finish before the mount ends. It may run more than
// once. The last added runs first, so that a tree drains into the bucket's uploads.
func (m *mount) onDrain(drain func(context.Context) error) { m.drains = append(m.drains, drain) }

// onClose adds something to release at the end, or if mounting fails. The last added runs first.
func (m *mount) onClose(release func() error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closers = append(m.closers, release)
}

func runMount(ctx context.Context, a *app, args []string) error {
	m, err := a.newMount(args)
	if err != nil {
		return err
	}
	return m.launch(ctx)
}

// launch serves the mount in this process, or in a daemon.
func (m *mount) launch(ctx context.Context) error {
	if isDaemon() {
		return m.run(ctx, m.leaveTerminal)
	}
	if m.mounting.foreground {
		m.notifier = systemd.NewNotifier(m.log)
	}
	if err := m.preparePoint(); err != nil {
		m.notifier.Status(err.Error())
		return err
	}
	if m.mounting.foreground {
		return m.run(ctx, func() error { return nil })
	}
	return m.startDaemon(ctx)
}

// newMount reads the arguments SOURCE and MOUNTPOINT, which settings may supply instead.
func (a *app) newMount(args []string) (*mount, error) {
	var text, point string
	switch {
	case len(args) > 1 && mistypedCommand(args[0]) != nil:
		return nil, mistypedCommand(args[0])
	case len(args) > 2:
		return nil, option.Usagef("too many arguments: %q; write objmount [flags] SOURCE MOUNTPOINT, and a switch as --name or --name=false", args[2])
	case len(args) == 2 && strings.Contains(args[1], "://") && !strings.Contains(args[0], "://"):
		return nil, option.Usagef("the source comes first; write objmount SOURCE MOUNTPOINT")
	case len(args) == 2:
		text, point = args[0], args[1]
	case len(args) == 1 && strings.Contains(args[0], "://"):
		text = args[0]
	case len(args) == 1:
		point = args[0]
	}
	src, err := a.resolveSource(text)
	if err != nil {
		return nil, cmp.Or(mistypedCommand(cmp.Or(text, point)), err)
	}
	if point = cmp.Or(point, a.parsed.Mountpoint); point == "" {
		return nil, option.Usagef("name the folder to mount on; write objmount SOURCE MOUNTPOINT")
	}
	m := &mount{app: a, source: src}
	return m, m.setPoint(point)
}

func (m *mount) setPoint(path string) (err error) {
	if m.point, err = mountpoint.Resolve(path); errors.Is(err, os.ErrNotExist) {
		m.point, err = filepath.Abs(path) // preparePoint creates or refuses it
	}
	return err
}

// preparePoint makes sure that the mount point can be mounted on.
func (m *mount) preparePoint() error {
	if cleared, err := mountpoint.ClearDead(m.point); err != nil {
		return fmt.Errorf("a dead mount is on %s, and clearing it failed: %w; run sudo umount -l on it", m.point, err)
	} else if cleared {
		m.log.Debug("cleared a dead mount", zap.String("mountpoint", m.point))
	}
	if m.notifier != nil {
		// As systemd does for a mount unit. Check reports a failure.
		_ = os.MkdirAll(m.point, 0o755)
		if err := m.setPoint(m.point); err != nil {
			return err
		}
	}
	return mountpoint.Check(m.point, m.mounting.allowOther)
}

// start builds the tree and mounts it. Ending ctx abandons the start; lifetime
// lasts as long as the mount.
func (m *mount) start(ctx, lifetime context.Context) error {
	if err := m.planPubsub(ctx); err != nil {
		return err
	}
	if m.source.Scheme != source.PubSub {
		if err := m.awaitStore(ctx); err != nil {
			return err
		}
	}
	if err := m.openState(ctx); err != nil {
		return err
	}
	m.chooseLog()
	if m.source.Scheme != source.PubSub {
		if err := m.openBuckets(lifetime); err != nil {
			return err
		}
	}
	for _, add := range []func(context.Context) error{m.addPipelines, m.addPubsub} {
		if err := add(lifetime); err != nil {
			return err
		}
	}
	if err := m.serveStatus(); err != nil {
		return err
	}
	return m.attach()
}

func (m *mount) attach() (err error) {
	// Another mount may have come while the store was awaited.
	if err := mountpoint.Check(m.point, m.mounting.allowOther); err != nil {
		return err
	}
	m.server, err = fs.Mount(m.root, m.point, fs.Options{
		Source: m.source.String(),
		// Consuming a message is an rm. The bucket's own tree still refuses changes.
		ReadOnly:   m.mounting.readOnly && m.topics.tree == nil,
		AllowOther: m.mounting.allowOther,
		Flags:      systemd.KernelFlags(m.parsed.MountWords),
		Log:        m.log,
	})
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; in a container, add --cap-add SYS_ADMIN", err)
	} else if err != nil {
		return err
	}
	m.log.Info("mounted", zap.Stringer("source", m.source), zap.String("mountpoint", m.point), zap.String("version", version()))
	if (os.Geteuid() == 0 || m.mounting.allowOther) && systemd.UpdatedbCrawls(systemd.UpdatedbConf) {
		m.log.Warn("updatedb will list the whole bucket every day; add " + mountpoint.Type + " to PRUNEFS in " + systemd.UpdatedbConf)
	}
	return nil
}
