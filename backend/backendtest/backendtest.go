// Package backendtest checks a store against the comments of package backend.
// One suite serves providers and decorators alike.
package backendtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/objmount/objmount/backend"
)

// Options fit the suite to one store.
type Options struct {
	// Prefix leads every key. Each check works under a new name below it, and
	// removes what it made.
	Prefix string
	// Props are what the store must keep. The zero value stands for the five HTTP
	// headers and some metadata.
	Props backend.Props
	// Except maps the names of checks that the store is known to fail to the reason.
	Except map[string]string
}

// Run checks b, which may hold other objects, in parallel subtests.
func Run(t *testing.T, b backend.Backend, o Options) {
	if reflect.ValueOf(o.Props).IsZero() {
		o.Props = backend.Props{
			ContentType: "text/csv", ContentEncoding: "br", ContentDisposition: "attachment", ContentLanguage: "nl",
			CacheControl: "max-age=60", Meta: backend.Metadata{"colour": "deep blue", backend.TokenKey: "t1"},
		}
	}
	checks := map[string]func(*suite){}
	for _, group := range []map[string]func(*suite){readChecks, listChecks, writeChecks, multipartChecks} {
		maps.Copy(checks, group)
	}
	for name := range o.Except {
		if checks[name] == nil {
			t.Errorf("Options.Except names %q, which is no check", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		t.Run(name, func(t *testing.T) {
			if reason, known := o.Except[name]; known {
				t.Skip(reason)
			}
			t.Parallel()
			s := &suite{T: t, b: b, ctx: t.Context(), traits: b.Traits(), root: o.Prefix + "t" + rand.Text()[:12] + "/", props: o.Props.Clone()}
			t.Cleanup(s.sweep)
			checks[name](s)
		})
	}
}

// suite is one check in progress. Its helpers take names below root.
type suite struct {
	*testing.T
	b      backend.Backend
	ctx    context.Context
	traits backend.Traits
	root   string
	props  backend.Props
}

func (s *suite) sweep() {
	s.ctx = context.WithoutCancel(s.ctx)
	for _, o := range s.listAll(backend.Query{}).Objects {
		s.ok(s.b.Delete(s.ctx, o.Key, ""))
	}
}

func data(text string) backend.Data {
	return backend.Data{ReaderAt: strings.NewReader(text), Size: int64(len(text)), CRC32C: crc32.Checksum([]byte(text), crc32.MakeTable(crc32.Castagnoli))}
}

func (s *suite) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *suite) fails(what string, err, kind error) {
	s.Helper()
	if !errors.Is(err, kind) {
		s.Errorf("%s: got %v, want %q", what, err, kind)
	}
}

func (s *suite) write(name string, replaces backend.Version) backend.Write {
	return backend.Write{Key: s.root + name, Replaces: replaces}
}

// put stores text whatever is there. Like a careful caller, a check gives each
// version of a key different bytes, since an ETag may follow from them.
func (s *suite) put(name, text string) backend.Object {
	s.Helper()
	return s.putProps(name, text, backend.Props{})
}

func (s *suite) putProps(name, text string, props backend.Props) backend.Object {
	s.Helper()
	o, err := s.b.Put(s.ctx, backend.Write{Key: s.root + name, Replaces: backend.AnyVersion, Props: props}, data(text))
	s.ok(err)
	return o
}

func (s *suite) stat(name string) backend.Object {
	s.Helper()
	o, err := s.b.Stat(s.ctx, s.root+name)
	s.ok(err)
	return o
}

func (s *suite) read(name string, v backend.Version, off, n int64) (string, error) {
	body, err := s.b.Read(s.ctx, s.root+name, v, off, n)
	if err != nil {
		return "", err
	}
	var got bytes.Buffer
	_, err = io.Copy(&got, body)
	return got.String(), errors.Join(err, body.Close())
}

func (s *suite) holds(name, want string) {
	s.Helper()
	if got, err := s.read(name, "", 0, int64(len(want))+1); err != nil || got != want {
		s.Errorf("%q holds %d bytes %.20q (%v), want %d bytes %.20q", name, len(got), got, err, len(want), want)
	}
}

func (s *suite) missing(name string) {
	s.Helper()
	_, err := s.b.Stat(s.ctx, s.root+name)
	s.fails("Stat of "+name, err, backend.ErrNotFound)
}

// stored checks the answer to a write against the bucket, and both against text and props.
func (s *suite) stored(answer backend.Object, name, text string, props backend.Props) {
	s.Helper()
	s.holds(name, text)
	now := s.stat(name)
	for what, o := range map[string]backend.Object{"the answer": answer, "Stat": now} {
		if o.Key != s.root+name || o.Size != int64(len(text)) || o.Version == "" || o.Version != now.Version || !o.Complete || o.Modified.IsZero() {
			s.Errorf("%s is %+v, want %q, Complete, of %d bytes at version %q", what, o, s.root+name, len(text), now.Version)
		}
		if !sameProps(o.Props, props) {
			s.Errorf("%s has properties %+v, want %+v", what, o.Props, props)
		}
	}
}

// sameProps lets a store fill in defaults, and a decorator add its token.
func sameProps(got, want backend.Props) bool {
	got, want = got.Clone(), want.Clone()
	if want.ContentType == "" {
		got.ContentType = ""
	}
	if want.StorageClass == "" {
		got.StorageClass = ""
	}
	if _, tagged := want.Meta[backend.TokenKey]; !tagged {
		delete(got.Meta, backend.TokenKey)
	}
	maps.DeleteFunc(got.Native, func(name, _ string) bool { return want.Native[name] == "" })
	if !maps.Equal(got.Tags, want.Tags) || !maps.Equal(got.Native, want.Native) {
		return false
	}
	got.Tags, got.Native, want.Tags, want.Native = nil, nil, nil, nil
	return reflect.DeepEqual(got, want)
}

// listAll joins the pages of q, whose keys are given below root, and checks each.
func (s *suite) listAll(q backend.Query) (all backend.Page) {
	s.Helper()
	q.Prefix = s.root + q.Prefix
	for _, bound := range []*string{&q.After, &q.Before} {
		if *bound != "" {
			*bound = s.root + *bound
		}
	}
	for {
		page, err := s.b.List(s.ctx, q)
		s.ok(err)
		if !s.traits.ListsUnsorted && (!slices.IsSorted(page.Prefixes) || !slices.IsSortedFunc(page.Objects, byKey)) {
			s.Errorf("a page of %+v is not sorted: %+v", q, page)
		}
		page.Objects = slices.DeleteFunc(page.Objects, func(o backend.Object) bool { return slices.Contains(page.Prefixes, o.Key) })
		if entries := len(page.Objects) + len(page.Prefixes); entries > s.traits.PageSize || q.Limit > 0 && entries > q.Limit {
			s.Errorf("a page of %+v has %d entries", q, entries)
		}
		all.Objects, all.Prefixes = append(all.Objects, page.Objects...), append(all.Prefixes, page.Prefixes...)
		if q.Token = page.Next; page.Next == "" {
			break
		}
	}
	if s.traits.ListsUnsorted {
		slices.Sort(all.Prefixes)
		slices.SortFunc(all.Objects, byKey)
	}
	return all
}

func byKey(a, b backend.Object) int { return strings.Compare(a.Key, b.Key) }

// names returns the objects of q and then its prefixes, without root.
func (s *suite) names(q backend.Query) (names []string) {
	s.Helper()
	all := s.listAll(q)
	for _, o := range all.Objects {
		names = append(names, strings.TrimPrefix(o.Key, s.root))
	}
	for _, prefix := range all.Prefixes {
		names = append(names, strings.TrimPrefix(prefix, s.root))
	}
	return names
}

func (s *suite) lists(q backend.Query, want ...string) {
	s.Helper()
	if got := s.names(q); !slices.Equal(got, want) {
		s.Errorf("%+v lists %q, want %q", q, got, want)
	}
}
