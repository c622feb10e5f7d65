package faults_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/rig/store"
)

type byCloud map[backend.Cloud]store.Fault

func alike(f store.Fault) byCloud { return byCloud{backend.GCS: f, backend.S3: f, backend.Azure: f} }

func TestAFailuresClassDecidesItsErrnoAndIsReadableAsAnAttribute(t *testing.T) {
	failures := map[string]struct {
		faults byCloud
		errno  syscall.Errno
		words  []string
	}{
		"down":   {alike(store.Fault{Drop: true}), syscall.EIO, []string{"communication: ", "giving up"}},
		"denied": {alike(store.Fault{Status: 403, Code: "AccessDenied"}), syscall.EACCES, []string{"forbidden: ", "docs/credentials.md"}},
		"expired": {byCloud{
			backend.GCS: {Status: 401, Code: "authError"}, backend.S3: {Status: 400, Code: "ExpiredToken"}, backend.Azure: {Status: 401, Code: "InvalidAuthenticationInfo"},
		}, syscall.EACCES, []string{"forbidden: ", "token has expired"}},
		"archived": {byCloud{ // GCS reads archived objects like any other
			backend.S3: {Status: 403, Code: "InvalidObjectState"}, backend.Azure: {Status: 409, Code: "BlobArchived"},
		}, syscall.ENODATA, []string{"archived: ", " first"}},
	}
	files := map[string]string{}
	for name := range failures {
		files[name] = "text"
	}
	onEachCloud(t, files, []string{"--cache-ttl", "1h"}, func(s *site) {
		for name, want := range failures {
			fault, applies := want.faults[s.store.Cloud]
			if !applies {
				continue
			}
			s.faultIf(only(name, downloads), fault)
			if _, err := os.ReadFile(s.Path(name)); !errors.Is(err, want.errno) {
				s.Errorf("%s: %v, want %v", name, err, want.errno)
			}
			s.expectWords("the file's failure", s.xattr(name, "error"), append(want.words, s.store.Source+"/"+name)...)
			s.expectWords("the mount's failure", s.xattr("", "error"), want.words...)
		}

		s.heal()
		if url, version := s.xattr("down", "url"), s.xattr("down", "version"); url != s.store.Source+"/down" || version == "" {
			s.Errorf("the file is %q at version %q", url, version)
		}
		if copied := s.Sh(`cp -a down "$SCRATCH"; getfattr -dm- down "$SCRATCH/down"`); strings.Contains(copied, "objmount.") {
			s.Errorf("attributes are listed: %s", copied)
		}
	})
}

func TestAFileThatChangesUnderAReaderIsStale(t *testing.T) {
	const size = 40 << 20
	onEachCloud(t, map[string]string{"d/other": ""}, []string{"--cache-ttl", "1h", "--block-size", "64KiB", "--memory", "8MiB"}, func(s *site) {
		s.store.Bucket.Add("d/f", make([]byte, size))
		f, err := os.Open(s.Path("d/f"))
		if err != nil {
			s.Fatal(err)
		}
		defer f.Close()
		if _, err := io.ReadFull(f, make([]byte, 1)); err != nil {
			s.Fatal(err)
		}
		s.store.Bucket.Add("d/f", []byte("other"))
		if _, err := f.ReadAt(make([]byte, 1), size/2); !errors.Is(err, syscall.ESTALE) {
			s.Errorf("got %v", err)
		}
		s.expectWords("the mount's failure", s.xattr("", "error"), "changed: ")
	})
}

func TestAWrongClockIsNamedAsTheCause(t *testing.T) {
	onEachCloud(t, nil, []string{"--cache-ttl", "0s"}, func(s *site) {
		s.faultIf(everything, store.Fault{Status: http.StatusForbidden})
		s.store.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
			s.store.ServeHTTP(w, r)
		}))
		if _, err := os.ReadDir(s.Dir); !errors.Is(err, syscall.EACCES) {
			s.Errorf("got %v", err)
		}
		s.expectWords("the mount's failure", s.xattr("", "error"), "forbidden: ", "clock")
	})
}

func TestAFailuresClassDecidesTheExitCode(t *testing.T) {
	onEachCloud(t, nil, nil, func(s *site) {
		for want, fault := range map[int]store.Fault{75: {Drop: true}, 1: {Status: http.StatusForbidden}} {
			s.faultIf(everything, fault)
			args := append([]string{"ls", "--max-attempts", "1", s.store.Source}, s.store.Flags...)
			if said, code := s.objmount(args...); code != want {
				s.Errorf("exit code %d, want %d: %s", code, want, said)
			}
		}
	})
}
