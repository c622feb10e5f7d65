// Package cli tests the command line and a mount's life, from a shell.
package cli

import (
	"strings"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
	"github.com/objmount/objmount/test/sandbox"
)

// start returns a sandbox, and a bucket with one file.
func start(t *testing.T) (sandbox.Shell, *harness.Store) {
	t.Parallel()
	s := harness.NewStore(t, backend.S3)
	s.Bucket.Add("hello.txt", []byte("hello\n"))
	return sandbox.New(t).Reaching(s), s
}

// refused runs a command that must fail with one line, which holds cause and remedy.
func refused(t *testing.T, sh sandbox.Shell, script string, code int, phrases ...string) {
	t.Helper()
	if said := sh.Says(script, code, phrases...); !strings.HasPrefix(said, "objmount: ") || strings.Contains(said, "\n") {
		t.Errorf("%s\nprinted more or other than one line of ours:\n%s", script, said)
	}
}

func TestAMistakeGetsOneLineWithItsRemedyAndLeavesNothing(t *testing.T) {
	sh, _ := start(t)
	sh.Run("touch /mnt/file; mkdir /mnt/taken; mount -t tmpfs other /mnt/taken; echo 'cache-ttl = soon' >/run/bad.conf")
	for _, c := range []struct {
		args    string
		code    int
		phrases []string
	}{
		{"bench /mnt/data", 2, []string{"not a source", "gs://BUCKET"}},
		{"gcs://bench /mnt/data", 2, []string{`unknown scheme "gcs"`, "gs://BUCKET"}},
		{"/mnt/data s3://bench", 2, []string{"source comes first"}},
		{"$STORE", 2, []string{"name the folder"}},
		{"unmuont /mnt/data", 2, []string{"did you mean unmount?"}},
		{"--cache-tll 1m $STORE /mnt/data", 2, []string{"did you mean --cache-ttl?"}},
		{"-o alow_other $STORE /mnt/data", 2, []string{"did you mean allow-other?"}},
		{"--cache-ttl 60 $STORE /mnt/data", 2, []string{`"60"`, "with its unit"}},
		{"--memory 512 $STORE /mnt/data", 2, []string{"--memory", "at least"}},
		{"--memory 2MiB $STORE /mnt/data", 2, []string{"--memory", "at least 8MiB"}},
		{"--read-only true $STORE /mnt/data", 2, []string{"too many arguments", "--name=false"}},
		{"--config /run/bad.conf $STORE /mnt/data", 2, []string{"/run/bad.conf:1", "with its unit"}},
		{"--secret-access-key x $STORE /mnt/data", 2, []string{"OBJMOUNT_SECRET_ACCESS_KEY"}},
		{"--state-dir /mnt/data/state $STORE /mnt/data", 2, []string{"would be hidden", "--state-dir"}},
		{"--key-file /run/absent $STORE /mnt/data", 1, []string{"/run/absent", "check its path"}},
		{"--endpoint $ENDPOINT s3://absent /mnt/data", 1, []string{"s3://absent", "no such bucket", "check"}},
		{"$STORE /mnt/absent", 1, []string{"does not exist", "mkdir"}},
		{"$STORE /mnt/file", 1, []string{"not a folder"}},
		{"$STORE /mnt/taken", 1, []string{"busy", "other is already mounted", "umount"}},
		{"--wait 0s --endpoint http://127.0.0.1:1 s3://bench /mnt/data", 75, []string{"refused", "--wait"}},
		{"unmount /mnt/data", 1, []string{"/mnt/data"}},
	} {
		refused(t, sh, "objmount "+c.args, c.code, c.phrases...)
	}
	sh.WantNothingLeft()
	sh.Want("ls -A /run/home", "") // no state folder for a mount that never was
}

func TestARefusedCredentialFailsForGoodAfterOneRequest(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		sh := sandbox.New(t).Reaching(s)
		faults := map[backend.Cloud]store.Fault{
			backend.S3:    {Status: 400, Code: "ExpiredToken"},
			backend.GCS:   {Status: 401, Code: "authError"},
			backend.Azure: {Status: 403, Code: "AuthenticationFailed"},
		}
		s.SetHook(func(store.Request) store.Fault { return faults[s.Cloud] })
		for _, flag := range []string{"", "--foreground"} {
			refused(t, sh, "objmount "+flag+" $STORE /mnt/data", 1, s.Source, "access denied", "; ")
			// The second is with credentials that were loaded anew.
			if n := len(s.TakeRequests()); n > 2 {
				t.Errorf("sent %d requests", n)
			}
		}
		sh.WantNothingLeft()
	})
}

func TestAStateFolderServesOneMountOfOneSource(t *testing.T) {
	sh, _ := start(t)
	sh.Run("mkdir /mnt/second; objmount --state-dir /run/state $STORE /mnt/data")
	refused(t, sh, "objmount --state-dir /run/state $STORE /mnt/second", 1, "in use by another mount", "--state-dir")
	refused(t, sh, "objmount $STORE /mnt/data", 1, "busy", "objmount unmount")
	sh.Want("cat /mnt/data/hello.txt; objmount unmount /mnt/data", "hello")
	refused(t, sh, "objmount --state-dir /run/state $STORE/prefix /mnt/second", 1, "belongs to s3://bench,", "--state-dir")
	sh.WantNothingLeft()
}

func TestUnmountingWhileBusyNamesTheUserAndKeepsServing(t *testing.T) {
	sh, _ := start(t)
	sh.Run("objmount $STORE /mnt/data; exec 3</mnt/data/hello.txt; sleep 600 & echo $! >/run/pid")
	refused(t, sh, "objmount unmount /mnt/data", 1, "in use", "sleep", "close its files")
	sh.Want("cat /mnt/data/hello.txt", "hello")
	sh.Run("kill $(</run/pid)")
	sh.Await("objmount unmount /mnt/data")
	sh.WantNothingLeft()
}

func TestAFullStateDiskFailsTheWriteAndTheLogSaysWhatToDo(t *testing.T) {
	sh, s := start(t)
	sh.Run("mkdir /run/small; mount -t tmpfs -o size=1m tmpfs /run/small; objmount --log-file /run/log --state-dir /run/small/state $STORE /mnt/data")
	sh.Says("head -c 4M /dev/zero >/mnt/data/hello.txt", 1, "No space left on device")
	sh.Says("cat /run/log", 0, "--state-dir")
	if got, _ := s.Bucket.Get("hello.txt"); string(got) != "hello\n" {
		t.Errorf("the object is now a fragment of %d bytes", len(got))
	}
}

func TestHelpAndVersionNeedNothing(t *testing.T) {
	sh, _ := start(t)
	sh.Says("objmount --help 2>/dev/null", 0, "Examples:", "objmount gs://my-bucket", "--cache-ttl TIME")
	sh.Says("objmount help unit", 0, "--type")
	sh.Says("objmount", 2, "Usage:")
	sh.Run("objmount --version | grep -Ex 'objmount [^ ]+'")
}

func TestTheManPageAndCompletionsAreWellFormed(t *testing.T) {
	sh, _ := start(t)
	sh.Want("objmount describe man | man --warnings -l - >/run/page; grep -qe --cache-ttl /run/page", "")
	const complete = `source <(objmount describe bash)
		try() { COMP_WORDS=(objmount "$@") COMP_CWORD=$#; $(complete -p objmount | awk '{print $(NF-1)}') || true; echo "${COMPREPLY[*]}"; }
		try --cache-t; try unm; try status --js; try --log-level de`
	sh.Want(complete, "--cache-ttl\nunmount\n--json\ndebug")
}
