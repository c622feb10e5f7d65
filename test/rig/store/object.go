package store

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash"
	"hash/crc32"
	"time"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// content is an object's bytes, kept in pieces so that joining never copies.
type content [][]byte

func (c content) size() (n int64) {
	for _, piece := range c {
		n += int64(len(piece))
	}
	return n
}

func (c content) slice(from, to int64) (out content) {
	for _, piece := range c {
		n := int64(len(piece))
		if from < n && to > 0 {
			out = append(out, piece[max(from, 0):min(to, n)])
		}
		from, to = from-n, to-n
	}
	return out
}

func (c content) checksum() (sum uint32) {
	for _, piece := range c {
		sum = crc32.Update(sum, castagnoli, piece)
	}
	return sum
}

func (c content) digest(h hash.Hash) []byte {
	for _, piece := range c {
		h.Write(piece)
	}
	return h.Sum(nil)
}

func (c content) md5() []byte { return c.digest(md5.New()) }

func base64Text(p []byte) string { return base64.StdEncoding.EncodeToString(p) }

func crcText(crc uint32) string { return base64Text(binary.BigEndian.AppendUint32(nil, crc)) }

// Props is all that an object has beside its bytes. Its maps are never changed.
type Props struct {
	ContentType, ContentEncoding, ContentDisposition, ContentLanguage, CacheControl string

	StorageClass  string // empty for the cloud's default; GLACIER and Archive cannot be read
	EncryptionKey string // a KMS key's name, or an Azure encryption scope
	Meta, Tags    map[string]string
}

// headers maps the standard HTTP headers to their fields.
func (p *Props) headers() map[string]*string {
	return map[string]*string{
		"Content-Type": &p.ContentType, "Content-Encoding": &p.ContentEncoding, "Content-Disposition": &p.ContentDisposition,
		"Content-Language": &p.ContentLanguage, "Cache-Control": &p.CacheControl,
	}
}

func (p *Props) archived() bool {
	return p.StorageClass == "GLACIER" || p.StorageClass == "DEEP_ARCHIVE" || p.StorageClass == "Archive"
}

func (p *Props) metadataSize() (n int) {
	for name, value := range p.Meta {
		n += len(name) + len(value)
	}
	return n
}

// object is immutable once stored.
type object struct {
	key  string
	data content
	crc  uint32
	md5  []byte // only of what a strict store took in one request
	Props
	blocks     []block // Azure's committed block list
	generation int64
	metagen    int64
	modified   time.Time
}

func newObject(key string, data content, props Props) *object {
	return (&object{data: data, crc: data.checksum()}).copyTo(key, props)
}

// copyTo returns an unstored object with the same bytes.
func (o *object) copyTo(key string, props Props) *object {
	if props.ContentType == "" {
		props.ContentType = "application/octet-stream"
	}
	return &object{key: key, data: o.data, crc: o.crc, md5: o.md5, Props: props, blocks: o.blocks, metagen: 1}
}

// etag does not look like an MD5, so that no client checks it as one.
func (o *object) etag() string { return fmt.Sprintf(`"%016x%016x-1"`, o.generation, o.metagen) }

// s3ETag is the MD5 where that is known, and then ignores the metadata, as on S3.
func (o *object) s3ETag() string {
	if o.md5 != nil {
		return fmt.Sprintf(`"%x"`, o.md5)
	}
	return o.etag()
}
