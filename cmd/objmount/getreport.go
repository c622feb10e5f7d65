package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/get"
)

var (
	looksLikeURL      = regexp.MustCompile(`^\w+://`)
	errInterruptedGet = errors.New("interrupted; the same command takes up what is left")
)

// getReport tells the user how a download goes: results on standard output;
// failures, the progress bar and the summary on standard error.
type getReport struct {
	mu       sync.Mutex
	json     *json.Encoder // nil for text
	barShown bool
	counts   map[get.Outcome]int
	bytes    int64
	hopeless bool  // some failure is not worth retrying
	err      error // of standard output
}

func runJob(ctx context.Context, job *get.Job, asJSON bool) error {
	r := &getReport{counts: map[get.Outcome]int{}}
	if asJSON {
		r.json = json.NewEncoder(os.Stdout)
		r.json.SetEscapeHTML(false)
	}
	job.Report = r.add
	start := time.Now()
	barCtx, stopBar := context.WithCancel(ctx)
	var bar sync.WaitGroup
	if term.IsTerminal(int(os.Stderr.Fd())) && !job.DryRun {
		bar.Go(func() { r.drawBar(barCtx, job, start) })
	}
	err := job.Run(ctx)
	stopBar()
	bar.Wait()
	r.clearBar()
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, r.summary(time.Since(start)))
	switch {
	case ctx.Err() != nil && r.counts[get.Stopped] > 0:
		return errInterruptedGet
	case r.hopeless:
		return exitStatus(exitFailed)
	case r.counts[get.Failed] > 0:
		return exitStatus(exitRetry)
	}
	return r.err
}

func (r *getReport) add(result get.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[result.Outcome]++
	if result.Outcome == get.Downloaded || result.Outcome == get.Planned {
		r.bytes += result.Size
	}
	if result.Err != nil {
		r.hopeless = r.hopeless || !backend.Retryable(result.Err)
		r.clearBar()
		fmt.Fprintln(os.Stderr, "objmount:", oneLine(result.Reason))
	}
	switch {
	case r.err != nil:
	case r.json != nil:
		r.clearBar()
		r.err = r.json.Encode(result)
	case result.Outcome == get.Planned:
		_, r.err = fmt.Println(oneLine(result.URL), "->", oneLine(result.Path))
	}
}

func (r *getReport) summary(elapsed time.Duration) string {
	var parts []string
	for _, outcome := range []get.Outcome{get.Downloaded, get.Planned, get.Skipped, get.Failed, get.Stopped} {
		if r.counts[outcome] == 0 {
			continue
		}
		part := fmt.Sprintf("%d %s", r.counts[outcome], outcome)
		switch size := humanize.IBytes(uint64(r.bytes)); outcome {
		case get.Downloaded:
			part += fmt.Sprintf(" (%s in %.1fs)", size, elapsed.Seconds())
		case get.Planned:
			part += " (" + size + ")"
		case get.Stopped:
			part += " (--on-error continue goes on past a failure)"
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return "no object matches"
	}
	return strings.Join(parts, ", ")
}

const eraseLine = "\r\x1b[K"

func (r *getReport) drawBar(ctx context.Context, job *get.Job, start time.Time) {
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		width, _, err := term.GetSize(int(os.Stderr.Fd()))
		if err != nil || width == 0 {
			width = 80
		}
		r.mu.Lock()
		fmt.Fprint(os.Stderr, eraseLine, job.Progress().Bar(time.Since(start), width))
		r.barShown = true
		r.mu.Unlock()
	}
}

func (r *getReport) clearBar() {
	if r.barShown {
		fmt.Fprint(os.Stderr, eraseLine)
		r.barShown = false
	}
}
