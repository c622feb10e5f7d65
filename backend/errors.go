package backend

import (
	"errors"
	"time"
)

// The kinds of failure, to match with errors.Is.
var (
	ErrNotFound    = errors.New("no such object")
	ErrNoBucket    = errors.New("no such bucket")
	ErrChanged     = errors.New("changed by another client")
	ErrDenied      = errors.New("access denied")
	ErrArchived    = errors.New("archived")
	ErrInvalid     = errors.New("refused as invalid")
	ErrTooLarge    = errors.New("over the store's limit")
	ErrUnsupported = errors.New("not supported by the store")
	ErrUploadGone  = errors.New("the store no longer has the upload")

	ErrUnavailable = errors.New("the store did not answer")
	ErrThrottled   = errors.New("the store asked to slow down")
)

// Error is a failure of one kind, in the store's own words. It keeps only the
// text of the SDK's error, with no secret in it.
type Error struct {
	Kind       error
	URL        string
	Reason     string        // the cause, and the remedy where one is known
	RetryAfter time.Duration // the wait that the store asked for, if any
}

func (e *Error) Error() string {
	text := e.URL + ": " + e.Kind.Error()
	if e.Reason != "" {
		text += ": " + e.Reason
	}
	return text
}

func (e *Error) Unwrap() error { return e.Kind }

// Retryable reports whether err is a failure to communicate, which may pass.
func Retryable(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrThrottled)
}

// Class names err's class for operators: communication, missing, forbidden,
// changed, archived or other. Only the first is worth retrying.
func Class(err error) string {
	switch {
	case Retryable(err):
		return "communication"
	case errors.Is(err, ErrNotFound), errors.Is(err, ErrNoBucket):
		return "missing"
	case errors.Is(err, ErrDenied):
		return "forbidden"
	case errors.Is(err, ErrChanged):
		return "changed"
	case errors.Is(err, ErrArchived):
		return "archived"
	}
	return "other"
}
