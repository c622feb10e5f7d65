package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"strconv"
	"strings"
)

// chunkUnit divides every chunk of a session but the last.
const chunkUnit = 256 << 10

// gcsInsert reads the resource that leads an upload, since it may hold the key.
func (c *call) gcsInsert() route {
	var given gcsResource
	var body io.Reader = c.r.Body
	switch c.q.Get("uploadType") {
	case "resumable":
		_ = json.NewDecoder(body).Decode(&given) // the body is optional
		return route{OpBegin, cmp.Or(given.Name, c.q.Get("name")), func(key string) error { return c.gcsBegin(key, given) }}
	case "multipart":
		_, params, _ := mime.ParseMediaType(c.header("Content-Type"))
		parts := multipart.NewReader(body, params["boundary"])
		head, err := parts.NextPart()
		if err != nil || json.NewDecoder(head).Decode(&given) != nil {
			return refuse(gcsInvalid.status, gcsInvalid.code)
		}
		media, err := parts.NextPart()
		if err != nil {
			return refuse(gcsInvalid.status, gcsInvalid.code)
		}
		body, given.ContentType = media, cmp.Or(given.ContentType, media.Header.Get("Content-Type"))
	default:
		given.ContentType, given.ContentEncoding = c.header("Content-Type"), c.q.Get("contentEncoding")
	}
	return route{OpPut, cmp.Or(given.Name, c.q.Get("name")), func(key string) error {
		data := c.receive(body)
		c.delayWrite()
		o := c.received(key, data, c.gcsProps(given))
		if !c.gcsVerified(o, given.CRC32C, given.MD5) {
			return gcsInvalid
		}
		return c.gcsAnswer(o, c.gcsConditions())
	}}
}

// gcsVerified reports whether o has the checksums given here and in X-Goog-Hash.
func (c *call) gcsVerified(o *object, crc, md5 string) bool {
	if !c.rules.Strict {
		return true
	}
	claims := append(strings.Split(strings.Join(c.r.Header.Values("X-Goog-Hash"), ","), ","), "crc32c="+crc, "md5="+md5)
	for _, claim := range claims {
		switch name, want, _ := strings.Cut(strings.TrimSpace(claim), "="); {
		case want == "":
		case name == "crc32c" && want != crcText(o.crc), name == "md5" && want != base64Text(o.data.md5()):
			return false
		}
	}
	return true
}

// gcsBegin opens a session. Its precondition is judged only at the end.
func (c *call) gcsBegin(key string, given gcsResource) error {
	c.delayWrite()
	u := upload{key: key, props: c.gcsProps(given), allowed: c.gcsConditions(), checksum: given.CRC32C}
	u.props.ContentType = cmp.Or(u.props.ContentType, c.header("X-Upload-Content-Type"))
	if err := c.checkLimits(key, u.props, gcsMetadataRoom); err != nil {
		return err
	}
	session := url.URL{Scheme: "http", Host: c.r.Host, Path: c.r.URL.Path, RawQuery: "uploadType=resumable&upload_id=" + c.bucket.beginUpload(u)}
	if c.r.TLS != nil {
		session.Scheme = "https"
	}
	c.set("Location", session.String())
	return nil
}

func (c *call) gcsSession(id string) route {
	u, _ := c.bucket.upload(id)
	span, total, _ := strings.Cut(strings.TrimPrefix(c.header("Content-Range"), "bytes "), "/")
	op := OpPart
	switch {
	case c.r.Method == "DELETE":
		return route{OpAbort, u.key, func(string) error { return c.gcsCancel(id) }}
	case total != "*":
		op = OpComplete
	case span == "*":
		op = OpParts
	}
	return route{op, u.key, func(string) error { return c.gcsChunk(id, span, total) }}
}

func (c *call) gcsCancel(id string) error {
	c.delayWrite()
	if _, found := c.bucket.upload(id); !found {
		return gcsNotFound
	}
	c.bucket.endUpload(id)
	return refusal{499, "clientClosedRequest"}
}

// gcsChunk takes the next chunk of a session, or reports its progress. Bytes
// sent again at a stored offset are ignored, even if they differ.
func (c *call) gcsChunk(id, span, total string) error {
	chunk := c.receive(c.r.Body)
	c.delayWrite()
	first, _, _ := strings.Cut(span, "-")
	from, _ := strconv.ParseInt(first, 10, 64)
	if c.rules.Strict && chunk.size() > 0 && span != "" && span != fmt.Sprintf("%d-%d", from, from+chunk.size()-1) {
		return gcsInvalid
	}
	if c.rules.PartialChunks && chunk.size() >= 2*chunkUnit && span != "" {
		chunk = chunk.slice(0, chunk.size()/2/chunkUnit*chunkUnit)
	}
	if final := span == "" || matchesNumber(total, from+chunk.size()); c.rules.Strict && !final && chunk.size() > 0 {
		if chunk.size() < chunkUnit {
			return gcsInvalid
		}
		chunk = chunk.slice(0, chunk.size()/chunkUnit*chunkUnit)
	}

	var u upload
	var data content
	found := c.bucket.changeUpload(id, func(live *upload) {
		if data = live.parts["data"].data; from <= data.size() && live.result == nil {
			data = append(data, chunk.slice(data.size()-from, chunk.size())...)
			live.parts["data"] = part{data: data}
		}
		u = *live
	})
	switch {
	case !found:
		return gcsNotFound
	case u.result != nil:
		c.json(u.result.resource())
		return nil
	case from > data.size():
		return gcsInvalid
	case matchesNumber(total, data.size()):
		return c.gcsFinish(id, u, data)
	}
	if data.size() > 0 {
		c.set("Range", fmt.Sprintf("bytes=0-%d", data.size()-1))
	}
	if c.header("X-Guploader-No-308") == "yes" {
		c.set("X-Http-Status-Code-Override", "308")
	} else {
		c.w.WriteHeader(308)
	}
	return nil
}

func (c *call) gcsFinish(id string, u upload, data content) error {
	o := newObject(u.key, data, u.props)
	if !c.gcsVerified(o, u.checksum, "") {
		c.bucket.endUpload(id)
		return gcsInvalid
	}
	if err := c.gcsCommit(o, u.allowed); err != nil {
		return err
	}
	c.bucket.changeUpload(id, func(live *upload) { live.result = o })
	c.json(o.resource())
	return nil
}
