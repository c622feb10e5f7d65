package main

import (
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// usualMounters has objmount first, since its times decide when a peer is cut short.
const usualMounters = "objmount-*,geesefs-tuned,rclone-tuned,s3fs-tuned,blobfuse2,gcsfuse-buffered"

// versionLine skips what a program logs ahead of its version.
var versionLine = regexp.MustCompile(`(?im)^.*(version | v\d|^objmount).*$`)

// mounter is a bash file, named for its program and then its settings.
type mounter struct{ name, path, version string }

func program(mounter string) string {
	name, _, _ := strings.Cut(mounter, "-")
	return name
}

func ours(mounter string) bool { return program(mounter) == "objmount" }

func writesBack(mounter string) bool { return strings.HasSuffix(mounter, "-write-back") }

// returnsEarly reports whether close returns before the bucket has the file.
func returnsEarly(mounter string) bool {
	return writesBack(mounter) || program(mounter) == "geesefs" || program(mounter) == "rclone"
}

// findMounters returns those that patterns name, or else the usual ones that are installed.
func findMounters(dir, patterns string) (mounters []mounter, err error) {
	named := patterns != ""
	if !named {
		patterns = usualMounters
	}
	paths, err := glob(dir, patterns, func(string) string { return "mounters" })
	for _, path := range paths {
		name := filepath.Base(path)
		if _, err := exec.LookPath(program(name)); err != nil {
			if named || ours(name) {
				return nil, err
			}
			log.Printf("%s is not on PATH, and is left out", program(name))
			continue
		}
		if !ours(name) && unix.Access("/", unix.W_OK) == nil {
			return nil, fmt.Errorf("%s could change this machine: run the rig through confine", program(name))
		}
		said, _ := exec.Command(program(name), "--version").CombinedOutput()
		mounters = append(mounters, mounter{name, path, string(versionLine.Find(said))})
	}
	return mounters, err
}
