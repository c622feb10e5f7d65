package upload

import (
	"path"
	"slices"
	"strings"
	"time"
)

// With write-back, a change waits this long for a later one to merge with.
const (
	ordinaryHold  = 30 * time.Millisecond
	temporaryHold = 2 * time.Second
	// longestHold stops a file that keeps changing from never being sent.
	longestHold = 5 * time.Second
)

// retouchHold is the wait of Retouch without write-back.
const retouchHold = 100 * time.Millisecond

func holdFor(key string) time.Duration {
	if looksTemporary(key) {
		return temporaryHold
	}
	return ordinaryHold
}

// looksTemporary recognises the names that tools give a file which they are
// about to rename or delete.
func looksTemporary(key string) bool {
	name := strings.ToLower(key[strings.LastIndexByte(key, '/')+1:])
	return strings.HasPrefix(name, ".") || strings.HasSuffix(name, "~") || strings.HasSuffix(name, "-journal") ||
		strings.Contains(name, "tmp") || len(name) == len("sedXXXXXX") && strings.HasPrefix(name, "sed") ||
		slices.Contains([]string{".temp", ".part", ".partial", ".lock", ".new", ".swp", ".crdownload"}, path.Ext(name))
}

var signalWords = []string{"success", "done", "complete", "completed", "finished", "ready", "ok", "commit", "committed", "manifest"}

// isSignal recognises the files whose appearance tells other programs that
// earlier ones are there: _SUCCESS, job.done, manifest.json, a Delta Lake commit.
func isSignal(key string) bool {
	folder, name := path.Split(key)
	words := strings.Split(strings.TrimLeft(strings.ToLower(name), "_."), ".")
	return !strings.Contains(strings.ToLower(name), "tmp") && name != "" && (strings.HasSuffix(folder, "_delta_log/") ||
		slices.Contains(signalWords, words[0]) || slices.Contains(signalWords, words[len(words)-1]))
}
