package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/objmount/objmount/cmd/objmount/mountpoint"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/systemd"
)

const standardPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// completePath makes up for the PATH that mount(8) takes away. fusermount3 and
// credential helpers are found by it.
func completePath() error {
	return os.Setenv("PATH", strings.TrimPrefix(os.Getenv("PATH")+":"+standardPath, ":"))
}

// runMountHelper is the mount command as mount(8) calls it.
func runMountHelper(ctx context.Context, args []string) error {
	request, err := systemd.ParseRequest(args)
	if err != nil {
		return option.Usagef("%w", err)
	}
	if err := completePath(); err != nil {
		return err
	}
	if request.Namespace != "" {
		return enterNamespace(request)
	}
	c := mountCommand()
	c.run = runRequest
	return (&app{request: &request}).execute(ctx, c, request.Args())
}

func runRequest(ctx context.Context, a *app, args []string) error {
	a.mounting.foreground = false // mount(8) waits for its helper, whatever a shared --config says
	m, err := a.newMount(args)
	if err != nil || a.request.Fake {
		return err
	}
	if _, err := mountpoint.ClearDead(m.point); err != nil {
		return err
	}
	// mount -a recognises a mount only if fstab spells its source as the mount table does.
	if there, _ := mountpoint.Mounted(m.point); there != nil && there.FSType == mountpoint.Type && there.Source == m.source.String() {
		fmt.Fprintln(os.Stderr, oneLine(fmt.Sprintf("objmount: %s is already mounted on %s", m.source, m.point)))
		return nil
	}
	if err = m.launch(ctx); err == nil && a.request.Verbose && !isDaemon() {
		fmt.Println(oneLine(fmt.Sprintf("objmount: %s mounted on %s", m.source, m.point)))
	}
	return err
}

// enterNamespace runs the request again inside its mount namespace, which a
// process with many threads cannot join.
func enterNamespace(r systemd.Request) error {
	nsenter, err := exec.LookPath("nsenter")
	if err != nil {
		return fmt.Errorf("mounting in another namespace needs util-linux: %w", err)
	}
	args := []string{"nsenter", "--mount=" + r.Namespace, os.Args[0]}
	for flag, given := range map[string]bool{"-s": r.Sloppy, "-f": r.Fake, "-v": r.Verbose} {
		if given {
			args = append(args, flag)
		}
	}
	return syscall.Exec(nsenter, slices.Concat(args, r.Args()), os.Environ())
}

// runUnmountHelper makes a plain umount, and so a shutdown, wait for uploads. The
// unmounting itself goes back to umount(8): while an automount expires, only
// systemd's own process group may reach the mount point.
func runUnmountHelper(ctx context.Context, args []string) error {
	if err := completePath(); err != nil {
		return err
	}
	if point, plain := systemd.ParseUnmountRequest(args); plain {
		finishUploads(ctx, point)
	}
	if ctx.Err() != nil {
		return errors.New("interrupted; the uploads go on, and umount -l does not wait for them")
	}
	umount, err := exec.LookPath("umount")
	if err != nil {
		return err
	}
	return syscall.Exec(umount, append([]string{"umount", "--internal-only"}, args...), os.Environ())
}

// finishUploads does nothing for a mount whose process is dead or does not answer.
func finishUploads(ctx context.Context, point string) {
	target, err := locate(point)
	if err != nil {
		return
	}
	client := target.registry.Find(target.point)
	if client == nil {
		return
	}
	if _, err := client.Report(ctx); err != nil {
		return
	}
	if outcome, err := awaitUploads(ctx, client, client.Drain); err == nil && outcome.Error != "" {
		notify("not every change reached the bucket: " + oneLine(outcome.Error))
		fmt.Fprintln(os.Stderr, strings.Join(outcome.Report.Losses(), "\n"))
	}
}

func clearDeadCommand() command {
	return command{
		Command: option.Command{
			Name: "clear-dead", Args: []string{"[MOUNTPOINT]"}, Summary: "remove what a crashed mount left", Hidden: true,
		},
		groups: func(*options) []*option.Group { return nil },
		run: func(_ context.Context, a *app, args []string) error {
			point, err := mountpoint.Resolve(append(args, a.parsed.Mountpoint)[0])
			if err == nil {
				_, err = mountpoint.ClearDead(point)
			}
			return err
		},
	}
}
