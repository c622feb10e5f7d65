package scan_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/scan"
)

// distant lists sorted keys with the delays of the rig's cloud network.
type distant struct {
	backend.Backend
	keys               []string
	requests, inFlight atomic.Int64
}

func newDistant(s shape, n int) *distant {
	d := &distant{Backend: mem.New(mem.Azure())}
	for i := range n {
		d.keys = append(d.keys, s.key(i, n))
	}
	slices.Sort(d.keys)
	d.keys = slices.Compact(d.keys)
	return d
}

func (d *distant) List(_ context.Context, q backend.Query) (page backend.Page, err error) {
	d.requests.Add(1)
	d.inFlight.Add(1)
	defer d.inFlight.Add(-1)
	from, _ := slices.BinarySearch(d.keys, q.After+"\x00")
	if q.Token != "" {
		from, err = strconv.Atoi(q.Token)
	}
	to := min(from+q.Limit, len(d.keys))
	page.Objects = make([]backend.Object, 0, to-from)
	for _, key := range d.keys[from:to] {
		if folder, _, nested := strings.Cut(key, "/"); nested && q.Shallow {
			page.Prefixes = append(page.Prefixes, folder+"/")
		} else {
			page.Objects = append(page.Objects, backend.Object{Key: key})
		}
	}
	if to < len(d.keys) {
		page.Next = strconv.Itoa(to)
	}
	// The last term breaks ties, which the scheduler would break differently in each run.
	time.Sleep(30*time.Millisecond + time.Duration(to-from)*50*time.Microsecond + time.Duration(from))
	return page, err
}

// timeListing lists all of d on a fake clock.
func timeListing(t *testing.T, d *distant, shallow bool) (took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		began, entries := time.Now(), 0
		for page, err := range scan.Pages(t.Context(), d, backend.Query{Shallow: shallow}) {
			if err != nil {
				t.Fatal(err)
			}
			entries += len(page.Objects) + len(page.Prefixes)
		}
		if took = time.Since(began); entries != len(d.keys) {
			t.Fatalf("listed %d of %d keys", entries, len(d.keys))
		}
	})
	return took
}

func TestLongListingsRunInParallelWhateverTheKeysLookLike(t *testing.T) {
	const pages, pageTime = 40, 80 * time.Millisecond
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			d := newDistant(s, pages*1000)
			took := timeListing(t, d, s.name == "folders")
			if most := pages * pageTime * 6 / 10; took > most {
				t.Errorf("took %v on the fake clock, want at most %v", took, most)
			}
			if n := d.requests.Load(); n > 2*pages {
				t.Errorf("%d requests for %d pages", n, pages)
			}
		})
	}
}

func TestAHundredPagesOfCountersTakeAFewRoundTrips(t *testing.T) {
	d := newDistant(shapes[0], 100_000)
	if took := timeListing(t, d, true); took > 900*time.Millisecond || d.requests.Load() > 125 {
		t.Errorf("took %v on the fake clock, and %d requests", took, d.requests.Load())
	}
}

func TestOneOrTwoPagesCostNothingExtra(t *testing.T) {
	for keys, want := range map[int]int64{0: 1, 1000: 1, 1001: 2, 2000: 2} {
		d := newDistant(shapes[0], keys)
		if timeListing(t, d, true); d.requests.Load() != want {
			t.Errorf("%d keys took %d requests, want %d", keys, d.requests.Load(), want)
		}
	}
}

func TestAListingStaysOnlyALittleAheadOfItsCaller(t *testing.T) {
	d := newDistant(shapes[0], 400_000)
	synctest.Test(t, func(t *testing.T) {
		taken := int64(0)
		for range scan.Pages(t.Context(), d, backend.Query{}) {
			time.Sleep(time.Second)
			taken++
			sent := d.requests.Load()
			if taken <= 2 && sent != taken || sent > taken+256 {
				t.Fatalf("%d requests once %d pages were taken", sent, taken)
			}
			if taken == 60 {
				break
			}
		}
		if n := d.inFlight.Load(); n != 0 {
			t.Errorf("%d requests outlive the loop", n)
		}
	})
}

func TestAPageIsDatedByItsRequest(t *testing.T) {
	d := newDistant(shapes[0], 10_000)
	synctest.Test(t, func(t *testing.T) {
		began, oldest := time.Now(), time.Duration(0)
		for page := range scan.Pages(t.Context(), d, backend.Query{}) {
			if page.Asked.Before(began) || time.Since(page.Asked) < 30*time.Millisecond {
				t.Errorf("a page was asked for %v ago", time.Since(page.Asked))
			}
			oldest = max(oldest, time.Since(page.Asked))
			time.Sleep(time.Second)
		}
		if oldest < time.Second {
			t.Errorf("no page that was fetched ahead shows its age: the oldest is %v", oldest)
		}
	})
}

// BenchmarkPages waits as the rig's cloud network does, but parses no answers.
func BenchmarkPages(b *testing.B) {
	for _, s := range shapes {
		for _, keys := range []int{100_000, 1_000_000} {
			b.Run(s.name+"/"+strconv.Itoa(keys), func(b *testing.B) {
				d := newDistant(s, keys)
				for b.Loop() {
					for _, err := range scan.Pages(b.Context(), d, backend.Query{}) {
						if err != nil {
							b.Fatal(err)
						}
					}
				}
				b.ReportMetric(float64(d.requests.Load())/float64(b.N), "requests/op")
			})
		}
	}
}
