package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/cmd/objmount/mountpoint"
	"github.com/objmount/objmount/fs"
	"github.com/objmount/objmount/systemd"
)

// lingerTime is how long a busy mount that was told to end goes on serving its
// open files while no upload moves.
const lingerTime = 3 * time.Second

// run mounts, calls ready, and serves until the folder is unmounted or ctx ends.
func (m *mount) run(ctx context.Context, ready func() error) (err error) {
	if m.notifier != nil {
		debug.SetTraceback("crash") // a panic's own exit code, 2, would stop systemd from restarting
	}
	paceCollector()
	signal.Ignore(syscall.SIGPIPE) // a closed log must not end the mount
	if !isDaemon() && !signal.Ignored(syscall.SIGHUP) {
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		end()
		if err = errors.Join(err, m.close()); err != nil {
			m.notifier.Status(err.Error())
		}
		m.finishStatus(err)
	}()

	keep := context.AfterFunc(ctx, end) // until the mount answers, a signal ends everything
	err = m.start(ctx, lifetime)
	if !keep() && m.server == nil {
		if m.notifier != nil {
			return nil // a service that is stopped while it waits has not failed
		}
		return errors.New("interrupted; nothing was mounted")
	}
	if err != nil {
		return err
	}
	if err := ready(); err != nil {
		return errors.Join(err, fs.Detach(m.point))
	}
	return m.serve(ctx)
}

func (m *mount) serve(ctx context.Context) error {
	mounted, unmounted := context.WithCancel(context.Background())
	go func() {
		m.server.Wait()
		unmounted()
	}()
	m.acceptUnmount()
	health := systemd.Health{Ping: m.server.Ping, Status: m.statusLine, Progress: m.progress}
	serving, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(mounted, stop)
	m.notifier.Serve(serving, health)
	<-serving.Done()

	patience, giveUp := untilNextSignal()
	defer giveUp()
	go m.notifier.Stopping(patience, health)
	var err error
	if mounted.Err() == nil {
		m.log.Info("finishing uploads, then unmounting; a second signal ends at once")
		err = m.leave(patience, mounted)
	} else if dead, _ := mountpoint.ClearDead(m.point); dead {
		m.log.Error("the kernel cut the mount's connection")
		err = exitStatus(exitRetry)
	}
	// Files that were closed last may still be on their way.
	if late := m.drain(patience); patience.Err() != nil {
		m.log.Warn("ended early; the next mount finishes the uploads", zap.String("state", m.state.Dir()))
		return exitStatus(exitRetry)
	} else if err == nil {
		err = late
	}
	if err == nil {
		m.log.Info("unmounted", zap.String("mountpoint", m.point))
	}
	return err
}

// untilNextSignal returns a context that a further SIGINT or SIGTERM ends.
func untilNextSignal() (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.Background())
	signals, began := make(chan os.Signal, 1), time.Now()
	signal.Notify(signals, endSignals...)
	context.AfterFunc(ctx, func() { signal.Stop(signals) })
	go func() {
		for range signals {
			if time.Since(began) > echoTime {
				cancel()
			}
		}
	}()
	return ctx, cancel
}

// leave ends the mount whether or not it is in use. Writers get to finish for as
// long as their uploads move.
func (m *mount) leave(ctx, mounted context.Context) error {
	failures := m.drain(ctx)
	if mounted.Err() != nil || m.server.Unmount() == nil {
		return failures
	}
	m.log.Warn("the mount is in use; detaching it", zap.String("mountpoint", m.point))
	if err := fs.Detach(m.point); err != nil {
		m.log.Warn("cannot detach the mount", zap.Error(err))
	}
	for done := int64(-1); done != m.progress(); {
		done = m.progress()
		select {
		case <-mounted.Done():
			return failures
		case <-ctx.Done():
			return failures
		case <-time.After(lingerTime):
		}
	}
	return failures
}

// drain returns once every change is in the bucket, or has failed.
func (m *mount) drain(ctx context.Context) error {
	var failures []error
	for _, drain := range slices.Backward(m.drains) {
		failures = append(failures, drain(ctx))
	}
	return errors.Join(failures...)
}

// unmount drains, then unmounts, even if changes have failed: their bytes are kept.
// While the mount is in use, the error matches syscall.EBUSY.
func (m *mount) unmount(ctx context.Context) error {
	failures := m.drain(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := m.server.Unmount(); err != nil {
		// fusermount3 gives only words, and a mount that stays is in use.
		m.log.Debug("cannot unmount", zap.Error(err))
		return fmt.Errorf("%s is in use (%w); close its files and leave its folders, then try again", m.point, syscall.EBUSY)
	}
	return failures
}

// close releases everything, in reverse order.
func (m *mount) close() error {
	m.mu.Lock()
	closers := slices.Clone(m.closers)
	m.mu.Unlock()
	var failures []error
	for _, release := range slices.Backward(closers) {
		failures = append(failures, release())
	}
	return errors.Join(failures...)
}
