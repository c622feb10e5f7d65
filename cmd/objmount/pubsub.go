package main

import (
	"cmp"
	"context"
	"os"
	"strings"
	"sync"

	"cloud.google.com/go/auth"
	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/gcs"
	"github.com/objmount/objmount/backend/transport"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/cmd/objmount/status"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/pubsubfs"
)

const topicsFolder = ".pubsub"

type pubsubOptions struct {
	pubsubfs.Options
	topics, subscriptions []string
	watch                 string
}

func (o *pubsubOptions) declare() *option.Group {
	g := option.NewGroup("Pub/Sub")
	g.List(&o.topics, "pubsub", "PROJECT[/TOPIC]", "Show the project's topics, or this one, in an unlisted `.pubsub/` folder. "+
		"Subscriptions are made in the first project named.")
	g.List(&o.subscriptions, "pubsub-subscription", "[TOPIC=]NAME", "Consume this existing subscription, for workers that share a queue.").
		Default = "the mount's own"
	g.Int(&o.ExpiryDays, "pubsub-expiry-days", pubsubfs.DefaultExpiryDays, 1, pubsubfs.MaxExpiryDays,
		"How many days the mount's own subscriptions last without a mount.")
	g.Int(&o.Window, "pubsub-window", pubsubfs.DefaultWindow, 1, pubsubfs.MaxWindow,
		"The most files in `messages/` at a time. Lower it for workers that share a queue.")
	g.Int(&o.BatchFiles, "pubsub-batch-files", pubsubfs.DefaultBatchFiles, 1, pubsubfs.MaxBatchFiles, "The most files in a batch.")
	g.Int(&o.BatchMessages, "pubsub-batch-messages", pubsubfs.DefaultBatchMessages, 1, pubsubfs.MaxBatchMessages,
		"The most messages in one file of a batch.")
	g.String(&o.watch, "watch", "[PROJECT/]TOPIC", "GCS: follow the bucket's notification topic, so that other clients' changes show at once, "+
		"however long `--cache-ttl` is.")
	return g
}

// topics is what a mount has of Pub/Sub. A field is nil unless its options are given.
type topics struct {
	client  *pubsubfs.Client
	tree    *pubsubfs.FS
	watcher func() *pubsubfs.Watcher // starts it, the first time
}

// planPubsub refuses wrong options before anything is created.
func (m *mount) planPubsub(ctx context.Context) error {
	o := &m.pubsub
	if err := o.parseNames(m.source); err != nil {
		return err
	}
	if len(o.Names) == 0 {
		for _, s := range m.parsed.Settings {
			if strings.HasPrefix(s.Option.Name, "pubsub-") && s.Origin == option.FromCommandLine {
				return option.Usagef("--%s needs --pubsub PROJECT[/TOPIC]", s.Option.Name)
			}
		}
		if o.watch == "" {
			return nil
		}
	} else if err := o.parseSubscriptions(); err != nil {
		return option.Usagef("--pubsub-subscription: %w", err)
	}
	if o.watch != "" && m.source.Cloud() != backend.GCS {
		return option.Usagef("--watch follows the notifications of a GCS bucket, so it needs a gs:// source")
	}
	service, err := m.pubsubService()
	if err != nil {
		return err
	}
	m.topics.client = pubsubfs.NewClient(service)
	m.onClose(func() error {
		m.topics.client.Close()
		return nil
	})
	if o.watch == "" {
		return nil
	}
	return m.planWatch(ctx, service)
}

func (o *pubsubOptions) parseNames(src source.Source) error {
	texts := o.topics
	if src.Scheme == source.PubSub {
		texts = append([]string{src.String()}, texts...)
	}
	for _, text := range texts {
		name, err := pubsubfs.ParseName(text)
		if err != nil {
			return option.Usagef("%w", err)
		}
		o.Names = append(o.Names, name)
	}
	return nil
}

func (o *pubsubOptions) parseSubscriptions() error {
	o.Subscriptions = map[pubsubfs.Name]pubsubfs.Name{}
	for _, text := range o.subscriptions {
		topic, subscription, err := pubsubfs.ParseBinding(text, o.Names)
		if err != nil {
			return err
		}
		if earlier, ok := o.Subscriptions[topic]; ok && earlier != subscription {
			return option.Usagef("%s has two subscriptions, %s and %s; name one", topic, earlier, subscription)
		}
		o.Subscriptions[topic] = subscription
	}
	return nil
}

func (m *mount) pubsubService() (pubsubfs.Service, error) {
	if host := os.Getenv("PUBSUB_EMULATOR_HOST"); host != "" {
		return pubsubfs.Service{Emulator: strings.TrimSuffix(strings.TrimPrefix(host, "http://"), "/")}, nil
	}
	o := m.gcsOptions()
	if m.source.Cloud() == backend.S3 || m.source.Cloud() == backend.Azure {
		o = gcs.Options{Key: m.cloud.gcs.Key, HTTP: o.HTTP} // --key-file and --anonymous are the bucket's
	}
	if o.Anonymous {
		return pubsubfs.Service{}, option.Usagef("Pub/Sub needs credentials; leave out --anonymous, or set PUBSUB_EMULATOR_HOST")
	}
	credentials := o.Key.Credentials(o.HTTP)
	return pubsubfs.Service{Credentials: func(ctx context.Context) (*auth.Credentials, error) {
		_, err := credentials.Token(ctx)
		return credentials, transport.Explain(ctx, "Google credentials", err)
	}}, nil
}

func (m *mount) planWatch(ctx context.Context, service pubsubfs.Service) error {
	project := m.cloud.gcs.Project
	if len(m.pubsub.Names) > 0 {
		project = cmp.Or(project, m.pubsub.Names[0].Project)
	}
	if project == "" && service.Emulator == "" && !strings.Contains(m.pubsub.watch, "/") {
		o := m.gcsOptions()
		project, _ = o.Key.Credentials(o.HTTP).ProjectID(ctx) // without one, the user is asked for it
	}
	topic, err := pubsubfs.ParseTopic(m.pubsub.watch, project)
	if err != nil {
		return option.Usagef("--watch: %w", err)
	}
	m.topics.watcher = sync.OnceValue(func() *pubsubfs.Watcher {
		w := pubsubfs.Watch(m.topics.client, pubsubfs.WatchOptions{Topic: topic, TTL: m.mounting.cacheTTL, StateDir: m.state.Dir(), Log: m.log})
		m.onClose(func() error {
			w.Close()
			return nil
		})
		return w
	})
	return nil
}

// watchBucket keeps a bucket's tree fresh under --watch, and otherwise does nothing.
func (m *mount) watchBucket(name string, tree pubsubfs.Cache) {
	if m.topics.watcher != nil {
		m.topics.watcher().Add(name, tree)
	}
}

// addPubsub grafts the topics onto m.root, or makes them the root of a Pub/Sub
// source. Beside a bucket, no failure of Pub/Sub stops the mount.
func (m *mount) addPubsub(ctx context.Context) error {
	var checks sync.WaitGroup
	defer checks.Wait()
	if m.topics.watcher != nil {
		watcher := m.topics.watcher()
		m.onReport(func(r *status.Report) { r.Watch = new(watcher.Stats()) })
		checks.Go(func() { m.warnAtStart("--watch does not work yet", watcher.Check(ctx)) })
	}
	if len(m.pubsub.Names) == 0 {
		return nil
	}
	host, _ := os.Hostname()
	o := m.pubsub.Options
	o.Identity, o.StateDir, o.Log = host+"\x00"+m.identity()+"\x00"+m.point, m.state.Dir(), m.log
	o.ReadOnly, o.UID, o.GID = m.mounting.readOnly, m.mounting.uid, m.mounting.gid
	o.FileMode, o.DirMode = m.mounting.fileMode, m.mounting.dirMode
	tree, err := pubsubfs.New(m.topics.client, o)
	if err != nil {
		return err
	}
	m.topics.tree = tree
	m.onClose(tree.Close)
	m.onReport(func(r *status.Report) { r.Topics = tree.Stats() })
	if m.source.Scheme == source.PubSub {
		m.root = tree.Root()
		return m.await(ctx, tree.Check)
	}
	m.root = node.Graft(m.root, topicsFolder, tree.Root())
	m.warnAtStart(topicsFolder+" does not work yet", tree.Check(ctx))
	return nil
}

// warnAtStart tells whoever starts a daemon, who does not see its log.
func (m *mount) warnAtStart(what string, err error) {
	if err != nil && isDaemon() {
		m.general.loggerTo(os.Stderr).Warn(what, zap.Error(err))
	}
}
