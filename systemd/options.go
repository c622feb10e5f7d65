// Package systemd lets mount(8), fstab and the service manager run objmount.
package systemd

import (
	"errors"
	"slices"
	"strings"
)

// SplitOptions splits a list of mount options at its commas. As in mount(8),
// double quotes keep a comma in a value; they are removed, and two in a row
// inside them stand for one.
func SplitOptions(list string) ([]string, error) {
	var words []string
	var word []byte
	inQuotes := false
	for i := 0; i < len(list); i++ {
		switch c := list[i]; {
		case c == '"' && inQuotes && strings.HasPrefix(list[i+1:], `"`):
			word = append(word, c)
			i++
		case c == '"':
			inQuotes = !inQuotes
		case c == ',' && !inQuotes:
			words, word = append(words, string(word)), word[:0]
		default:
			word = append(word, c)
		}
	}
	if inQuotes {
		return nil, errors.New(`the list of mount options has an open quote; write a value with commas as name="a,b"`)
	}
	return slices.DeleteFunc(append(words, string(word)), func(w string) bool { return w == "" }), nil
}

// JoinOptions is the reverse of SplitOptions.
func JoinOptions(words []string) string {
	words = slices.Clone(words)
	for i, word := range words {
		if name, value, _ := strings.Cut(word, "="); strings.ContainsAny(value, `,"`) {
			words[i] = name + `="` + strings.ReplaceAll(value, `"`, `""`) + `"`
		}
	}
	return strings.Join(words, ",")
}

// kernelFlags pairs each generic option that the kernel enforces with its opposite.
var kernelFlags = [][2]string{
	{"noexec", "exec"}, {"nosuid", "suid"}, {"nodev", "dev"}, {"noatime", "atime"}, {"sync", "async"},
	{"dirsync", ""}, {"nosymfollow", "symfollow"},
}

// inert are the generic options that are for mount(8) or systemd, or that ask
// for what always holds: access times are never stored, and modes are enforced.
var inert = strings.Fields(`defaults auto noauto nofail _netdev user nouser users owner group comment
	relatime norelatime strictatime nostrictatime diratime nodiratime lazytime nolazytime
	iversion noiversion nomand silent loud default_permissions nonempty`)

var labels = []string{"context", "fscontext", "defcontext", "rootcontext"}

// IsGeneric reports whether word is an option that mount(8) gives every filesystem.
func IsGeneric(word string) bool {
	name, _, _ := strings.Cut(word, "=")
	return slices.Contains(inert, name) || slices.Contains(labels, name) ||
		strings.HasPrefix(strings.ToLower(name), "x-") ||
		word != "" && slices.ContainsFunc(kernelFlags, func(pair [2]string) bool { return word == pair[0] || word == pair[1] })
}

// KernelFlags returns what the kernel must be told for these generic options.
// The later of two opposites wins.
func KernelFlags(words []string) []string {
	var flags []string
	for _, word := range words {
		name, _, _ := strings.Cut(word, "=")
		if slices.Contains(labels, name) {
			flags = append(flags, JoinOptions([]string{word}))
		}
		for _, pair := range kernelFlags {
			if word == pair[0] || word == pair[1] {
				flags = append(slices.DeleteFunc(flags, func(f string) bool { return f == pair[0] || f == pair[1] }), word)
			}
		}
	}
	// These only restore the kernel's own defaults.
	return slices.DeleteFunc(flags, func(f string) bool { return f == "exec" || f == "atime" || f == "async" || f == "symfollow" })
}
