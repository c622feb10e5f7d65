package gcs

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/storage"
	"google.golang.org/api/iterator"
	"google.golang.org/api/option"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

const (
	defaultEndpoint = "https://storage.googleapis.com"
	apiPath         = "/storage/v1"
)

type account struct {
	options     Options
	credentials *auth.Credentials // nil if anonymous
	session     *transport.Session[*client]
	known       sync.Map // each *bucket by name, with what it has learnt
}

// client reaches the JSON API two ways. The SDK sends the small requests. Bytes
// and listings go direct, since the SDK copies the one, is slow over the other,
// and cannot resume an upload in a later process.
type client struct {
	sdk  *storage.Client
	http *http.Client
	root string // the endpoint, with no API path
}

// New returns the account. It looks for credentials only on first use.
func New(o Options) backend.Account {
	if host := os.Getenv("STORAGE_EMULATOR_HOST"); o.Endpoint == "" && host != "" {
		if o.Endpoint, o.Anonymous = host, true; !strings.Contains(host, "://") {
			o.Endpoint = "http://" + host
		}
	}
	a := &account{options: o}
	if !o.Anonymous {
		a.credentials = o.Key.Credentials(o.HTTP)
	}
	a.session = transport.NewSession(a.open)
	return a
}

func (a *account) open() (*client, error) {
	endpoint, err := transport.ParseEndpoint(cmp.Or(a.options.Endpoint, defaultEndpoint))
	if err != nil {
		return nil, err
	}
	c := &client{root: strings.TrimSuffix(endpoint.String(), apiPath)}
	if c.http, err = transport.NewClient(a.options.HTTP); err != nil {
		return nil, err
	}
	c.http.Transport = signer{next: c.http.Transport, credentials: a.credentials, billing: a.options.BillingProject}
	c.sdk, err = storage.NewClient(context.Background(), option.WithoutAuthentication(),
		option.WithHTTPClient(c.http), option.WithEndpoint(c.root+apiPath+"/"), storage.WithDisabledClientMetrics())
	if err != nil {
		return nil, err
	}
	c.sdk.SetRetry(storage.WithPolicy(storage.RetryNever))
	return c, nil
}

func (a *account) Bucket(name string) backend.Backend {
	b, _ := a.known.LoadOrStore(name, &bucket{account: a, name: name})
	return b.(*bucket)
}

func (a *account) Buckets(ctx context.Context) ([]string, error) {
	names, err := a.buckets(ctx)
	return names, transport.Explain(ctx, "gs://", err)
}

func (a *account) buckets(ctx context.Context) (names []string, err error) {
	c, err := a.session.Get(ctx)
	if err != nil {
		return nil, err
	}
	project := cmp.Or(a.options.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"))
	for _, own := range []func(*auth.Credentials, context.Context) (string, error){(*auth.Credentials).ProjectID, (*auth.Credentials).QuotaProjectID} {
		if project == "" && a.credentials != nil {
			if project, err = own(a.credentials, ctx); err != nil {
				return nil, err
			}
		}
	}
	if project == "" && a.options.Endpoint == "" {
		return nil, &backend.Error{Kind: backend.ErrInvalid, URL: "gs://", Reason: "the credentials name no project; say whose buckets to show with --project"}
	}
	for buckets := c.sdk.Buckets(ctx, cmp.Or(project, "emulator")); ; {
		attrs, err := buckets.Next()
		if errors.Is(err, iterator.Done) {
			return names, nil
		} else if err != nil {
			return nil, err
		}
		names = append(names, attrs.Name)
	}
}
