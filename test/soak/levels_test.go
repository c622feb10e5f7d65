package soak_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/objmount/objmount/cmd/objmount/status"
)

// slack is how much each metric may grow, beyond a quarter, between the two
// halves of the time after the last kill.
var slack = map[string]float64{
	"go_goroutines":                 20,
	"process_open_fds":              20,
	"go_memstats_next_gc_bytes":     8 << 20, // follows the live heap
	"process_resident_memory_bytes": 48 << 20,
}

type gauge struct{ machine, metric string }

type levels map[gauge][]float64

func (s *soak) watchLevels(ctx context.Context, length time.Duration) levels {
	all, urls := levels{}, map[*machine]string{}
	for _, m := range s.machines {
		var reports []status.Report
		output, err := m.Command("status", "--json", m.Dir).Output()
		if err := errors.Join(err, json.Unmarshal(output, &reports)); err != nil {
			s.Errorf("status of %s: %v", m.name, err)
			return all
		}
		urls[m] = reports[0].Metrics
	}
	s.repeat(ctx, max(length/300, time.Second/2), func() {
		for m, url := range urls {
			if err := all.sample(m.name, url); err != nil {
				s.Errorf("metrics of %s: %v", m.name, err)
			}
		}
	})
	return all
}

func (l levels) sample(machine, url string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	for metric := range slack {
		_, rest, _ := strings.Cut(string(text), "\n"+metric+" ")
		number, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(number, 64)
		if err != nil {
			return fmt.Errorf("%s: %w", metric, err)
		}
		l[gauge{machine, metric}] = append(l[gauge{machine, metric}], value)
	}
	return nil
}

func (l levels) judge(t *testing.T) {
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for _, g := range slices.SortedFunc(maps.Keys(l), func(a, b gauge) int { return strings.Compare(a.metric+a.machine, b.metric+b.machine) }) {
		samples := l[g]
		if len(samples) < 2 {
			continue // the run has failed early
		}
		early, late := median(samples[:len(samples)/2]), median(samples[len(samples)/2:])
		t.Logf("%s of %s: %.0f, then %.0f", g.metric, g.machine, early, late)
		if late > early*1.25+slack[g.metric] {
			t.Errorf("%s of %s does not level off", g.metric, g.machine)
		}
	}
}
