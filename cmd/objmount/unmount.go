package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/objmount/objmount/cmd/objmount/mountpoint"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/status"
)

const (
	// A quick unmount prints nothing. After that, a terminal gets progress at
	// each tick, and a log at each loggedTicks.
	progressTick = 500 * time.Millisecond
	loggedTicks  = 10
	namedUsers   = 5
)

func unmountCommand() command {
	return command{
		Command: option.Command{
			Name: "unmount", Args: []string{"MOUNTPOINT"}, Summary: "finish uploads, then unmount",
			About: "It shows progress while it waits, and exits with 0 only if every change has reached the bucket. " +
				"It names the processes that keep a mount busy, and clears a mount whose process has died.",
			Examples: []string{"objmount unmount /mnt/data"},
		},
		groups: func(*options) []*option.Group { return nil },
		run:    runUnmount,
	}
}

func runUnmount(ctx context.Context, _ *app, args []string) error {
	if len(args) != 1 {
		return option.Usagef("name one mount point; write objmount unmount MOUNTPOINT")
	}
	target, err := locate(args[0])
	if err != nil {
		return err
	}
	client := target.registry.Find(target.point)
	if client == nil {
		return target.clearDead()
	}
	if _, err := client.Report(ctx); err != nil && ctx.Err() == nil {
		return fmt.Errorf("the process of %s does not answer; continue it if it is stopped, or kill it and run this again: the next mount resumes its uploads", target.point)
	}
	outcome, err := awaitUploads(ctx, client, client.Unmount)
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted; the uploads go on, and objmount status shows them")
	case err != nil:
		return fmt.Errorf("the process of %s ended before it had finished (%w); mount it again to resume its uploads", target.point, err)
	case outcome.Busy:
		return busyError(target.point)
	}
	return tellOutcome(target.point, outcome)
}

func (l located) clearDead() error {
	if l.mounted == nil || l.mounted.FSType != mountpoint.Type {
		return l.notOurs()
	}
	cleared, err := mountpoint.ClearDead(l.point)
	switch {
	case err != nil:
		return fmt.Errorf("the mount on %s is dead, and clearing it failed: %w; run sudo umount -l on it", l.point, err)
	case !cleared:
		return fmt.Errorf("%s has no status socket here; send its process SIGTERM, which also finishes uploads and unmounts", l.point)
	}
	notify("cleared the dead mount on " + l.point + "; if its process left uploads unfinished, mounting it again resumes them")
	return nil
}

func notify(text string) { fmt.Fprintln(os.Stderr, "objmount:", status.Plain(text)) }

// awaitUploads shows progress until request is answered.
func awaitUploads(ctx context.Context, client *status.Client, request func(context.Context) (status.Outcome, error)) (outcome status.Outcome, err error) {
	waiting, answered := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer answered()
		outcome, err = request(ctx)
	}()
	screen, live := status.Screen{Out: os.Stderr}, isLive(os.Stderr)
	for tick := 0; ; tick++ {
		select {
		case <-waiting.Done():
			if live && tick > 0 {
				_ = screen.Draw(nil, 0) // progress is a courtesy
			}
			return outcome, err
		case <-time.After(progressTick):
		}
		if !live && tick%loggedTicks != 1 {
			continue
		}
		if report, err := client.Report(waiting); err != nil {
			continue
		} else if line := "waiting: " + report.Line(); live {
			_ = screen.Draw([]string{line}, 0)
		} else {
			notify(line)
		}
	}
}

func busyError(point string) error {
	users := status.Users(point)
	if extra := len(users) - namedUsers; extra > 0 {
		users = append(users[:namedUsers], fmt.Sprintf("and %d more", extra))
	}
	who := "perhaps by another user's process or a mount inside it"
	if len(users) > 0 {
		who = strings.Join(users, ", ")
	}
	return fmt.Errorf("%s is in use: %s; close its files and leave its folders, then try again", point, status.Plain(who))
}

func tellOutcome(point string, o status.Outcome) error {
	failed := o.Error != "" || len(o.Report.Uploads.Failures) > 0
	if failed {
		notify(strings.TrimSuffix("unmounted "+point+", but not every change reached the bucket: "+oneLine(o.Error), ": "))
	} else if len(o.Report.Uploads.Kept) > 0 {
		notify("unmounted " + point + "; some files that were never published are still kept")
	}
	for _, line := range o.Report.Losses() {
		fmt.Fprintln(os.Stderr, line)
	}
	switch {
	case o.Retryable:
		return exitStatus(exitRetry)
	case failed:
		return exitStatus(exitFailed)
	}
	return nil
}
