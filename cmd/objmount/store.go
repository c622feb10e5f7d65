package main

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/azure"
	"github.com/objmount/objmount/backend/gcs"
	"github.com/objmount/objmount/backend/guard"
	"github.com/objmount/objmount/backend/meter"
	"github.com/objmount/objmount/backend/retry"
	"github.com/objmount/objmount/backend/s3"
	"github.com/objmount/objmount/backend/transport"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/upload"
	"github.com/objmount/objmount/watchdog"
)

// resolveSource reads a source as the user typed it, in any scheme. If text is
// empty, the configuration file or the Hadoop settings give the source.
func (a *app) resolveSource(text string) (source.Source, error) {
	if strings.ContainsAny(a.cloud.endpoint, "@?") {
		return source.Source{}, option.Usagef("--endpoint holds a password or a signature, which others could read; " +
			"give only the address, and the credentials in --key-file")
	}
	text, err := a.applyHadoop(cmp.Or(text, a.parsed.Source))
	if err != nil {
		return source.Source{}, err
	}
	if text == "" {
		return source.Source{}, option.Usagef("name a source, such as gs://BUCKET, s3://BUCKET or az://CONTAINER; see --help")
	}
	s, err := source.Parse(text)
	if err != nil {
		return s, option.Usagef("%w", err)
	}
	return s, nil
}

// store is one cloud's account, whose buckets come with the whole stack of
// decorators. All its buckets share one of each.
type store struct {
	backend.Account
	provider backend.Account // with no decorator
	meter    *meter.Meter
	retry    *retry.Layer
	watchdog *watchdog.Watchdog
}

// openStore sends no request, and looks for no credentials.
func (a *app) openStore(cloud backend.Cloud) (*store, error) {
	if err := a.network.retry.Validate(); err != nil {
		return nil, option.Usagef("%w", err)
	}
	provider, err := a.provider(cloud)
	if err != nil {
		return nil, err
	}
	s := &store{
		provider: provider,
		meter:    meter.New(),
		retry:    retry.New(a.network.retry, a.log),
		watchdog: watchdog.New(a.network.retry, a.log),
	}
	s.Account = s.watchdog.Account(s.retry.Account(s.meter.Account(provider)))
	return s, nil
}

// guardedBucket is a bucket for the mount to write to. On an S3-compatible store
// it makes up for conditions that the store ignores.
func (m *mount) guardedBucket(name string, state *upload.State) backend.Backend {
	s := m.store
	if m.source.Cloud() != backend.S3 || !m.s3Options().Compatible() {
		return s.Bucket(name)
	}
	guarded := guard.New(s.meter.Backend(s.provider.Bucket(name)), guard.Options{
		Scratch: m.source.Folder() + backend.ReservedFolder + "/" + state.ID() + "/",
		Note:    filepath.Join(state.Dir(), "probing"),
		Log:     m.log,
	})
	m.onClose(guarded.Close)
	if m.mounting.writeBack && !m.mounting.readOnly && !m.storeIsAway {
		guarded.Prepare()
	}
	return s.watchdog.Backend(s.retry.Backend(guarded))
}

// provider is made once, so that a mount keeps the connection, the token and the
// facts about the store that its first request brought.
func (a *app) provider(cloud backend.Cloud) (backend.Account, error) {
	switch {
	case a.account != nil:
	case cloud == backend.GCS:
		a.account = gcs.New(a.gcsOptions())
	case cloud == backend.S3:
		a.account = s3.New(a.s3Options())
	case cloud == backend.Azure:
		a.account = azure.New(a.azureOptions())
	default:
		return nil, option.Usagef("%s:// has no buckets; name a gs://, s3:// or az:// source", cloud)
	}
	return a.account, nil
}

// gcsOptions also gives Pub/Sub its credentials.
func (a *app) gcsOptions() gcs.Options {
	o := a.cloud.gcs
	a.share(&o.Endpoint, &o.Key.File, &o.Anonymous, &o.HTTP)
	return o
}

func (a *app) s3Options() s3.Options {
	o := a.cloud.s3
	a.share(&o.Endpoint, &o.KeyFile, &o.Anonymous, &o.HTTP)
	return o
}

func (a *app) azureOptions() azure.Options {
	o := a.cloud.azure
	a.share(&o.Endpoint, &o.KeyFile, &o.Anonymous, &o.HTTP)
	return o
}

// share lays the options that every cloud has over one provider's own.
func (a *app) share(endpoint, keyFile *string, anonymous *bool, http *transport.Options) {
	*endpoint = cmp.Or(a.cloud.endpoint, *endpoint)
	*keyFile = cmp.Or(a.cloud.keyFile, *keyFile)
	*anonymous = a.cloud.anonymous || *anonymous
	*http = a.network.http
	http.ConnectTimeout, http.ReadTimeout = a.network.retry.ConnectTimeout, a.network.retry.ReadTimeout
}
