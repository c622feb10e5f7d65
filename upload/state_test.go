package upload

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/crc32c"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/upload/journal"
)

func TestAStateFolderIsPrivateAndServesOneMountOfOneSource(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	refuses := func(source, want string) {
		t.Helper()
		if _, err := OpenState(dir, source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
	state, err := OpenState(dir, "s3://a")
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("got %v, %v", info, err)
	}
	refuses("s3://a", "in use by another mount")
	if err := state.Close(); err != nil {
		t.Fatal(err)
	}
	refuses("s3://b", "belongs to s3://a")
	for text, want := range map[string]string{`{"format":2}`: "newer objmount", `{`: "damaged"} {
		if err := os.WriteFile(filepath.Join(dir, identityFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		refuses("s3://a", want)
	}
}

// The fixture is a state folder of format 1 that a killed mount left, with every
// kind of record. Never regenerate it: a new format gets a fixture of its own.
const fixture = "testdata/format1"

var fixtureLarge = bytes.Repeat([]byte("0123456789abcde\n"), testPart/16+10)

// seedFixture makes the bucket what it was when that mount was killed.
func (w *world) seedFixture() {
	for _, key := range []string{"log", "before", "deleted", "old/x"} {
		w.bucket.Set(key, []byte(key+"\n"))
	}
	upload, err := w.bucket.BeginUpload(bg, backend.Write{Key: "large"}, "")
	w.ok(err)
	_, err = w.bucket.PutPart(bg, upload, 1, 0, mem.NewData(fixtureLarge[:testPart]))
	w.ok(err)
	w.bucket.Set(fixtureTemporary, nil)
	w.bucket.ResetCounts()
}

const fixtureTemporary = ".objmount/fixtureofformatoneaa/temporaryobjectaaaaa"

// openFixture starts on a copy of the fixture, with lines added to its journal.
func (w *world) openFixture(lines string) {
	w.kill()
	w.ok(os.RemoveAll(w.dir))
	w.ok(os.CopyFS(w.dir, os.DirFS(fixture)))
	text, err := os.ReadFile(filepath.Join(fixture, journalFile))
	w.ok(err)
	w.ok(os.WriteFile(filepath.Join(w.dir, journalFile), append(text, lines...), 0o600))
	w.seedFixture()
	w.start()
}

func TestAStateFolderOfFormat1IsResumed(t *testing.T) {
	onCloud(t, mem.Small(mem.S3()), Options{}, func(t *testing.T, w *world) {
		w.openFixture("")
		w.finished()
		want := files{"small": []byte("small\n"), "log": []byte("log\nmore\n"), "after": []byte("before\n"), "new/x": []byte("old/x\n"), "large": fixtureLarge}
		if got := w.contents(); !got.equal(want) || w.object("small").Meta["mode"] != "33152" {
			t.Errorf("the bucket has %q", got)
		}
		w.sent(1, mem.PutPart)
		kept := files{}
		for _, k := range w.Stats().Kept {
			kept[k.Key], _ = os.ReadFile(k.Path)
		}
		if !kept.equal(files{"open": []byte("open\n"), "refused": []byte("refused\n")}) {
			t.Errorf("kept %q", kept)
		}
	})
}

// FuzzRecovery adds one well-formed batch to a real journal.
func FuzzRecovery(f *testing.F) {
	table, _, err := journal.Read(filepath.Join(fixture, journalFile))
	if err != nil {
		f.Fatal(err)
	}
	for name, record := range table {
		f.Add(name, []byte(record))
		f.Add(name, []byte("null"))
		f.Add(name, []byte("{}"))
	}
	for _, record := range []string{
		`{"Key":"k","File":99,"Extents":[{"Size":9223372036854775807},{"Size":9}]}`,
		`{"Key":"k","File":99,"Extents":[{"Size":9,"Shift":-5,"Object":{"Key":"log","Version":"1","Size":1}}]}`,
		`{"Key":"k","Needs":[99]}`,
	} {
		f.Add(changeRecords+"99", []byte(record))
	}
	f.Add(moveRecords+"m", []byte(`{"From":"old/","To":"old/in/"}`))
	f.Add(moveRecords+"m", []byte(`{"From":"old/","To":"new/","Markers":[""]}`))
	f.Fuzz(func(t *testing.T, name string, record []byte) {
		body, err := json.Marshal(journal.Table{name: record})
		if err != nil {
			return
		}
		traits := mem.Small(mem.S3())
		traits.MaxSize = 1 << 20
		onCloud(t, traits, Options{}, func(_ *testing.T, w *world) {
			w.bucket.Set("bystander", []byte("untouched"))
			w.openFixture(fmt.Sprintf("%08x %s\n", crc32.Checksum(body, crc32c.Table), body))
			_ = w.Drain(bg) // it may fail, but must end
			w.holds("bystander", []byte("untouched"))
		})
	})
}
