package status

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/objmount/objmount/backend/meter"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/pubsubfs"
	"github.com/objmount/objmount/upload"
	"github.com/objmount/objmount/watchdog"
)

// shownRows of each list are printed. JSON has them all.
const shownRows = 8

var advice = map[meter.Health]string{
	meter.Degraded:    "some requests are failing and being retried",
	meter.Unreachable: "the store does not answer; the mount recovers by itself when it does",
	meter.Denied:      "the store refuses the credentials; see the errors below",
	Stalled:           "some requests are not moving",
	Silent:            "its process does not answer; it may be stopped, or in another container",
	Dead:              "its process has gone; mount again to resume its uploads, or run objmount unmount to clear it",
}

// Plain escapes whatever a terminal would act on or hide.
func Plain(text string) string {
	var plain strings.Builder
	for text != "" {
		c, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; strconv.IsGraphic(c) && utf8.ValidString(piece) {
			plain.WriteString(piece)
		} else {
			plain.WriteString(strings.Trim(strconv.Quote(piece), `"`))
		}
		text = text[size:]
	}
	return plain.String()
}

// WriteJSON also escapes the control characters that JSON itself lets pass.
func WriteJSON(w io.Writer, value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, c := range string(encoded) {
		if c == '\n' || strconv.IsGraphic(c) {
			out.WriteRune(c)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(w, out.String())
	return err
}

func size(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func counted(n int, noun string) string { return english.Plural(n, noun, "") }

func explained(what, why string) string { return strings.TrimSuffix(what+": "+why, ": ") }

func progress(done, total int64) string {
	if total <= 0 {
		return size(done)
	}
	return fmt.Sprintf("%s of %s (%d%%)", size(done), size(total), min(100, done*100/total))
}

// Line sums up uploads and trouble.
func (r Report) Line() string {
	parts := []string{string(r.Health)}
	if n := len(r.Uploads.Pending); n > 0 {
		parts = append(parts, fmt.Sprintf("%s pending, %s to send", counted(n, "upload"), size(r.unsent())))
	} else {
		parts = append(parts, "no uploads pending")
	}
	var rate int64
	for _, t := range r.Transfers {
		if t.Direction == meter.Upload {
			rate += t.Rate
		}
	}
	if rate > 0 {
		parts[1] += " at " + size(rate) + "/s"
	}
	if n := len(r.Stalls); n > 0 {
		parts = append(parts, counted(n, "stalled request"))
	}
	if n := len(r.Uploads.Kept); n > 0 {
		parts = append(parts, counted(n, "kept file"))
	}
	return strings.Join(parts, "; ")
}

// sheet is labelled rows, each of them made Plain.
type sheet []string

func (s *sheet) row(label, format string, args ...any) {
	*s = append(*s, fmt.Sprintf("  %-10s %s", label, Plain(fmt.Sprintf(format, args...))))
}

func rows[T any](s *sheet, label string, list []T, describe func(T) string) {
	for _, item := range list[:min(len(list), shownRows)] {
		s.row(label, "%s", describe(item))
		label = ""
	}
	if len(list) > shownRows {
		s.row("", "and %d more; objmount status --json lists all", len(list)-shownRows)
	}
}

// Lines lays reports out for people.
func Lines(reports []Report, now time.Time) (lines []string) {
	if len(reports) == 0 {
		return []string{"no mounts"}
	}
	for i, r := range reports {
		if i > 0 {
			lines = append(lines, "")
		}
		lines = append(lines, r.lines(now)...)
	}
	return lines
}

func (r Report) lines(now time.Time) sheet {
	since := func(t time.Time) time.Duration { return now.Sub(t).Round(time.Second) }
	s := sheet{Plain(r.Source + " on " + r.Mountpoint)}
	s.row("health", "%s", explained(string(r.Health), advice[r.Health]))
	if !r.Answered() {
		return s
	}
	s.row("process", "%d, up %v, objmount %s", r.PID, since(r.Started), r.Version)
	s.row("log", "%s", r.Log)
	if r.StateDir != "" {
		s.row("state", "%s", r.StateDir)
	}
	if r.Metrics != "" {
		s.row("metrics", "%s", r.Metrics)
	}
	if !strings.HasPrefix(r.Source, source.PubSub) {
		r.addCounts(&s)
	}
	rows(&s, "topics", r.Topics, func(t pubsubfs.TopicStats) string {
		return explained(fmt.Sprintf("%s through %s, %s shown", t.Topic, t.Subscription, counted(t.Shown, "message")), t.Error)
	})
	if w := r.Watch; w != nil {
		s.row("watch", "%s", explained(w.Topic+", listings trusted for "+w.TTL, w.Error))
	}
	rows(&s, "stalled", r.Stalls, func(stall watchdog.Stall) string {
		return fmt.Sprintf("for %v: %s %s", since(stall.Since), stall.Action, stall.URL)
	})
	rows(&s, "transfers", r.Transfers, func(t meter.Transfer) string {
		return fmt.Sprintf("%s %s at %s/s: %s", t.Direction, progress(t.Done, t.Size), size(t.Rate), t.URL)
	})
	rows(&s, "pending", r.Uploads.Pending, func(p upload.Progress) string {
		return fmt.Sprintf("%s %s: %s", p.Action, progress(p.Sent, p.Size), p.Key)
	})
	s = append(s, r.Losses()...)
	newestFirst := slices.Clone(r.Errors)
	slices.Reverse(newestFirst)
	rows(&s, "errors", newestFirst, func(f meter.Failure) string {
		return fmt.Sprintf("%v ago, %s, %s: %s", since(f.Time), f.Class, counted(f.Count, "time"), f.Reason)
	})
	return s
}

func (r Report) addCounts(s *sheet) {
	q, t, p := r.Requests, r.Retry, r.Prefetch
	s.row("requests", "%d read, %d list, %d write, %d delete; %d failed", q.Read, q.List, q.Write, q.Delete, r.Failed)
	s.row("traffic", "%s down, %s up", size(r.Downloaded), size(r.Uploaded))
	s.row("retries", "%d retried, %d resumed, %d lost answers, %d given up; %d hedged, %d won",
		t.Retries, t.Resumes, t.LostAnswers, t.GaveUp, t.Hedges, t.HedgesWon)
	if t.Concurrency > 0 {
		s.row("throttled", "to %d requests at once", t.Concurrency)
	}
	s.row("cache", "%d hits, %d misses", r.Cache.Hits, r.Cache.Misses)
	if p.DiskUsed > 0 || p.DiskHits > 0 {
		s.row("disk cache", "%s held, %s read from it", size(p.DiskUsed), size(p.DiskHits))
	}
	s.row("prefetch", "%s saved, %s wasted; %s of %s in memory", size(p.Saved), size(p.Wasted), size(p.Memory), size(p.MemoryLimit))
}

// Losses lists the changes that did not reach the bucket, and where their bytes are.
func (r Report) Losses() []string {
	var s sheet
	rows(&s, "failed", r.Uploads.Failures, func(f upload.Failure) string { return f.Key + ": " + f.Reason })
	rows(&s, "kept", r.Uploads.Kept, func(k upload.Kept) string {
		return fmt.Sprintf("%s (%s) is at %s: %s", k.Key, size(k.Size), k.Path, k.Reason)
	})
	return s
}
