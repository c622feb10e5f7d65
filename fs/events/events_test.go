package events

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"golang.org/x/text/encoding/unicode"

	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/fs/node"
)

// epoch is where synctest's clock starts, as a batch's name has it.
const epoch = "946684800000"

type fixture struct {
	*testing.T
	*Tables
	bucket *mem.Bucket
}

func testOptions(t *testing.T, b *mem.Bucket) Options {
	return Options{Bucket: b, Folder: "ev/", Layout: Layout{Format: NDJSON, PerFile: DefaultPerFile},
		Interval: DefaultInterval, Dir: t.TempDir(), Stored: func(string) {}, Log: zap.NewNop()}
}

func open(t *testing.T, o Options) *fixture {
	tables, err := Open(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tables.Close() })
	return &fixture{t, tables, o.Bucket.(*mem.Bucket)}
}

// withTables runs test on a fake clock, with the options that set changes.
func withTables(t *testing.T, set func(*Options), test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		o := testOptions(t, mem.New(mem.GCS()))
		set(&o)
		test(open(t, o))
	})
}

func defaults(*Options) {}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) openFile(name string) node.Handle {
	file, _, err := f.Root().Lookup(f.Context(), name)
	f.must(err)
	handle, err := file.Open(f.Context(), os.O_WRONLY)
	f.must(err)
	return handle
}

func lastClose() bool { return false }

// append opens a table's file, makes the writes, and closes it.
func (f *fixture) append(name string, writes ...string) {
	handle := f.openFile(name)
	for _, text := range writes {
		f.must(handle.Write(f.Context(), []byte(text), 0))
	}
	f.must(handle.Flush(f.Context(), lastClose))
	handle.Release()
}

// stored drains the tables, and returns the bucket's text by key.
func (f *fixture) stored() map[string]string {
	f.Helper()
	f.must(f.Drain(f.Context()))
	objects := map[string]string{}
	for _, key := range f.bucket.Keys() {
		data, _ := f.bucket.Get(key)
		if strings.HasSuffix(key, ".gz") {
			unpacked, err := gzip.NewReader(bytes.NewReader(data))
			f.must(err)
			data, err = io.ReadAll(unpacked)
			f.must(err)
		}
		objects[key] = string(data)
	}
	return objects
}

// expect takes pairs of a key, with @ for the epoch, and its text.
func (f *fixture) expect(pairs ...string) {
	f.Helper()
	want := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		want[strings.Replace(pair[0], "@", epoch, 1)] = pair[1]
	}
	if got := f.stored(); !maps.Equal(got, want) {
		f.Errorf("the bucket holds\n%.200q, want\n%.200q", got, want)
	}
	if left, _ := Journals(f.Dir); len(left) > 0 {
		f.Errorf("journals are left: %s", left)
	}
}

// rejects returns the lines of table t's rejects file.
func (f *fixture) rejects() (lines []rejected) {
	for line := range strings.Lines(f.stored()["ev/_rejects/t_"+epoch+"_1.ndjson"]) {
		var r rejected
		f.must(json.Unmarshal([]byte(line), &r))
		lines = append(lines, r)
	}
	return lines
}

func numbered(from, to int) string {
	var text []byte
	for i := from; i < to; i++ {
		text = fmt.Appendf(text, "{\"n\":%d}\n", i)
	}
	return string(text)
}

func route(t *testing.T, expression string) func(*Options) {
	r, err := ParseRoute(expression)
	if err != nil {
		t.Fatal(err)
	}
	return func(o *Options) { o.Route = r }
}

func TestAFileHoldsAtMostTenThousandEvents(t *testing.T) {
	withTables(t, defaults, func(f *fixture) {
		f.append("t", numbered(0, 7), numbered(7, 25_000))
		f.expect("ev/t_@_1.ndjson", numbered(0, 10_000), "ev/t_@_2.ndjson", numbered(10_000, 20_000), "ev/t_@_3.ndjson", numbered(20_000, 25_000))
	})
}

func TestABatchEndsAMinuteAfterItsFirstEvent(t *testing.T) {
	withTables(t, func(o *Options) { o.Prefix, o.Folder = "p/", "[DATE]/at=[TIMESTAMP]/" }, func(f *fixture) {
		f.append("t", numbered(0, 1))
		time.Sleep(59 * time.Second)
		f.append("t", numbered(1, 2))
		if synctest.Wait(); f.bucket.Count() > 0 {
			f.Error("it ended early")
		}
		if time.Sleep(2 * time.Second); len(f.bucket.Keys()) != 1 {
			f.Error("it has not ended")
		}
		f.append("t", numbered(2, 3))
		f.expect("p/2000-01-01/at=946684800/t_@_1.ndjson", numbered(0, 2), "p/2000-01-01/at=946684861/t_946684861000_1.ndjson", numbered(2, 3))
	})
}

func TestFsyncWaitsForItsOwnTableOnly(t *testing.T) {
	withTables(t, defaults, func(f *fixture) {
		f.append("other", numbered(0, 1))
		f.append("t", numbered(0, 1))
		f.must(f.openFile("t").Sync(f.Context()))
		if keys := f.bucket.Keys(); !slices.Equal(keys, []string{"ev/t_" + epoch + "_1.ndjson"}) {
			f.Errorf("the bucket holds %s", keys)
		}
	})
}

func TestTheLastDuplicateWins(t *testing.T) {
	withTables(t, func(o *Options) { o.Key, o.PerFile = "u.id", 3 }, func(f *fixture) {
		kept := []string{`{"u.id":1}`, `{"none":1}`, `{"none":1}`, `{"u":{"id":"\u0031"},"v":2}`, `{"u":{"id":null}}`, `{"u":{"id":null}}`}
		f.append("t", `{"u":{"id":"1"},"v":1}`+"\n", `{"u":{"id":1}}`+"\n", strings.Join(kept, "\n"))
		f.expect("ev/t_@_1.ndjson", strings.Join(kept[:3], "\n")+"\n", "ev/t_@_2.ndjson", strings.Join(kept[3:], "\n")+"\n")
	})
}

func TestCSVFilesOfABatchShareTheirColumns(t *testing.T) {
	withTables(t, func(o *Options) { o.Format, o.Gzip, o.PerFile = CSV, true, 2 }, func(f *fixture) {
		f.append("t", `{"id":12345678901234567890,"text":"a,\"b\"\n"}
			{"text":"=cmd()","id":-1.50}
			{"more":{"a":[true]},"id":null,"text":"-5"}`)
		f.append("u", `{"only":""}`)
		f.expect("ev/t_@_1.csv.gz", "id,text,more\n12345678901234567890,\"a,\"\"b\"\"\n\",\n-1.50,'=cmd(),\n",
			"ev/t_@_2.csv.gz", "id,text,more\n,-5,\"{\"\"a\"\":[true]}\"\n", "ev/u_@_1.csv.gz", "only\n\"\"\n")
	})
}

func TestARouteFilesEventsInsideTheFolder(t *testing.T) {
	withTables(t, route(t, `if has("to") then .to[] else .timestamp[:10] + "/" + $table end`), func(f *fixture) {
		const good = `{"timestamp":"2026-03-04T05:06:07Z"}` + "\n"
		bad := []string{`{}`, `{"timestamp":5}`, `{"to":[]}`, `{"to":["a","b"]}`, `{"to":[7]}`, `{"to":[""]}`, `{"to":["../up"]}`, `{"to":["a/.objmount/b"]}`, `{"to":["a\nb"]}`}
		f.append("t", strings.Join(bad, "\n")+"\n"+good)
		rejects := f.rejects()
		for i, r := range rejects {
			if r.Line != bad[i] || !strings.HasPrefix(r.Reason, "the route ") {
				f.Errorf("got %+v for %s", r, bad[i])
			}
		}
		if got := f.stored(); len(rejects) != len(bad) || len(got) != 2 || got["ev/2026-03-04/t_"+epoch+"_1.ndjson"] != good {
			f.Errorf("the bucket holds %q", got)
		}
	})
}

func TestBadLinesGoToTheRejectsAndTheRestGoOn(t *testing.T) {
	withTables(t, defaults, func(f *fixture) {
		f.append("t", "oops\n"+numbered(0, 1)+"[1]\n{\"a\":\"\xe9\"}\n", numbered(1, 2)+`{"cut":`)
		var got []string
		for _, r := range f.rejects() {
			got = append(got, fmt.Sprintf("%.16s|%.4s|%q", r.Reason, r.Line, r.Base64))
		}
		want := []string{`it is not JSON: |oops|""`, `it is not a JSON|[1]|""`, `it is not UTF-8|{"a"|"{\"a\":\"\xe9\"}"`, `it is not JSON: |{"cu|""`}
		if !slices.Equal(got, want) || f.stored()["ev/t_"+epoch+"_1.ndjson"] != numbered(0, 2) {
			f.Errorf("got %q", got)
		}
	})
}

func TestNoPartOfAnOverlongLineBecomesAnEvent(t *testing.T) {
	withTables(t, defaults, func(f *fixture) {
		f.append("t", strings.Repeat("x", maxLine+1), numbered(0, 2))
		rejects := f.rejects()
		if len(rejects) != 2 || len(rejects[0].Line) != maxLine+1 || f.stored()["ev/t_"+epoch+"_1.ndjson"] != numbered(1, 2) {
			f.Errorf("got %d rejects", len(rejects))
		}
	})
}

func TestAFileIsReadHoweverItWasSavedAndCut(t *testing.T) {
	const clean = "{\"a\":\"é\"}\n{\"b\":2}\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{clean, "\uFEFF" + strings.ReplaceAll(clean, "\n", " \r\n\r\n"), strings.TrimSpace(clean), utf16} {
		for size := 2; size < 6; size++ {
			withTables(t, defaults, func(f *fixture) {
				var writes []string
				for chunk := range slices.Chunk([]byte(text), size) {
					writes = append(writes, string(chunk))
				}
				f.append("t", writes...)
				f.expect("ev/t_@_1.ndjson", clean)
			})
		}
	}
}

func TestAChildsExitDoesNotCutALine(t *testing.T) {
	withTables(t, defaults, func(f *fixture) {
		handle := f.openFile("t")
		f.must(handle.Write(f.Context(), []byte(`{"n":`), 0))
		f.must(handle.Flush(f.Context(), func() bool { return true }))
		f.must(handle.Write(f.Context(), []byte("0}\n"), 0))
		f.expect("ev/t_@_1.ndjson", numbered(0, 1))
	})
}

func TestManyWritersNeitherMixNorLoseLines(t *testing.T) {
	o := testOptions(t, mem.New(mem.S3()))
	o.Interval, o.PerFile = time.Millisecond, 7
	f := open(t, o)
	var writers sync.WaitGroup
	for w := range 8 {
		writers.Go(func() {
			handle := f.openFile("t")
			for chunk := range slices.Chunk([]byte(numbered(100*w, 100*w+100)), 7) {
				if err := handle.Write(context.Background(), chunk, 0); err != nil {
					t.Error(err)
				}
			}
			if err := errors.Join(handle.Sync(context.Background()), handle.Flush(context.Background(), lastClose)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	expectEachOnce(f, 800)
}

func expectEachOnce(f *fixture, events int) {
	f.Helper()
	got := slices.Sorted(strings.Lines(strings.Join(slices.Collect(maps.Values(f.stored())), "")))
	if want := slices.Sorted(strings.Lines(numbered(0, events))); !slices.Equal(got, want) {
		f.Errorf("got %d lines, want %d: %.30q", len(got), events, got)
	}
}

func TestAFolderCannotClimb(t *testing.T) {
	for text, want := range map[string]Folder{"a/[DATE]/": "a/[DATE]/", "/a": "a/", ".": "", "../a": "bad", "a//b": "bad", "s3://b/a": "bad"} {
		if got, err := ParseFolder(text); (err != nil) != (want == "bad") || err == nil && got != want {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
}

func FuzzEveryLineIsStoredOrRejected(f *testing.F) {
	f.Add(`{"id":1,"a":{"b":["\u00e9"]}}`+"\r\nx\n{}", uint8(3))
	f.Fuzz(func(t *testing.T, text string, cut uint8) {
		withTables(t, route(t, `tojson | "t"`), func(f *fixture) {
			text := "\n" + text
			at := min(int(cut), len(text))
			f.append("t", text[:at], text[at:])
			lines := 0
			for _, line := range strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
				if len(trim([]byte(line))) > 0 {
					lines++
				}
			}
			if got := strings.Count(strings.Join(slices.Collect(maps.Values(f.stored())), ""), "\n"); got != lines {
				t.Errorf("%d lines went in and %d came out", lines, got)
			}
		})
	})
}
