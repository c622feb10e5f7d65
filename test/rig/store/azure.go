package store

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

// AzureAccount is the first path element of every Azure request.
const AzureAccount = "devstoreaccount1"

const (
	azureMetadataRoom = 8 << 10
	maxSyncCopy       = 256 << 20
)

var (
	azureIdentifier = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

	blobNotFound         = refusal{404, "BlobNotFound"}
	azureConditionNotMet = refusal{412, "ConditionNotMet"}
)

// azure routes block blobs in a flat namespace.
func (c *call) azure() route {
	container, key, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(c.r.URL.Path, "/"+AzureAccount), "/"), "/")
	copies := c.header("X-Ms-Copy-Source") != ""
	switch method, comp := c.r.Method, c.q.Get("comp"); {
	case container == "" && comp == "list":
		return route{OpBucket, "", c.azureContainers}
	case c.q.Get("restype") == "account", container == Name && key == "" && comp == "":
		return route{OpBucket, "", c.azureAccount}
	case container != Name:
		return refuse(404, "ContainerNotFound")
	case key == "" && comp == "list":
		return route{OpList, c.q.Get("prefix"), c.azureList}
	case method == "GET" && comp == "blocklist":
		return route{OpParts, key, c.azureBlockList}
	case method == "GET" && comp == "tags":
		return route{OpTags, key, c.azureTags}
	case method == "GET":
		return route{OpGet, key, c.azureGet}
	case method == "HEAD":
		return route{OpStat, key, c.azureGet}
	case method == "DELETE":
		return route{OpDelete, key, c.azureDelete}
	case method != "PUT":
	case comp == "block" && copies:
		return route{OpCopyPart, key, c.azureCopyBlock}
	case comp == "block":
		return route{OpPart, key, c.azurePutBlock}
	case comp == "blocklist":
		return route{OpComplete, key, c.azureCommitBlocks}
	case comp == "metadata" || comp == "properties":
		return route{OpUpdate, key, c.azureUpdate}
	case comp == "" && copies:
		return route{OpCopy, key, c.azureCopy}
	case comp == "":
		return route{OpPut, key, c.azurePut}
	}
	return c.unsupported()
}

func (c *call) azureConditions() precondition { return c.conditions((*object).etag) }

func (c *call) azureContainers(string) error {
	c.delayList(1)
	c.xml(200, "<EnumerationResults><Containers><Container><Name>%s</Name></Container></Containers><NextMarker/></EnumerationResults>", Name)
	return nil
}

func (c *call) azureAccount(string) error {
	c.delayRead()
	c.set("X-Ms-Is-Hns-Enabled", "false")
	return nil
}

// azureName spells a listed name, encoded if XML cannot hold it.
func azureName(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == 0xfffe || r == 0xffff }) {
		return `<Name Encoded="true">` + url.PathEscape(name) + "</Name>"
	}
	return "<Name>" + escape(name) + "</Name>"
}

func (c *call) azureList(prefix string) error {
	token, _ := hex.DecodeString(c.q.Get("marker"))
	p := c.bucket.list(query{prefix: prefix, delimiter: c.q.Get("delimiter"), from: max(string(token), c.startKey("startFrom")), limit: c.limit("maxresults", 5000)})
	c.delayList(p.len())
	withMetadata := strings.Contains(c.q.Get("include"), "metadata")
	var out strings.Builder
	for _, o := range p.objects {
		when := o.modified.Format(http.TimeFormat)
		fmt.Fprintf(&out, "<Blob>%s<Properties><Creation-Time>%s</Creation-Time><Last-Modified>%s</Last-Modified><Etag>%s</Etag><Content-Length>%d</Content-Length><Content-Type>%s</Content-Type><BlobType>BlockBlob</BlobType>",
			azureName(o.key), when, when, strings.Trim(o.etag(), `"`), o.data.size(), escape(o.ContentType))
		if o.StorageClass != "" {
			fmt.Fprintf(&out, "<AccessTier>%s</AccessTier>", o.StorageClass)
		}
		out.WriteString("</Properties><Metadata>")
		if withMetadata {
			for name, value := range o.Meta {
				fmt.Fprintf(&out, "<%s>%s</%s>", name, escape(value), name)
			}
		}
		out.WriteString("</Metadata></Blob>")
	}
	for _, prefix := range p.prefixes {
		fmt.Fprintf(&out, "<BlobPrefix>%s</BlobPrefix>", azureName(prefix))
	}
	c.xml(200, `<EnumerationResults ContainerName=%q><Blobs>%s</Blobs><NextMarker>%x</NextMarker></EnumerationResults>`, Name, &out, p.next)
	return nil
}

func (c *call) azureGet(key string) error {
	c.delayRead()
	o := c.bucket.get(key)
	switch {
	case o == nil:
		return blobNotFound
	case !c.azureConditions()(o):
		return azureConditionNotMet
	case o.archived() && c.r.Method == "GET":
		return refusal{409, "BlobArchived"}
	}
	for name, value := range o.Meta {
		c.w.Header().Set("X-Ms-Meta-"+name, value)
	}
	c.set("ETag", o.etag())
	c.set("X-Ms-Blob-Type", "BlockBlob")
	c.set("X-Ms-Creation-Time", o.modified.Format(http.TimeFormat))
	c.set("X-Ms-Access-Tier", o.StorageClass)
	c.set("X-Ms-Encryption-Scope", o.EncryptionKey)
	c.set("X-Ms-Tag-Count", tagCount(o))
	return c.download(o)
}

func (c *call) azureTags(key string) error {
	c.delayRead()
	o := c.bucket.get(key)
	if o == nil {
		return blobNotFound
	}
	c.sendTags("Tags", o)
	return nil
}

func (c *call) azureDelete(key string) error {
	c.delayWrite()
	if found, removed := c.bucket.remove(key, c.azureConditions()); !found {
		return blobNotFound
	} else if !removed {
		return azureConditionNotMet
	}
	c.bucket.endUpload(blocksOf(key))
	c.w.WriteHeader(202)
	return nil
}

func (c *call) azureProps() Props {
	props := Props{
		StorageClass: c.header("X-Ms-Access-Tier"), EncryptionKey: c.header("X-Ms-Encryption-Scope"),
		Meta: c.metadata("x-ms-meta-"), Tags: c.tags("X-Ms-Tags"),
	}
	for name, field := range props.headers() {
		*field = c.header("X-Ms-Blob-" + name)
	}
	return props
}

// azureUpdate replaces all of a blob's metadata, or all of its HTTP headers.
func (c *call) azureUpdate(key string) error {
	c.delayWrite()
	o := c.bucket.get(key)
	if o == nil {
		return blobNotFound
	}
	props, given := o.Props, c.azureProps()
	if c.q.Get("comp") == "metadata" {
		props.Meta = given.Meta
	} else {
		for name, field := range props.headers() {
			*field = *given.headers()[name]
		}
	}
	return c.azureCommit(o.copyTo(key, props), c.azureConditions().on(o), 200)
}

// azureSource finds the blob that a copy reads.
func (c *call) azureSource() (*object, error) {
	var source *object
	if from, err := url.Parse(c.header("X-Ms-Copy-Source")); err == nil {
		source = c.bucket.get(strings.TrimPrefix(from.Path, "/"+AzureAccount+"/"+Name+"/"))
	}
	switch {
	case source == nil:
		return nil, refusal{404, "CannotVerifyCopySource"}
	case !matchesTag(c.header("X-Ms-Source-If-Match"), source.etag()):
		return nil, refusal{412, "SourceConditionNotMet"}
	case source.archived():
		return nil, refusal{409, "BlobArchived"}
	}
	return source, nil
}

func (c *call) azureBody() (content, error) {
	data := c.receive(c.r.Body)
	switch {
	case c.verified(c.r.Header, data):
		return data, nil
	case c.header("Content-Md5") != "":
		return nil, refusal{400, "Md5Mismatch"}
	}
	return nil, refusal{400, "Crc64Mismatch"}
}

func (c *call) azurePut(key string) error {
	data, err := c.azureBody()
	if err != nil {
		return err
	}
	o := newObject(key, data, c.azureProps())
	c.delayWrite()
	return c.azureReplace(o, 201)
}

// azureCopy serves Copy Blob, which is done at once, and Put Blob From URL, which
// names a blob type. Only the second can give the copy other HTTP headers.
func (c *call) azureCopy(key string) error {
	c.delayWrite()
	source, err := c.azureSource()
	if err != nil {
		return err
	}
	if c.rules.Strict && c.header("X-Ms-Requires-Sync") == "true" && source.data.size() > maxSyncCopy {
		return refusal{409, "CannotVerifyCopySource"}
	}
	props, status := c.azureProps(), 202
	if c.header("X-Ms-Blob-Type") != "" {
		status = 201
	}
	if c.header("X-Ms-Copy-Source-Blob-Properties") != "false" {
		for name, field := range props.headers() {
			if status == 202 || *field == "" {
				*field = *source.headers()[name]
			}
		}
	}
	if len(props.Meta) == 0 && (status == 202 || c.header("X-Ms-Copy-Source-Blob-Properties") != "false") {
		props.Meta = source.Meta
	}
	if c.header("X-Ms-Copy-Source-Tag-Option") == "COPY" {
		props.Tags = source.Tags
	}
	c.set("X-Ms-Copy-Status", "success")
	return c.azureReplace(source.copyTo(key, props), status)
}

// azureReplace commits new bytes, which discards everybody's uncommitted blocks.
func (c *call) azureReplace(o *object, status int) error {
	err := c.azureCommit(o, c.azureConditions(), status)
	if err == nil {
		c.bucket.endUpload(blocksOf(o.key))
	}
	return err
}

func (c *call) azureCommit(o *object, allowed precondition, status int) error {
	if err := cmp.Or(c.checkLimits(o.key, o.Props, azureMetadataRoom), c.checkAzureMetadata(o.Meta)); err != nil {
		return err
	}
	switch {
	case c.bucket.put(o, allowed):
		c.set("ETag", o.etag())
		c.set("Last-Modified", o.modified.Format(http.TimeFormat))
		c.w.WriteHeader(status)
		return nil
	case c.header("If-None-Match") == "*":
		return refusal{409, "BlobAlreadyExists"}
	}
	return azureConditionNotMet
}

func (c *call) checkAzureMetadata(meta map[string]string) error {
	for name, value := range meta {
		if c.rules.Strict && (!azureIdentifier.MatchString(name) || strings.ContainsFunc(value, func(r rune) bool { return r > unicode.MaxASCII })) {
			return refusal{400, "InvalidMetadata"}
		}
	}
	return nil
}
