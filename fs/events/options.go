// Package events turns the JSON lines that are appended to the files of one
// folder into batches of objects. Each line is journaled on local disk before
// its writer is answered, and is stored exactly once.
package events

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// Name is the folder's name in a mount.
const Name = ".events"

// The defaults.
const (
	DefaultInterval = time.Minute
	DefaultPerFile  = 10_000
)

const (
	maxLine = 16 << 20
	// A batch that removes duplicates ends early at maxKeyed events, and a file
	// at maxFileBytes of JSON or maxColumns. The last two decide which event goes
	// in which file, so changing them needs a new journalVersion.
	maxKeyed     = 2_000_000
	maxFileBytes = 1 << 30
	maxColumns   = 10_000

	// These leave room for the rest of an object's name.
	maxTableName = 200
	maxTablePath = 950
)

// rejectsFolder holds the lines that are no events. Hadoop and Spark pass over
// names that start with an underscore.
const rejectsFolder = "_rejects/"

// Format is how a file holds its events, and its extension.
type Format string

// The formats.
const (
	NDJSON Format = "ndjson"
	CSV    Format = "csv"
)

// Layout says how a batch becomes files.
type Layout struct {
	Format  Format `json:"format"`
	Gzip    bool   `json:"gzip"`
	PerFile int    `json:"per_file"`
	Key     string `json:"key"` // the field that tells duplicates; empty for none
}

// Options configure the Tables.
type Options struct {
	Bucket backend.Backend
	Prefix string // of the mount: empty, or ending in "/"
	Folder Folder // under Prefix
	Layout
	Interval time.Duration
	Route    *Route // nil makes each file's name its events' table

	Dir            string // for the journals
	UID, GID, Mode uint32 // of the files
	Stored         func(key string)
	Log            *zap.Logger
}

// Folder is where batches go: empty, or a path that ends in "/" and may hold
// [DATE] and [TIMESTAMP].
type Folder string

// ParseFolder checks a folder as the user typed it.
func ParseFolder(text string) (Folder, error) {
	if strings.Contains(text, "://") {
		return "", errors.New("write a folder inside the mount, such as events/[DATE], not a URL")
	}
	if text = strings.Trim(strings.TrimPrefix(text, "./"), "/"); text == "" || text == "." {
		return "", nil
	}
	return Folder(text + "/"), checkPath(text)
}

func (f Folder) at(start time.Time) string {
	return strings.NewReplacer(
		"[DATE]", start.UTC().Format(time.DateOnly), "[TIMESTAMP]", strconv.FormatInt(start.Unix(), 10),
	).Replace(string(f))
}

// checkPath refuses a path that could lead elsewhere, or that a mount could not show.
func checkPath(path string) error {
	if !utf8.ValidString(path) || strings.ContainsFunc(path, func(r rune) bool { return unicode.IsControl(r) || r == '\\' }) {
		return errors.New("it must be UTF-8 with no control character or backslash")
	}
	for part := range strings.SplitSeq(path, "/") {
		if slices.Contains([]string{"", ".", "..", backend.ReservedFolder}, part) {
			return fmt.Errorf("no part of it may be %q", part)
		}
		if len(part) > maxTableName {
			return fmt.Errorf("no part of it may be over %d bytes", maxTableName)
		}
	}
	return nil
}

func (o *Options) checkTable(table string) error {
	if len(o.Prefix)+len(o.Folder)+len(table) > maxTablePath {
		return fmt.Errorf("with its folder it is over %d bytes", maxTablePath)
	}
	return checkPath(table)
}
