package pubsubfs

import (
	"context"
	"errors"
	"fmt"

	"github.com/googleapis/gax-go/v2/apierror"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/objmount/objmount/backend"
)

// failure says what could not be done, why, and what to do about it.
type failure struct {
	kind error      // one of backend's, or an errno
	code codes.Code // the service's, or OK if it was not the service that refused
	text string
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.kind }

func codeOf(err error) codes.Code {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.code
	}
	return codes.OK
}

// The roles that grant what the mount does.
const (
	roleViewer     = "roles/pubsub.viewer"
	rolePublisher  = "roles/pubsub.publisher"
	roleSubscriber = "roles/pubsub.subscriber"
	roleEditor     = "roles/pubsub.editor"
)

// action describes a request, for the message of its failure.
type action struct{ verb, resource, role string }

func (a action) refused(kind error, format string, args ...any) *failure {
	return &failure{kind: kind, text: fmt.Sprintf("%s %s: %s", a.verb, a.resource, fmt.Sprintf(format, args...))}
}

func (a action) withoutCredentials(err error) error {
	kind := backend.ErrDenied
	if backend.Retryable(err) || errors.Is(err, context.DeadlineExceeded) {
		kind = backend.ErrUnavailable
	}
	return a.refused(kind, "%v", err)
}

// failed turns the service's answer into a failure, and nil into nil.
func (a action) failed(err error) error {
	if err == nil {
		return nil
	}
	answer := status.Convert(err)
	if detailed, ok := apierror.FromError(err); ok && detailed.GRPCStatus() != nil {
		answer = detailed.GRPCStatus()
	}
	kind, cause, remedy := backend.ErrUnavailable, "Pub/Sub is unreachable", "; check the network"
	switch answer.Code() {
	case codes.NotFound:
		kind, cause, remedy = backend.ErrNotFound, "it does not exist", "; check the name and the project, or create it"
	case codes.PermissionDenied:
		kind, cause, remedy = backend.ErrDenied, "permission denied", "; grant "+a.role
	case codes.Unauthenticated:
		kind, cause, remedy = backend.ErrDenied, "the credentials were not accepted", "; renew them, or name a key with --key-file"
	case codes.ResourceExhausted:
		kind, cause, remedy = backend.ErrThrottled, "a quota is used up", "; try later, or raise the quota"
	case codes.InvalidArgument, codes.FailedPrecondition, codes.AlreadyExists, codes.OutOfRange:
		kind, cause, remedy = backend.ErrInvalid, "Pub/Sub refused", ""
	case codes.Unimplemented:
		kind, cause, remedy = backend.ErrUnsupported, "this server cannot do that", ""
	}
	f := a.refused(kind, "%s (%s)%s", cause, answer.Message(), remedy)
	f.code = answer.Code()
	return f
}
