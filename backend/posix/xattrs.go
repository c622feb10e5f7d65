package posix

import (
	"encoding/json"
	"net/url"
	"strings"

	"github.com/objmount/objmount/backend"
)

// keyXattrs holds every extended attribute as s3fs does: a JSON object of base64
// values, percent-encoded. So names keep their case and values may be any bytes.
const keyXattrs = "xattr"

// Xattrs returns the extended attributes in meta. The map is never nil.
func Xattrs(meta backend.Metadata) map[string][]byte {
	var xattrs map[string][]byte
	text, err := url.PathUnescape(meta[keyXattrs])
	if err != nil || json.Unmarshal([]byte(text), &xattrs) != nil || xattrs == nil {
		return map[string][]byte{}
	}
	return xattrs
}

// SetXattrs replaces the extended attributes in meta.
func SetXattrs(meta backend.Metadata, xattrs map[string][]byte) {
	if len(xattrs) == 0 {
		delete(meta, keyXattrs)
		return
	}
	text, _ := json.Marshal(xattrs) // a map of bytes always encodes
	meta[keyXattrs] = strings.ReplaceAll(url.QueryEscape(string(text)), "+", "%20")
}
