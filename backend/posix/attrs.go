// Package posix keeps a file's attributes in its object's metadata, under the
// names that each cloud's usual mounter uses. It reads every convention on every
// cloud, since objects get copied from one to another.
package posix

import (
	"cmp"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/objmount/objmount/backend"
)

// Names used by s3fs and rclone, by Google's tools, and by blobfuse2.
const (
	keyMode  = "mode"
	keyUID   = "uid"
	keyGID   = "gid"
	keyMtime = "mtime"
	keyAtime = "atime"

	googleMode    = "goog-reserved-posix-mode"
	googleUID     = "goog-reserved-posix-uid"
	googleGID     = "goog-reserved-posix-gid"
	googleMtime   = "goog-reserved-file-mtime"
	googleAtime   = "goog-reserved-file-atime"
	googleSymlink = "goog-reserved-file-is-symlink"
	gcsfuseMtime  = "gcsfuse_mtime"
	gcsfuseTarget = "gcsfuse_symlink_target"

	azureFolder  = "hdi_isfolder"
	azureSymlink = "is_symlink"
)

// Attrs is what an object says of itself. Anything may be absent.
type Attrs struct {
	Type           uint32 // S_IFDIR, S_IFLNK, or 0 for a plain file
	Perm, UID, GID Number
	Mtime, Atime   time.Time
	// Target is set where a symlink's target is in its metadata, not its bytes.
	Target string
}

// Number is an attribute that may be absent.
type Number struct {
	Value uint32
	Set   bool
}

// Is returns a Number that is set.
func Is(value uint32) Number { return Number{value, true} }

// Or returns the value, or fallback if there is none.
func (n Number) Or(fallback uint32) uint32 {
	if n.Set {
		return n.Value
	}
	return fallback
}

// Decode ignores values that make no sense: another program may use "mode" for anything.
func Decode(meta iter.Seq2[string, string]) Attrs {
	var a, google Attrs
	var precise time.Time
	for name, value := range meta {
		switch name {
		case keyMode:
			mode := parseMode(value)
			a.Perm = Number{mode.Value & 0o7777, mode.Set}
			if kind := mode.Value & syscall.S_IFMT; kind == syscall.S_IFDIR || kind == syscall.S_IFLNK {
				a.Type = kind
			}
		case keyUID:
			a.UID = parseNumber(value, 10, 32)
		case keyGID:
			a.GID = parseNumber(value, 10, 32)
		case keyMtime:
			a.Mtime = parseTime(value)
		case keyAtime:
			a.Atime = parseTime(value)
		case googleMode:
			google.Perm = parseNumber(value, 8, 12)
		case googleUID:
			google.UID = parseNumber(value, 10, 32)
		case googleGID:
			google.GID = parseNumber(value, 10, 32)
		case googleMtime:
			google.Mtime = parseTime(value)
		case googleAtime:
			google.Atime = parseTime(value)
		case gcsfuseMtime:
			precise = parseTime(value)
		case gcsfuseTarget:
			a.Type, a.Target = syscall.S_IFLNK, value
		case googleSymlink, azureSymlink:
			if strings.EqualFold(value, "true") {
				a.Type = syscall.S_IFLNK
			}
		case azureFolder:
			if strings.EqualFold(value, "true") {
				a.Type = syscall.S_IFDIR
			}
		}
	}
	a.Perm, a.UID, a.GID = cmp.Or(google.Perm, a.Perm), cmp.Or(google.UID, a.UID), cmp.Or(google.GID, a.GID)
	a.Mtime, a.Atime = cmp.Or(precise, google.Mtime, a.Mtime), cmp.Or(google.Atime, a.Atime)
	return a
}

// Encode makes meta say exactly a, in the cloud's convention. It leaves alone
// what is not an attribute, and a target kept in the metadata.
func (a Attrs) Encode(cloud backend.Cloud, meta backend.Metadata) {
	_, hadPlainMtime := meta[keyMtime]
	for name, value := range meta {
		if name != gcsfuseTarget && Decode(func(yield func(string, string) bool) { yield(name, value) }) != (Attrs{}) {
			delete(meta, name)
		}
	}
	put := func(present bool, name, value string) {
		if present {
			meta[name] = value
		}
	}
	number := func(n Number, base int) string { return strconv.FormatUint(uint64(n.Value), base) }
	mode := Is(cmp.Or(a.Type, syscall.S_IFREG) | a.Perm.Value)
	hasMtime, hasAtime := !a.Mtime.IsZero(), !a.Atime.IsZero()

	if cloud == backend.GCS {
		put(a.Perm.Set, googleMode, fmt.Sprintf("%03o", a.Perm.Value))
		put(a.UID.Set, googleUID, number(a.UID, 10))
		put(a.GID.Set, googleGID, number(a.GID, 10))
		put(hasMtime, gcsfuseMtime, formatDate(a.Mtime))
		put(hasMtime, googleMtime, strconv.FormatInt(a.Mtime.Unix(), 10))
		put(hasMtime && hadPlainMtime, keyMtime, formatDate(a.Mtime))
		put(hasAtime, googleAtime, strconv.FormatInt(a.Atime.Unix(), 10))
		put(a.Type == syscall.S_IFLNK && a.Target == "", googleSymlink, "true")
		return
	}
	formatTime := formatSeconds
	if cloud == backend.Azure { // blobfuse2 keeps only types, so the rest is as rclone has it
		formatTime = formatDate
		put(a.Perm.Set, keyMode, "0"+number(mode, 8))
		put(a.Type == syscall.S_IFDIR, azureFolder, "true")
		put(a.Type == syscall.S_IFLNK, azureSymlink, "true")
	} else {
		put(a.Perm.Set, keyMode, number(mode, 10))
	}
	put(a.UID.Set, keyUID, number(a.UID, 10))
	put(a.GID.Set, keyGID, number(a.GID, 10))
	put(hasMtime, keyMtime, formatTime(a.Mtime))
	put(hasAtime, keyAtime, formatTime(a.Atime))
}

func parseNumber(text string, base, bits int) Number {
	value, err := strconv.ParseUint(text, base, bits)
	if err != nil {
		return Number{}
	}
	return Is(uint32(value))
}

// parseMode reads s3fs's decimal st_mode and rclone's octal one. Only the right
// reading has a type that a bucket can hold. s3fs gives folders none, but only
// the right reading lets their owner in.
func parseMode(text string) Number {
	decimal := parseNumber(text, 10, 16)
	if (hasType(decimal) || decimal.Value&^0o7277 == 0o500) && text[0] != '0' {
		return decimal
	}
	if octal := parseNumber(text, 8, 16); hasType(octal) || octal.Value <= 0o7777 {
		return octal
	}
	return Number{}
}

func hasType(mode Number) bool {
	kind := mode.Value & syscall.S_IFMT
	return kind == syscall.S_IFREG || kind == syscall.S_IFDIR || kind == syscall.S_IFLNK
}

// parseTime reads RFC 3339, or seconds with an optional fraction.
func parseTime(text string) time.Time {
	whole, fraction, _ := strings.Cut(text, ".")
	seconds, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		date, _ := time.Parse(time.RFC3339Nano, text) // zero if it is neither
		return date
	}
	nanos := parseNumber((fraction + "000000000")[:9], 10, 32)
	if !nanos.Set {
		return time.Time{}
	}
	return time.Unix(seconds, int64(nanos.Value))
}

// formatDate falls back on seconds for the years that RFC 3339 cannot spell.
func formatDate(t time.Time) string {
	date, err := t.UTC().MarshalText()
	if err != nil {
		return formatSeconds(t)
	}
	return string(date)
}

func formatSeconds(t time.Time) string {
	return strings.TrimSuffix(fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond()), ".000000000")
}
