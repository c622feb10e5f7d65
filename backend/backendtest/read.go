package backendtest

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/md5"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
)

var readChecks = map[string]func(*suite){
	"TraitsAreUsable": func(s *suite) {
		t := s.traits
		if t.PageSize < 1 || t.MaxMetadata < 1 || t.MaxParts < 1 || t.MaxCopySize < 1 || t.MinPartSize > t.MaxPartSize || t.MaxSize < t.MaxPartSize {
			s.Errorf("traits are %+v", t)
		}
		if url := s.b.URL("a/b"); !strings.HasPrefix(url, string(t.Cloud)+"://") || !strings.HasSuffix(url, "/a/b") {
			s.Errorf("the URL of a/b on %q is %q", t.Cloud, url)
		}
	},
	"AMissingKeyIsNotFound": func(s *suite) {
		s.put("folder/file", "x")
		s.missing("absent")
		s.missing("folder/f")
		_, err := s.read("absent", "", 0, 1)
		s.fails("Read", err, backend.ErrNotFound)
	},
	"ReadGivesExactlyTheRange": func(s *suite) {
		o := s.put("f", "0123456789")
		for _, r := range []struct {
			off, n int64
			want   string
		}{{0, 10, "0123456789"}, {0, 1, "0"}, {3, 4, "3456"}, {9, 1, "9"}, {7, 100, "789"}, {10, 1, ""}, {50, 5, ""}} {
			for _, v := range []backend.Version{"", o.Version} {
				if got, err := s.read("f", v, r.off, r.n); err != nil || got != r.want {
					s.Errorf("%d bytes at %d of version %q are %q (%v), want %q", r.n, r.off, v, got, err, r.want)
				}
			}
		}
	},
	"ReadOfAReplacedOrDeletedVersionIsChanged": func(s *suite) {
		old := s.put("f", "old")
		current := s.put("f", "new")
		_, err := s.read("f", old.Version, 0, 3)
		s.fails("replaced", err, backend.ErrChanged)
		s.holds("f", "new")
		s.ok(s.b.Delete(s.ctx, current.Key, ""))
		_, err = s.read("f", current.Version, 0, 3)
		s.fails("deleted", err, backend.ErrChanged)
	},
	"ReadNeverDecodes": func(s *suite) {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err := w.Write(bytes.Repeat([]byte("squeeze "), 500))
		s.ok(err)
		s.ok(w.Close())
		props := backend.Props{ContentEncoding: "gzip"}
		o := s.putProps("f", packed.String(), props)
		s.stored(o, "f", packed.String(), props)
		if got, err := s.read("f", o.Version, 5, 10); err != nil || got != packed.String()[5:15] {
			s.Errorf("a range is %q (%v), want the stored bytes", got, err)
		}
	},
	"MetadataSentWithTheBytesIsWhole": func(s *suite) {
		o := s.putProps("f", "text", s.props)
		body, err := s.b.Read(s.ctx, o.Key, o.Version, 1, 2)
		s.ok(err)
		s.ok(body.Close())
		if (len(body.Meta) > 0 || !s.traits.ListsMetadata) && !maps.Equal(body.Meta, s.props.Meta) {
			s.Errorf("the body has metadata %v, want %v", body.Meta, s.props.Meta)
		}
	},
	"ChecksumsAreOfTheWholeObject": func(s *suite) {
		const text = "vouched for"
		crc, sum := binary.BigEndian.AppendUint32(nil, data(text).CRC32C), md5.Sum([]byte(text))
		for _, o := range []backend.Object{s.put("f", text), s.stat("f"), s.listAll(backend.Query{}).Objects[0]} {
			if c := o.Checksum; c.CRC32C != nil && !bytes.Equal(c.CRC32C, crc) || c.MD5 != nil && !bytes.Equal(c.MD5, sum[:]) {
				s.Errorf("the checksums are %x, want %x and %x", c, crc, sum)
			}
		}
	},
	"ACancelledCallDoesNothing": func(s *suite) {
		o := s.put("f", "kept")
		ctx, cancel := context.WithCancel(s.ctx)
		cancel()
		_, statErr := s.b.Stat(ctx, o.Key)
		_, listErr := s.b.List(ctx, backend.Query{Prefix: s.root})
		_, readErr := s.b.Read(ctx, o.Key, "", 0, 1)
		_, putErr := s.b.Put(ctx, s.write("f", o.Version), data("lost"))
		for what, err := range map[string]error{"Stat": statErr, "List": listErr, "Read": readErr, "Put": putErr, "Delete": s.b.Delete(ctx, o.Key, "")} {
			s.fails(what, err, context.Canceled)
		}
		s.holds("f", "kept")
	},
	"OddNamesRoundTrip": func(s *suite) {
		s.roundTrip(" lead", "trail ", "a b+c", "100%", "%2F%41", "#hash?q=1&r", `<x y="z">'&amp;`, "é日本語🙂", "e\u0301", "a:b;c,d=e@f$~*!()[]{}|^`", "...x", strings.Repeat("n", 255))
	},
	"ControlCharactersRoundTrip": func(s *suite) {
		s.roundTrip("tab\tbed", "bell\a", "\x01", "del\x7f")
		if s.traits.Cloud != backend.GCS { // which forbids line breaks
			s.roundTrip("line\nfeed", "carriage\rreturn")
		}
	},
	"KeysThatAreNoPathsRoundTrip": func(s *suite) { s.roundTrip("a//b", "c/./d", "e/../f") },
}

// roundTrip takes each name through every kind of request, as a file and as a folder.
func (s *suite) roundTrip(names ...string) {
	for _, name := range names {
		o := s.put(name, name)
		s.stored(o, name, name, backend.Props{})
		copied, err := s.b.Copy(s.ctx, o, s.write("in/"+name+"/f", ""))
		s.ok(err)
		s.lists(backend.Query{}, slices.Sorted(slices.Values([]string{name, "in/" + name + "/f"}))...)
		folder, _, _ := strings.Cut(name, "/")
		s.lists(backend.Query{Prefix: "in/", Shallow: true}, "in/"+folder+"/")
		s.lists(backend.Query{Prefix: "in/" + name + "/", Shallow: true}, "in/"+name+"/f")
		s.ok(s.b.Delete(s.ctx, o.Key, o.Version))
		s.ok(s.b.Delete(s.ctx, copied.Key, copied.Version))
		s.lists(backend.Query{})
	}
}
