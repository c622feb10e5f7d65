package pubsub

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// watched is a bucket that announces its changes, and a mount that would otherwise cache for an hour.
type watched struct {
	*service
	*harness.Mount
	store *harness.Store
}

func newWatched(t testing.TB, source string, keys ...string) *watched {
	s := newService(t)
	bucket := s.bucket(backend.GCS)
	for _, key := range keys {
		bucket.Bucket.Add(key, []byte("old"))
	}
	bucket.Source = source
	return &watched{s, bucket.Mount(t, "--watch", "shop/orders", "--cache-ttl", "1h"), bucket}
}

const wholeBucket = "gs://" + store.Name

func (w *watched) announce(event, key string) {
	must(w.t, w.Publish(orders, &pb.PubsubMessage{Attributes: map[string]string{"eventType": event, "bucketId": store.Name, "objectId": key}}))
}

func (w *watched) put(key, content string) {
	w.store.Bucket.Add(key, []byte(content))
	w.announce("OBJECT_FINALIZE", key)
}

func (w *watched) delete(key string) {
	w.store.Bucket.Delete(key)
	w.announce("OBJECT_DELETE", key)
}

// shows waits until the script prints want.
func (w *watched) shows(script, want string) {
	w.t.Helper()
	harness.Eventually(w.t, fmt.Sprintf("%s prints %q", script, want), func() bool {
		got, _ := w.TrySh(script)
		return got == want
	})
}

func TestOutsideChangesShowThroughALongTTL(t *testing.T) {
	t.Parallel()
	for source, folder := range map[string]string{wholeBucket: "top", wholeBucket + "/top": ".", "gs://": store.Name + "/top"} {
		t.Run(source, func(t *testing.T) {
			w := newWatched(t, source, "top/a/file", "top/a/other", "top/b/only")
			// It names what is missing too, so that the kernel remembers that.
			look := "cd " + folder + "; find . -mindepth 1 -type d | sort; grep -r . | sort; cat a/new c/d/deep 2>/dev/null || true"
			w.shows(look, "./a\n./b\na/file:old\na/other:old\nb/only:old\n")
			held, err := os.Open(w.Path(folder + "/a/other"))
			must(t, err)
			defer func() { _ = held.Close() }()

			w.put("top/a/new", "1")
			w.put("top/c/d/deep", "2")
			w.put("top/a/file", "new")
			w.put("top/a/other", "longer")
			w.delete("top/b/only")
			const changed = "./a\n./c\n./c/d\na/file:new\na/new:1\na/other:longer\nc/d/deep:2\n12"
			w.shows(look, changed)
			w.shows("cd "+folder+"; test -e b || echo gone", "gone\n")

			w.announce("OBJECT_DELETE", "top/a/file")
			w.announce("OBJECT_FINALIZE", "top/b/only")
			w.put("top/z", "last")
			w.shows("cat "+folder+"/z", "last")
			w.shows(look, strings.Replace(changed, "deep:2\n", "deep:2\nz:last\n", 1))
		})
	}
}

func TestAChangeCostsRequestsOnlyForWhatChanged(t *testing.T) {
	w := newWatched(t, wholeBucket, "a/file", "a/other", "b/file")
	const look = "ls -lR >/dev/null; cat */*"
	equal(t, w.Sh(look), "oldoldold")
	w.put("a/file", "new")
	w.store.TakeRequests()
	w.shows(look, "newoldold")
	for _, r := range w.store.TakeRequests() {
		if r.Key != "a/file" {
			t.Errorf("sent %+v", r)
		}
	}
}

func TestChangesShowWhileTheFeedIsDownAndAfterwards(t *testing.T) {
	w := newWatched(t, wholeBucket, "file")
	equal(t, w.Sh("cat *"), "old")
	w.refuse(codes.Unavailable)
	w.BreakStreams()
	w.store.Bucket.Add("unannounced", []byte("1"))
	w.shows("cat *", "old1")
	contains(t, w.Log(), "notifications do not arrive")

	w.SetHook(nil)
	harness.Eventually(t, "the feed is back", func() bool { return strings.Count(w.Log(), "watching the bucket's notifications") == 2 })
	w.put("announced", "2")
	w.shows("cat *", "2old1")
	must(t, w.Stop())
	equal(t, len(w.Subscriptions()), 0)
}

// BenchmarkWatch times how long an outside change takes to show, then counts the requests of an idle mount.
func BenchmarkWatch(b *testing.B) {
	const rounds, idleTime = 100, 30 * time.Second
	for b.Loop() {
		w := newWatched(b, wholeBucket, "folder/file")
		var delays []time.Duration
		timeUntil := func(name, content string, listed int, change func()) {
			visible := func() bool {
				text, _ := os.ReadFile(w.Path(name))
				entries, _ := os.ReadDir(w.Path("folder"))
				return string(text) == content && len(entries) == listed
			}
			equal(b, visible(), false) // and now the kernel has the old state
			began := time.Now()
			change()
			harness.Eventually(b, "the change shows", visible)
			delays = append(delays, time.Since(began))
		}
		for i := range rounds {
			name := fmt.Sprint("folder/", i)
			timeUntil(name, "one", 2, func() { w.put(name, "one") })
			timeUntil(name, "two", 2, func() { w.put(name, "two") })
			timeUntil(name, "", 1, func() { w.delete(name) })
		}
		w.store.TakeRequests()
		time.Sleep(idleTime)
		w.Sh("ls -l folder")
		slowest, idle := slices.Max(delays), len(w.store.TakeRequests())
		b.ReportMetric(float64(slowest.Microseconds())/1000, "slowest-ms")
		b.ReportMetric(float64(idle), "idle-requests")
		if slowest > time.Second || idle > 0 {
			b.Errorf("a change took %v to show, and the idle mount sent %d requests", slowest, idle)
		}
	}
}
