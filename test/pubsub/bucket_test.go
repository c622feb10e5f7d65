package pubsub

import (
	"net/http"
	"strings"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

const inbox = ".pubsub/orders/messages"

func TestWalkingTheBucketTouchesNoMessage(t *testing.T) {
	s := newService(t)
	bucket := s.bucket(backend.GCS)
	bucket.Bucket.Add("a/file", []byte("x"))
	bucket.Bucket.Add(".pubsub/stored", []byte("x"))
	m := bucket.Mount(t, "--pubsub", "shop/orders")
	s.publish("a")
	shown(t, m, inbox, 1)
	equal(t, m.Sh("find .; rsync -a . $SCRATCH; ls -A $SCRATCH; find . -mindepth 1 -delete; ls -A"), ".\n./a\n./a/file\na\n")
	fails(t, m, "mv .pubsub other", "busy")
	fails(t, m, "echo x > file; mv file "+inbox, "not permitted")
	equal(t, s.unacknowledged(), 1)
}

func TestMovingToTheBucketAcknowledgesOnceTheObjectIsStored(t *testing.T) {
	t.Parallel()
	for _, cloud := range harness.Clouds {
		for _, flag := range []string{"--write-back=false", "--write-back", "--decompress"} {
			t.Run(string(cloud)+flag, func(t *testing.T) {
				s := newService(t)
				bucket := s.bucket(cloud)
				bucket.Bucket.Add("done/old", []byte("to be replaced"))
				m := bucket.Mount(t, "--pubsub", "shop/orders", flag)
				s.publish("a", "b", "c")
				shown(t, m, inbox, 3)
				const first = "set -- " + inbox + "/*; "

				bucket.SetHook(func(r store.Request) store.Fault {
					if r.Op.Changes() {
						return store.Fault{Status: http.StatusForbidden, Code: "AccessDenied"}
					}
					return store.Fault{}
				})
				fails(t, m, first+"mv $1 done/refused", "Permission denied")
				equal(t, s.unacknowledged(), 3)
				bucket.SetHook(nil)

				equal(t, m.Sh(first+"t=$(stat -c %y $1); mv $1 new; cat new; [[ $(stat -c %y new) == $t ]]"), "a")
				equal(t, m.Sh(first+"cat done/old > /dev/null; mv $1 done/old; cat done/old"), "b")
				equal(t, m.Sh(first+"mv $1 done/; cat done/2*; echo d >> done/2*; cat done/2*; rm done/2*"), "ccd\n")
				equal(t, s.unacknowledged(), 0)
				for key, want := range map[string]string{"new": "a", "done/old": "b"} {
					stored, _ := bucket.Bucket.Get(key)
					equal(t, string(stored), want)
				}
			})
		}
	}
}

func TestABatchCanBeMovedToTheBucket(t *testing.T) {
	s := newService(t)
	bucket := s.bucket(backend.GCS)
	m := bucket.Mount(t, append(batchOf(2, 10), "--pubsub", "shop/orders")...)
	s.publish(numbered(20)...)
	m.Sh("mkdir .pubsub/orders/batches/b; mv .pubsub/orders/batches/b .")
	equal(t, strings.Join(bucket.Keys(), " "), "b/ b/part-00001.jsonl b/part-00002.jsonl")
	equal(t, m.Sh("jq -j .data b/* | sort"), strings.Join(numbered(20), ""))
	equal(t, len(s.Snapshots())+s.unacknowledged(), 0)
}

func TestAReadOnlyMountConsumesButChangesNothing(t *testing.T) {
	s := newService(t)
	m := s.bucket(backend.S3).Mount(t, "--pubsub", "shop/orders", "--read-only")
	s.publish("a")
	shown(t, m, inbox, 1)
	for _, script := range []string{"touch file", "mv " + inbox + "/* .", "echo a > .pubsub/orders/publish"} {
		fails(t, m, script, "Read-only file system")
	}
	equal(t, m.Sh("ls .pubsub/orders; cat "+inbox+"/*; rm "+inbox+"/*"), "batches\nmessages\ntail\na")
	equal(t, s.unacknowledged(), 0)
}
