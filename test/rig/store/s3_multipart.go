package store

import (
	"encoding/xml"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

const (
	minPartSize = 5 << 20
	maxParts    = 10_000
)

var noSuchUpload = refusal{404, "NoSuchUpload"}

func (c *call) s3Multipart(key string) route {
	id := c.q.Get("uploadId")
	to := func(op Op, serve func(id string, u upload) error) route {
		return route{op, key, func(key string) error {
			if u, found := c.bucket.upload(id); found && u.key == key {
				return serve(id, u)
			}
			return noSuchUpload
		}}
	}
	switch method := c.r.Method; {
	case method == "PUT" && c.header("X-Amz-Copy-Source") != "":
		return to(OpCopyPart, c.s3CopyPart)
	case method == "PUT":
		return to(OpPart, c.s3PutPart)
	case method == "POST":
		return to(OpComplete, c.s3Complete)
	case method == "DELETE":
		return to(OpAbort, c.s3Abort)
	}
	return to(OpParts, c.s3Parts)
}

func (c *call) s3Begin(key string) error {
	c.delayWrite()
	u := upload{key: key, props: c.s3Props(), checksum: c.header("X-Amz-Checksum-Algorithm")}
	if err := c.checkLimits(key, u.props, s3MetadataRoom); err != nil {
		return err
	}
	c.xml(200, "<InitiateMultipartUploadResult><Bucket>%s</Bucket><Key>%s</Key><UploadId>%s</UploadId></InitiateMultipartUploadResult>",
		Name, escape(key), c.bucket.beginUpload(u))
	return nil
}

func (c *call) s3Uploads(prefix string) error {
	c.delayList(0)
	var out strings.Builder
	for id, u := range c.bucket.allUploads() {
		if u.key != "" && strings.HasPrefix(u.key, prefix) {
			fmt.Fprintf(&out, "<Upload><Key>%s</Key><UploadId>%s</UploadId><Initiated>%s</Initiated></Upload>", escape(u.key), id, u.began.Format(isoMillis))
		}
	}
	c.xml(200, "<ListMultipartUploadsResult><IsTruncated>false</IsTruncated>%s</ListMultipartUploadsResult>", &out)
	return nil
}

func (c *call) s3Abort(id string, _ upload) error {
	c.delayWrite()
	c.bucket.endUpload(id)
	c.w.WriteHeader(204)
	return nil
}

func (c *call) s3Parts(_ string, u upload) error {
	after, _ := strconv.Atoi(c.q.Get("part-number-marker"))
	var numbers []int
	for name := range u.parts {
		if number, _ := strconv.Atoi(name); number > after {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	shown := numbers[:min(len(numbers), c.limit("max-parts", 1000))]
	c.delayList(len(shown))
	var out strings.Builder
	for _, number := range shown {
		p := u.parts[strconv.Itoa(number)]
		fmt.Fprintf(&out, "<Part><PartNumber>%d</PartNumber><ETag>%s</ETag><Size>%d</Size>%s</Part>", number, p.etag, p.data.size(), u.partChecksum(p))
		after = number
	}
	c.xml(200, "<ListPartsResult><IsTruncated>%t</IsTruncated><NextPartNumberMarker>%d</NextPartNumberMarker>%s</ListPartsResult>", len(shown) < len(numbers), after, &out)
	return nil
}

// partChecksum is the XML element that carries p's checksum, if the upload has them.
func (u upload) partChecksum(p part) string {
	if u.checksum != "CRC32C" {
		return ""
	}
	return "<ChecksumCRC32C>" + crcText(p.data.checksum()) + "</ChecksumCRC32C>"
}

func (c *call) s3PutPart(id string, u upload) error {
	data, err := c.s3Body()
	if err != nil {
		return err
	}
	c.delayWrite()
	if u.checksum != "" {
		name := "X-Amz-Checksum-" + u.checksum
		if c.rules.Strict && c.header(name) == "" {
			return refusal{400, "InvalidRequest"}
		}
		c.set(name, c.header(name))
	}
	_, err = c.s3StorePart(id, data)
	return err
}

func (c *call) s3CopyPart(id string, u upload) error {
	c.delayWrite()
	source, err := c.s3Source()
	if err != nil {
		return err
	}
	span := c.header("X-Amz-Copy-Source-Range")
	from, to := byteRange(span, source.data.size())
	if c.rules.Strict && span != "" && span != fmt.Sprintf("bytes=%d-%d", from, to-1) {
		return refusal{400, "InvalidArgument"}
	}
	p, err := c.s3StorePart(id, source.data.slice(from, to))
	if err == nil {
		c.xml(200, "<CopyPartResult><ETag>%s</ETag>%s</CopyPartResult>", p.etag, u.partChecksum(p))
	}
	return err
}

func (c *call) s3StorePart(id string, data content) (part, error) {
	number, _ := strconv.Atoi(c.q.Get("partNumber"))
	if number < 1 || number > maxParts {
		return part{}, refusal{400, "InvalidArgument"}
	}
	p := part{data, fmt.Sprintf(`"%032x"`, rand.Uint64())}
	if c.rules.Strict {
		p.etag = fmt.Sprintf(`"%x"`, data.md5())
	}
	if !c.bucket.changeUpload(id, func(u *upload) { u.parts[strconv.Itoa(number)] = p }) {
		return part{}, noSuchUpload
	}
	c.set("ETag", p.etag)
	return p, nil
}

func (c *call) s3Complete(id string, u upload) error {
	var request struct {
		Part []struct {
			PartNumber           int
			ETag, ChecksumCRC32C string
		}
	}
	if xml.NewDecoder(c.r.Body).Decode(&request) != nil || len(request.Part) == 0 {
		return refusal{400, "MalformedXML"}
	}
	c.delayWrite()
	var data content
	for i, listed := range request.Part {
		p, found := u.parts[strconv.Itoa(listed.PartNumber)]
		switch {
		case !found, c.rules.Strict && (listed.ETag == "" || !matchesTag(listed.ETag, p.etag)):
			return refusal{400, "InvalidPart"}
		case c.rules.Strict && listed.ChecksumCRC32C != "" && listed.ChecksumCRC32C != crcText(p.data.checksum()):
			return refusal{400, "InvalidPart"}
		case i > 0 && listed.PartNumber <= request.Part[i-1].PartNumber:
			return refusal{400, "InvalidPartOrder"}
		case i < len(request.Part)-1 && p.data.size() < minPartSize:
			return refusal{400, "EntityTooSmall"}
		}
		data = append(data, p.data...)
	}
	o := newObject(u.key, data, u.props)
	if want := c.header("X-Amz-Checksum-Crc32c"); c.header("X-Amz-Checksum-Type") == "FULL_OBJECT" && want != "" && want != crcText(o.crc) {
		return refusal{400, "BadDigest"}
	}
	if err := c.s3Commit(o); err != nil {
		return err
	}
	c.bucket.endUpload(id)
	c.xml(200, "<CompleteMultipartUploadResult><Bucket>%s</Bucket><Key>%s</Key><ETag>%s</ETag></CompleteMultipartUploadResult>", Name, escape(u.key), o.s3ETag())
	return nil
}
