package backendtest

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
)

const sequentialUnit = 256 << 10

// fullPart returns the fewest bytes that any part may have, patterned with letter.
func (s *suite) fullPart(letter string) string {
	units := (max(s.traits.MinPartSize, 1) + sequentialUnit - 1) / sequentialUnit
	return strings.Repeat(strings.Repeat(letter, 255)+strings.ToUpper(letter), int(units*sequentialUnit/256))
}

func (s *suite) begin(w backend.Write) backend.Upload {
	s.Helper()
	u, err := s.b.BeginUpload(s.ctx, w, s.root+"scratch/"+rand.Text()+"/")
	s.ok(err)
	s.Cleanup(func() { s.ok(s.b.AbortUpload(context.WithoutCancel(s.ctx), u)) })
	if u.Key != w.Key {
		s.Errorf("the upload is to %q, want %q", u.Key, w.Key)
	}
	return u
}

func (s *suite) putPart(u backend.Upload, number, off int, text string) backend.Part {
	s.Helper()
	p, err := s.b.PutPart(s.ctx, u, number, int64(off), data(text))
	s.ok(err)
	if p.Number != number || p.Size != int64(len(text)) {
		s.Errorf("part %d of %d bytes came back as %+v", number, len(text), p)
	}
	return p
}

func (s *suite) complete(u backend.Upload, w backend.Write, parts ...backend.Part) backend.Object {
	s.Helper()
	o, err := s.b.CompleteUpload(s.ctx, u, w, parts)
	s.ok(err)
	return o
}

var multipartChecks = map[string]func(*suite){
	"AnUploadShowsOnlyOnceComplete": func(s *suite) {
		first, w := s.fullPart("a"), backend.Write{Key: s.root + "f", Props: s.props}
		u := s.begin(w)
		parts := []backend.Part{s.putPart(u, 1, 0, first)}
		s.missing("f")
		parts = append(parts, s.putPart(u, 2, len(first), "tail"))
		s.missing("f")
		want := otherProps
		if u.PropsFixed {
			want = s.props
		}
		w.Props = otherProps
		o := s.complete(u, w, parts...)
		s.stored(o, "f", first+"tail", want)
		for range 2 {
			s.ok(s.b.AbortUpload(s.ctx, u))
			s.lists(backend.Query{}, "f")
		}
		s.stored(o, "f", first+"tail", want)
	},
	"PartsMayComeInAnyOrderAndAgain": func(s *suite) {
		first, w := s.fullPart("a"), s.write("f", "")
		u := s.begin(w)
		var head, tail backend.Part
		if u.Sequential {
			head, tail = s.putPart(u, 1, 0, first), s.putPart(u, 2, len(first), "tail")
		} else {
			s.putPart(u, 2, len(first), "superseded")
			s.putPart(u, 3, 2*len(first), "left out")
			tail, head = s.putPart(u, 2, len(first), "tail"), s.putPart(u, 1, 0, first)
		}
		s.complete(u, w, head, tail)
		s.holds("f", first+"tail")
		s.ok(s.b.AbortUpload(s.ctx, u))
		s.lists(backend.Query{}, "f")
	},
	"AnUploadMayHaveMorePartsThanOneComposeTakes": func(s *suite) {
		w := s.write("f", "")
		u := s.begin(w)
		count := 70
		if s.traits.MinPartSize > sequentialUnit {
			count = 2 // such a store does not compose, and its parts are dear
		}
		var parts []backend.Part
		var whole strings.Builder
		for i := range count {
			text := s.fullPart(string(rune('a' + i%26)))
			parts = append(parts, s.putPart(u, i+1, whole.Len(), text))
			whole.WriteString(text)
		}
		s.stored(s.complete(u, w, parts...), "f", whole.String(), backend.Props{})
		s.ok(s.b.AbortUpload(s.ctx, u))
		s.lists(backend.Query{}, "f")
	},
	"CompleteIsConditional": func(s *suite) {
		s.conditional("parts", func(w backend.Write) (backend.Object, error) {
			u := s.begin(w)
			return s.b.CompleteUpload(s.ctx, u, w, []backend.Part{s.putPart(u, 1, 0, "parts")})
		})
	},
	"ARivalDuringAnUploadWins": func(s *suite) {
		w := s.write("f", s.put("f", "base").Version)
		u := s.begin(w)
		part := s.putPart(u, 1, 0, "mine")
		s.put("f", "rival")
		_, err := s.b.CompleteUpload(s.ctx, u, w, []backend.Part{part})
		if !errors.Is(err, backend.ErrUploadGone) { // on Azure the rival discards the parts
			s.fails("CompleteUpload", err, backend.ErrChanged)
		}
		s.ok(s.b.AbortUpload(s.ctx, u))
		s.holds("f", "rival")
	},
	"TwoUploadsToOneKeyNeverMix": func(s *suite) {
		w := s.write("f", "")
		mine, theirs := s.begin(w), s.begin(w)
		part := s.putPart(mine, 1, 0, "mine")
		s.putPart(theirs, 1, 0, "them")
		s.ok(s.b.AbortUpload(s.ctx, theirs))
		s.complete(mine, w, part)
		s.holds("f", "mine")
	},
	"StoredPartsAreThoseTheStoreHolds": func(s *suite) {
		first, w := s.fullPart("a"), s.write("f", "")
		u := s.begin(w)
		sent := s.putPart(u, 1, 0, first)
		other := s.begin(s.write("g", ""))
		s.putPart(other, 1, 0, first)
		unsent := s.putPart(other, 2, len(first), s.fullPart("b"))
		if got, err := s.b.StoredParts(s.ctx, u, []backend.Part{sent, unsent}); err != nil || !slices.Equal(got, []backend.Part{sent}) {
			s.Errorf("the stored parts are %+v (%v), want only %+v", got, err, sent)
		}
		s.complete(u, w, sent, s.putPart(u, 2, len(first), "resumed"))
		s.holds("f", first+"resumed")
	},
	"AbortLeavesNothing": func(s *suite) {
		w := s.write("f", s.put("f", "kept").Version)
		u := s.begin(w)
		parts := []backend.Part{s.putPart(u, 1, 0, s.fullPart("a"))}
		for range 2 {
			s.ok(s.b.AbortUpload(s.ctx, u))
			s.lists(backend.Query{}, "f")
		}
		if s.traits.Cloud != backend.Azure { // which has no abort
			if got, err := s.b.StoredParts(s.ctx, u, parts); err != nil || len(got) > 0 {
				s.fails("StoredParts", err, backend.ErrUploadGone)
			}
			_, err := s.b.CompleteUpload(s.ctx, u, w, parts)
			s.fails("CompleteUpload", err, backend.ErrUploadGone)
		}
		s.holds("f", "kept")
	},
	"APartThatMissesItsChecksumIsNeverPublished": func(s *suite) {
		w, damaged := s.write("f", ""), data("as written")
		damaged.ReaderAt = strings.NewReader("as spoiled")
		u := s.begin(w)
		part, err := s.b.PutPart(s.ctx, u, 1, 0, damaged)
		if err == nil {
			_, err = s.b.CompleteUpload(s.ctx, u, w, []backend.Part{part})
		}
		if err == nil {
			s.Error("damaged bytes were accepted")
		}
		s.missing("f")
	},
	"CopyPartAppendsToAnObject": func(s *suite) {
		old := s.fullPart("a")
		source := s.put("f", old)
		w := s.write("f", source.Version)
		u := s.begin(w)
		head, err := s.b.CopyPart(s.ctx, u, 1, source, 0, source.Size)
		if u.Sequential {
			s.fails("CopyPart", err, backend.ErrUnsupported)
			return
		}
		s.ok(err)
		s.complete(u, w, head, s.putPart(u, 2, len(old), "more"))
		s.ok(s.b.AbortUpload(s.ctx, u))
		s.holds("f", old+"more")
	},
	"CopyPartTakesARangeOrIsUnsupported": func(s *suite) {
		source, w := s.put("from", s.fullPart("a")+"0123456789"), s.write("to", "")
		u := s.begin(w)
		part, err := s.b.CopyPart(s.ctx, u, 1, source, source.Size-8, 5)
		if u.Sequential || !s.traits.CopiesRanges {
			s.fails("CopyPart", err, backend.ErrUnsupported)
			return
		}
		s.ok(err)
		s.complete(u, w, part)
		s.holds("to", "23456")
	},
	"AbortSparesTheSourceOfACopiedPart": func(s *suite) {
		source, u := s.put("from", "source"), s.begin(s.write("to", ""))
		if _, err := s.b.CopyPart(s.ctx, u, 1, source, 0, source.Size); !u.Sequential {
			s.ok(err)
		}
		s.ok(s.b.AbortUpload(s.ctx, u))
		s.lists(backend.Query{}, "from")
	},
	"CopyPartOfAChangedSourceIsNeverPublished": func(s *suite) {
		for what, source := range s.staleSources() {
			w := s.write("to", "")
			u := s.begin(w)
			part, err := s.b.CopyPart(s.ctx, u, 1, source, 0, source.Size)
			if err == nil { // a store that composes reads the source only now
				_, err = s.b.CompleteUpload(s.ctx, u, w, []backend.Part{part})
			}
			if !u.Sequential {
				s.fails(what, err, backend.ErrChanged)
			}
		}
		s.missing("to")
	},
}
