package store

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/crc32"
	"hash/crc64"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Rules say how closely the store follows its clouds. The zero value checks
// preconditions and little else, and is the cheapest to run.
type Rules struct {
	// Strict verifies every checksum, and enforces the documented limits on keys,
	// metadata, pages, parts, blocks and chunks. It also takes the liberties that
	// the clouds do: ETags that ignore metadata, gzip inflated by GCS, and rewrites
	// that need several requests.
	Strict bool
	// PartialChunks keeps only half of each large chunk of a GCS session.
	PartialChunks bool
	// WriteRate answers 429 to a second GCS write of one name within a second.
	WriteRate bool

	// The shortcomings of stores that only resemble a cloud.
	IgnoresConditions bool // of S3 writes and deletes
	IgnoresStartKey   bool // of listings
	NoMove            bool // on GCS
	// NoTemporaries tells a GCS client that asks that the bucket charges for early deletes.
	NoTemporaries bool
}

const maxKeyLength = 1024

// checkLimits refuses an object that the cloud would, given its room for metadata.
func (c *call) checkLimits(key string, props Props, room int) error {
	switch {
	case !c.rules.Strict:
		return nil
	case key == "" || len(key) > maxKeyLength:
		return refusal{400, "KeyTooLongError"}
	case props.metadataSize() > room:
		return refusal{400, "MetadataTooLarge"}
	}
	return nil
}

// checkWriteRate applies Rules.WriteRate to a write of key.
func (c *call) checkWriteRate(key string) error {
	if o := c.bucket.get(key); c.rules.WriteRate && o != nil && time.Since(o.modified) < time.Second {
		return refusal{429, "rateLimitExceeded"}
	}
	return nil
}

// startKey reads the query's start key, unless the rules ignore it.
func (c *call) startKey(name string) string {
	if c.rules.IgnoresStartKey {
		return ""
	}
	return c.q.Get(name)
}

// nvme is the CRC-64 of both S3 and Azure, which differ in byte order.
var nvme = crc64.MakeTable(0x9a6c9329ac4bc9b5)

// digests spells the checksum that each header carries.
var digests = map[string]func(content) string{
	"Content-Md5":              func(c content) string { return base64Text(c.md5()) },
	"X-Amz-Checksum-Crc32c":    func(c content) string { return crcText(c.checksum()) },
	"X-Amz-Checksum-Crc32":     func(c content) string { return base64Text(c.digest(crc32.NewIEEE())) },
	"X-Amz-Checksum-Crc64nvme": func(c content) string { return base64Text(c.digest(crc64.New(nvme))) },
	"X-Amz-Checksum-Sha256":    func(c content) string { return base64Text(c.digest(sha256.New())) },
	"X-Amz-Content-Sha256":     func(c content) string { return hex.EncodeToString(c.digest(sha256.New())) },
	"X-Ms-Content-Crc64": func(c content) string {
		sum := c.digest(crc64.New(nvme))
		slices.Reverse(sum)
		return base64Text(sum)
	},
}

// verified reports whether data matches every checksum in header.
func (c *call) verified(header http.Header, data content) bool {
	if !c.rules.Strict {
		return true
	}
	for name, digest := range digests {
		// Signature V4 puts words such as UNSIGNED-PAYLOAD where a digest could be.
		if want := header.Get(name); want != "" && !strings.Contains(want, "-") && want != digest(data) {
			return false
		}
	}
	return true
}

// received makes an object of the bytes of one request.
func (c *call) received(key string, data content, props Props) *object {
	o := newObject(key, data, props)
	if c.rules.Strict {
		o.md5 = data.md5()
	}
	return o
}
