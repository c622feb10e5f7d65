package hadoop

import (
	"fmt"
	"regexp"
	"strings"
)

// URL is a source in one of objmount's own schemes, with what Hadoop's spelling
// of it said besides.
type URL struct {
	Source string
	// Host is the storage account's, as in "account.dfs.core.windows.net", or empty.
	Host string
	// AllowsHTTP is true for abfs and wasb, as opposed to abfss and wasbs.
	AllowsHTTP bool
}

var azureHost = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)*$`)

// ParseURL translates s3a, abfs[s] and wasb[s] URLs. It leaves others as they
// are, but for the Hadoop file systems that are no buckets.
func ParseURL(text string) (URL, error) {
	scheme, rest, ok := strings.Cut(text, "://")
	if !ok {
		return URL{Source: text}, nil
	}
	switch scheme = strings.ToLower(scheme); scheme {
	case "s3a":
		return URL{Source: "s3://" + rest}, nil
	case "abfs", "abfss", "wasb", "wasbs":
		authority, path, _ := strings.Cut(rest, "/")
		container, host, _ := strings.Cut(authority, "@")
		if host = strings.ToLower(host); container == "" || !azureHost.MatchString(host) {
			return URL{}, fmt.Errorf("write %s://CONTAINER@ACCOUNT.dfs.core.windows.net/PREFIX, and any other address as --endpoint", scheme)
		}
		return URL{"az://" + container + "/" + path, host, scheme == "abfs" || scheme == "wasb"}, nil
	case "hdfs", "ofs", "o3fs", "webhdfs", "viewfs", "file":
		return URL{}, fmt.Errorf("%s:// is not supported, since it is not a bucket; name an s3a://, gs://, abfs:// or wasb:// source", scheme)
	}
	return URL{Source: text}, nil
}
