package azure

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// serviceVersion is the first to start a listing at a name. The SDK's own is
// newer than some regions and emulators take.
const serviceVersion = "2026-02-06"

type account struct {
	session *transport.Session[*client]
	// hierarchical is set once a listing shows a Data Lake account, which sorts
	// "/" before every other character.
	hierarchical atomic.Bool
	known        sync.Map // each *bucket by name, with what it has learnt
}

type client struct {
	*service.Client
	key    *azblob.SharedKeyCredential // if that is the credential
	tokens azcore.TokenCredential      // likewise
}

// New returns the account. It looks for credentials only on first use.
func New(o Options) backend.Account {
	return &account{session: transport.NewSession(o.open, o.KeyFile)}
}

func (o Options) open() (*client, error) {
	id, err := o.identify()
	if err != nil {
		return nil, err
	}
	network, err := transport.NewClient(o.HTTP)
	if err != nil {
		return nil, err
	}
	options := &service.ClientOptions{
		ClientOptions: azcore.ClientOptions{
			Transport:       network,
			Retry:           policy.RetryOptions{MaxRetries: -1},
			Telemetry:       policy.TelemetryOptions{ApplicationID: transport.UserAgent},
			PerCallPolicies: []policy.Policy{versionPolicy{}},
		},
		ExpectContinueBehavior: azblob.ExpectContinueOptions{Mode: azblob.ExpectContinueModeOff},
	}
	c, root := &client{}, id.endpoint+"/"
	switch {
	case id.key != "":
		if c.key, err = azblob.NewSharedKeyCredential(id.account, id.key); err != nil {
			return nil, errors.New("the account key is not base64; copy it again from the account's access keys")
		}
		c.Client, err = service.NewClientWithSharedKeyCredential(root, c.key, options)
	case id.sas != "":
		c.Client, err = service.NewClientWithNoCredential(root+"?"+id.sas, options)
	case o.Anonymous:
		c.Client, err = service.NewClientWithNoCredential(root, options)
	case !strings.HasPrefix(root, "https:"):
		return nil, errors.New("found no account key, connection string or SAS, and a token is never sent over plain HTTP; give one with --key-file, or use --anonymous")
	default:
		if c.tokens, err = o.tokens(network); err == nil {
			c.Client, err = service.NewClient(root, c.tokens, options)
		}
	}
	return c, err
}

type versionPolicy struct{}

func (versionPolicy) Do(r *policy.Request) (*http.Response, error) {
	header := r.Raw().Header
	header.Del("X-Ms-Version")
	header["x-ms-version"] = []string{serviceVersion} //nolint:staticcheck // the SDK sets it in lower case
	return r.Next()
}

// sourceLife is how long the store may take to begin reading a copy's source.
const sourceLife = time.Hour

// source returns a URL, and an authorization if that is not enough, by which the
// store can read a blob for Put Block From URL.
func (c *client) source(ctx context.Context, container, key string) (url string, authorization *string, err error) {
	url = c.blob(container, key).URL()
	switch {
	case c.key != nil:
		signed, err := sas.BlobSignatureValues{
			Version: serviceVersion, ExpiryTime: time.Now().UTC().Add(sourceLife), Permissions: "r", ContainerName: container, BlobName: key,
		}.SignWithSharedKey(c.key)
		return url + "?" + signed.Encode(), nil, err
	case c.tokens != nil:
		token, err := c.tokens.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{"https://storage.azure.com/.default"}})
		return url, new("Bearer " + token.Token), err
	}
	return url, nil, nil
}

func (c *client) blob(container, key string) *blockblob.Client {
	return c.NewContainerClient(container).NewBlockBlobClient(key)
}

func (a *account) Bucket(name string) backend.Backend {
	b, _ := a.known.LoadOrStore(name, &bucket{account: a, name: name})
	return b.(*bucket)
}

func (a *account) Buckets(ctx context.Context) (names []string, err error) {
	c, err := a.session.Get(ctx)
	if err != nil {
		return nil, explain(ctx, "az://", err)
	}
	for pages := c.NewListContainersPager(nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, explain(ctx, "az://", err)
		}
		for _, container := range page.ContainerItems {
			names = append(names, transport.Value(container.Name))
		}
	}
	return names, nil
}
