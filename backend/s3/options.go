// Package s3 is the backend for Amazon S3 and the stores that speak its protocol.
package s3

import "github.com/objmount/objmount/backend/transport"

// Options say which store to reach, and as whom. Whatever they leave empty comes
// from the SDK's own sources: AWS_* variables, profiles, then roles.
type Options struct {
	// Endpoint is the URL of an S3-compatible store.
	Endpoint string
	// Region is the first guess, us-east-1 at last. The store's answer corrects it.
	Region     string
	Addressing Addressing

	Anonymous bool
	Profile   string
	// KeyFile is an AWS credentials file, or holds s3fs's ID:SECRET. It is read
	// again whenever it is rewritten.
	KeyFile string
	// AccessKeyID and SecretAccessKey, with SessionToken if they are temporary,
	// take the place of every source of credentials but KeyFile.
	AccessKeyID, SecretAccessKey, SessionToken string

	// RequesterPays accepts the charges of a requester-pays bucket.
	RequesterPays bool

	HTTP transport.Options
}

// Addressing says where a bucket's name goes in a URL. Empty is AddressAuto.
type Addressing string

// The addressing styles.
const (
	AddressAuto    Addressing = "auto" // virtual on AWS, path elsewhere
	AddressPath    Addressing = "path"
	AddressVirtual Addressing = "virtual"
)
