// Command objmount mounts GCS, S3 and Azure buckets with FUSE.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/systemd"
)

// The exit codes.
const (
	exitFailed = 1
	exitUsage  = 2
	exitRetry  = 75 // EX_TEMPFAIL
)

// exitStatus ends the program with that code and no message, for a command that
// has already said what went wrong.
type exitStatus int

func (e exitStatus) Error() string { return "exit status " + strconv.Itoa(int(e)) }

func main() {
	program := run
	// mount(8) and umount(8) run their helpers by these names, which are links to this program.
	switch name, _, _ := strings.Cut(filepath.Base(os.Args[0]), "."); name {
	case "mount":
		program = runMountHelper
	case "umount":
		program = runUnmountHelper
	}
	os.Exit(report(program(interruptible(), os.Args[1:])))
}

var endSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

// echoTime is how soon a signal may follow another and still count as the same:
// timeout(1) and sudo send theirs twice.
const echoTime = 500 * time.Millisecond

// interruptible returns a context that the first SIGINT or SIGTERM ends. The
// second ends the process, which the journal makes safe.
func interruptible() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), endSignals...)
	context.AfterFunc(ctx, func() { time.AfterFunc(2*echoTime, stop) })
	return ctx
}

// report prints err as one line, and returns the exit code.
func report(err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	prefix := "objmount: "
	if systemd.InJournal() {
		prefix = systemd.ErrorPrefix
	}
	fmt.Fprintln(os.Stderr, prefix+oneLine(err.Error()))
	return exitCode(err)
}

func exitCode(err error) int {
	if _, ok := errors.AsType[option.UsageError](err); ok {
		return exitUsage
	}
	if backend.Retryable(err) {
		return exitRetry
	}
	return exitFailed
}

// oneLine joins the lines of text, and escapes what a terminal would act on.
func oneLine(text string) string {
	var line strings.Builder
	for _, c := range strings.ReplaceAll(strings.TrimSpace(text), "\n", "; ") {
		if unicode.IsControl(c) {
			line.WriteString(strings.Trim(strconv.QuoteRune(c), "'"))
		} else {
			line.WriteRune(c)
		}
	}
	return line.String()
}
