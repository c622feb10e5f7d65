// Package pipeline tests ls, get, views, Hadoop settings, decompression and
// events through the real binary, and times them: make bench-pipeline.
package pipeline

import (
	"slices"
	"strings"
	"testing"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// shell runs scripts in a local folder of its own. In them objmount reaches the
// store, $B is the bucket, and "exits N COMMAND" prints the command's complaints.
type shell struct {
	testing.TB
	*harness.Store
	dir string
	env []string
}

const prelude = `
objmount() { "$BINARY" "$@"; }
exits() { local want=$1 got=0; shift; { "$@" >"$HOME/stdout"; } 2>&1 || got=$?; [[ $got == "$want" ]] || { echo "exit code $got" >&2; false; }; }
files() { (cd "$1" && find . -type f -printf '%P\n' | sort); }
`

// newShell stores keys that each hold their own name.
func newShell(t testing.TB, s *harness.Store, keys ...string) *shell {
	for _, key := range keys {
		s.Bucket.Add(key, []byte(key+"\n"))
	}
	if _, counts := t.(*testing.T); counts { // on a busy machine, hedges would add to the requests
		s.Env = append(s.Env, "OBJMOUNT_HEDGE=false")
	}
	env := slices.Concat(s.Env, []string{
		"BINARY=" + harness.Binary(t), "B=" + s.Source, "HOME=" + t.TempDir(), "OBJMOUNT_ENDPOINT=" + s.Flags[1],
	})
	if slices.Contains(s.Flags, "--anonymous") {
		env = append(env, "OBJMOUNT_ANONYMOUS=true")
	}
	return &shell{t, s, t.TempDir(), env}
}

// mount is $M from now on.
func (sh *shell) mount(flags ...string) *harness.Mount {
	sh.Helper()
	m := sh.Mount(sh.TB, flags...)
	sh.env = append(sh.env, "M="+m.Dir)
	return m
}

// run returns what script prints, with B in place of the bucket's URL.
func (sh *shell) run(script string) string {
	sh.Helper()
	output, err := harness.Sh(sh.dir, prelude+script, sh.env...)
	if err != nil {
		sh.Fatalf("%s\n%v\n%s", script, err, output)
	}
	return strings.ReplaceAll(output, sh.Source, "B")
}

// prints compares what script prints, word by word.
func (sh *shell) prints(script, want string) {
	sh.Helper()
	if got := sh.run(script); !slices.Equal(strings.Fields(got), strings.Fields(want)) {
		sh.Errorf("%s\nprinted:\n%s\nwant:\n%s", script, got, want)
	}
}

// says checks that what script prints holds each phrase.
func (sh *shell) says(script string, phrases ...string) {
	sh.Helper()
	got := sh.run(script)
	for _, phrase := range phrases {
		if !strings.Contains(got, phrase) {
			sh.Errorf("%s\nprinted:\n%s\nwant %q in it", script, got, phrase)
		}
	}
}

// requests returns the keys of the requests of one kind since it was last called.
func (sh *shell) requests(op store.Op) (keys []string) {
	for _, r := range sh.TakeRequests() {
		if r.Op == op {
			keys = append(keys, r.Key)
		}
	}
	return keys
}

// fail gives the requests of one kind their keys' faults.
func (sh *shell) fail(op store.Op, faults map[string]store.Fault) {
	sh.SetHook(func(r store.Request) store.Fault {
		if r.Op != op {
			return store.Fault{}
		}
		return faults[r.Key]
	})
}
