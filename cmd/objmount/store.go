package main

import (
	"cmp"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/azure"
	"github.com/objmount/objmount/backend/gcs"
	"github.com/objmount/objmount/backend/s3"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
)

// resolveSource reads a source as the user typed it, in any scheme. If text is
// empty, the configuration file or the Hadoop settings give the source.
func (a *app) resolveSource(text string) (source.Source, error) {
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

// store is one cloud's account, whose buckets come with the whole stack of decorators.
type store struct {
	backend.Account
}

// openStore sends no request, and looks for no credentials.
func (a *app) openStore(cloud backend.Cloud) (*store, error) {
	account, err := a.provider(cloud)
	return &store{account}, err
}

func (a *app) provider(cloud backend.Cloud) (backend.Account, error) {
	switch cloud {
	case backend.GCS:
		return gcs.New(a.gcsOptions()), nil
	case backend.S3:
		o := a.cloud.s3
		o.Endpoint, o.Anonymous, o.HTTP = cmp.Or(a.cloud.endpoint, o.Endpoint), a.cloud.anonymous || o.Anonymous, a.network.http
		return s3.New(o), nil
	case backend.Azure:
		o := a.cloud.azure
		o.Endpoint, o.Anonymous, o.HTTP = cmp.Or(a.cloud.endpoint, o.Endpoint), a.cloud.anonymous || o.Anonymous, a.network.http
		o.KeyFile = cmp.Or(a.cloud.keyFile, o.KeyFile)
		return azure.New(o), nil
	}
	return nil, option.Usagef("%s:// has no buckets; name a gs://, s3:// or az:// source", cloud)
}

// gcsOptions also gives Pub/Sub its credentials.
func (a *app) gcsOptions() gcs.Options {
	o := a.cloud.gcs
	o.Endpoint, o.Anonymous, o.HTTP = cmp.Or(a.cloud.endpoint, o.Endpoint), a.cloud.anonymous || o.Anonymous, a.network.http
	o.Key.File = cmp.Or(a.cloud.keyFile, o.Key.File)
	return o
}
