package ahead

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/objmount/objmount/backend/mem"
)

func every(n int, keys []string) (some []string) {
	for group := range slices.Chunk(keys, n) {
		some = append(some, group[0])
	}
	return some
}

func TestFilesOfOneFolderAreFetchedInTheirReadersOrder(t *testing.T) {
	for name, choose := range map[string]func(*mount) []string{
		"as listed":  func(m *mount) []string { return slices.Sorted(slices.Values(m.put("d/f%d", 300, 100))) },
		"by number":  func(m *mount) []string { return m.put("d/f%d", 300, 100) },
		"every 3rd":  func(m *mount) []string { return every(3, m.put("d/f%03d", 900, 100)) },
		"one suffix": func(m *mount) []string { m.put("d/f%03d.crc", 300, 4); return m.put("d/f%03d.json", 300, 100) },
		"not below":  func(m *mount) []string { m.put("d/f%03d-old/f", 300, 4); return m.put("d/f%03d", 300, 100) },
		"in any case": func(m *mount) (keys []string) {
			for i := range 300 {
				keys = append(keys, m.store.Set(fmt.Sprintf("d/%c%03d", "fF"[i%2], i), zeros[:9]).Key)
			}
			return keys
		},
	} {
		scenario(t, name, func(m *mount) {
			keys := choose(m)
			m.put("e/f%d", 10, 100)
			m.costs(16, mem.Read, 310, func() { m.cat(keys...) })
		})
	}
}

func TestFilesAreFetchedAcrossFolders(t *testing.T) {
	var read func(m *mount, prefix string, filesFirst bool)
	read = func(m *mount, prefix string, filesFirst bool) {
		keys := m.list(prefix)
		if filesFirst {
			m.cat(slices.DeleteFunc(slices.Clone(keys), isFolder)...)
		}
		for _, key := range keys {
			if isFolder(key) {
				read(m, key, filesFirst)
			} else if !filesFirst {
				m.cat(key)
			}
		}
	}
	for name, filesFirst := range map[string]bool{"like tar": false, "like rsync": true} {
		scenario(t, name, func(m *mount) {
			m.grow("src/", 4, 3, 6) // 510 files
			m.grow("tmp/", 1, 0, 6)
			m.costs(20, mem.Read, 510, func() { read(m, "src/", filesFirst) })
		})
	}
	scenario(t, "from a manifest", func(m *mount) {
		var keys []string
		for i := range 40 {
			keys = append(keys, m.put(fmt.Sprintf("set/%02d/%%d", i), 10, 100)...)
		}
		m.costs(25, mem.Read, 400, func() { m.cat(keys...) })
	})
}

func TestParallelReadersShareARun(t *testing.T) {
	scenario(t, "", func(m *mount) {
		keys := make(chan string, 800)
		for _, key := range m.put("d/f%03d", 800, 100) {
			keys <- key
		}
		close(keys)
		m.list("d/")
		m.costs(25, mem.Read, 840, func() {
			var readers sync.WaitGroup
			for range 4 {
				readers.Go(func() {
					for key := range keys {
						m.cat(key)
					}
				})
			}
			readers.Wait()
		})
	})
}

func TestReadersWithNoOrderCauseNextToNoRequests(t *testing.T) {
	for seed := range uint64(3) {
		rng := rand.New(rand.NewPCG(seed, 0))
		scenario(t, "shuffled", func(m *mount) {
			keys := m.put("d/f%d", 1000, 100)
			rng.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
			m.costs(310, mem.Read, 308, func() { m.cat(keys[:300]...) })
		})
		scenario(t, "a sorted sample", func(m *mount) {
			keys := slices.DeleteFunc(m.put("d/f%03d", 1000, 100), func(string) bool { return rng.IntN(3) > 0 })
			m.costs(len(keys)+10, mem.Read, len(keys)*11/10, func() { m.cat(keys...) })
		})
	}
	scenario(t, "two files", func(m *mount) {
		keys := m.put("d/f%d", 10, 100)
		m.list("d/")
		m.costs(2, mem.Read, 2, func() { m.cat(keys[:2]...) })
	})
}

func TestOnlyWhatAReaderTakesOfEachFileIsFetched(t *testing.T) {
	scenario(t, "", func(m *mount) {
		for _, key := range m.put("d/f%03d", 200, 4*mib) {
			m.head(key, 16*kib)
		}
		down, _ := m.store.Bytes()
		m.atMost("KiB downloaded", int(down/kib), 200*16+3*512)
	})
}

func TestFilesThatTheKernelHoldsAreNotFetched(t *testing.T) {
	scenario(t, "", func(m *mount) {
		keys := m.put("d/f%03d", 100, 100)
		m.list("d/")
		for _, key := range keys {
			m.served.Store(key, true)
		}
		m.costs(5, mem.Read, 0, func() {
			for _, key := range keys {
				m.Opened(key, 100)
				time.Sleep(time.Millisecond)
				m.Closed(key, 100, 0)
			}
		})
	})
}

func TestWhatAStoppedReaderLeavesIsGivenBack(t *testing.T) {
	scenario(t, "", func(m *mount) {
		m.cat(m.put("d/f%03d", 500, 100)[:10]...)
		time.Sleep(forgetAfter + time.Second)
		stats := m.engine.Stats()
		m.atMost("files wasted", int(stats.Wasted/100), firstWindow+7*windowGrowth)
		m.atMost("memory", int(stats.Memory), 0)
	})
}

func TestNumbersSortByValue(t *testing.T) {
	want := strings.Fields("1 a a2 a02b a9 a10 a10b3 a10b20 a99999999999999999999999 b")
	got := slices.Sorted(slices.Values(want))
	if slices.SortFunc(got, compareNumbers); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
