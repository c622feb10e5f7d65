package fs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// errnos gives each kind of failure its errno. An outage is EIO, as is anything unknown.
var errnos = []struct {
	kind  error
	errno syscall.Errno
}{
	{backend.ErrUnavailable, syscall.EIO},
	{backend.ErrThrottled, syscall.EIO},
	{backend.ErrNotFound, syscall.ENOENT},
	{backend.ErrNoBucket, syscall.ENODEV},
	{backend.ErrChanged, syscall.ESTALE},
	{backend.ErrDenied, syscall.EACCES},
	{backend.ErrArchived, syscall.ENODATA},
	{backend.ErrInvalid, syscall.EINVAL},
	{backend.ErrTooLarge, syscall.EFBIG},
	{backend.ErrUnsupported, syscall.ENOTSUP},
}

func errnoOf(err error) syscall.Errno {
	for _, known := range errnos {
		if errors.Is(err, known.kind) {
			return known.errno
		}
	}
	// The kernel takes one ENOSYS from FLUSH or FSYNC as success for all later ones.
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != 0 && errno != syscall.ENOSYS {
		return errno
	}
	return syscall.EIO
}

// fail records what the caller, who sees only an errno, cannot be told.
func (c *call) fail(err error) fuse.Status {
	if errors.Is(err, context.Canceled) && c.Err() != nil {
		return fuse.EINTR
	}
	errno := errnoOf(err)
	if err != error(errno) { //nolint:errorlint // only a bare errno is an ordinary answer
		text := backend.Class(err) + ": " + err.Error()
		c.failure.Store(&text)
		c.adapter.lastFailure.Store(&text)
		c.adapter.log.Error(c.op+" failed", zap.Error(err), zap.NamedError("errno", errno), zap.Uint32("pid", c.pid))
	}
	return fuse.Status(errno)
}

func isMissing(err error) bool {
	return err == error(syscall.ENOENT) //nolint:errorlint // as in fail
}
