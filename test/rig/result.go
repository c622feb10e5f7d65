package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/objmount/objmount/test/rig/store"
)

// result is one line of a results file: a mounter's median run of a workload.
type result struct {
	Workload, Group, Network string
	TLS                      bool
	Mounter, Version         string

	Runs     int
	Together bool // other mounters ran at the same time
	CutShort bool // Stored is when the run was stopped
	Error    string

	Stored, Returned, CPU time.Duration
	PeakMiB, RestMiB      int
	Counts                store.Counts
}

func (r result) finished() bool { return r.Error == "" && !r.CutShort }

// title is the workload, with whatever was unusual about the network.
func (r result) title() string {
	title := r.Workload
	if r.Network != "cloud" {
		title += " -network " + r.Network
	}
	if r.TLS {
		title += " -tls"
	}
	return title
}

func mib(bytes int64) float64 { return float64(bytes) / (1 << 20) }

func (r result) String() string {
	line := fmt.Sprintf("%-14s %-25s ", r.title(), r.Mounter)
	switch {
	case r.Error != "":
		return line + "FAILED: " + r.Error
	case r.CutShort:
		return line + fmt.Sprintf("> %.1f s", r.Stored.Seconds())
	}
	line += fmt.Sprintf("%7.3f s  returned %7.3f  cpu %5.2f  peak %4d MiB  get %5d put %4d list %4d  down %6.1f up %5.1f MiB",
		r.Stored.Seconds(), r.Returned.Seconds(), r.CPU.Seconds(), r.PeakMiB,
		r.Counts.Reads, r.Counts.Writes, r.Counts.Lists, mib(r.Counts.BytesDown), mib(r.Counts.BytesUp))
	if r.RestMiB > 0 {
		line += fmt.Sprintf("  at rest %d MiB", r.RestMiB)
	}
	return line
}

// row compares objmount on each cloud with the peers, on one workload.
type row struct {
	title, group string
	ours, peers  []result
}

// best returns the fastest peer. One that was cut short gives a bound.
func (r row) best() (result, bool) {
	ran := slices.DeleteFunc(slices.Clone(r.peers), func(peer result) bool { return peer.Error != "" })
	if len(ran) == 0 {
		return result{}, false
	}
	return slices.MinFunc(ran, func(a, b result) int { return cmp.Compare(a.Stored, b.Stored) }), true
}

// lead is how many times faster than the best peer objmount is on its slowest cloud.
func (r row) lead() (times float64, known bool) {
	best, known := r.best()
	if !known || len(r.ours) == 0 || slices.ContainsFunc(r.ours, func(own result) bool { return !own.finished() }) {
		return 0, false
	}
	slowest := slices.MaxFunc(r.ours, func(a, b result) int { return cmp.Compare(a.Stored, b.Stored) })
	return best.Stored.Seconds() / slowest.Stored.Seconds(), true
}

func (r row) leadText() string {
	times, known := r.lead()
	if !known {
		return ""
	}
	if best, _ := r.best(); best.CutShort {
		return fmt.Sprintf("> %.1fx", times)
	}
	return fmt.Sprintf("%.1fx", times)
}

// tabulate makes rows in the order of the results. A later result replaces an earlier
// one of its pair. A workload that ran with --write-back has a second row, and its
// first then competes only with the peers that also store before they return.
func tabulate(results []result) (rows []row) {
	var titles []string
	byTitle := map[string][]result{}
	for _, r := range results {
		if byTitle[r.title()] == nil {
			titles = append(titles, r.title())
		}
		others := slices.DeleteFunc(byTitle[r.title()], func(old result) bool { return old.Mounter == r.Mounter })
		byTitle[r.title()] = append(others, r)
	}
	for _, title := range titles {
		plain := row{title: title, group: byTitle[title][0].Group}
		back := row{title: title + " --write-back", group: plain.group}
		for _, r := range byTitle[title] {
			switch {
			case writesBack(r.Mounter):
				back.ours = append(back.ours, r)
			case ours(r.Mounter):
				plain.ours = append(plain.ours, r)
			default:
				plain.peers = append(plain.peers, r)
			}
		}
		if len(back.ours) == 0 {
			rows = append(rows, plain)
			continue
		}
		back.peers = plain.peers
		plain.peers = slices.DeleteFunc(slices.Clone(plain.peers), func(r result) bool { return returnsEarly(r.Mounter) })
		rows = append(rows, plain, back)
	}
	return rows
}

// render prints the results in a file, in one format.
func render(file string, format func([]row) string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	var results []result
	for lines := json.NewDecoder(f); ; {
		var r result
		if err := lines.Decode(&r); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		results = append(results, r)
	}
	_, err = fmt.Print(format(tabulate(results)))
	return err
}
