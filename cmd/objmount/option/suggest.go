package option

import (
	"fmt"
	"strings"
)

// unknown refuses an option that was typed as typed, and offers the nearest
// name, after dashes.
func (p Parser) unknown(typed, name, dashes string) error {
	if find(p.Groups, name) == nil && find(p.Others, name) != nil {
		return fmt.Errorf("option %q belongs to another command; see --help", typed)
	}
	var names []string
	for _, g := range p.Groups {
		for _, o := range g.Options {
			names = append(names, o.Name)
		}
	}
	if dashes == "" {
		names = append(names, "_netdev", "nofail", "noauto", "noexec", "nosuid", "nodev", "noatime", "defaults")
	}
	if nearest := Nearest(Normalize(name), names); nearest != "" {
		return fmt.Errorf("unknown option %q; did you mean %s%s?", typed, dashes, nearest)
	}
	return fmt.Errorf("unknown option %q; objmount --help lists the options", typed)
}

// Nearest returns the name that word most likely stands for, or "" if none is close.
func Nearest(word string, names []string) string {
	best, least := "", len(word)/3+2
	for _, name := range names {
		d := distance(word, name)
		if len(word) >= 3 && (strings.Contains(name, word) || len(name) > 4 && strings.Contains(word, name)) {
			d = min(d, 2) // as ttl, or stat-cache-ttl, for cache-ttl
		}
		if d < least && d < len(word) {
			best, least = name, d
		}
	}
	return best
}

// distance counts the insertions, deletions and replacements that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
