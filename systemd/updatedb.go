package systemd

import (
	"os"
	"regexp"
)

// UpdatedbConf is the file that tells updatedb which filesystems to leave alone.
const UpdatedbConf = "/etc/updatedb.conf"

var pruned = regexp.MustCompile(`(?im)^\s*PRUNEFS\s*=.*["\s]fuse\.objmount["\s]`)

// UpdatedbCrawls reports whether an updatedb with that configuration file would
// list a whole bucket every night.
func UpdatedbCrawls(conf string) bool {
	text, err := os.ReadFile(conf)
	return err == nil && !pruned.Match(text)
}
