package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/term"

	"github.com/objmount/objmount/cmd/objmount/mountpoint"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/status"
)

const refreshTick = time.Second

type statusOptions struct {
	json, once bool

	metrics string
	pprof   bool
}

func statusCommand() command {
	return command{
		Command: option.Command{
			Name: "status", Args: []string{"[MOUNTPOINT]"}, Summary: "show what your mounts are doing",
			About: "It shows each mount's health, transfers, stalls, pending uploads, kept files, requests and recent errors, " +
				"and answers even while a mount is stuck. On a terminal it refreshes until Ctrl-C.",
			Examples: []string{"objmount status", "objmount status --json /mnt/data"},
		},
		groups: func(o *options) []*option.Group {
			g := option.NewGroup("Status")
			g.Bool(&o.status.json, "json", "Print the status once, as JSON.")
			g.Bool(&o.status.once, "once", "Print the status once, even on a terminal.")
			return []*option.Group{g}
		},
		run: runStatus,
	}
}

func runStatus(ctx context.Context, a *app, args []string) (err error) {
	target := located{registry: status.RegistryOf(os.Geteuid())}
	switch len(args) {
	case 0:
	case 1:
		if target, err = locate(args[0]); err != nil {
			return err
		}
	default:
		return option.Usagef("name one mount point, or none for all; write objmount status [MOUNTPOINT]")
	}
	reports, err := target.reports(ctx)
	switch {
	case err != nil:
		return err
	case len(reports) == 0 && target.point != "":
		return target.notOurs()
	case a.status.json:
		return status.WriteJSON(os.Stdout, reports)
	case a.status.once || len(reports) == 0 || !isLive(os.Stdout):
		_, err := fmt.Println(strings.Join(status.Lines(reports, time.Now()), "\n"))
		return err
	}
	return target.watch(ctx, reports)
}

// watch redraws the reports until ctx ends, or the mounts do.
func (l located) watch(ctx context.Context, reports []status.Report) error {
	screen := status.Screen{Out: os.Stdout}
	for {
		_, height, _ := term.GetSize(int(os.Stdout.Fd()))
		if err := screen.Draw(status.Lines(reports, time.Now()), height); err != nil || len(reports) == 0 {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(refreshTick):
		}
		var err error
		if reports, err = l.reports(ctx); err != nil || ctx.Err() != nil {
			return err
		}
	}
}

// isLive reports whether f is a terminal that can redraw.
func isLive(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// located is a mount point as the user named it, or none for all the user's mounts.
type located struct {
	point    string
	mounted  *mountinfo.Info // nil if nothing is, as after a lazy unmount
	registry status.Registry
}

// locate never touches the mount, which may be stuck. Root gets its owner's registry.
func locate(path string) (l located, err error) {
	if strings.Contains(path, "://") {
		return l, option.Usagef("name the folder that %s is mounted on; objmount status lists them", path)
	}
	if l.point, err = mountpoint.Resolve(path); err != nil {
		return l, err
	}
	if l.mounted, err = mountpoint.Mounted(l.point); err != nil {
		return l, err
	}
	uid := os.Geteuid()
	if l.mounted != nil && l.mounted.FSType == mountpoint.Type {
		if owner, known := status.Owner(l.mounted); known && owner != uid {
			if uid != 0 {
				return l, fmt.Errorf("%s was mounted by user %d; run this as that user, or with sudo", l.point, owner)
			}
			uid = owner
		}
	}
	l.registry = status.RegistryOf(uid)
	return l, nil
}

func (l located) reports(ctx context.Context) ([]status.Report, error) {
	table, err := mountinfo.GetMounts(mountinfo.FSTypeFilter(mountpoint.Type))
	if err != nil {
		return nil, err
	}
	return l.registry.Reports(ctx, l.point, table), nil
}

// notOurs explains why no mount of objmount was found at the point.
func (l located) notOurs() error {
	if l.mounted != nil {
		return fmt.Errorf("%s is a mount of type %s, not one of objmount", l.point, l.mounted.FSType)
	}
	above, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.FSType != mountpoint.Type || !mountpoint.Inside(l.point, m.Mountpoint), false
	})
	if len(above) > 0 {
		return fmt.Errorf("%s is inside a mount; name the mount point, %s", l.point, above[len(above)-1].Mountpoint)
	}
	return fmt.Errorf("nothing is mounted on %s; objmount status lists your mounts", l.point)
}
