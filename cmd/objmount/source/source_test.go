package source

import (
	"strings"
	"testing"
)

func TestASourceNamesABucketAPrefixOrEverything(t *testing.T) {
	for text, want := range map[string]struct {
		Source
		folder string
	}{
		"gs://":                  {Source{"gs", "", ""}, ""},
		"s3://bucket":            {Source{"s3", "bucket", ""}, ""},
		"S3://bucket/":           {Source{"s3", "bucket", ""}, ""},
		"az://$web/a/b":          {Source{"az", "$web", "a/b"}, "a/b/"},
		"gs://a.b_c/100%25 #?+/": {Source{"gs", "a.b_c", "100%25 #?+/"}, "100%25 #?+/"},
		"pubsub://x.com:p/topic": {Source{"pubsub", "x.com:p", "topic"}, "topic/"},
	} {
		if got, err := Parse(text); err != nil || got != want.Source || got.Folder() != want.folder {
			t.Errorf("Parse(%q) = %+v with folder %q, %v", text, got, got.Folder(), err)
		}
	}
}

func TestABadSourceIsRefusedWithARemedyAndNoSecret(t *testing.T) {
	for text, remedy := range map[string]string{
		"bucket":                              "gs://BUCKET",
		"remote:bucket":                       "gs://BUCKET",
		"gcs://bucket":                        "gs://BUCKET",
		"https://host/c?sig=hunter2":          "--endpoint",
		"s3://key:hunter2@bucket":             "--key-file",
		"s3://key:hunter2/rest@bucket":        "--key-file",
		"az://c/dir?sv=1&sig=hunter2":         "--key-file",
		"s3:///bucket":                        "slash too many",
		"s3://my bucket":                      "only letters",
		"s3://..":                             "only letters",
		"s3://b/\xff":                         "UTF-8",
		"s3://b/" + strings.Repeat("k", 1025): "1024",
		"pubsub://":                           "PROJECT",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), remedy) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q): %v; want %q", text, err, remedy)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"gs://", "s3://b/p/", "AZ://$c//x y", "pubsub://p/t", "://"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(s.String()); err != nil || again != s {
			t.Errorf("%q is %+v, but its spelling %q is %+v, %v", text, s, s, again, err)
		}
		if strings.ContainsAny(s.Bucket, "/@?# \n") || s.Bucket == "." || s.Bucket == ".." {
			t.Errorf("%q has the bucket %q, which would change a URL or a path", text, s.Bucket)
		}
	})
}
