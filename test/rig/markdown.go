package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

var clouds = []struct{ mounter, name, colour string }{
	{"objmount-gcs", "GCS", "#0072b2"}, {"objmount-s3", "S3", "#e69f00"}, {"objmount-azure", "Azure", "#009e73"},
}

// find returns the result of a mounter, with or without --write-back.
func find(results []result, mounter string) (result, bool) {
	i := slices.IndexFunc(results, func(r result) bool { return strings.TrimSuffix(r.Mounter, "-write-back") == mounter })
	if i < 0 {
		return result{}, false
	}
	return results[i], true
}

func seconds(r result, ran bool) string {
	switch {
	case !ran:
		return ""
	case r.Error != "":
		return "error"
	case r.CutShort:
		return fmt.Sprintf("> %.1f", r.Stored.Seconds())
	case r.Together:
		return fmt.Sprintf("%.2f†", r.Stored.Seconds())
	}
	return fmt.Sprintf("%.2f", r.Stored.Seconds())
}

// table is Markdown, with every column but the first aligned right.
func table(head []string, rows [][]string) string {
	text := "| " + strings.Join(head, " | ") + " |\n|---|" + strings.Repeat("--:|", len(head)-1) + "\n"
	for _, cells := range rows {
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return text
}

func markdown(rows []row) string {
	versions := map[string]string{}
	for _, row := range rows {
		for _, peer := range row.peers {
			versions[peer.Mounter] = peer.Version
		}
	}
	peers := slices.Sorted(maps.Keys(versions))
	text := "Seconds until the bucket holds the result. The lead is objmount's on its slowest cloud, over the fastest peer in the row.\n\n" +
		times(rows, peers) +
		"\n`>` marks a run that was stopped, and † a single run that mostly waits on the network, made while other mounters ran.\n\n" +
		"What objmount used, on GCS / S3 / Azure:\n\n" + costs(rows)
	if len(peers) > 0 {
		text += "\n"
	}
	for _, peer := range peers {
		text += fmt.Sprintf("- `%s`: %s\n", peer, versions[peer])
	}
	return text
}

func times(rows []row, peers []string) string {
	head := []string{"Workload"}
	for _, cloud := range clouds {
		head = append(head, cloud.name)
	}
	var lines [][]string
	for _, row := range rows {
		cells := []string{"`" + row.title + "`"}
		for _, cloud := range clouds {
			cells = append(cells, seconds(find(row.ours, cloud.mounter)))
		}
		for _, peer := range peers {
			cells = append(cells, seconds(find(row.peers, peer)))
		}
		lines = append(lines, append(cells, row.leadText()))
	}
	return table(slices.Concat(head, peers, []string{"Lead"}), lines)
}

func costs(rows []row) string {
	columns := []struct {
		name  string
		value func(result) float64
	}{
		{"Reads", func(r result) float64 { return float64(r.Counts.Reads) }},
		{"Writes", func(r result) float64 { return float64(r.Counts.Writes) }},
		{"Listings", func(r result) float64 { return float64(r.Counts.Lists) }},
		{"MiB down", func(r result) float64 { return mib(r.Counts.BytesDown) }},
		{"MiB up", func(r result) float64 { return mib(r.Counts.BytesUp) }},
		{"Peak MiB", func(r result) float64 { return float64(r.PeakMiB) }},
	}
	head := []string{"Workload"}
	for _, column := range columns {
		head = append(head, column.name)
	}
	var lines [][]string
	for _, row := range rows {
		cells := []string{"`" + row.title + "`"}
		for _, column := range columns {
			var values []string
			for _, cloud := range clouds {
				value := "-"
				if r, ran := find(row.ours, cloud.mounter); ran && r.finished() {
					value = fmt.Sprintf("%.0f", column.value(r))
				}
				values = append(values, value)
			}
			if same := slices.Compact(slices.Clone(values)); len(same) == 1 {
				values = same
			}
			cells = append(cells, strings.Join(values, " / "))
		}
		lines = append(lines, cells)
	}
	return table(head, lines)
}
