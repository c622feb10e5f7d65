// Package source reads the URL that names what to mount, list or download.
package source

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/objmount/objmount/backend"
)

// PubSub is the scheme of a Pub/Sub project. The others are those of backend.Cloud.
const PubSub = "pubsub"

const maxPrefix = 1024 // the longest key on all three clouds

// Source is a bucket or a part of one, every bucket, or a Pub/Sub project.
type Source struct {
	Scheme string // gs, s3, az or pubsub
	Bucket string // or container, or project; empty for every bucket
	// Prefix is the rest, as typed: it is not percent-decoded, and need not end a folder.
	Prefix string
}

var (
	bucketName = regexp.MustCompile(`^\$?[A-Za-z0-9][\w.-]{0,254}$`)      // Azure has $web and $logs
	projectID  = regexp.MustCompile(`^([a-z0-9.-]+:)?[A-Za-z0-9][\w-]*$`) // older ones start with a domain
)

// Parse reads a source. Its errors never repeat a password or a query that text may hold.
func Parse(text string) (Source, error) {
	const forms = "write gs://BUCKET, s3://BUCKET or az://CONTAINER, with a /PREFIX if you like, or pubsub://PROJECT"
	scheme, rest, ok := strings.Cut(text, "://")
	if !ok {
		return Source{}, fmt.Errorf("%q is not a source; %s", text, forms)
	}
	s := Source{Scheme: strings.ToLower(scheme)}
	s.Bucket, s.Prefix, _ = strings.Cut(rest, "/")
	switch s.Scheme {
	case string(backend.GCS), string(backend.S3), string(backend.Azure):
		return s, s.checkBucket()
	case PubSub:
		if !projectID.MatchString(s.Bucket) {
			return s, fmt.Errorf("the source names no project; write %s://PROJECT", PubSub)
		}
		return s, nil
	case "http", "https":
		return s, fmt.Errorf("a web address is not a source; %s, and give the server's address as --endpoint", forms)
	}
	return s, fmt.Errorf("unknown scheme %q; %s", scheme, forms)
}

func (s Source) checkBucket() error {
	switch {
	case s.Bucket == "" && s.Prefix == "":
	case s.Bucket == "":
		return fmt.Errorf("the source has a slash too many; write %s://BUCKET/PREFIX", s.Scheme)
	case strings.ContainsAny(s.Bucket, "@:?") || s.Cloud() == backend.Azure && strings.Contains(s.Prefix, "sig=") && strings.Contains(s.Prefix, "?"):
		return fmt.Errorf("a source holds no host or credentials; write %s://BUCKET, with --endpoint and --key-file", s.Scheme)
	case !bucketName.MatchString(s.Bucket):
		return fmt.Errorf("%q cannot be a bucket's name; write only letters, digits, dots, hyphens and underscores", s.Bucket)
	case len(s.Prefix) > maxPrefix || !utf8.ValidString(s.Prefix):
		return fmt.Errorf("no key can start with that prefix; write at most %d bytes of UTF-8", maxPrefix)
	}
	return nil
}

// Cloud is the source's family of stores. A Pub/Sub project is in none.
func (s Source) Cloud() backend.Cloud { return backend.Cloud(s.Scheme) }

// Folder is the prefix as a folder's: empty, or ending in a slash.
func (s Source) Folder() string {
	if s.Prefix == "" || strings.HasSuffix(s.Prefix, "/") {
		return s.Prefix
	}
	return s.Prefix + "/"
}

// String spells the source so that Parse returns it again.
func (s Source) String() string {
	if s.Prefix == "" {
		return s.Scheme + "://" + s.Bucket
	}
	return s.Scheme + "://" + s.Bucket + "/" + s.Prefix
}
