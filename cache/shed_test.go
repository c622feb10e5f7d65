package cache

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend/mem"
)

func TestAnImmenseFolderShedsOnlyWhatEveryReaderHasPassed(t *testing.T) {
	const entries = maxExpiredEntries + 30_000
	name := func(i int) string { return fmt.Sprintf("%06d", i) }
	bucket := mem.New(mem.GCS())
	for i := range entries {
		bucket.Set("d/"+name(i), nil)
	}
	synctest.Test(t, func(t *testing.T) {
		c, err := New(bucket, Options{TTL: time.Second, NextIno: func() uint64 { return 1 }, Log: zap.NewNop()})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		folder := c.Folder("d/")
		fast, slow := folder.Read(), folder.Read()
		read := func(r *Reader, from, to int) {
			for i := from; i < to; i++ {
				if e, err := r.Next(t.Context()); err != nil || e.Name != name(i) {
					t.Fatalf("entry %d is %q, %v", i, e.Name, err)
				}
			}
		}
		read(slow, 0, 100_000)
		time.Sleep(1500 * time.Millisecond)
		read(fast, 0, entries)
		if held := fast.listing.size(); held > entries-99_000 {
			t.Errorf("%d entries are held", held)
		}
		read(slow, 100_000, entries)
		if _, err := slow.Next(t.Context()); !errors.Is(err, io.EOF) {
			t.Errorf("the end is %v", err)
		}
		if fact, err := folder.Lookup(t.Context(), name(7)); err != nil || fact.Kind != File {
			t.Errorf("a shed name is %+v, %v", fact, err)
		}
	})
}
