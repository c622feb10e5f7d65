package prefetch

import (
	"fmt"
	"sync"
	"testing"

	"github.com/objmount/objmount/backend/mem"
)

func TestASequentialReaderGetsEachByteOnceInParallelBlocks(t *testing.T) {
	for _, step := range []int64{5000, 128 * kib, mib, 20 * mib} {
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			scenario(t, Options{}, func(f *fixture) {
				const size = 128*mib - 7
				r := f.open(f.put("big", size))
				f.atMost("round trips", roundTrips(func() { r.scan(0, size, step) }), 18)
				r.Close()
				f.atMost("requested", f.requested(), size)
				f.atMost("requests", f.requests(), 45)
				for _, call := range f.store.Calls(mem.Read) {
					if call.N > DefaultBlockSize {
						f.Errorf("a request of %d bytes is more than a block", call.N)
					}
				}
				if s := f.Stats(); s.Fetched != size || s.Wasted != 0 || s.Saved < size/2 {
					f.Errorf("stats: %+v", s)
				}
			})
		})
	}
}

func TestReadsOutOfOrderAreStillSequential(t *testing.T) {
	for _, part := range []int64{128 * kib, mib} {
		scenario(t, Options{}, func(f *fixture) {
			r, rng := f.open(f.put("big", 128*mib)), seeded(1)
			f.atMost("round trips", roundTrips(func() {
				for off := int64(0); off < 128*mib; off += 4 * part {
					r.burst(rng, off, 4*part, part)
				}
			}), 18)
			f.atMost("requested", f.requested(), 130*mib)
		})
	}
}

func TestARandomReaderCostsOneSmallRequestARead(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r, rng := f.open(f.put("disk", 128*mib)), seeded(1)
		for range 1000 {
			r.read(rng.Int64N(128*mib/pageSize)*pageSize, pageSize)
		}
		f.atMost("requests", f.requests(), 1001)
		f.atMost("requested", f.requested(), 1000*pageSize+headSize)
	})
}

func TestOnePageFaultIsNoPattern(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r, rng := f.open(f.put("mapped", 128*mib)), seeded(1)
		for _, at := range []int64{50, 10, 99, 71, 23, 120, 33} {
			r.burst(rng, at*mib, 4*mib, mib)
		}
		f.atMost("requested", f.requested(), 7*4*mib+headSize)
	})
}

func TestAGlanceAtAHugeObjectCostsAtMostOneBlock(t *testing.T) {
	for _, block := range []int64{64 * kib, DefaultBlockSize} {
		scenario(t, Options{BlockSize: block}, func(f *fixture) {
			for i := range 3 {
				f.store.ResetCounts()
				r := f.open(f.put("huge", 128*mib))
				r.read(0, 16*kib)
				r.Close()
				f.atMost("requested", f.requested(), block)
				f.readAll(f.put(fmt.Sprint(i, "a"), 2*mib)) // whatever came before
				f.readAll(f.put(fmt.Sprint(i, "b"), 2*mib))
			}
		})
	}
}

func TestStridesAreFetchedAhead(t *testing.T) {
	const groups, group = 60, 2 * mib
	tests := []struct {
		name  string
		waste int64 // percent
		read  func(r file, i int64) (n int64)
	}{
		{"one column", 10, func(r file, i int64) int64 { r.read(i*group+mib, 256*kib); return 256 * kib }},
		{"in small reads", 10, func(r file, i int64) int64 { r.scan(i*group+mib, 256*kib, 32*kib); return 256 * kib }},
		{"backwards", 10, func(r file, i int64) int64 { r.read((groups-1-i)*group+mib, 256*kib); return 256 * kib }},
		{"rounded to pages", 20, func(r file, i int64) int64 {
			r.read((mib+i*2_000_000)/pageSize*pageSize, 256*kib)
			return 256 * kib
		}},
		{"uneven groups", 60, func(r file, i int64) int64 { r.read(i*group+mib+i*i%7*1000, 256*kib); return 256 * kib }},
		{"three columns", 10, func(r file, i int64) int64 {
			r.read(i*group+100*kib, 64*kib)
			r.read(i*group+600*kib, 200*kib)
			r.read(i*group+1500*kib, 12*kib)
			return 276 * kib
		}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			scenario(t, Options{}, func(f *fixture) {
				r := f.open(f.put("table", groups*group))
				needed := int64(headSize + footerSize)
				f.atMost("round trips", roundTrips(func() {
					r.read(groups*group-8, 8)
					for i := range int64(groups) {
						needed += test.read(r, i)
					}
				}), 22)
				f.atMost("requested", f.requested(), needed+needed*test.waste/100)
			})
		})
	}
}

func TestAFooterTakesOneRequestAndThenComesWithTheOpen(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		for i, want := range []int64{2, 2, 1, 1} {
			f.store.ResetCounts()
			r := f.open(f.put(fmt.Sprint(i), 16*mib))
			r.read(16*mib-8, 8)
			r.read(16*mib-100*kib, 90*kib)
			r.Close()
			f.atMost("requests", f.requests(), want)
		}
	})
}

func TestFilesReadWholeAreRequestedWholeAtOpen(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		f.readAll(f.put("a", 6*mib))
		f.readAll(f.put("b", 6*mib))
		f.atMost("round trips", roundTrips(func() { f.readAll(f.put("c", 6*mib)) }), 2)
		f.atMost("requested", f.requested(), 18*mib)
	})
}

func TestASmallObjectTakesOneRequest(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		f.readAll(f.put("empty", 0))
		r := f.open(f.put("small", 5000))
		f.atMost("memory", f.Stats().Memory, 5000)
		r.scan(0, 5000, 1)
		f.atMost("requests", f.requests(), 1)
	})
}

func TestABackwardReaderIsFetchedAhead(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		r := f.open(f.put("log", 64*mib))
		f.atMost("round trips", roundTrips(func() {
			for off := int64(64*mib - 8*kib); off >= 0; off -= 8 * kib {
				r.read(off, 8*kib)
			}
		}), 25)
		f.atMost("requested", f.requested(), 64*mib)
	})
}

func TestShortSkipsAreReadThrough(t *testing.T) {
	scenario(t, Options{Memory: 32 * mib}, func(f *fixture) {
		r, rng := f.open(f.put("archive", 64*mib)), seeded(1)
		f.atMost("round trips", roundTrips(func() {
			for off := int64(0); off < 64*mib; off += pageSize + rng.Int64N(200*kib) {
				r.read(off, pageSize)
			}
		}), 30)
	})
}

func TestSeveralCursorsShareOneHandle(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		const cursors, each = 8, 16 * mib
		r := f.open(f.put("runs", cursors*each))
		f.atMost("round trips", roundTrips(func() {
			for off := int64(0); off < each; off += 128 * kib {
				for i := range int64(cursors) {
					r.read(i*each+off, 128*kib)
				}
			}
		}), 40)
		f.atMost("requested", f.requested(), cursors*each*11/10)
	})
}

func TestHandlesOfOneVersionShareTheirDownloads(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		obj := f.put("big", 64*mib)
		handles := []file{f.open(obj), f.open(obj), f.open(obj)}
		for i := range int64(64) {
			handles[i%3].read(i*mib, mib)
		}
		f.atMost("requested", f.requested(), 64*mib+2)
		f.atMost("requests", f.requests(), 25)
	})
}

func TestOneLargeReadIsSplitAndNotExceeded(t *testing.T) {
	scenario(t, Options{}, func(f *fixture) {
		obj := f.put("big", 128*mib)
		want, _ := f.store.Get("big")
		r := file{f.Open(f.store, obj), f, want}
		f.atMost("round trips", roundTrips(func() { r.read(mib, 16*mib) }), 4)
		f.atMost("requested", f.requested(), 16*mib)
	})
}

func TestManyReadersShareTheMemoryFairly(t *testing.T) {
	scenario(t, Options{Memory: 64 * mib}, func(f *fixture) {
		const readers, size = 32, 8 * mib
		var all sync.WaitGroup
		for i := range readers {
			obj := f.put(fmt.Sprint(i), size)
			all.Go(func() {
				r := f.open(obj)
				defer r.Close()
				if trips := roundTrips(func() { r.scan(0, size, 128*kib) }); trips > 20 {
					f.Errorf("reader %d took %d round trips", i, trips)
				}
			})
		}
		all.Wait()
		f.atMost("requested", f.requested(), readers*size+readers)
	})
}
