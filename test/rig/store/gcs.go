package store

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	gcsMetadataRoom = 8 << 10
	maxComposed     = 32
	// rewriteStep is the most that a strict store rewrites in one request.
	rewriteStep = 8 << 20
)

var (
	gcsPath = regexp.MustCompile(`^(/upload|/download)?/storage/v1/b`)

	gcsNotFound        = refusal{404, "notFound"}
	gcsInvalid         = refusal{400, "invalid"}
	gcsConditionNotMet = refusal{412, "conditionNotMet"}
)

// gcsResource is the JSON form of an object.
type gcsResource struct {
	Name               string            `json:"name"`
	Bucket             string            `json:"bucket"`
	Size               int64             `json:"size,string"`
	Generation         int64             `json:"generation,string"`
	Metageneration     int64             `json:"metageneration,string"`
	CRC32C             string            `json:"crc32c"`
	MD5                string            `json:"md5Hash,omitempty"`
	Etag               string            `json:"etag"`
	TimeCreated        string            `json:"timeCreated"`
	Updated            string            `json:"updated"`
	ContentType        string            `json:"contentType"`
	ContentEncoding    string            `json:"contentEncoding,omitempty"`
	ContentDisposition string            `json:"contentDisposition,omitempty"`
	ContentLanguage    string            `json:"contentLanguage,omitempty"`
	CacheControl       string            `json:"cacheControl,omitempty"`
	StorageClass       string            `json:"storageClass,omitempty"`
	KMSKeyName         string            `json:"kmsKeyName,omitempty"`
	Metadata           map[string]string `json:"metadata,omitempty"`
}

func (o *object) resource() gcsResource {
	when := o.modified.Format(isoMillis)
	return gcsResource{
		o.key, Name, o.data.size(), o.generation, o.metagen, crcText(o.crc), base64Text(o.md5), strings.Trim(o.etag(), `"`), when, when,
		o.ContentType, o.ContentEncoding, o.ContentDisposition, o.ContentLanguage, o.CacheControl, o.StorageClass, o.EncryptionKey, o.Meta,
	}
}

// gcsProps are the properties that the request and its resource give an object.
func (c *call) gcsProps(r gcsResource) Props {
	return Props{
		ContentType: r.ContentType, ContentEncoding: r.ContentEncoding, ContentDisposition: r.ContentDisposition,
		ContentLanguage: r.ContentLanguage, CacheControl: r.CacheControl, StorageClass: r.StorageClass, Meta: r.Metadata,
		EncryptionKey: cmp.Or(c.q.Get("kmsKeyName"), c.q.Get("destinationKmsKeyName"), r.KMSKeyName),
	}
}

func (c *call) gcsHeaders(o *object) {
	c.set("X-Goog-Generation", strconv.FormatInt(o.generation, 10))
	c.set("X-Goog-Metageneration", strconv.FormatInt(o.metagen, 10))
	c.set("X-Goog-Stored-Content-Length", strconv.FormatInt(o.data.size(), 10))
	c.set("X-Goog-Stored-Content-Encoding", o.ContentEncoding)
	c.set("X-Goog-Hash", "crc32c="+crcText(o.crc))
}

func (c *call) gcsError(r refusal) {
	c.set("Content-Type", "application/json")
	c.w.WriteHeader(r.status)
	message := r.code
	if r == gcsNoBucket {
		r.code = gcsNotFound.code
	}
	_, _ = fmt.Fprintf(c.w, `{"error":{"code":%d,"message":%q,"errors":[{"reason":%q,"message":%q}]}}`, r.status, message, r.code, message)
}

// gcsNoBucket differs from a missing object only in its message.
var gcsNoBucket = refusal{404, "The specified bucket does not exist."}

func (c *call) gcsConditions() precondition { return c.conditions((*object).etag) }

// gcs routes the GCS JSON API.
func (c *call) gcs() route {
	// What follows "b": bucket, "o", object, verb, and the verb's own path.
	path := strings.Split(gcsPath.ReplaceAllString(c.r.URL.EscapedPath(), ""), "/")[1:]
	for i := range path {
		path[i], _ = url.PathUnescape(path[i])
	}
	switch method := c.r.Method; {
	case len(path) > 0 && path[0] != Name:
		return refuse(gcsNoBucket.status, gcsNoBucket.code)
	case len(path) <= 1:
		return route{OpBucket, strings.Join(path, ""), c.gcsBucket}
	case path[1] == "iam" && path[len(path)-1] == "testPermissions":
		return route{OpBucket, "", c.gcsPermissions}
	case path[1] == "storageLayout":
		return route{OpBucket, "", c.gcsLayout}
	case path[1] != "o":
		return c.unsupported()
	case c.q.Has("upload_id"):
		return c.gcsSession(c.q.Get("upload_id"))
	case len(path) == 2 && method == "POST":
		return c.gcsInsert()
	case len(path) == 2:
		return route{OpList, c.q.Get("prefix"), c.gcsList}
	case len(path) > 3 && path[3] == "compose":
		return route{OpComplete, path[2], c.gcsCompose}
	case len(path) > 3 && path[3] == "moveTo":
		return route{OpMove, path[len(path)-1], func(key string) error { return c.gcsMove(path[2], key) }}
	case len(path) > 3:
		return route{OpCopy, path[len(path)-1], func(key string) error { return c.gcsCopy(path[2], path[3], key) }}
	case method == "GET" && c.q.Get("alt") == "media":
		return route{OpGet, path[2], c.gcsGet}
	case method == "GET":
		return route{OpStat, path[2], c.gcsGet}
	case method == "DELETE":
		return route{OpDelete, path[2], c.gcsDelete}
	}
	return route{OpUpdate, path[2], c.gcsPatch}
}

// gcsBucket describes the bucket, or lists it if name is empty.
func (c *call) gcsBucket(name string) error {
	bucket := map[string]string{"name": Name, "id": Name, "storageClass": "STANDARD"}
	if c.rules.NoTemporaries {
		bucket["storageClass"] = "NEARLINE"
	}
	if name == "" {
		c.delayList(1)
		c.json(map[string]any{"items": []any{bucket}})
	} else {
		c.delayRead()
		c.json(bucket)
	}
	return nil
}

func (c *call) gcsPermissions(string) error {
	c.delayRead()
	c.json(map[string]any{"permissions": c.q["permissions"]})
	return nil
}

func (c *call) gcsLayout(string) error {
	c.delayRead()
	c.json(map[string]any{"bucket": Name, "hierarchicalNamespace": map[string]bool{"enabled": false}})
	return nil
}

func (c *call) gcsList(prefix string) error {
	token, _ := hex.DecodeString(c.q.Get("pageToken"))
	most := 5000
	if c.rules.Strict {
		most = 1000
	}
	p := c.bucket.list(query{
		prefix: prefix, delimiter: c.q.Get("delimiter"), limit: c.limit("maxResults", most),
		from: max(string(token), c.startKey("startOffset")), to: c.startKey("endOffset"),
	})
	c.delayList(p.len())
	items := make([]gcsResource, 0, len(p.objects))
	for _, o := range p.objects {
		items = append(items, o.resource())
	}
	if c.q.Get("includeTrailingDelimiter") == "true" && len(p.prefixes) > 0 {
		for _, prefix := range p.prefixes {
			if marker := c.bucket.get(prefix); marker != nil {
				items = append(items, marker.resource())
			}
		}
		slices.SortFunc(items, func(a, b gcsResource) int { return strings.Compare(a.Name, b.Name) })
	}
	c.json(map[string]any{"items": items, "prefixes": p.prefixes, "nextPageToken": hex.EncodeToString([]byte(p.next))})
	return nil
}

// gcsFind returns the object that the request names, if its conditions hold.
func (c *call) gcsFind(key string) (*object, error) {
	switch o := c.lookup(key); {
	case o == nil:
		return nil, gcsNotFound
	case !c.gcsConditions()(o):
		return nil, gcsConditionNotMet
	default:
		return o, nil
	}
}

func (c *call) gcsGet(key string) error {
	c.delayRead()
	o, err := c.gcsFind(key)
	if err != nil {
		return err
	}
	if c.q.Get("alt") == "media" {
		return c.gcsDownload(o)
	}
	c.json(o.resource())
	return nil
}

// gcsDownload inflates a gzip object, and ignores the range, unless the client accepts gzip.
func (c *call) gcsDownload(o *object) error {
	c.gcsHeaders(o)
	c.set("ETag", o.etag())
	if c.rules.Strict && o.ContentEncoding == "gzip" && !strings.Contains(c.header("Accept-Encoding"), "gzip") {
		inflated, err := gzip.NewReader(bytes.NewReader(slices.Concat(o.data...)))
		if err != nil {
			return gcsInvalid
		}
		_, _ = io.Copy(c.w, inflated)
		return nil
	}
	return c.download(o)
}

func (c *call) gcsDelete(key string) error {
	c.delayWrite()
	if _, err := c.gcsFind(key); err != nil {
		return err
	}
	allowed := func(o *object) bool {
		return c.gcsConditions()(o) && (c.q.Get("generation") == "0" || matchesNumber(c.q.Get("generation"), o.generation))
	}
	if found, removed := c.bucket.remove(key, allowed); !found {
		return gcsNotFound
	} else if !removed {
		return gcsConditionNotMet
	}
	c.w.WriteHeader(204)
	return nil
}

// gcsPatch merges the metadata, in which null deletes a name or all of them. A PUT replaces it.
func (c *call) gcsPatch(key string) error {
	c.delayWrite()
	o, err := c.gcsFind(key)
	if err != nil {
		return err
	}
	patch := struct {
		gcsResource
		Metadata map[string]*string `json:"metadata"`
	}{Metadata: map[string]*string{}}
	if c.r.Method != "PUT" {
		patch.gcsResource = o.resource()
		for name, value := range o.Meta {
			patch.Metadata[name] = &value
		}
	}
	if json.NewDecoder(c.r.Body).Decode(&patch) != nil {
		return gcsInvalid
	}
	props := c.gcsProps(patch.gcsResource)
	props.StorageClass, props.EncryptionKey, props.Meta = o.StorageClass, o.EncryptionKey, map[string]string{}
	for name, value := range patch.Metadata {
		if value != nil {
			props.Meta[name] = *value
		}
	}
	patched := o.copyTo(key, props)
	patched.generation, patched.metagen = o.generation, o.metagen+1
	return c.gcsAnswer(patched, c.gcsConditions().on(o))
}

func (c *call) gcsCommit(o *object, allowed precondition) error {
	if err := cmp.Or(c.checkLimits(o.key, o.Props, gcsMetadataRoom), c.checkWriteRate(o.key)); err != nil {
		return err
	}
	if c.rules.Strict && (strings.ContainsAny(o.key, "\r\n") || o.key == "." || o.key == "..") {
		return gcsInvalid
	}
	if !c.bucket.put(o, allowed) {
		return gcsConditionNotMet
	}
	return nil
}

// gcsAnswer commits o and describes it.
func (c *call) gcsAnswer(o *object, allowed precondition) error {
	err := c.gcsCommit(o, allowed)
	if err == nil {
		c.json(o.resource())
	}
	return err
}

func (c *call) gcsCompose(key string) error {
	var request struct {
		Destination   gcsResource
		SourceObjects []struct {
			Name                string
			Generation          json.Number
			ObjectPreconditions struct{ IfGenerationMatch json.Number }
		}
		DeleteSourceObjects bool
	}
	if json.NewDecoder(c.r.Body).Decode(&request) != nil || len(request.SourceObjects) == 0 || len(request.SourceObjects) > maxComposed {
		return gcsInvalid
	}
	c.delayWrite()
	var data content
	var sources []*object
	class := func(o *object) string { return cmp.Or(o.StorageClass, "STANDARD") }
	for _, listed := range request.SourceObjects {
		source := c.bucket.get(listed.Name)
		switch {
		case source == nil || !matchesNumber(listed.Generation.String(), source.generation):
			return gcsNotFound
		case !matchesNumber(listed.ObjectPreconditions.IfGenerationMatch.String(), source.generation):
			return gcsConditionNotMet
		case c.rules.Strict && len(sources) > 0 && class(source) != class(sources[0]):
			return gcsInvalid
		}
		data, sources = append(data, source.data...), append(sources, source)
	}
	o := newObject(key, data, c.gcsProps(request.Destination))
	if !c.gcsVerified(o, request.Destination.CRC32C, "") {
		return gcsInvalid
	}
	if err := c.gcsCommit(o, c.gcsConditions()); err != nil {
		return err
	}
	if request.DeleteSourceObjects {
		for _, source := range sources {
			c.bucket.remove(source.key, precondition(always).on(source))
		}
	}
	c.json(o.resource())
	return nil
}

// gcsSource finds the object that a copy or a move reads.
func (c *call) gcsSource(key string) (*object, error) {
	source := c.bucket.get(key)
	switch {
	case source == nil || !matchesNumber(c.q.Get("sourceGeneration"), source.generation):
		return nil, gcsNotFound
	case !matchesNumber(c.q.Get("ifSourceGenerationMatch"), source.generation), !matchesNumber(c.q.Get("ifSourceMetagenerationMatch"), source.metagen):
		return nil, gcsConditionNotMet
	}
	return source, nil
}

func (c *call) gcsMove(from, to string) error {
	c.delayWrite()
	if c.rules.NoMove || from == to {
		return gcsInvalid
	}
	source, err := c.gcsSource(from)
	if err = cmp.Or(err, c.checkWriteRate(to)); err != nil {
		return err
	}
	o := source.copyTo(to, source.Props)
	if !c.bucket.move(source, o, c.gcsConditions()) {
		return gcsConditionNotMet
	}
	c.json(o.resource())
	return nil
}

// gcsCopy serves copyTo and rewriteTo. A request that gives any editable property replaces them all.
func (c *call) gcsCopy(from, verb, to string) error {
	var request gcsResource
	_ = json.NewDecoder(c.r.Body).Decode(&request) // the body is optional
	c.delayWrite()
	source, err := c.gcsSource(from)
	if err != nil {
		return err
	}
	given := c.gcsProps(request)
	props := given
	if given.Meta == nil && given.ContentType+given.ContentEncoding+given.ContentDisposition+given.ContentLanguage+given.CacheControl == "" {
		props = source.Props
		props.StorageClass, props.EncryptionKey = given.StorageClass, given.EncryptionKey
	}
	o := source.copyTo(to, props)
	if verb != "rewriteTo" {
		return c.gcsAnswer(o, c.gcsConditions())
	}
	size := strconv.FormatInt(o.data.size(), 10)
	if c.rules.Strict && o.data.size() > rewriteStep && !c.q.Has("rewriteToken") {
		c.json(map[string]any{"done": false, "objectSize": size, "totalBytesRewritten": strconv.Itoa(rewriteStep), "rewriteToken": "more"})
		return nil
	}
	if err := c.gcsCommit(o, c.gcsConditions()); err != nil {
		return err
	}
	c.json(map[string]any{"done": true, "objectSize": size, "totalBytesRewritten": size, "resource": o.resource()})
	return nil
}
