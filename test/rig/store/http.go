package store

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const isoMillis = "2006-01-02T15:04:05.000Z"

func (c *call) header(name string) string { return c.r.Header.Get(name) }

// set adds a header to the answer, unless its value is empty.
func (c *call) set(name, value string) {
	if value != "" {
		c.w.Header().Set(name, value)
	}
}

func (c *call) json(v any) {
	c.set("Content-Type", "application/json")
	_ = json.NewEncoder(c.w).Encode(v)
}

func (c *call) xml(status int, format string, args ...any) {
	body := xml.Header + fmt.Sprintf(format, args...)
	c.set("Content-Type", "application/xml")
	c.set("Content-Length", strconv.Itoa(len(body)))
	c.w.WriteHeader(status)
	_, _ = c.w.Write([]byte(body))
}

func (c *call) xmlError(r refusal) {
	c.w.Header().Del("Content-Encoding")
	c.set("X-Ms-Error-Code", r.code)
	c.xml(r.status, "<Error><Code>%s</Code><Message>%s</Message></Error>", r.code, r.code)
}

func escape(s string) string {
	var out strings.Builder
	_ = xml.EscapeText(&out, []byte(s))
	return out.String()
}

// limit reads a page size from the query, capped as the service caps it.
func (c *call) limit(name string, most int) int {
	if n, err := strconv.Atoi(c.q.Get(name)); err == nil && n > 0 {
		return min(n, most)
	}
	return most
}

func (c *call) metadata(prefixes ...string) map[string]string {
	found := map[string]string{}
	for name, values := range c.r.Header {
		for _, prefix := range prefixes {
			if key, ok := strings.CutPrefix(strings.ToLower(name), prefix); ok {
				found[key] = values[0]
			}
		}
	}
	return found
}

// tags reads a header that holds tags as a query string.
func (c *call) tags(header string) map[string]string {
	values, _ := url.ParseQuery(c.header(header))
	tags := map[string]string{}
	for name := range values {
		tags[name] = values.Get(name)
	}
	return tags
}

// sendTags answers with the tags of o, inside an element named root.
func (c *call) sendTags(root string, o *object) {
	var out strings.Builder
	for name, value := range o.Tags {
		fmt.Fprintf(&out, "<Tag><Key>%s</Key><Value>%s</Value></Tag>", escape(name), escape(value))
	}
	c.xml(200, "<%s><TagSet>%s</TagSet></%s>", root, &out, root)
}

func tagCount(o *object) string {
	if len(o.Tags) == 0 {
		return ""
	}
	return strconv.Itoa(len(o.Tags))
}

// matchesTag reports whether an If-Match header, perhaps empty, allows etag.
func matchesTag(header, etag string) bool {
	return header == "" || header == "*" || strings.Trim(header, `"`) == strings.Trim(etag, `"`)
}

// matchesNumber reports whether a generation condition, perhaps empty, allows n.
func matchesNumber(condition string, n int64) bool {
	return condition == "" || condition == strconv.FormatInt(n, 10)
}

// conditions gathers the request's preconditions, given how its protocol spells an ETag.
func (c *call) conditions(etag func(*object) string) precondition {
	match, noneMatch := c.header("If-Match"), c.header("If-None-Match")
	generation := c.q.Get("ifGenerationMatch") + c.header("X-Goog-If-Generation-Match")
	metagen := c.q.Get("ifMetagenerationMatch") + c.header("X-Goog-If-Metageneration-Match")
	return func(o *object) bool {
		if o == nil {
			return match == "" && matchesNumber(generation, 0)
		}
		return noneMatch != "*" && matchesTag(match, etag(o)) && matchesNumber(generation, o.generation) && matchesNumber(metagen, o.metagen)
	}
}

// lookup returns the object, unless the request names another generation. 0 names none.
func (c *call) lookup(key string) *object {
	o := c.bucket.get(key)
	if want := c.q.Get("generation"); o != nil && want != "0" && !matchesNumber(want, o.generation) {
		return nil
	}
	return o
}

func (c *call) rangeHeader() string { return cmp.Or(c.header("X-Ms-Range"), c.header("Range")) }

// byteRange turns "bytes=a-b", "bytes=a-" or "bytes=-n" into [from, to).
func byteRange(header string, size int64) (from, to int64) {
	first, last, _ := strings.Cut(strings.TrimPrefix(header, "bytes="), "-")
	from, _ = strconv.ParseInt(first, 10, 64)
	end, err := strconv.ParseInt(last, 10, 64)
	switch {
	case err != nil:
		return from, size
	case first == "":
		return max(size-end, 0), size
	}
	return from, min(end+1, size)
}

// download answers a GET or HEAD of o, whose protocol headers are already set.
func (c *call) download(o *object) error {
	size := o.data.size()
	from, to, status := int64(0), size, http.StatusOK
	if header := c.rangeHeader(); header != "" {
		if from, to = byteRange(header, size); from >= size {
			return refusal{http.StatusRequestedRangeNotSatisfiable, "InvalidRange"}
		}
		c.set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to-1, size))
		status = http.StatusPartialContent
	}
	for name, value := range o.headers() {
		c.set(name, *value)
	}
	c.set("Last-Modified", o.modified.Format(http.TimeFormat))
	c.set("Content-Length", strconv.FormatInt(to-from, 10))
	c.w.WriteHeader(status)
	if c.r.Method == http.MethodGet {
		c.send(o.data.slice(from, to))
	}
	return nil
}
