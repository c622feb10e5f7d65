package store

import (
	"bufio"
	"cmp"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	s3MetadataRoom = 2 << 10
	s3KeyHeader    = "X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"
)

// s3 routes path-style S3, and with it the GCS XML API.
func (c *call) s3() route {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(c.r.URL.Path, "/"), "/")
	switch method := c.r.Method; {
	case bucket == "":
		return route{OpBucket, "", c.s3Buckets}
	case bucket != Name:
		return refuse(404, "NoSuchBucket")
	case key == "":
		return c.s3Bucket()
	case c.q.Has("uploadId"):
		return c.s3Multipart(key)
	case method == "POST" && c.q.Has("uploads"):
		return route{OpBegin, key, c.s3Begin}
	case method == "GET" && c.q.Has("tagging"):
		return route{OpTags, key, c.s3Tags}
	case c.q.Has("tagging") || c.q.Has("acl") || c.q.Has("attributes") || c.q.Has("renameObject"):
	case method == "GET":
		return route{OpGet, key, c.s3Get}
	case method == "HEAD":
		return route{OpStat, key, c.s3Get}
	case method == "PUT" && c.header("X-Amz-Copy-Source") != "":
		return route{OpCopy, key, c.s3Copy}
	case method == "PUT":
		return route{OpPut, key, c.s3Put}
	case method == "DELETE":
		return route{OpDelete, key, c.s3Delete}
	}
	return c.unsupported()
}

func (c *call) s3Bucket() route {
	switch method := c.r.Method; {
	case method == "HEAD" || method == "PUT" || c.q.Has("location"):
		return route{OpBucket, "", c.s3Location}
	case c.q.Has("uploads"):
		return route{OpParts, c.q.Get("prefix"), c.s3Uploads}
	case method == "POST" && c.q.Has("delete"):
		return route{OpDelete, "", c.s3DeleteMany}
	case method == "GET":
		return route{OpList, c.q.Get("prefix"), c.s3List}
	}
	return c.unsupported()
}

// fromGoogle tells a client of the GCS XML API from one of S3.
func (c *call) fromGoogle() bool {
	return c.header("X-Goog-Api-Client") != "" || c.header("X-Goog-If-Generation-Match") != "" || c.q.Has("generation")
}

func (c *call) s3Buckets(string) error {
	c.delayList(1)
	c.xml(200, "<ListAllMyBucketsResult><Buckets><Bucket><Name>%s</Name><CreationDate>2020-01-01T00:00:00.000Z</CreationDate></Bucket></Buckets></ListAllMyBucketsResult>", Name)
	return nil
}

func (c *call) s3Location(string) error {
	c.delayRead()
	if c.q.Has("location") {
		c.xml(200, "<LocationConstraint/>")
	}
	return nil
}

func (c *call) s3List(prefix string) error {
	q := query{prefix: prefix, delimiter: c.q.Get("delimiter"), limit: c.limit("max-keys", 1000)}
	if token, _ := hex.DecodeString(c.q.Get("continuation-token")); len(token) > 0 {
		q.from = string(token)
	} else if after := c.startKey("start-after") + c.q.Get("marker"); after != "" {
		q.from = after + "\x00"
		// A common prefix that does not sort past the start key is dropped whole.
		if rest, inside := strings.CutPrefix(after, prefix); inside && q.delimiter != "" {
			if folder, _, nested := strings.Cut(rest, q.delimiter); nested {
				q.from = prefix + folder + q.delimiter + "\xff"
			}
		}
	}
	p := c.bucket.list(q)
	c.delayList(p.len())
	var out strings.Builder
	encode := escape
	if c.q.Get("encoding-type") == "url" {
		encode = func(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "%2F", "/") }
		out.WriteString("<EncodingType>url</EncodingType>")
	}
	if p.next != "" && c.q.Has("list-type") {
		fmt.Fprintf(&out, "<NextContinuationToken>%x</NextContinuationToken>", p.next)
	} else if p.next != "" {
		fmt.Fprintf(&out, "<NextMarker>%s</NextMarker>", encode(p.last))
	}
	for _, o := range p.objects {
		fmt.Fprintf(&out, "<Contents><Key>%s</Key><LastModified>%s</LastModified><ETag>%s</ETag><Size>%d</Size><StorageClass>%s</StorageClass></Contents>",
			encode(o.key), o.modified.Truncate(time.Second).Format(isoMillis), o.s3ETag(), o.data.size(), cmp.Or(o.StorageClass, "STANDARD"))
	}
	for _, prefix := range p.prefixes {
		fmt.Fprintf(&out, "<CommonPrefixes><Prefix>%s</Prefix></CommonPrefixes>", encode(prefix))
	}
	c.xml(200, `<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Name>%s</Name><Prefix>%s</Prefix><KeyCount>%d</KeyCount><MaxKeys>%d</MaxKeys><IsTruncated>%t</IsTruncated>%s</ListBucketResult>`,
		Name, encode(prefix), p.len(), q.limit, p.next != "", &out)
	return nil
}

func (c *call) s3Get(key string) error {
	c.delayRead()
	o := c.lookup(key)
	switch {
	case o == nil:
		return refusal{404, "NoSuchKey"}
	case !c.conditions((*object).s3ETag)(o):
		return refusal{412, "PreconditionFailed"}
	case c.fromGoogle():
		for name, value := range o.Meta {
			c.set("X-Goog-Meta-"+name, value)
		}
		return c.gcsDownload(o)
	case o.archived() && c.r.Method == "GET":
		return refusal{403, "InvalidObjectState"}
	}
	for name, value := range o.Meta {
		c.w.Header().Set("X-Amz-Meta-"+name, mime.BEncoding.Encode("UTF-8", value))
	}
	c.set("X-Amz-Storage-Class", o.StorageClass)
	c.set("X-Amz-Tagging-Count", tagCount(o))
	c.s3Headers(o)
	return c.download(o)
}

func (c *call) s3Headers(o *object) {
	c.set("ETag", o.s3ETag())
	if o.EncryptionKey != "" {
		c.set("X-Amz-Server-Side-Encryption", "aws:kms")
		c.set(s3KeyHeader, o.EncryptionKey)
	}
	c.gcsHeaders(o)
}

func (c *call) s3Tags(key string) error {
	c.delayRead()
	o := c.bucket.get(key)
	if o == nil {
		return refusal{404, "NoSuchKey"}
	}
	c.sendTags("Tagging", o)
	return nil
}

// s3Body receives the body and verifies it. aws-chunked framing is HTTP's own
// chunking once more, and may end in a checksum, which joins the headers.
func (c *call) s3Body() (data content, err error) {
	if strings.HasPrefix(c.header("X-Amz-Content-Sha256"), "STREAMING") {
		framed := bufio.NewReader(c.r.Body)
		data = c.receive(httputil.NewChunkedReader(framed))
		trailer, _ := textproto.NewReader(framed).ReadMIMEHeader()
		maps.Copy(c.r.Header, http.Header(trailer))
	} else {
		data = c.receive(c.r.Body)
	}
	if !c.verified(c.r.Header, data) {
		return nil, refusal{400, "BadDigest"}
	}
	c.set("X-Amz-Checksum-Crc32c", c.header("X-Amz-Checksum-Crc32c"))
	return data, nil
}

func (c *call) s3Props() Props {
	props := Props{
		StorageClass: c.header("X-Amz-Storage-Class"), EncryptionKey: c.header(s3KeyHeader),
		Meta: c.metadata("x-amz-meta-", "x-goog-meta-"), Tags: c.tags("X-Amz-Tagging"),
	}
	for name, field := range props.headers() {
		*field = strings.Join(c.r.Header.Values(name), ",")
	}
	props.ContentEncoding = strings.Trim(strings.ReplaceAll(props.ContentEncoding, "aws-chunked", ""), ", ")
	if props.StorageClass == "STANDARD" {
		props.StorageClass = ""
	}
	return props
}

// s3Source finds the object that a copy reads.
func (c *call) s3Source() (*object, error) {
	path, _ := url.PathUnescape(c.header("X-Amz-Copy-Source"))
	source := c.bucket.get(strings.TrimPrefix(strings.TrimPrefix(path, "/"), Name+"/"))
	switch {
	case source == nil:
		return nil, refusal{404, "NoSuchKey"}
	case !matchesTag(c.header("X-Amz-Copy-Source-If-Match"), source.s3ETag()):
		return nil, refusal{412, "PreconditionFailed"}
	case source.archived():
		return nil, refusal{403, "InvalidObjectState"}
	}
	return source, nil
}

func (c *call) s3Put(key string) error {
	data, err := c.s3Body()
	if err != nil {
		return err
	}
	o := c.received(key, data, c.s3Props())
	c.delayWrite()
	return c.s3Commit(o)
}

// s3Copy never carries the storage class or the encryption key over, as on S3.
func (c *call) s3Copy(key string) error {
	c.delayWrite()
	source, err := c.s3Source()
	if err != nil {
		return err
	}
	given := c.s3Props()
	props := given
	if c.header("X-Amz-Metadata-Directive") != "REPLACE" {
		props = source.Props
		props.StorageClass, props.EncryptionKey = given.StorageClass, given.EncryptionKey
	}
	if props.Tags = source.Tags; c.header("X-Amz-Tagging-Directive") == "REPLACE" {
		props.Tags = given.Tags
	}
	o := source.copyTo(key, props)
	if err := c.s3Commit(o); err != nil {
		return err
	}
	c.xml(200, "<CopyObjectResult><ETag>%s</ETag><LastModified>%s</LastModified></CopyObjectResult>", o.s3ETag(), o.modified.Format(isoMillis))
	return nil
}

// s3Conditions are those of a change. GCS takes none on a multipart upload.
func (c *call) s3Conditions() precondition {
	if c.rules.IgnoresConditions || c.rules.Strict && c.fromGoogle() && c.q.Has("uploadId") {
		return always
	}
	return c.conditions((*object).s3ETag)
}

func (c *call) s3Commit(o *object) error {
	if err := c.checkLimits(o.key, o.Props, s3MetadataRoom); err != nil {
		return err
	}
	switch {
	case c.bucket.put(o, c.s3Conditions()):
		c.s3Headers(o)
		return nil
	case c.header("If-Match") != "" && c.bucket.get(o.key) == nil:
		return refusal{404, "NoSuchKey"}
	}
	return refusal{412, "PreconditionFailed"}
}

func (c *call) s3Delete(key string) error {
	c.delayWrite()
	switch found, removed := c.bucket.remove(key, c.s3Conditions()); {
	case found && !removed:
		return refusal{412, "PreconditionFailed"}
	case !found && c.rules.Strict && !c.s3Conditions()(nil):
		return refusal{404, "NoSuchKey"}
	}
	c.w.WriteHeader(204)
	return nil
}

func (c *call) s3DeleteMany(string) error {
	var request struct{ Object []struct{ Key, ETag string } }
	body, err := c.s3Body()
	if err != nil || xml.Unmarshal(slices.Concat(body...), &request) != nil || len(request.Object) > 1000 {
		return refusal{400, "MalformedXML"}
	}
	c.delayWrite()
	var out strings.Builder
	for _, listed := range request.Object {
		allowed := func(o *object) bool { return c.rules.IgnoresConditions || matchesTag(listed.ETag, o.s3ETag()) }
		if found, removed := c.bucket.remove(listed.Key, allowed); found && !removed {
			fmt.Fprintf(&out, "<Error><Key>%s</Key><Code>PreconditionFailed</Code></Error>", escape(listed.Key))
		} else {
			fmt.Fprintf(&out, "<Deleted><Key>%s</Key></Deleted>", escape(listed.Key))
		}
	}
	c.xml(200, "<DeleteResult>%s</DeleteResult>", &out)
	return nil
}
