package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

const (
	defaultRegion = "us-east-1"
	// tokenTimeout bounds a request for credentials, which the SDK detaches from
	// its caller's context and makes every other request wait for.
	tokenTimeout = 30 * time.Second
	// renewEarly keeps a request from being signed with credentials about to expire.
	renewEarly = 2 * time.Minute
)

type account struct {
	options Options
	session *transport.Session[*sdk.Client]
	known   sync.Map // each *bucket by name, with what it has learnt
}

// New returns the account. It looks for credentials only on first use.
func New(o Options) backend.Account {
	o.HTTP.CABundle = cmp.Or(o.HTTP.CABundle, os.Getenv("AWS_CA_BUNDLE"))
	files := []string{o.KeyFile}
	if !o.Anonymous && o.KeyFile == "" && o.AccessKeyID == "" {
		files = []string{
			cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename()),
			cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename()),
		}
	}
	return &account{options: o, session: transport.NewSession(o.open, files...)}
}

func (a *account) Bucket(name string) backend.Backend {
	b, _ := a.known.LoadOrStore(name, newBucket(a, name))
	return b.(*bucket)
}

func (a *account) Buckets(ctx context.Context) ([]string, error) {
	var names []string
	service, in := newBucket(a, ""), &sdk.ListBucketsInput{}
	for {
		out, err := call(ctx, service, "", (*sdk.Client).ListBuckets, in)
		if err != nil {
			return nil, err
		}
		for _, b := range out.Buckets {
			names = append(names, aws.ToString(b.Name))
		}
		if in.ContinuationToken = out.ContinuationToken; aws.ToString(in.ContinuationToken) == "" {
			return names, nil
		}
	}
}

// Compatible reports whether the store may be another than Amazon's own, whose
// conditions are known to hold. It reads the SDK's settings, and no credential.
func (o Options) Compatible() bool {
	endpoint := o.endpoint()
	if endpoint == "" {
		cfg, err := config.LoadDefaultConfig(context.Background(),
			config.WithSharedConfigProfile(o.Profile), config.WithCredentialsProvider(aws.AnonymousCredentials{}))
		if err != nil {
			return true
		}
		endpoint = aws.ToString(sdk.NewFromConfig(cfg).Options().BaseEndpoint)
	}
	return !amazon(endpoint)
}

// endpoint is the one that is known without reading a file.
func (o Options) endpoint() string {
	return cmp.Or(o.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
}

func amazon(endpoint string) bool {
	return endpoint == "" || within(endpoint, "amazonaws.com") || within(endpoint, "amazonaws.com.cn")
}

func within(endpoint, domain string) bool {
	u, err := transport.ParseEndpoint(endpoint)
	return err == nil && strings.HasSuffix(u.Hostname(), "."+domain)
}

func (o Options) open() (*sdk.Client, error) {
	client, err := transport.NewClient(o.HTTP)
	if err != nil {
		return nil, err
	}
	cfg, err := o.load()
	if err != nil {
		return nil, err
	}
	endpoint := cmp.Or(o.Endpoint, aws.ToString(sdk.NewFromConfig(cfg).Options().BaseEndpoint))
	if endpoint != "" {
		u, err := transport.ParseEndpoint(endpoint)
		if err != nil {
			return nil, err
		}
		endpoint = u.String()
	}
	return sdk.NewFromConfig(cfg, func(s *sdk.Options) {
		s.HTTPClient = wary{client}
		s.AppID = transport.UserAgent
		s.BaseEndpoint = transport.Optional(endpoint)
		s.UsePathStyle = o.Addressing == AddressPath || o.Addressing != AddressVirtual && !amazon(endpoint)
		s.Retryer, s.RetryMaxAttempts = aws.NopRetryer{}, 0
		s.ContinueHeaderThresholdBytes = -1
		s.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		s.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		if o.Anonymous {
			s.Credentials = nil
		} else {
			s.Credentials = &explainedCredentials{CredentialsCache: cached(cfg.Credentials)}
		}
	}), nil
}

func (o Options) load() (aws.Config, error) {
	tls, err := o.HTTP.TLS()
	if err != nil {
		return aws.Config{}, err
	}
	tokens := awshttp.NewBuildableClient().WithTimeout(tokenTimeout).
		WithTransportOptions(func(t *http.Transport) { t.TLSClientConfig = tls })
	settings := []func(*config.LoadOptions) error{
		config.WithRegion(o.Region),
		config.WithDefaultRegion(defaultRegion),
		config.WithSharedConfigProfile(o.Profile),
		config.WithHTTPClient(tokens),
		config.WithLogger(logging.Nop{}),
		config.WithCredentialsCacheOptions(func(c *aws.CredentialsCacheOptions) { c.ExpiryWindow = renewEarly }),
	}
	switch {
	case o.Anonymous:
		settings = append(settings, config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	case o.KeyFile != "":
		keys, err := o.readKeyFile()
		if err != nil {
			return aws.Config{}, err
		}
		settings = append(settings, config.WithSharedConfigProfile(""),
			config.WithCredentialsProvider(credentials.StaticCredentialsProvider{Value: keys}))
	case o.AccessKeyID != "" && o.SecretAccessKey != "":
		settings = append(settings, config.WithCredentialsProvider(
			credentials.NewStaticCredentialsProvider(o.AccessKeyID, o.SecretAccessKey, o.SessionToken)))
	case o.AccessKeyID != "" || o.SecretAccessKey != "":
		return aws.Config{}, errors.New("an access key needs both its ID and its secret")
	}
	cfg, err := config.LoadDefaultConfig(context.Background(), settings...)
	if err != nil {
		return cfg, fmt.Errorf("cannot load the AWS settings: %w; check the profile's name and the files in ~/.aws", err)
	}
	return cfg, nil
}

// explainedCredentials marks a failure to get credentials as one, and says
// whether trying again can help. A second cache round it would hold them to their
// last second, where the SDK's own renews them early.
type explainedCredentials struct {
	*aws.CredentialsCache
	worked atomic.Bool
}

func cached(source aws.CredentialsProvider) *aws.CredentialsCache {
	if cache, ok := source.(*aws.CredentialsCache); ok {
		return cache
	}
	return aws.NewCredentialsCache(source)
}

func (c *explainedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := c.CredentialsCache.Retrieve(ctx)
	// After a failed renewal the cache serves expired keys for a minute or more. The
	// store would refuse those for good, though the outage may be over.
	if err == nil && found.Expired() {
		c.Invalidate()
		found, err = c.CredentialsCache.Retrieve(ctx)
	}
	if err == nil {
		c.worked.Store(true)
		return found, nil
	}
	// The instance's role is the chain's last resort, so its failure means that
	// there was nothing else.
	if !c.worked.Load() && strings.Contains(err.Error(), "EC2 IMDS") {
		return found, &transport.SetupError{Err: errors.New("found no AWS credentials; set AWS_ACCESS_KEY_ID and " +
			"AWS_SECRET_ACCESS_KEY, name a profile, attach a role, or use --anonymous for a public bucket")}
	}
	var answer *awshttp.ResponseError
	passing := transport.Unreachable(err) || errors.As(err, &answer) && answer.HTTPStatusCode() >= 500
	return found, &transport.SetupError{Passing: passing, Err: fmt.Errorf("cannot get AWS credentials: %w; renew them or sign in again", err)}
}
