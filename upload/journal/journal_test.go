package journal

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func equal(a, b Table) bool {
	return maps.EqualFunc(a, b, func(x, y json.RawMessage) bool { return bytes.Equal(x, y) })
}

func open(t *testing.T) *Journal {
	j, err := Open(filepath.Join(t.TempDir(), "journal"), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = j.file.Close() })
	return j
}

func flush(t *testing.T, j *Journal) []byte {
	t.Helper()
	if err := j.Flush(); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(j.path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestABatchIsReadWholeOrNotAtAll(t *testing.T) {
	j := open(t)
	j.Set("a", 1)
	first, before := flush(t, j), maps.Clone(j.table)
	j.Delete("a")
	j.Set("line\nbreak", "x\ny")
	text := flush(t, j)
	for n := len(first); n <= len(text); n++ {
		want := before
		if n == len(text) {
			want = j.table
		}
		if got, damaged := Parse(text[:n]); damaged || !equal(got, want) {
			t.Errorf("cut at %d: got %s, damaged %v", n, got, damaged)
		}
	}
}

func TestAChangedByteIsNoticed(t *testing.T) {
	j := open(t)
	j.Set("a", 1)
	flush(t, j)
	j.Set("b", 2)
	text := flush(t, j)
	for i := range len(text) - 1 {
		text[i] ^= 4
		if _, damaged := Parse(text); !damaged {
			t.Errorf("byte %d went unnoticed", i)
		}
		text[i] ^= 4
	}
}

func TestTheFileStaysSmall(t *testing.T) {
	j := open(t)
	for i := range 30 {
		j.Set("a", strings.Repeat("x", 100_000+i))
		text := flush(t, j)
		if got, _ := Parse(text); len(text) > 2*slack || !equal(got, j.table) {
			t.Fatalf("wrong, or too long at %d bytes", len(text))
		}
	}
}

func TestTheFlushAfterAFailureWritesEverything(t *testing.T) {
	j := open(t)
	if err := j.file.Close(); err != nil {
		t.Fatal(err)
	}
	j.Set("a", 1)
	if j.Flush() == nil || j.Sync() == nil {
		t.Fatal("the failure was not reported")
	}
	j.Set("b", 2)
	if got, _ := Parse(flush(t, j)); len(got) != 2 {
		t.Errorf("got %s", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"a":{"Key":"k"},"b":null}`), []byte("00000000 {}\n"))
	f.Add([]byte(`null`), []byte("\x00\x00\n"))
	f.Fuzz(func(t *testing.T, body, rest []byte) {
		// A right checksum takes the fuzzer past the first check.
		table, _ := Parse([]byte(checksum(body) + " " + string(body) + "\n" + string(rest)))
		if len(table) == 0 {
			return
		}
		if again, damaged := Parse(formatLine(table)); damaged || !equal(again, table) {
			t.Errorf("%s was written and read back as %s", table, again)
		}
	})
}
