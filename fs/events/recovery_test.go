package events

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

var errOutage = &backend.Error{Kind: backend.ErrUnavailable}

func threePerFile(o *Options) { o.PerFile = 3 }

// restart leaves the journals as kill -9 would, and opens them an hour later with other options.
func (f *fixture) restart() *fixture {
	f.must(f.Close())
	f.bucket.SetHooks(mem.Hooks{})
	time.Sleep(time.Hour)
	o := f.Options
	o.Folder, o.Layout = "elsewhere/", Layout{Format: CSV, PerFile: 1}
	return open(f.T, o)
}

func TestARecoveredBatchKeepsItsStartAndItsLayout(t *testing.T) {
	withTables(t, threePerFile, func(f *fixture) {
		f.append("t", numbered(0, 4))
		f.restart().expect("ev/t_@_1.ndjson", numbered(0, 3), "ev/t_@_2.ndjson", numbered(3, 4))
	})
}

func TestACrashAtAnyRequestStoresEachEventOnce(t *testing.T) {
	for succeed := range int32(5) {
		for _, lost := range []bool{false, true} {
			withTables(t, threePerFile, func(f *fixture) {
				f.bucket.Set("ev/t_"+epoch+"_2.ndjson", []byte(numbered(8, 9)))
				var requests atomic.Int32
				fail := func(context.Context, mem.Call) error {
					if requests.Add(1) > succeed {
						return errOutage
					}
					return nil
				}
				if f.bucket.SetHooks(mem.Hooks{Before: fail}); lost {
					f.bucket.SetHooks(mem.Hooks{After: fail})
				}
				f.append("t", numbered(0, 8))
				_ = f.Drain(f.Context())
				expectEachOnce(f.restart(), 9)
			})
		}
	}
}

func TestAFileThatItsReaderTookAwayIsNotStoredAgain(t *testing.T) {
	withTables(t, threePerFile, func(f *fixture) {
		f.bucket.SetHooks(mem.Hooks{Before: func(_ context.Context, c mem.Call) error {
			if strings.HasSuffix(c.Key, "_2.ndjson") {
				return errOutage
			}
			return nil
		}})
		f.append("t", numbered(0, 4))
		_ = f.Drain(f.Context())
		f.bucket.Remove("ev/t_" + epoch + "_1.ndjson")
		f.restart().expect("ev/t_@_2.ndjson", numbered(3, 4))
	})
}

func TestAnOutageFailsFsyncAndTheBatchIsStoredAfterIt(t *testing.T) {
	withTables(t, defaults, func(f *fixture) {
		f.bucket.SetHooks(mem.Hooks{Before: func(context.Context, mem.Call) error { return errOutage }})
		f.append("t", numbered(0, 1))
		if err := f.openFile("t").Sync(f.Context()); !errors.Is(err, backend.ErrUnavailable) || len(f.Pending()) != 1 {
			f.Errorf("fsync: got %v", err)
		}
		time.Sleep(time.Hour)
		f.bucket.SetHooks(mem.Hooks{})
		if time.Sleep(lastRetry + time.Second); len(f.bucket.Keys()) != 1 || len(f.Pending()) != 0 {
			f.Errorf("the bucket holds %s", f.bucket.Keys())
		}
	})
}

func TestTwoMountsNeverOverwriteEachOther(t *testing.T) {
	withTables(t, threePerFile, func(one *fixture) {
		o := one.Options
		o.Dir = t.TempDir()
		other := open(one.T, o)
		one.append("t", numbered(0, 7))
		other.append("t", numbered(7, 12))
		time.Sleep(2 * DefaultInterval)
		expectEachOnce(one, 12)
	})
}

// fixtureJournal is a batch of four events in two records, with the first of its two files stored.
func fixtureJournal(t testing.TB) []byte {
	journal, err := os.ReadFile("testdata/version1.journal")
	if err != nil {
		t.Fatal(err)
	}
	return journal
}

func recoverFrom(t *testing.T, journal []byte) (Options, string) {
	o := testOptions(t, mem.New(mem.Azure()))
	path := filepath.Join(o.Dir, "batch.journal")
	if err := os.WriteFile(path, journal, 0o600); err != nil {
		t.Fatal(err)
	}
	return o, path
}

func TestAJournalOfVersion1IsRecovered(t *testing.T) {
	o, _ := recoverFrom(t, fixtureJournal(t))
	open(t, o).expect("ev/t_@_2.ndjson", numbered(3, 4))
}

func TestAJournalOfALaterVersionIsRefusedAndKept(t *testing.T) {
	o, path := recoverFrom(t, bytes.Replace(fixtureJournal(t), []byte("events 1"), []byte("events 2"), 1))
	_, err := Open(o)
	if _, statErr := os.Stat(path); err == nil || !strings.Contains(err.Error(), `version "2"`) || statErr != nil {
		t.Errorf("got %v; the journal: %v", err, statErr)
	}
}

func TestATornRecordIsDroppedAndTheOnesBeforeItAreStored(t *testing.T) {
	journal := fixtureJournal(t)
	firstEnd, secondEnd := bytes.Index(journal, []byte(numbered(1, 2)))+8, bytes.Index(journal, []byte(numbered(3, 4)))+8
	for _, size := range []int{0, 5, 30, firstEnd - 1, firstEnd, firstEnd + 4, secondEnd - 1, secondEnd, len(journal) - 1} {
		o, _ := recoverFrom(t, journal[:size])
		events := 0
		for _, end := range []int{firstEnd, secondEnd} {
			if size >= end {
				events += 2
			}
		}
		expectEachOnce(open(t, o), events)
		if left, _ := os.ReadDir(o.Dir); len(left) > 0 {
			t.Errorf("cut at %d: %v is left", size, left)
		}
	}
}

func TestADamagedJournalIsKeptAndItsSoundRecordsAreStored(t *testing.T) {
	journal := fixtureJournal(t)
	journal = bytes.Replace(journal[:len(journal)-recordHead-4], []byte(`{"n":0}`), []byte(`{"n":9}`), 1)
	o, path := recoverFrom(t, journal)
	open(t, o).expect("ev/t_@_1.ndjson", numbered(2, 4))
	if kept, err := os.ReadFile(path + ".damaged"); !bytes.HasPrefix(kept, journal) {
		t.Errorf("it was not kept: %v", err)
	}
}

func FuzzJournal(f *testing.F) {
	f.Add(fixtureJournal(f), []byte(`{"n":{"a":1},"n.a":"\u0031"}`))
	f.Fuzz(func(t *testing.T, journal, event []byte) {
		if checkEvent(event) == nil && !bytes.ContainsAny(event, "\r\n") {
			event = append(bytes.Clone(event), '\n')
			journal = append(appendHead(bytes.Clone(journal), kindEvents, event), event...)
		}
		file := bytes.NewReader(journal)
		if _, err := readHeader(file, file.Size()); err != nil {
			return
		}
		layout := Layout{Format: CSV, PerFile: 2, Key: "n.a"}
		p, err := newPlan(file, file.Size(), layout)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range p.files {
			if err := p.encode(io.Discard, f, layout); err != nil {
				t.Error(err)
			}
		}
	})
}
