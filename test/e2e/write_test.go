package e2e

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

func TestASmallFileCostsOnePut(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("overwritten", []byte("old"))
		m := s.Mount(t)
		m.Sh(`echo hi >echoed; echo hi >overwritten; /bin/echo hi >child; { /bin/echo -n h; /bin/echo i; } >group
			echo hi >"$SCRATCH/f"; chmod 640 "$SCRATCH/f"; touch -d 2020-01-01 "$SCRATCH/f"; cp -p "$SCRATCH/f" copied`)
		must(t, m.Stop())
		sent := s.TakeRequests()
		for _, key := range []string{"echoed", "overwritten", "child", "group", "copied"} {
			wantObject(t, s, key, []byte("hi\n"))
			if changes := changesTo(sent, key); len(changes) != 1 || changes[0].Op != store.OpPut {
				t.Errorf("%s cost %v", key, changes)
			}
		}
		m.Start()
		wantOutput(t, m, "stat -c '%a %Y' copied", "640 1577836800\n")
	})
}

func TestNobodySeesHalfAFile(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("f", []byte("old"))
		m := s.Mount(t)
		m.Sh(`mkfifo "$SCRATCH"/{halfway,resume}`)
		done := make(chan error)
		go func() {
			_, err := m.TrySh(`{ /bin/echo a; /bin/echo a >&3; echo >"$SCRATCH/halfway"; read <"$SCRATCH/resume"; /bin/echo b; } >f 3>new; sync f new`)
			done <- err
		}()
		m.Sh(`read <"$SCRATCH/halfway"; sync .; touch f; : <>f`)
		wantFile(t, m.Path("f"), []byte("a\n"))
		wantObject(t, s, "f", []byte("old"))
		wantKeys(t, s, "f")
		m.Sh(`echo >"$SCRATCH/resume"`)
		must(t, <-done)
		wantObject(t, s, "f", []byte("a\nb\n"))
		wantObject(t, s, "new", []byte("a\n"))
	})
}

func TestALargeFileIsSentWhileItIsWrittenAndItsHeaderCanBePatched(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		m := s.Mount(t)
		f := open(t, m.Path("f"), os.O_CREATE|os.O_WRONLY)
		must(t, write(f, large))
		var sent int64
		harness.Eventually(t, "a part is sent", func() bool {
			sent += s.TakeCounts().BytesUp
			return sent >= 16*mib
		})
		wantKeys(t, s)
		_, err := f.WriteAt([]byte("header"), 0)
		must(t, err, f.Chmod(0o600), f.Close())
		wantObject(t, s, "f", slices.Concat([]byte("header"), large[6:]))
		m.Remount()
		wantOutput(t, m, "stat -c %a f", "600\n")
		if left := s.Temporaries(); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	})
}

func TestUntouchedBytesStayInTheCloud(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		for _, key := range []string{"log", "old", "original"} {
			s.Bucket.Add(key, large)
		}
		m := s.Mount(t)
		m.Sh("echo line >>log; mv old new; cp original copy")
		must(t, m.Stop())
		if moved := s.TakeCounts(); moved.BytesDown+moved.BytesUp > 3*int64(len(large))/100 {
			t.Errorf("an append, a rename and a copy cost %+v", moved)
		}
		wantKeys(t, s, "copy", "log", "new", "original")
		wantObject(t, s, "log", slices.Concat(large, []byte("line\n")))
		wantObject(t, s, "new", large)
		wantObject(t, s, "copy", large)
	})
}

func TestALargeOpenFileOutlivesItsName(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("unlinked", large)
		m := s.Mount(t, "--memory=8MiB", "--block-size=1MiB")
		reader, writer := open(t, m.Path("unlinked"), os.O_RDONLY), open(t, m.Path("old"), os.O_CREATE|os.O_WRONLY)
		must(t, write(writer, large[:20*mib]))
		m.Sh("rm unlinked; mv old new; sync .")
		must(t, write(writer, large[20*mib:]), finish(writer))
		wantKeys(t, s, "new")
		wantObject(t, s, "new", large)
		end := make([]byte, mib)
		if _, err := reader.ReadAt(end, 39*mib); err != nil || !slices.Equal(end, large[39*mib:]) {
			t.Errorf("the unlinked file's end is wrong (%v)", err)
		}
		must(t, reader.Close())
		// The kernel tells of a last close later, and never if the folder is unmounted first.
		harness.Eventually(t, "no temporary object is left", func() bool { return len(s.Temporaries()) == 0 })
	})
}

func TestAnAppendStartsFromTheObjectAsItIsNow(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("longer", []byte("1\n"))
		s.Bucket.Add("shorter", []byte("a long line\n"))
		s.Bucket.Add("deleted", []byte("1\n"))
		m := s.Mount(t, cachedForEver)
		m.Sh("cat *; test ! -e created")
		s.Bucket.Add("longer", []byte("1\n2\n"))
		s.Bucket.Add("shorter", []byte("2\n"))
		s.Bucket.Delete("deleted")
		s.Bucket.Add("created", []byte("2\n"))
		for key, want := range map[string]string{"longer": "1\n2\n3\n", "shorter": "2\n3\n", "deleted": "3\n", "created": "2\n3\n"} {
			wantOutput(t, m, "f="+key+"; echo 3 >>$f; sync $f; cat $f", want)
			wantObject(t, s, key, []byte(want))
		}
	})
}

func TestEditsAndRenamesKeepAnObjectsProperties(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		want := store.Props{
			ContentType: "text/x-own", ContentEncoding: "br", ContentDisposition: "inline", ContentLanguage: "fr", CacheControl: "no-store",
			StorageClass:  map[backend.Cloud]string{backend.GCS: "NEARLINE", backend.S3: "STANDARD_IA", backend.Azure: "Cool"}[s.Cloud],
			EncryptionKey: "key", Meta: map[string]string{"owner": "another client"},
		}
		if s.Cloud != backend.GCS {
			want.Tags = map[string]string{"team": "a b"}
		}
		for _, key := range []string{"appended", "patched", "cut", "overwritten", "chmodded", "old.txt", "folder/f"} {
			s.Bucket.Put(key, []byte("text"), want)
		}
		s.Bucket.Put("large", large[:17*mib], want)
		m := s.Mount(t)
		m.Sh(`echo >>appended; echo >>large; echo 1<>patched; truncate -s 1 cut; echo >overwritten; chmod 600 chmodded; mv old.txt new.json; mv folder moved
			echo >guessed.html; echo >draft.html; sync draft.html; mv draft.html renamed.json`)
		must(t, m.Stop())
		for _, key := range []string{"appended", "large", "patched", "cut", "overwritten", "chmodded", "new.json", "moved/f"} {
			got, _ := s.Bucket.Props(key)
			got.Meta = map[string]string{"owner": got.Meta["owner"]}
			if maps.Equal(got.Tags, want.Tags) {
				got.Tags = want.Tags
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%s has %+v\nwant %+v", key, got, want)
			}
		}
		for key, want := range map[string]string{"guessed.html": "text/html", "renamed.json": "application/json"} {
			if got, _ := s.Bucket.Props(key); !strings.HasPrefix(got.ContentType, want) {
				t.Errorf("%s has the type %q, want %q", key, got.ContentType, want)
			}
		}
	})
}

func TestAttributesAgreeWithTheCloudsUsualMounter(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		theirs := map[backend.Cloud]struct{ file, link map[string]string }{
			backend.S3:    {map[string]string{"mode": "33184", "mtime": "1577836800"}, map[string]string{"mode": "41471"}},
			backend.GCS:   {map[string]string{"goog-reserved-posix-mode": "640", "gcsfuse_mtime": "2020-01-01T00:00:00Z"}, map[string]string{"goog-reserved-file-is-symlink": "true"}},
			backend.Azure: {map[string]string{"mode": "0100640", "mtime": "2020-01-01T00:00:00Z"}, map[string]string{"is_symlink": "true"}},
		}[s.Cloud]
		s.Bucket.Put("theirs/file", []byte("text"), store.Props{Meta: theirs.file})
		s.Bucket.Put("theirs/link", []byte("file"), store.Props{Meta: theirs.link})
		m := s.Mount(t)
		wantOutput(t, m, "cp -a theirs ours; stat -c '%a %Y' theirs/file; readlink theirs/link", "640 1577836800\nfile\n")
		wantObject(t, s, "ours/link", []byte("file"))
		for key, want := range map[string]map[string]string{"ours/file": theirs.file, "ours/link": theirs.link} {
			got, _ := s.Bucket.Props(key)
			for name, value := range want {
				if got.Meta[name] != value {
					t.Errorf("%s has %v, want %s=%s", key, got.Meta, name, value)
				}
			}
		}
	})
}

func TestAttributesThatTheCloudHasNoRoomForAreRefused(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		m := s.Mount(t)
		f := open(t, m.Path("f"), os.O_CREATE|os.O_WRONLY)
		if syscall.Setxattr(m.Path("f"), "user.big", large[:16*kib], 0) == nil {
			t.Error("16 KiB of attributes were accepted")
		}
		must(t, write(f, []byte("text")), finish(f))
		wantObject(t, s, "f", []byte("text"))
	})
}

func TestAReadOnlyMountRefusesEveryChange(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("d/f", []byte("text"))
		m := s.Mount(t, "--read-only")
		f, d, fresh := m.Path("d/f"), m.Path("d"), m.Path("new")
		for what, err := range map[string]error{
			"create": os.WriteFile(fresh, nil, 0o644), "overwrite": os.WriteFile(f, nil, 0o644), "truncate": os.Truncate(f, 0),
			"unlink": syscall.Unlink(f), "rename": os.Rename(f, fresh), "mkdir": os.Mkdir(fresh, 0o755), "rmdir": syscall.Rmdir(d),
			"symlink": os.Symlink("f", fresh), "chmod": os.Chmod(f, 0o600), "setxattr": syscall.Setxattr(f, "user.a", nil, 0),
		} {
			wantError(t, what, err, syscall.EROFS)
		}
		wantFile(t, f, []byte("text"))
		must(t, m.Stop())
		if sent := s.TakeRequests(); slices.ContainsFunc(sent, func(r store.Request) bool { return r.Op.Changes() }) {
			t.Errorf("sent %v", sent)
		}
	})
}
