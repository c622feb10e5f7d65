package upload

import (
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/mem"
)

func TestASmallFileIsOnePutWithItsAttributes(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		f := w.create("page.html", []byte("hi"))
		w.ok(setMeta(f, "mode", "600"))
		synctest.Wait()
		w.sent(0)
		w.close(f)
		w.finished()
		w.sent(1)
		w.holds("page.html", []byte("hi"))
		if obj := w.object("page.html"); obj.Meta["mode"] != "600" || obj.ContentType != "text/html" {
			t.Errorf("stored with %+v", obj.Props)
		}
	})
}

func TestCommittingAnUnchangedFileSendsNothing(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		w.bucket.Set("f", []byte("old"))
		w.close(w.open("f"))
		w.finished()
		w.sent(0)
	})
}

func TestRepeatedSyncsOfASmallFileDownloadNothing(t *testing.T) {
	eachCloud(t, Options{}, func(_ *testing.T, w *world) {
		f := w.create("db", []byte("aaaa"))
		for i := range int64(4) {
			w.ok(f.WriteAt(bg, []byte("b"), i))
			w.ok(f.Sync(bg))
		}
		w.close(f)
		w.holds("db", []byte("bbbb"))
		w.sent(4)
	})
}

var foreignProps = backend.Props{
	ContentType: "text/x-special", ContentEncoding: "br", ContentDisposition: "inline", ContentLanguage: "fi", CacheControl: "no-store",
	StorageClass: "COLD", Meta: backend.Metadata{"owner": "etl"}, Tags: map[string]string{"team": "a"}, Native: map[string]string{"key": "k1"},
}

func TestEditsAndRenamesKeepOtherClientsProperties(t *testing.T) {
	edits := map[string]func(*File) error{
		"append":   func(f *File) error { return f.WriteAt(bg, []byte("more"), f.Info().Size) },
		"truncate": func(f *File) error { return f.Truncate(0) },
		"chmod":    func(f *File) error { return setMeta(f, "mode", "600") },
		"rename":   func(f *File) error { return f.Rename(bg, "g.json", nil) },
	}
	for name, edit := range edits {
		t.Run(name, func(t *testing.T) {
			eachCloud(t, Options{}, func(t *testing.T, w *world) {
				for _, size := range []int{10, 5 * testPart} {
					w.bucket.SetProps("f.html", random(1, size), foreignProps)
					f := w.open("f.html")
					w.ok(edit(f))
					key := f.Info().Key
					w.close(f)
					got, want := w.object(key), foreignProps
					if got.ContentType != want.ContentType || got.ContentEncoding != want.ContentEncoding ||
						got.ContentDisposition != want.ContentDisposition || got.ContentLanguage != want.ContentLanguage ||
						got.CacheControl != want.CacheControl || got.StorageClass != want.StorageClass || got.Meta["owner"] != "etl" ||
						!maps.Equal(got.Tags, want.Tags) || !maps.Equal(got.Native, want.Native) {
						t.Errorf("%d bytes: got %+v", size, got.Props)
					}
					w.bucket.Remove(key)
				}
			})
		})
	}
}

func TestAGuessedTypeIsGuessedAgainFromTheNewName(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		w.close(w.create("page.tmp", []byte("hi")))
		w.ok(w.rename("page.tmp", "page.html"))
		if got := w.object("page.html").ContentType; got != "text/html" {
			t.Errorf("got %s", got)
		}
		w.hasKeys("page.html")
	})
}

func TestARenameTakesNewAttributesAlongInOneCopy(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		w.bucket.Set("f", []byte("old"))
		f := w.open("f")
		w.ok(setMeta(f, "mtime", "1"))
		w.ok(f.Rename(bg, "g", nil))
		w.close(f)
		w.sent(1, mem.Copy, mem.Move, mem.Update, mem.Put)
		if got := w.object("g").Meta["mtime"]; got != "1" {
			t.Errorf("mtime %q", got)
		}
	})
}

func TestAFailureWithNoNewBytesKeepsNothing(t *testing.T) {
	eachCloud(t, Options{}, func(t *testing.T, w *world) {
		w.bucket.Set("f", []byte("old"))
		w.refuse(backend.ErrDenied, mem.Put, mem.Update, mem.Copy)
		marker, f := w.create("d/", nil), w.open("f")
		w.fails(marker.Commit(bg), backend.ErrDenied)
		w.ok(setMeta(f, "mtime", "1"))
		w.fails(f.Rename(bg, "g", nil), backend.ErrDenied)
		marker.Release()
		f.Release()
		w.finished()
		w.hasKeys("f")
		if kept := w.Stats().Kept; len(kept) > 0 {
			t.Errorf("kept %v", kept)
		}
	})
}

func TestUntouchedBytesStayInTheCloud(t *testing.T) {
	data := random(1, 400*testPart)
	tests := map[string]func(*world) (key string, want []byte){
		"append": func(w *world) (string, []byte) {
			f := w.open("f")
			w.ok(f.WriteAt(bg, []byte("more"), int64(len(data))))
			w.close(f)
			return "f", slices.Concat(data, []byte("more"))
		},
		"rename": func(w *world) (string, []byte) {
			w.ok(w.rename("f", "g"))
			return "g", data
		},
		"copy in pieces": func(w *world) (string, []byte) {
			f, half := w.create("g", nil), int64(len(data)/2)
			w.ok(f.CopyFrom(bg, w.object("f"), 0, 0, half))
			w.ok(f.CopyFrom(bg, w.object("f"), half, half, half))
			w.close(f)
			return "g", data
		},
		"chmod": func(w *world) (string, []byte) {
			f := w.open("f")
			w.ok(setMeta(f, "mode", "600"))
			w.close(f)
			return "f", data
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			eachCloud(t, Options{}, func(t *testing.T, w *world) {
				w.bucket.Set("f", data)
				w.holds(test(w))
				w.finished()
				if down, up := w.bucket.Bytes(); down+up > 4 {
					t.Errorf("%d bytes down and %d up", down, up)
				}
			})
		})
	}
}

func TestAnOpenFileOutlivesItsName(t *testing.T) {
	tests := map[string]func(*world) (left []string){
		"unlinked": func(w *world) []string {
			w.ok(w.remove("d/f"))
			return nil
		},
		"replaced": func(w *world) []string {
			w.close(w.create("new", []byte("new")))
			w.ok(w.rename("new", "d/f"))
			return []string{"d/f"}
		},
		"renamed": func(w *world) []string {
			w.ok(w.rename("d/f", "g"))
			return []string{"g"}
		},
		"its folder renamed": func(w *world) []string {
			w.ok(w.MoveFolder(bg, "d/", "e/"))
			return []string{"e/f"}
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			eachCloud(t, Options{}, func(_ *testing.T, w *world) {
				data := random(1, 5*testPart)
				w.bucket.Set("d/f", data)
				f := w.open("d/f")
				left := test(w)
				w.ok(f.WriteAt(bg, []byte("more"), int64(len(data))))
				w.reads(f, slices.Concat(data, []byte("more")))
				w.close(f)
				w.finished()
				w.hasKeys(left...)
			})
		})
	}
}

func TestWhatTheStoreWouldRefuseIsRefusedAtOnce(t *testing.T) {
	eachCloud(t, Options{WriteBack: true}, func(_ *testing.T, w *world) {
		_, err := w.Create(strings.Repeat("k", 1025), nil)
		w.fails(err, syscall.ENAMETOOLONG)
		_, err = w.Create("\xff", nil)
		w.fails(err, syscall.EILSEQ)
		f := w.create("f", nil)
		_, err = w.Create("f", nil)
		w.fails(err, syscall.EEXIST)
		w.fails(setMeta(f, "big", strings.Repeat("x", 9000)), backend.ErrTooLarge)
		w.fails(f.Truncate(w.traits.MaxSize+1), syscall.EFBIG)
		w.close(f)
		w.finished()
		w.sent(1, mem.Put)
	})
}
