package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

var oddNames = []string{
	"a b", " lead", "trail ", "a+b", "100%", "%2F", "%41", "a#b", "a?b=c&d", `<"'>`, `back\slash`, "dot.", "...", "-", "*", ";:@$,",
	"tab\t", "line\nbreak", "return\r", "bell\a\x01\x7f", "é", "e\u0301", "日本語", "😀", "\ufffd", "\uffff", "Case", "case", strings.Repeat("é", 127),
}

// refusedNames are those of them that a cloud has no key for.
var refusedNames = map[backend.Cloud][]string{backend.GCS: {"line\nbreak", "return\r"}, backend.Azure: {`back\slash`, "dot.", "..."}}

func names(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestAnyNameRoundTrips(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		oddNames := slices.DeleteFunc(slices.Clone(oddNames), func(name string) bool { return slices.Contains(refusedNames[s.Cloud], name) })
		for _, name := range oddNames {
			s.Bucket.Add("in/"+name+"/"+name, []byte(name))
		}
		m := s.Mount(t)
		if got, want := names(t, m.Path("in")), slices.Sorted(slices.Values(oddNames)); !slices.Equal(got, want) {
			t.Errorf("listed %q\n  want %q", got, want)
		}
		m.Sh("mkdir new moved")
		for _, name := range oddNames {
			from := m.Path("in/" + name + "/" + name)
			wantFile(t, from, []byte(name))
			must(t, os.WriteFile(m.Path("new/"+name), []byte(name), 0o644), os.Rename(from, m.Path("moved/"+name)))
		}
		m.Sh("rm -r in")
		must(t, m.Stop())
		want := []string{marker(s, "new"), marker(s, "moved")}
		for _, name := range oddNames {
			for _, key := range []string{"new/" + name, "moved/" + name} {
				wantObject(t, s, key, []byte(name))
				want = append(want, key)
			}
		}
		wantKeys(t, s, slices.Sorted(slices.Values(want))...)
	})
}

func TestFoldersShowInEveryConvention(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("implied/deep/f", nil)
		s.Bucket.Add("slash/", nil)
		s.Bucket.Add("hadoop_$folder$", nil)
		s.Bucket.Put("typed", nil, store.Props{ContentType: "application/x-directory"})
		s.Bucket.Put("blobfuse", nil, store.Props{Meta: map[string]string{"hdi_isfolder": "true"}})
		const folders = "blobfuse hadoop implied slash typed"
		m := s.Mount(t)
		wantOutput(t, m, "stat -c %F "+folders, strings.Repeat("directory\n", 5))
		m.Remount()
		wantOutput(t, m, "find . -mindepth 1 -printf '%P:%y\n' | sort | xargs",
			"blobfuse:d hadoop:d implied/deep/f:f implied/deep:d implied:d slash:d typed:d\n")
		m.Sh("rm -r " + folders)
		wantKeys(t, s)
	})
}

func TestAKeyThatCannotBeAPathIsLoggedAndHidesNothingElse(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		long := strings.Repeat("n", 256)
		for _, key := range []string{"d//b", "d/../up", "d/./here", "d/" + long, "d/both", "d/both/inner", "d/plain", "d/z"} {
			s.Bucket.Add(key, []byte("text"))
		}
		m := s.Mount(t)
		wantOutput(t, m, "find d -type f | sort | xargs grep -l text", "d/both/inner\nd/plain\nd/z\n")
		for _, hidden := range []string{"d/..", "d/both", long} {
			if !strings.Contains(m.Log(), hidden) {
				t.Errorf("the log does not name %q", hidden)
			}
		}
		if _, err := m.TrySh("rm -r d"); err == nil {
			t.Error("removed a folder that still holds objects")
		}
		wantObject(t, s, "d//b", []byte("text"))
	})
}

func TestANameThatCannotBeStoredIsRefusedAtOnce(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		m := s.Mount(t)
		deep := m.Path(strings.Repeat(strings.Repeat("d", 250)+"/", 4))
		must(t, os.MkdirAll(deep, 0o755), os.WriteFile(m.Path("f"), nil, 0o644))
		tooLong := deep + strings.Repeat("f", 100)
		wantError(t, "creating a key over 1,024 bytes", os.WriteFile(tooLong, nil, 0o644), syscall.ENAMETOOLONG)
		wantError(t, "renaming to one", os.Rename(m.Path("f"), tooLong), syscall.ENAMETOOLONG)
		for _, name := range append([]string{"not\xffUTF-8", ".objmount"}, refusedNames[s.Cloud]...) {
			if _, err := os.Create(m.Path(name)); err == nil || os.Mkdir(m.Path(name), 0o755) == nil || os.Rename(m.Path("f"), m.Path(name)) == nil {
				t.Errorf("%q was accepted", name)
			}
		}
		wantError(t, "a hard link", os.Link(m.Path("f"), m.Path("g")), syscall.EPERM)
		must(t, m.Stop())
		wantObject(t, s, "f", nil)
	})
}

func TestAMountOfAPrefixStaysInsideIt(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		for _, key := range []string{"a/b/f", "a/bc", "top"} {
			s.Bucket.Add(key, []byte(key))
		}
		s.Source += "/a/b"
		m := s.Mount(t)
		wantOutput(t, m, "ls -A; cat f; echo new >g; chmod 600 g; mv f h", "f\na/b/f")
		must(t, m.Stop())
		outside := slices.DeleteFunc(s.Bucket.Keys(), func(key string) bool { return strings.HasPrefix(key, "a/b/") || key == marker(s, "a/b") })
		if !slices.Equal(outside, []string{"a/bc", "top"}) {
			t.Errorf("outside the prefix, the bucket has %q", outside)
		}
		wantObject(t, s, "a/b/h", []byte("a/b/f"))
	})
}

func TestABareSchemeShowsEveryBucket(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("f", []byte("text\n"))
		s.Source = string(s.Cloud) + "://"
		m := s.Mount(t, "--project", "test")
		wantOutput(t, m, "ls; test ! -e absent; cd "+store.Name+"; cat f; echo new >g", store.Name+"\ntext\n")
		wantObject(t, s, "g", []byte("new\n"))
	})
}

func TestInodesAndFolderTimesOutliveTheTTL(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("d/e/f", harness.Bytes(1, mib))
		s.Bucket.Add("d/gone", nil)
		m := s.Mount(t, neverCached)
		const identities = "find . -printf '%p %i %T@\n'"
		before := m.Sh(identities)
		wantOutput(t, m, identities, before)
		wantOutput(t, m, "old=$(stat -c %i d/gone); rm d/gone; touch d/gone; test $old != $(stat -c %i d/gone); du -k d/e/f", "1024\td/e/f\n")
		var disk syscall.Statfs_t
		if must(t, syscall.Statfs(m.Dir, &disk)); disk.Bavail == 0 || disk.Bavail > disk.Blocks || disk.Ffree == 0 || disk.Namelen != 255 {
			t.Errorf("df shows %+v", disk)
		}
	})
}

func TestAFolderOutlivesItsLastFile(t *testing.T) {
	eachMode(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("removed/deep/f", nil)
		s.Bucket.Add("moved/f", nil)
		m := s.Mount(t, neverCached)
		const folders, want = "find . -mindepth 1 -type d | sort | xargs", "./moved ./removed ./removed/deep\n"
		wantOutput(t, m, "rm removed/deep/f; mv moved/f .; "+folders, want)
		m.Remount()
		wantOutput(t, m, folders, want)
	})
}
