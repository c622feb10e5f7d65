package systemd

import (
	"slices"
	"strings"
	"testing"
)

func TestTheLaterOfTwoOppositeFlagsWins(t *testing.T) {
	for list, want := range map[string]string{
		"noexec,nosuid,nodev,user=me,exec":       "nosuid nodev",
		"exec,noexec,noatime,_netdev,x-a=b":      "noexec noatime",
		"nosuid,suid,defaults":                   "suid",
		`context="system_u:object_r:t:s0:c1,c2"`: `context="system_u:object_r:t:s0:c1,c2"`,
	} {
		words, err := SplitOptions(list)
		if got := strings.Join(KernelFlags(words), " "); err != nil || got != want {
			t.Errorf("%s: %q, %v", list, got, err)
		}
	}
}

func TestTheHelperTakesFlagsLastAsMountPassesThem(t *testing.T) {
	r, err := ParseRequest([]string{"gs://b", "/mnt/a b", "-sfnv", "-o", "rw,a=1", "-t", "fuse.objmount", "-N", "/proc/1/fd/3"})
	if err != nil || !r.Sloppy || !r.Fake || !r.Verbose || r.Namespace != "/proc/1/fd/3" ||
		!slices.Equal(r.Args(), []string{"-o", "rw,a=1", "--", "gs://b", "/mnt/a b"}) {
		t.Errorf("%+v, %v", r, err)
	}
	if _, err := ParseRequest([]string{"gs://b", "/mnt", "-o", "remount,ro"}); err == nil {
		t.Error("a remount would have changed nothing, and said that it worked")
	}
}

func FuzzOptionValuesSurviveAList(f *testing.F) {
	f.Add(`a,b`, `"`)
	f.Add(``, `""x,`)
	f.Fuzz(func(t *testing.T, a, b string) {
		words := []string{"a=" + a, "plain", "b=" + b}
		if got, err := SplitOptions(JoinOptions(words)); err != nil || !slices.Equal(got, words) {
			t.Errorf("%q came back as %q, %v", words, got, err)
		}
	})
}
