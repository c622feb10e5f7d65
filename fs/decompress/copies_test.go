package decompress

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func testCopies(t *testing.T) *copies {
	c, err := newCopies(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.close() })
	return c
}

// slowly decodes to text in a second, or fails with err.
func slowly(calls *atomic.Int32, text string, err error) decodeFunc {
	return func(ctx context.Context, w io.Writer) (int64, error) {
		calls.Add(1)
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(time.Second):
		}
		n, writeErr := io.WriteString(w, text)
		return int64(n), errors.Join(err, writeErr)
	}
}

func TestReadersShareOneDecodingThatOutlivesAnInterrupt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := testCopies(t)
		var calls atomic.Int32
		var readers sync.WaitGroup
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		for _, ctx := range []context.Context{impatient, t.Context(), t.Context()} {
			readers.Go(func() {
				if size, err := c.size(ctx, contentID{}, slowly(&calls, "text", nil)); (err != nil || size != 4) != (ctx == impatient) {
					t.Errorf("got %d, %v", size, err)
				}
			})
			synctest.Wait()
		}
		if readers.Wait(); calls.Load() != 1 {
			t.Errorf("it was decoded %d times", calls.Load())
		}
	})
}

func TestCorruptionIsRememberedAndAnOutageIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for failure, want := range map[error]int32{ErrCorrupt: 1, errors.New("outage"): 2} {
			c := testCopies(t)
			var calls atomic.Int32
			for range 2 {
				if _, err := c.size(t.Context(), contentID{}, slowly(&calls, "half", failure)); !errors.Is(err, failure) {
					t.Errorf("got %v, want %v", err, failure)
				}
			}
			if left, _ := os.ReadDir(c.dir); calls.Load() != want || len(left) > 0 {
				t.Errorf("%v: decoded %d times, leaving %v", failure, calls.Load(), left)
			}
		}
	})
}

func TestADroppedCopyKeepsItsSizeAndItsOpenReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := testCopies(t)
		c.budget = 5
		var calls atomic.Int32
		first, second := slowly(&calls, "first", nil), slowly(&calls, "second", nil)
		file, err := c.open(t.Context(), contentID{1}, first)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = c.size(t.Context(), contentID{2}, second)
		text, err := io.ReadAll(file)
		if left, _ := os.ReadDir(c.dir); errors.Join(err, file.Close()) != nil || string(text) != "first" || len(left) != 1 {
			t.Errorf("read %q, %v, with %v on disk", text, err, left)
		}
		if size, _ := c.size(t.Context(), contentID{1}, first); size != 5 || calls.Load() != 2 {
			t.Errorf("size %d after %d decodings", size, calls.Load())
		}
		if file, err = c.open(t.Context(), contentID{1}, first); err != nil || file.Close() != nil || calls.Load() != 3 {
			t.Errorf("opening again: %v after %d decodings", err, calls.Load())
		}
	})
}
