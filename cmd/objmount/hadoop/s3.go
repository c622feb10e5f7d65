package hadoop

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend/s3"
)

// S3 returns what the fs.s3a properties say about a bucket, or about every
// bucket if it is empty.
func (c *Conf) S3(bucket string) (s3.Options, error) {
	s := c.newSection()
	s.layer("fs.s3a.", "")
	for _, short := range slices.Sorted(maps.Keys(s.names)) {
		if bucket == "" && strings.HasPrefix(short, "bucket.") && (sensitive.MatchString(short) || strings.HasSuffix(short, ".key")) {
			return s3.Options{}, fmt.Errorf("the Hadoop setting %s is for one bucket; name a bucket in the source", s.names[short])
		}
	}
	s.drop(func(short string) bool { return strings.HasPrefix(short, "bucket.") })
	s.layer("fs.s3a.bucket."+bucket+".", "")

	o := s3.Options{Endpoint: s3Endpoint(s), RequesterPays: s.flag("requester.pays.enabled", false)}
	if region := s.get("endpoint.region"); !strings.EqualFold(region, "sdk") {
		o.Region = region
	}
	if s.get("path.style.access") != "" {
		o.Addressing = s3.AddressVirtual
		if s.flag("path.style.access", false) {
			o.Addressing = s3.AddressPath
		}
	}
	s3Credentials(s, &o)
	return o, s.finish()
}

func s3Endpoint(s *section) string {
	endpoint, secure := s.get("endpoint"), s.flag("connection.ssl.enabled", true)
	switch {
	case endpoint == "" || endpoint == "s3.amazonaws.com":
		return ""
	case strings.Contains(endpoint, "://"):
		return endpoint
	case secure:
		return "https://" + endpoint
	}
	return "http://" + endpoint
}

// s3Credentials follows the chain of providers to the first that has credentials.
func s3Credentials(s *section, o *s3.Options) {
	const setting = "aws.credentials.provider"
	id, secret, token := s.get("access.key"), s.get("secret.key"), s.get("session.token")
	if id != "" && secret == "" {
		s.fail("access.key", "needs fs.s3a.secret.key too")
	} else if id == "" && secret != "" {
		s.fail("secret.key", "needs fs.s3a.access.key too")
	}
	chain := cmp.Or(s.get(setting), "TemporaryAWSCredentialsProvider,SimpleAWSCredentialsProvider,DefaultCredentialsProvider")
	for class := range strings.SplitSeq(chain, ",") {
		switch className(class) {
		case "":
		case "TemporaryAWSCredentialsProvider":
			if id != "" && token != "" {
				o.AccessKeyID, o.SecretAccessKey, o.SessionToken = id, secret, token
				return
			}
		case "SimpleAWSCredentialsProvider":
			if id != "" {
				o.AccessKeyID, o.SecretAccessKey = id, secret
				return
			}
		case "AnonymousAWSCredentialsProvider", "AnonymousCredentialsProvider":
			o.Anonymous = true
			return
		case "EnvironmentVariableCredentialsProvider":
			if os.Getenv("AWS_ACCESS_KEY_ID") != "" {
				return
			}
		case "DefaultCredentialsProvider", "DefaultAWSCredentialsProviderChain", "ProfileCredentialsProvider",
			"ProfileAWSCredentialsProvider", "IAMInstanceCredentialsProvider", "InstanceProfileCredentialsProvider",
			"ContainerCredentialsProvider", "EC2ContainerCredentialsProviderWrapper",
			"WebIdentityTokenCredentialsProvider", "WebIdentityTokenFileCredentialsProvider":
			return // the SDK's own chain has these
		default:
			s.refuse(setting, strings.TrimSpace(class))
			return
		}
	}
	s.fail(setting, "names no provider that has credentials; set fs.s3a.access.key and fs.s3a.secret.key")
}
