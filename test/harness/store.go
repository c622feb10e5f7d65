package harness

import (
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/rig/store"
)

// Clouds are the three that the store speaks.
var Clouds = []backend.Cloud{backend.GCS, backend.S3, backend.Azure}

// Target is something to mount.
type Target struct {
	Source string   // as in "s3://bucket/prefix"
	Flags  []string // those that reach the store, such as --endpoint
	Env    []string // the daemon gets these, PATH, and private HOME and XDG folders
}

// Store is a strict store with no delays and an empty bucket, as a Target on one
// cloud. Its Server sets faults and counts requests.
type Store struct {
	Target
	*store.Server
	Cloud backend.Cloud
	// Bucket is the second client. What it does is not counted and meets no fault.
	Bucket *store.Bucket
	URL    string // of the server, on loopback

	handler atomic.Pointer[http.Handler]
}

// NewStore starts a store that ends with the test.
func NewStore(t testing.TB, cloud backend.Cloud) *Store {
	s := &Store{Cloud: cloud, Bucket: store.NewBucket()}
	s.Server = store.NewServer(s.Bucket, store.Network{})
	s.SetRules(store.Rules{Strict: true})
	s.SetHandler(s.Server)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.handler.Load()).ServeHTTP(w, r) }))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s.URL = server.URL
	s.Target = Target{Source: string(cloud) + "://" + store.Name, Flags: []string{"--endpoint", s.URL}, Env: store.Env()}
	switch cloud {
	case backend.GCS:
		s.Flags = append(s.Flags, "--anonymous")
	case backend.Azure:
		s.Flags[1] += "/" + store.AzureAccount
	}
	return s
}

// SetHandler puts h in front of the store, for what a hook cannot do. It passes requests on to s.Server.
func (s *Store) SetHandler(h http.Handler) { s.handler.Store(&h) }

// Keys returns the bucket's keys outside objmount's reserved folder.
func (s *Store) Keys() []string {
	return slices.DeleteFunc(s.Bucket.Keys(), reserved)
}

// Temporaries returns the objects inside the reserved folder, but for its marker.
func (s *Store) Temporaries() []string {
	return slices.DeleteFunc(s.Bucket.Keys(), func(key string) bool {
		return !reserved(key) || strings.HasSuffix(strings.TrimSuffix(key, "/"), backend.ReservedFolder)
	})
}

func reserved(key string) bool { return strings.Contains("/"+key+"/", "/"+backend.ReservedFolder+"/") }

// EachCloud runs test in parallel on a new store of each cloud.
func EachCloud(t *testing.T, test func(*testing.T, *Store)) {
	t.Parallel()
	for _, cloud := range Clouds {
		t.Run(string(cloud), func(t *testing.T) {
			t.Parallel()
			test(t, NewStore(t, cloud))
		})
	}
}

// EachTarget is EachCloud for a test that needs only an empty place to mount. If
// $TEST_BUCKET names a source, it runs on a new prefix of that instead, with the
// user's environment and the flags in $TEST_BUCKET_FLAGS, and empties it afterwards.
func EachTarget(t *testing.T, test func(*testing.T, Target)) {
	source := os.Getenv("TEST_BUCKET")
	if source == "" {
		EachCloud(t, func(t *testing.T, s *Store) { test(t, s.Target) })
		return
	}
	t.Parallel()
	target := Target{
		Source: strings.TrimSuffix(source, "/") + "/objmount-test-" + rand.Text(),
		Flags:  strings.Fields(os.Getenv("TEST_BUCKET_FLAGS")),
		Env:    os.Environ(),
	}
	sweeper := target.Mount(t, "--cache-ttl", "0s")
	t.Cleanup(func() {
		sweeper.Sh("find . -mindepth 1 -delete")
		if err := sweeper.Stop(); err != nil { // a kill could leave its own temporary objects
			t.Error(err)
		}
	})
	test(t, target)
}
