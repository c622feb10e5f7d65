package soak_test

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"

	"github.com/objmount/objmount/test/rig/store"
)

// state is what a key holds. The zero value is nothing.
type state struct {
	exists bool
	size   int
	sum    uint32
}

func stateOf(data []byte) state { return state{true, len(data), crc32.ChecksumIEEE(data)} }

func stored(bucket *store.Bucket, key string) state {
	if data, found := bucket.Get(key); found {
		return stateOf(data)
	}
	return state{}
}

// ledger is what the bucket may hold, given what writers were told.
type ledger struct {
	written sync.Map // every state that a file was ever meant to have

	mu       sync.Mutex
	outcomes []outcome
	lines    map[string]bool // of shared logs, and whether each was acknowledged
}

// outcome lists the ways in which a file that is no longer written may end up,
// under its name and the one that a rename was to give it.
type outcome struct {
	story   string
	keys    [2]string
	allowed [][2]state
}

func (l *ledger) settle(o outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes = append(l.outcomes, o)
}

func (l *ledger) noteLine(line string, acknowledged bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lines == nil {
		l.lines = map[string]bool{}
	}
	l.lines[line] = acknowledged
}

// checkLog returns the lines of a shared log, which must be whole, known and distinct.
func (l *ledger) checkLog(text []byte) (map[string]bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seen := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		if _, known := l.lines[line]; !known || seen[line] {
			return nil, fmt.Errorf("the line %.80q is there twice, or nobody wrote it", line)
		}
		seen[line] = true
	}
	return seen, nil
}

// audit runs once every mount has ended.
func (l *ledger) audit(bucket *store.Bucket) (problems []error) {
	for _, o := range l.outcomes {
		if got := [2]state{stored(bucket, o.keys[0]), stored(bucket, o.keys[1])}; !slices.Contains(o.allowed, got) {
			problems = append(problems, fmt.Errorf("after%s, %q hold %v; want one of %v", o.story, o.keys, got, o.allowed))
		}
	}
	var logs []byte
	for _, key := range sharedLogs {
		text, _ := bucket.Get(key)
		logs = append(logs, text...)
	}
	seen, err := l.checkLog(logs)
	if err != nil {
		return append(problems, err)
	}
	for line, acknowledged := range l.lines {
		if acknowledged && !seen[line] {
			problems = append(problems, fmt.Errorf("the acknowledged line %q is lost", line))
		}
	}
	return problems
}
