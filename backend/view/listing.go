package view

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/objmount/objmount/backend"
)

// UnknownSize is the Size of an Entry that gives none.
const UnknownSize = -1

// Entry is one line of a listing. Only URL is certain to be set.
type Entry struct {
	URL      string          `json:"url"`
	Key      string          `json:"key"`
	Size     int64           `json:"size"`
	Modified time.Time       `json:"modified"`
	Version  backend.Version `json:"version"`
}

// EntryOf returns the line that lists obj.
func EntryOf(b backend.Backend, obj backend.Object) Entry {
	return Entry{b.URL(obj.Key), obj.Key, obj.Size, obj.Modified.UTC(), obj.Version}
}

// Plain reports whether the URL, alone on a line, would be read back as it is.
func (e Entry) Plain() bool {
	return e.URL == strings.TrimSpace(e.URL) && !strings.ContainsFunc(e.URL, unicode.IsControl)
}

// ReadListing reads JSON objects and plain URLs, one to a line. It also takes
// what jq makes of them: objects over many lines, arrays and quoted URLs.
func ReadListing(r io.Reader) ([]Entry, error) {
	text, err := io.ReadAll(transform.NewReader(r, utf.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for rest := text; ; {
		if rest = bytes.TrimLeftFunc(rest, isBlank); len(rest) == 0 {
			return entries, nil
		}
		var length int
		if entries, length, err = appendNext(entries, rest); err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:len(text)-len(rest)], []byte("\n")), err)
		}
		rest = rest[length:]
	}
}

// isBlank counts a byte order mark, since joined files have one in the middle.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }

// appendNext reads the line or the JSON value that text starts with.
func appendNext(entries []Entry, text []byte) (_ []Entry, length int, err error) {
	if text[0] == '{' || text[0] == '[' || text[0] == '"' {
		decoder := json.NewDecoder(bytes.NewReader(text))
		values := make([]jsonEntry, 1)
		if text[0] == '[' {
			err = decoder.Decode(&values)
		} else {
			err = decoder.Decode(&values[0])
		}
		if err != nil {
			return nil, 0, fmt.Errorf("not a line of `objmount ls --json`: %w", err)
		}
		for _, value := range values {
			entries = append(entries, Entry(value))
		}
		return entries, int(decoder.InputOffset()), nil
	}
	if length = bytes.IndexAny(text, "\r\n"); length < 0 {
		length = len(text)
	}
	if text[0] == '#' {
		return entries, length, nil
	}
	url := string(bytes.TrimSpace(text[:length]))
	return append(entries, Entry{URL: url, Size: UnknownSize}), length, checkURL(url)
}

func checkURL(url string) error {
	if scheme, _, ok := strings.Cut(url, "://"); !ok || scheme == "" || strings.ContainsAny(scheme, " \t,;") {
		return fmt.Errorf("%.80q is not a URL such as s3://bucket/key", url)
	}
	return nil
}

// jsonEntry is an Entry as other programs may have rewritten it.
type jsonEntry Entry

func (e *jsonEntry) UnmarshalJSON(text []byte) error {
	var fields struct {
		URL      string
		Size     json.Number
		Modified string
		Version  json.RawMessage // a generation may have become a number
	}
	var into any = &fields
	if text[0] == '"' {
		into = &fields.URL
	}
	if err := json.Unmarshal(text, into); err != nil {
		return err
	}
	if fields.URL == "" {
		return errors.New(`it has no "url"`)
	}
	*e = jsonEntry{URL: fields.URL, Size: UnknownSize}
	var ok bool
	if e.Modified, ok = parseTime(fields.Modified); !ok {
		return fmt.Errorf("modified %.80q is not a time such as 2026-01-31T12:00:00Z", fields.Modified)
	}
	if fields.Size != "" {
		size, err := strconv.ParseInt(strings.TrimSuffix(string(fields.Size), ".0"), 10, 64)
		if err != nil || size < 0 {
			return fmt.Errorf("size %s is not a number of bytes", fields.Size)
		}
		e.Size = size
	}
	if len(fields.Version) > 0 && json.Unmarshal(fields.Version, &e.Version) != nil {
		if len(bytes.Trim(fields.Version, "0123456789")) > 0 {
			return fmt.Errorf("version %.80s is not a string", fields.Version)
		}
		e.Version = backend.Version(fields.Version)
	}
	return checkURL(e.URL)
}

// parseTime also takes a space for the T, and an offset with no colon.
func parseTime(text string) (_ time.Time, ok bool) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t, true
		}
	}
	return time.Time{}, text == ""
}
