package backendtest

import (
	"maps"
	"slices"

	"github.com/objmount/objmount/backend"
)

// tree is in byte order, which puts "-" and "." before "/", and "0" after it.
var tree = []string{"B", "a-1", "a.2", "a/x", "a/y/z", "a0", "b/c", "c", "é"}

func (s *suite) plant() {
	for _, name := range tree {
		s.put(name, name)
	}
}

var listChecks = map[string]func(*suite){
	"ListIsInByteOrder": func(s *suite) {
		s.lists(backend.Query{})
		s.plant()
		s.lists(backend.Query{}, tree...)
		s.lists(backend.Query{Prefix: "a"}, tree[1:6]...)
		s.lists(backend.Query{Prefix: "a/"}, "a/x", "a/y/z")
		s.lists(backend.Query{Prefix: "absent/"})
	},
	"ShallowListFoldsFolders": func(s *suite) {
		s.plant()
		s.lists(backend.Query{Shallow: true}, "B", "a-1", "a.2", "a0", "c", "é", "a/", "b/")
		s.lists(backend.Query{Shallow: true, Prefix: "a"}, "a-1", "a.2", "a0", "a/")
		s.lists(backend.Query{Shallow: true, Prefix: "a/"}, "a/x", "a/y/")
	},
	"PagesHoldEveryEntryOnce": func(s *suite) {
		s.plant()
		for _, limit := range []int{1, 2, len(tree), s.traits.PageSize + 1} {
			s.lists(backend.Query{Limit: limit}, tree...)
			s.lists(backend.Query{Limit: limit, Shallow: true}, "B", "a-1", "a.2", "a0", "c", "é", "a/", "b/")
		}
	},
	"BoundsNeverHideAKeyBetweenThem": func(s *suite) {
		s.plant()
		if s.traits.ListsUnsorted {
			if _, err := s.b.List(s.ctx, backend.Query{Prefix: s.root, After: s.root + "a"}); err == nil {
				s.Error("a store that lists unsorted took a start key")
			}
			return
		}
		got := s.names(backend.Query{After: "a-1", Before: "b/c", Limit: 2})
		if i := slices.Index(got, "a.2"); i < 0 || len(got) < i+4 || !slices.Equal(got[i:i+4], tree[2:6]) {
			s.Errorf("the range lists %q, want at least %q", got, tree[2:6])
		}
	},
	"AMarkerIsAnObjectOfItsFolder": func(s *suite) {
		s.put("d/", "")
		s.lists(backend.Query{Shallow: true}, "d/")
		s.lists(backend.Query{Shallow: true, Prefix: "d/"}, "d/")
		if o := s.stat("d/"); o.Size != 0 {
			s.Errorf("the marker has %d bytes", o.Size)
		}
	},
	"AFileAndAFolderMayShareAName": func(s *suite) {
		s.put("x", "file")
		s.put("x/y", "nested")
		s.lists(backend.Query{Shallow: true}, "x", "x/")
		s.holds("x", "file")
	},
	"AListedObjectAgreesWithStat": func(s *suite) {
		s.putProps("f", "listed", s.props)
		want := s.stat("f")
		for _, shallow := range []bool{false, true} {
			got := s.listAll(backend.Query{Shallow: shallow}).Objects[0]
			if got.Key != want.Key || got.Version != want.Version || got.Size != want.Size || got.Modified.Unix() != want.Modified.Unix() || got.Complete {
				s.Errorf("listed %+v, want it not Complete and like %+v", got, want)
			}
			if s.traits.ListsMetadata && !maps.Equal(got.Meta, want.Meta) {
				s.Errorf("listed metadata %v, want %v", got.Meta, want.Meta)
			}
		}
	},
}
