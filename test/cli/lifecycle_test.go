package cli

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
	"github.com/objmount/objmount/test/sandbox"
)

// daemon is a shell word for the process that serves /mnt/data.
const daemon = "$(objmount status --json /mnt/data | jq '.. | .pid? // empty')"

func wantObject(t *testing.T, s *harness.Store, key, want string) {
	t.Helper()
	if got, ok := s.Bucket.Get(key); !ok || string(got) != want {
		t.Errorf("%s holds %q, want %q", key, got, want)
	}
}

func TestAMountAnswersAsSoonAsTheCommandReturns(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("a/b.txt", []byte("b"))
		sh := sandbox.New(t).Reaching(s)
		// The pipe ends only if the daemon has let go of it.
		sh.Want("cd /mnt; objmount $STORE data 2>&1 | cat; cat data/a/b.txt; echo new >data/new", "b")
		if got := sh.Mounts(); got != s.Source+" /mnt/data" {
			t.Errorf("the mount table has %q", got)
		}
		sh.Want("readlink /proc/"+daemon+"/cwd", "/")
		sh.Says("objmount status /mnt/data", 0, "/run/home/.local/state/objmount/", "objmount.log")
		sh.Says("objmount unmount /mnt/data; cat ~/.local/state/objmount/*/objmount.log", 0, " mounted ", " unmounted ")
		sh.WantNothingLeft()
		wantObject(t, s, "new", "new\n")
	})
}

func TestABareSourceShowsEveryBucketAndResumesEachOne(t *testing.T) {
	sh, s := start(t)
	const mount = "objmount --write-back --endpoint $ENDPOINT s3:// /mnt/data"
	sh.Want(mount+"; cd /mnt/data; ls; cat bench/hello.txt", "bench\nhello")
	s.SetHook(failChanges)
	sh.Run("echo late >/mnt/data/bench/late; kill -9 " + daemon)
	sh.Await("! stat -f /mnt/data")
	s.SetHook(nil)
	sh.Run(mount + "; objmount unmount /mnt/data")
	wantObject(t, s, "late", "late\n")
	sh.WantNothingLeft()
}

func failChanges(r store.Request) store.Fault { return store.Fault{Drop: r.Op.Changes()} }

func TestOptionsSetOwnersModesAndReadOnly(t *testing.T) {
	sh, _ := start(t)
	sh.Run("printf 'source = s3://bench\nmountpoint = /mnt/data\nendpoint = $ENDPOINT\nfile_mode = 0640\nuid = 0\n' >conf")
	sh.Want("OBJMOUNT_DIR_MODE=750 objmount --config conf --gid root -o ro; cd /mnt/data; stat -c '%a %u:%g' . hello.txt", "750 0:0\n640 0:0")
	sh.Says("touch /mnt/data/new", 1, "Read-only file system")
}

func TestASignalFinishesUploadsAndUnmountsEvenWhileBusy(t *testing.T) {
	sh, s := start(t)
	s.SetNetwork(store.Network{WriteMs: 300})
	sh.Run(`objmount --foreground --write-back $STORE /mnt/data & pid=$!
		until test -e /mnt/data/hello.txt; do kill -0 $pid; sleep 0.05; done
		echo last >/mnt/data/last
		exec 3</mnt/data/hello.txt
		kill -TERM $pid; wait $pid`)
	wantObject(t, s, "last", "last\n")
	sh.WantNothingLeft()
}

func TestASecondSignalEndsAtOnceAndTheNextMountFinishes(t *testing.T) {
	sh, s := start(t)
	s.SetHook(failChanges)
	sh.Says(`objmount --foreground --write-back --max-attempts 0 $STORE /mnt/data 2>log & pid=$!
		until test -e /mnt/data/hello.txt; do kill -0 $pid; sleep 0.05; done
		echo last >/mnt/data/last
		kill -TERM $pid; until grep -q 'second signal' log; do sleep 0.05; done
		sleep 0.6; kill -TERM $pid; wait $pid`, 75)
	sh.Says("cat log", 0, "the next mount finishes")
	sh.WantNothingLeft()
	s.SetHook(nil)
	sh.Run("objmount $STORE /mnt/data; objmount unmount /mnt/data")
	wantObject(t, s, "last", "last\n")
}

func TestAMountWaitsForAStoreThatIsLate(t *testing.T) {
	sh, s := start(t)
	var requests atomic.Int32
	s.SetHook(func(store.Request) store.Fault { return store.Fault{Drop: requests.Add(1) <= 2} })
	sh.Want("objmount $STORE /mnt/data; cat /mnt/data/hello.txt", "hello")
}

func TestInterruptingAStartLeavesNothing(t *testing.T) {
	sh, s := start(t)
	s.SetHook(func(store.Request) store.Fault { return store.Fault{Hang: true} })
	sh.Run("{ objmount $STORE /mnt/data & echo $! >pid; wait $! || echo exit $?; } >said 2>&1 &")
	harness.Eventually(t, "the mount asks", func() bool { return len(s.TakeRequests()) > 0 })
	sh.Await("test -s pid && kill -TERM $(<pid)")
	sh.Await("grep -q exit said")
	sh.Want("cat said", "objmount: interrupted; nothing was mounted\nexit 1")
	sh.WantNothingLeft()
}

func TestAnOrdinaryUserMountsThroughFusermount(t *testing.T) {
	root, s := start(t)
	user := root.As("nobody", "/run/nobody")
	refused(t, user, "objmount $STORE /mnt/data", 1, "cannot write to the mount point", "chown")
	root.Run("chown nobody /mnt/data")
	refused(t, user, "objmount --allow-other $STORE /mnt/data", 1, "user_allow_other", "/etc/fuse.conf")
	refused(t, user, "PATH=/run/bin objmount $STORE /mnt/data", 1, "fusermount3", "fuse3")

	user.Want("objmount -o noexec,noatime $STORE/a,b /mnt/data; echo mine >/mnt/data/mine; stat -c %U /mnt/data/mine", "nobody")
	wantObject(t, s, "a,b/mine", "mine\n")
	root.Says("ls /mnt/data", 2, "Permission denied")
	root.Says("findmnt -o SOURCE,OPTIONS /mnt/data", 0, "s3://bench/a,b", "noexec", "noatime", "nosuid")

	user.Run("kill -9 " + daemon)
	user.Await("! stat -f /mnt/data")
	user.Want("objmount $STORE /mnt/data; cat /mnt/data/hello.txt; objmount unmount /mnt/data", "hello")
	root.WantNothingLeft()

	root.Run("echo user_allow_other >/etc/fuse.conf")
	user.Run("objmount --allow-other $STORE /mnt/data")
	root.Want("cat /mnt/data/hello.txt; objmount unmount /mnt/data", "hello")
	root.WantNothingLeft()
}

func TestOthersEnterOnlyWithAllowOtherAndThenAsFarAsModesAllow(t *testing.T) {
	root, _ := start(t)
	user := root.As("nobody", "/run/nobody")
	root.Run("objmount $STORE /mnt/data; cd /mnt/data; echo secret >secret; chmod 600 secret; mkdir -m 777 open")
	user.Says("cat /mnt/data/hello.txt", 1, "Permission denied")

	root.Run("objmount unmount /mnt/data; objmount --allow-other $STORE /mnt/data")
	user.Want("cd /mnt/data; cat hello.txt; touch open/mine; stat -c %U open/mine", "hello\nnobody")
	for _, forbidden := range []string{"cat secret", "touch new", "echo x >>hello.txt", "rm -f hello.txt"} {
		user.Says("cd /mnt/data; "+forbidden, 1, "Permission denied")
	}
	user.Says("objmount unmount /mnt/data", 1, "objmount: ")
	root.Want("cat /mnt/data/secret", "secret")
}

func TestMakeDemoRunsWhatItSuggestsAndCtrlCLeavesNothing(t *testing.T) {
	t.Parallel()
	sh := sandbox.New(t).With("TMPDIR=/mnt/data", "REPOSITORY="+sandbox.Repository(t))
	// The binary under test stands in for the one that make would build.
	sh.Run(`mkdir -p copy/{bin,test}; cd copy; cp "$REPOSITORY"/Makefile .; cp "$REPOSITORY"/test/setup test; ln -s /run/bin/objmount bin
		set -m; make --old-file=bin/objmount demo >~/said 2>&1 & echo $! >~/group`)
	sh.Await("grep -q Ctrl-C said || ! kill -0 $(<group)")
	suggested, _, _ := strings.Cut(sh.Run("grep '^  ' said"), "  export")
	// The tail never ends.
	suggested = strings.Replace(suggested, "cat .pubsub/orders/tail", "head -1 .pubsub/orders/tail", 1)
	sh.Says(suggested, 0, "2026-12.csv", "date,region", "large.bin", "gs://demo")
	sh.Run("kill -INT -- -$(<group)")
	sh.WantNothingLeft()
	sh.Want("ls -A /mnt/data", "")
}
