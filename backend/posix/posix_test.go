package posix

import (
	"bytes"
	"maps"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
)

// These are format 1 of docs/state.md, which every later release must read and other mounters expect.
func TestEachCloudHasItsMountersKeys(t *testing.T) {
	link := Attrs{Type: syscall.S_IFLNK, Perm: Is(0o755), UID: Is(7), GID: Is(0), Mtime: time.Unix(1000, 500), Atime: time.Unix(2000, 0)}
	for cloud, want := range map[backend.Cloud]backend.Metadata{
		backend.S3: {"mode": "41453", "uid": "7", "gid": "0", "mtime": "1000.000000500", "atime": "2000"},
		backend.GCS: {
			"goog-reserved-posix-mode": "755", "goog-reserved-posix-uid": "7", "goog-reserved-posix-gid": "0",
			"gcsfuse_mtime": "1970-01-01T00:16:40.0000005Z", "goog-reserved-file-mtime": "1000",
			"goog-reserved-file-atime": "2000", "goog-reserved-file-is-symlink": "true",
		},
		backend.Azure: {
			"mode": "0120755", "uid": "7", "gid": "0", "mtime": "1970-01-01T00:16:40.0000005Z",
			"atime": "1970-01-01T00:33:20Z", "is_symlink": "true",
		},
	} {
		got := backend.Metadata{}
		if link.Encode(cloud, got); !maps.Equal(got, want) {
			t.Errorf("%s: wrote %v, want %v", cloud, got, want)
		}
		read := Decode(maps.All(want))
		if read.Mtime, read.Atime = read.Mtime.Local(), read.Atime.Local(); read != link {
			t.Errorf("%s: read %+v, want %+v", cloud, read, link)
		}
	}
}

func TestModesReadInEitherBase(t *testing.T) {
	for text, want := range map[string]Number{
		"33188": Is(0o644), "100644": Is(0o644), "0100644": Is(0o644), "644": Is(0o644), "16877": Is(0o755), "40755": Is(0o755),
		"": {}, "fast": {}, "-1": {}, "99999999999": {},
	} {
		if got := Decode(maps.All(backend.Metadata{"mode": text})).Perm; got != want {
			t.Errorf("mode %q is %+v, want %+v", text, got, want)
		}
	}
}

func TestTimesSurviveEveryCloud(t *testing.T) {
	for _, cloud := range []backend.Cloud{backend.S3, backend.GCS, backend.Azure} {
		for _, mtime := range []time.Time{time.Unix(0, 0), time.Unix(-1, 5), time.Unix(1<<33, 999_999_999), time.Unix(1<<40, 0)} {
			meta := backend.Metadata{}
			Attrs{Mtime: mtime}.Encode(cloud, meta)
			if got := Decode(maps.All(meta)).Mtime; !got.Equal(mtime) {
				t.Errorf("%s: %v became %v", cloud, mtime, got)
			}
		}
	}
}

func TestWhatIsNotAnAttributeIsLeftAlone(t *testing.T) {
	meta := backend.Metadata{"mode": "fast", "owner": "data team", "uid": "7"}
	Attrs{}.Encode(backend.S3, meta)
	if want := (backend.Metadata{"mode": "fast", "owner": "data team"}); !maps.Equal(meta, want) {
		t.Errorf("got %v, want %v", meta, want)
	}
}

func TestXattrsKeepTheirCaseAndBytes(t *testing.T) {
	want, meta := map[string][]byte{"user.A b+%é": {0, 255}, "user.empty": {}}, backend.Metadata{}
	SetXattrs(meta, want)
	if got := Xattrs(meta); !maps.EqualFunc(got, want, bytes.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestS3fsGivesFoldersADecimalModeWithNoType(t *testing.T) {
	for text, want := range map[string]uint32{"448": 0o700, "493": 0o755, "511": 0o777, "365": 0o555, "1023": 0o1777, "1533": 0o2775} {
		if got := Decode(maps.All(backend.Metadata{"mode": text})).Perm; got != Is(want) {
			t.Errorf("%s: got %o, want %o", text, got.Value, want)
		}
	}
}
