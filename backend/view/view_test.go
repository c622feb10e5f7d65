package view

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/scan"
)

func bucketOf(traits backend.Traits, keys ...string) *mem.Bucket {
	b := mem.New(mem.Small(traits))
	for _, key := range keys {
		b.Set(key, []byte(key))
	}
	return b
}

func TestSelectionTakesPrefixRegexTopLevelAndLimit(t *testing.T) {
	tests := []struct {
		Selection
		want    string
		limited bool
	}{
		{Selection{}, "a.csv log/1.csv log/2.txt log/old/3.csv logs.txt", false},
		{Selection{Prefix: "log"}, "log/1.csv log/2.txt log/old/3.csv logs.txt", false},
		{Selection{Prefix: "log/", TopLevel: true}, "log/1.csv log/2.txt", false},
		{Selection{Prefix: "log/", Regex: regexp.MustCompile(`g/.*csv`)}, "log/1.csv log/old/3.csv", false},
		{Selection{Limit: 2}, "a.csv log/1.csv", true},
		{Selection{Prefix: "log/old", Limit: 1}, "log/old/3.csv", false},
		{Selection{Prefix: "log/.objmount/"}, "log/.objmount/id/part", false},
	}
	for _, traits := range mem.Clouds() {
		b := bucketOf(traits, "a.csv", "log/", "log/.objmount/id/part", "log/1.csv", "log/2.txt", "log/old/3.csv", "logs.txt")
		for _, test := range tests {
			var keys []string
			summary, err := test.Each(t.Context(), b, func(obj backend.Object) error {
				keys = append(keys, obj.Key)
				return nil
			})
			if got := strings.Join(keys, " "); err != nil || got != test.want || summary.Limited != test.limited {
				t.Errorf("%s %+v: got %q, %+v, %v", traits.Cloud, test.Selection, got, summary, err)
			}
			if q := b.Calls(mem.List)[0].Query; q.Prefix != test.Prefix || q.Shallow != test.TopLevel {
				t.Errorf("the store was asked for %+v", q)
			}
			b.ResetCounts()
		}
	}
}

func TestAListingIsReadHoweverItWasSaved(t *testing.T) {
	const lines = `{"url":"s3://b/é 1","key":"é 1","size":3,"modified":"2026-01-02T03:04:05Z","version":"17"}` + "\ns3://b/2#x\n"
	want := []Entry{
		{URL: "s3://b/é 1", Size: 3, Modified: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Version: "17"},
		{URL: "s3://b/2#x", Size: UnknownSize},
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lines)
	for name, text := range map[string]string{
		"as written":     lines,
		"CRLF and a BOM": "\uFEFF" + strings.ReplaceAll(lines, "\n", "\r\n"),
		"UTF-16":         utf16,
		"spaced out":     "\n# today's\n" + strings.ReplaceAll(lines, "\n", " \n\n  "),
		"by pandas":      strings.NewReplacer(":3,", ":3.0,", "T03", " 03").Replace(lines),
		"by jq":          "[\n{\n\"URL\": \"s3://b/é 1\",\n\"size\": 3, \"modified\": \"2026-01-02T03:04:05Z\", \"version\": 17\n},\n\"s3://b/2#x\"]",
	} {
		if got, err := ReadListing(strings.NewReader(text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestABadListingNamesItsLine(t *testing.T) {
	for _, line := range []string{`data/x.csv`, `{"key":"x"}`, `{"url":"s3://b/x","size":-1}`, `{"url":"s3://b/x"`, `{"url":"s3://b/x","version":1.7e15}`, `[null]`} {
		if got, err := ReadListing(strings.NewReader("s3://b/ok\n\n" + line + "\n")); err == nil || !strings.HasPrefix(err.Error(), "line 3: ") {
			t.Errorf("%s: got %+v, %v", line, got, err)
		}
	}
}

func FuzzListingKeepsEveryKey(f *testing.F) {
	f.Add("a\nb ")
	f.Add(`{"url":"s3://b/k"}`)
	f.Fuzz(func(t *testing.T, key string) {
		_, _ = ReadListing(strings.NewReader(key))
		entry := Entry{URL: "s3://b/" + strings.ToValidUTF8(key, "")}
		line := []byte(entry.URL)
		if !entry.Plain() {
			line, _ = json.Marshal(entry)
		}
		if got, err := ReadListing(strings.NewReader(string(line) + "\n")); err != nil || len(got) != 1 || got[0].URL != entry.URL {
			t.Errorf("%q came back as %+v, %v", line, got, err)
		}
	})
}

func TestAViewListsAsABucketOfTheSameKeysWould(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		b := bucketOf(mem.S3(), rapid.SliceOfN(rapid.StringMatching(`[ab0./]{0,4}[ab0]`), 0, 60).Draw(t, "keys")...)
		pinned, err := PinSelection(ctx, b, Selection{})
		if err != nil {
			t.Fatal(err)
		}
		q := backend.Query{Prefix: rapid.StringMatching(`[ab/]{0,2}`).Draw(t, "prefix"), Shallow: rapid.Bool().Draw(t, "shallow")}
		names := func(b backend.Backend) (names []string) {
			for page, err := range scan.Pages(ctx, b, q) {
				if err != nil {
					t.Fatal(err)
				}
				for _, obj := range page.Objects {
					names = append(names, obj.Key)
				}
				names = append(names, page.Prefixes...)
			}
			return slices.Sorted(slices.Values(names))
		}
		if got, want := names(pinned), names(b); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestAViewIsPinnedToTheListedVersions(t *testing.T) {
	for _, traits := range mem.Clouds() {
		ctx, b := t.Context(), bucketOf(traits, "kept", "replaced", "unlisted")
		old, _ := b.Object("replaced")
		b.Set("replaced", []byte("something longer"))
		pinned, err := PinListing(ctx, b, []Entry{EntryOf(b, old), {Key: "kept", Size: UnknownSize}, EntryOf(b, old)})
		if err != nil || pinned.Len() != 2 {
			t.Fatalf("got %+v, %v", pinned, err)
		}
		if obj, err := pinned.Stat(ctx, "replaced"); err != nil || obj.Size != old.Size || obj.Version != old.Version {
			t.Errorf("stat: got %+v, %v", obj, err)
		}
		if _, err := pinned.Read(ctx, "replaced", "", 0, 1); !errors.Is(err, backend.ErrChanged) {
			t.Errorf("reading a replaced object: got %v", err)
		}
		if _, err := pinned.Read(ctx, "unlisted", "", 0, 1); !errors.Is(err, backend.ErrNotFound) {
			t.Errorf("reading an unlisted object: got %v", err)
		}
		if body, err := pinned.Read(ctx, "kept", "", 0, 9); err != nil {
			t.Error(err)
		} else if text, _ := io.ReadAll(body); string(text) != "kept" {
			t.Errorf("read %q", text)
		}
		if err := pinned.Delete(ctx, "kept", ""); !errors.Is(err, syscall.EROFS) {
			t.Errorf("delete: got %v", err)
		}
		if _, err := PinListing(ctx, b, []Entry{EntryOf(b, old), {Key: "replaced"}}); err == nil {
			t.Error("one key was pinned at two versions")
		}
	}
}
