package status

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/objmount/objmount/cmd/objmount/mountpoint"
)

// Users names the processes that keep a mount busy, as far as this user may see
// them. It reads only /proc, and never touches the mount.
func Users(point string) (users []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if use := useOf(process, point); use != "" {
			name, _ := os.ReadFile(process + "/comm")
			users = append(users, fmt.Sprintf("%s (pid %s) %s", strings.TrimSpace(string(name)), filepath.Base(process), use))
		}
	}
	return users
}

func useOf(process, point string) string {
	inside := func(link string) (string, bool) {
		path, err := os.Readlink(link)
		return path, err == nil && filepath.IsAbs(path) && mountpoint.Inside(path, point)
	}
	descriptors, _ := filepath.Glob(process + "/fd/*")
	for _, descriptor := range descriptors {
		if path, ok := inside(descriptor); ok {
			return "has " + path + " open"
		}
	}
	if path, ok := inside(process + "/cwd"); ok {
		return "is in " + path
	}
	maps, _ := os.ReadFile(process + "/maps")
	if strings.Contains(string(maps), " "+point+"/") {
		return "has a file mapped"
	}
	return ""
}
