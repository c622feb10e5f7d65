package systemd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Request is what mount(8) asks of its helper.
type Request struct {
	Source, Mountpoint string
	Options            []string // each argument of -o
	Sloppy             bool     // ignore unknown options
	Fake               bool     // do everything but mount
	Verbose            bool
	Namespace          string // a file that names the mount namespace to mount in
}

// ParseRequest reads a mount helper's arguments.
func ParseRequest(args []string) (Request, error) {
	const usage = "mount.objmount SOURCE MOUNTPOINT [-sfnv] [-N NAMESPACE] [-o OPTIONS]"
	var r Request
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringArrayVarP(&r.Options, "options", "o", nil, "")
	flags.BoolVarP(&r.Sloppy, "sloppy", "s", false, "")
	flags.BoolVarP(&r.Fake, "fake", "f", false, "")
	flags.BoolVarP(&r.Verbose, "verbose", "v", false, "")
	flags.StringVarP(&r.Namespace, "namespace", "N", "", "")
	flags.BoolP("no-mtab", "n", false, "")
	flags.StringP("types", "t", "", "")
	if err := flags.Parse(args); err != nil || flags.NArg() != 2 {
		return r, fmt.Errorf("this program is run by mount(8), as %s; see objmount --help", usage)
	}
	r.Source, r.Mountpoint = flags.Arg(0), flags.Arg(1)
	if words, _ := SplitOptions(strings.Join(r.Options, ",")); slices.Contains(words, "remount") {
		return r, errors.New("a mount's options cannot be changed; unmount it, then mount it again")
	}
	return r, nil
}

// Args spells r as the arguments of the mount command.
func (r Request) Args() []string {
	return []string{"-o", strings.Join(r.Options, ","), "--", r.Source, r.Mountpoint}
}

// ParseUnmountRequest reads the arguments of umount(8)'s helper. A request is not
// plain if it has a flag that changes how to unmount, such as -l or -f.
func ParseUnmountRequest(args []string) (mountpoint string, plain bool) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolP("no-mtab", "n", false, "")
	flags.BoolP("verbose", "v", false, "")
	flags.StringP("types", "t", "", "")
	err := flags.Parse(args)
	return flags.Arg(0), err == nil && flags.NArg() == 1
}

// InMountUnit reports whether systemd started this process for a mount unit,
// as it does for the lines of fstab.
func InMountUnit() bool {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	return strings.Contains(string(groups), ".mount\n")
}
