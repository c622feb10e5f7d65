package scan_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/scan"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "300"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

type lister func(context.Context, backend.Backend, backend.Query) (backend.Page, error)

// quirks are the ways in which real stores list.
var quirks = map[string]lister{
	"none": func(ctx context.Context, b backend.Backend, q backend.Query) (backend.Page, error) {
		return b.List(ctx, q)
	},
	"ignores the start key": func(ctx context.Context, b backend.Backend, q backend.Query) (backend.Page, error) {
		q.After, q.Before = "", ""
		return b.List(ctx, q)
	},
	"short pages": func(ctx context.Context, b backend.Backend, q backend.Query) (backend.Page, error) {
		q.Limit = 1 + int(crc32.ChecksumIEEE([]byte(q.After+q.Token))%3)
		return b.List(ctx, q)
	},
	"empty pages": func(ctx context.Context, b backend.Backend, q backend.Query) (backend.Page, error) {
		token, waited := strings.CutPrefix(q.Token, "\x00")
		if !waited {
			return backend.Page{Next: "\x00" + q.Token}, nil
		}
		q.Token = token
		return b.List(ctx, q)
	},
	"all folders on every page": func(ctx context.Context, b backend.Backend, q backend.Query) (all backend.Page, err error) {
		for {
			page, err := b.List(ctx, q)
			if err != nil {
				return all, err
			}
			all.Objects, all.Prefixes = append(all.Objects, page.Objects...), append(all.Prefixes, page.Prefixes...)
			if q.Token = page.Next; q.Token == "" {
				break
			}
		}
		if q.Limit > 0 && len(all.Objects) > q.Limit {
			all.Objects, all.Next = all.Objects[:q.Limit], all.Objects[q.Limit].Key
		}
		return all, nil
	},
}

type quirky struct {
	backend.Backend
	list lister
}

func (s quirky) List(ctx context.Context, q backend.Query) (backend.Page, error) {
	if !utf8.ValidString(q.After) || len(q.After) > 1024 {
		panic(fmt.Sprintf("no store takes the start key %q", q.After))
	}
	// Answers overtake each other.
	time.Sleep(time.Duration(crc32.ChecksumIEEE([]byte(q.Token+q.After))%100) * time.Millisecond)
	return s.list(ctx, s.Backend, q)
}

// collect returns a listing's names, but for the markers of its prefixes.
func collect(ctx context.Context, b backend.Backend, q backend.Query) (names []string, err error) {
	ended := false
	for page, err := range scan.Pages(ctx, b, q) {
		if err != nil {
			return names, err
		}
		if ended {
			return names, errors.New("a page follows one with no Next")
		}
		ended = page.Next == ""
		onPage := slices.Clone(page.Prefixes)
		for _, o := range page.Objects {
			if !q.Shallow || !strings.HasSuffix(strings.TrimPrefix(o.Key, q.Prefix), "/") {
				onPage = append(onPage, o.Key)
			}
		}
		slices.Sort(onPage)
		names = append(names, onPage...)
	}
	if !ended {
		return names, errors.New("the last page has a Next")
	}
	return names, nil
}

func selected(keys []string, q backend.Query) (names []string) {
	for _, key := range keys {
		rest, inside := strings.CutPrefix(key, q.Prefix)
		if folder, _, nested := strings.Cut(rest, "/"); nested && q.Shallow {
			key = q.Prefix + folder + "/"
		}
		if inside && key > q.After && (q.Before == "" || key < q.Before) {
			names = append(names, key)
		}
	}
	return slices.Compact(names)
}

func TestPagesYieldEveryNameOnceAndInOrder(t *testing.T) {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("0019afzAZ//.- \x01~é文\U0001F600\uffff")), 1, 5, -1)
	names := []string{"none", "ignores the start key", "short pages", "empty pages", "all folders on every page"}
	rapid.Check(t, func(t *rapid.T) {
		traits := rapid.SampledFrom(mem.Clouds()).Draw(t, "cloud")
		traits.PageSize = rapid.IntRange(1, 9).Draw(t, "page size")
		quirk := rapid.SampledFrom(names).Draw(t, "quirk")
		traits.ListsUnsorted = quirk == "none" && rapid.IntRange(0, 4).Draw(t, "unsorted") == 4
		b := mem.New(traits)
		for _, key := range rapid.SliceOfN(text, 0, 150).Draw(t, "odd keys") {
			b.Set("p/"+key, nil)
		}
		for range rapid.IntRange(0, 3).Draw(t, "clumps") {
			stem, s := text.Draw(t, "stem"), shapes[rapid.IntRange(0, len(shapes)-1).Draw(t, "shape")]
			for i := range rapid.SampledFrom([]int{10, 60, 300}).Draw(t, "keys") {
				b.Set("p/"+stem+s.key(i, 30_000), nil)
			}
		}
		b.Set("o", nil)
		b.Set("q", nil)
		q := backend.Query{Prefix: rapid.SampledFrom([]string{"p/", "", "p/0"}).Draw(t, "prefix"), Shallow: rapid.Bool().Draw(t, "shallow")}
		if rapid.Bool().Draw(t, "has a start") {
			q.After = "p/" + text.Draw(t, "after")
		}
		// Stores disagree about an end inside a folder.
		if q.Prefix != "" && rapid.Bool().Draw(t, "has an end") {
			q.Before = "p/" + strings.ReplaceAll(text.Draw(t, "before"), "/", "")
		}
		rapid.SyncTest(t, func(t *rapid.T) {
			got, err := collect(t.Context(), quirky{b, quirks[quirk]}, q)
			if want := selected(b.Keys(), q); err != nil || !slices.Equal(got, want) {
				t.Fatalf("got %q, %v\nwant %q", got, err, want)
			}
		})
	})
}

func counters(n int) *mem.Bucket {
	b := mem.New(mem.Small(mem.S3()))
	for i := range n {
		b.Set(shapes[0].key(i, n), nil)
	}
	return b
}

func TestAStoreWithNoStartKeyIsListedInOneRange(t *testing.T) {
	refuses := func(ctx context.Context, b backend.Backend, q backend.Query) (backend.Page, error) {
		if q.After != "" {
			return backend.Page{}, backend.ErrInvalid
		}
		return b.List(ctx, q)
	}
	for name, list := range map[string]lister{"ignores": quirks["ignores the start key"], "refuses": refuses} {
		synctest.Test(t, func(t *testing.T) {
			b := counters(700)
			got, err := collect(t.Context(), quirky{b, list}, backend.Query{})
			if err != nil || !slices.Equal(got, b.Keys()) || b.Count() > 100+3 {
				t.Errorf("a store that %s it: %d keys in %d requests, %v", name, len(got), b.Count(), err)
			}
		})
	}
}

func TestAFailedRangeFailsTheListingAndLeavesNoGap(t *testing.T) {
	for failing := 1; failing < 40; failing++ {
		synctest.Test(t, func(t *testing.T) {
			b := counters(700)
			b.SetHooks(mem.Hooks{Before: func(context.Context, mem.Call) error {
				if b.Count() >= failing {
					return backend.ErrUnavailable
				}
				return nil
			}})
			got, err := collect(t.Context(), quirky{b, quirks["none"]}, backend.Query{})
			if !errors.Is(err, backend.ErrUnavailable) || !slices.Equal(got, b.Keys()[:len(got)]) {
				t.Errorf("failing from request %d: %q, %v", failing, got, err)
			}
		})
	}
}
