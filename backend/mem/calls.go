package mem

import (
	"context"
	"io"
	"slices"

	"github.com/objmount/objmount/backend"
)

// Method names a method of backend.Backend that sends a request.
type Method string

// The methods.
const (
	Stat           Method = "Stat"
	List           Method = "List"
	Read           Method = "Read"
	Put            Method = "Put"
	Copy           Method = "Copy"
	Move           Method = "Move"
	Update         Method = "Update"
	Delete         Method = "Delete"
	BeginUpload    Method = "BeginUpload"
	PutPart        Method = "PutPart"
	CopyPart       Method = "CopyPart"
	StoredParts    Method = "StoredParts"
	CompleteUpload Method = "CompleteUpload"
	AbortUpload    Method = "AbortUpload"
)

// Call is one request.
type Call struct {
	Method Method
	Key    string        // the destination of a copy or move; the prefix of a List
	Source string        // of a Copy, Move or CopyPart
	Off, N int64         // the bytes asked for, sent or copied
	Part   int           // of a PutPart or CopyPart
	Query  backend.Query // of a List
}

// Hooks inject faults and delays. Each may be nil, may block, may use the
// bucket, and runs concurrently with others.
type Hooks struct {
	// Before runs ahead of a call. Its error fails the call, which changes nothing.
	Before func(ctx context.Context, c Call) error
	// After runs once a call has succeeded. Its error takes the answer's place, as
	// when an answer is lost.
	After func(ctx context.Context, c Call) error
	// Body wraps the bytes of a Read, to cut (see Cut), slow or stall them.
	Body func(ctx context.Context, c Call, body io.Reader) io.Reader
}

// SetHooks replaces the hooks for the calls that start from now on.
func (b *Bucket) SetHooks(h Hooks) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hooks = h
}

// Cut returns a body that fails with ErrUnavailable after n bytes.
func Cut(body io.Reader, n int64) io.Reader {
	return io.MultiReader(io.LimitReader(body, n), brokenBody{})
}

type brokenBody struct{}

func (brokenBody) Read([]byte) (int, error) {
	return 0, &backend.Error{Kind: backend.ErrUnavailable, URL: "mem", Reason: "the connection was cut"}
}

// Calls returns the requests of those methods, or of all if none is given, in
// the order in which they began. Failed ones count.
func (b *Bucket) Calls(methods ...Method) []Call {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.calls), func(c Call) bool {
		return len(methods) > 0 && !slices.Contains(methods, c.Method)
	})
}

// Count is the number of Calls.
func (b *Bucket) Count(methods ...Method) int { return len(b.Calls(methods...)) }

// Bytes returns how many bytes were read from bodies, and sent by Put and PutPart.
func (b *Bucket) Bytes() (down, up int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.down, b.up
}

// ResetCounts forgets the Calls and Bytes so far.
func (b *Bucket) ResetCounts() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.calls, b.down, b.up = nil, 0, 0
}

// serve counts c and runs do between the hooks, with no lock held.
func serve[T any](ctx context.Context, b *Bucket, c Call, do func() (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	b.mu.Lock()
	b.calls = append(b.calls, c)
	hooks := b.hooks
	b.mu.Unlock()
	if hooks.Before != nil {
		if err := hooks.Before(ctx, c); err != nil {
			return none, err
		}
		if err := ctx.Err(); err != nil {
			return none, err
		}
	}
	result, err := do()
	if err == nil && hooks.After != nil {
		err = hooks.After(ctx, c)
	}
	if err != nil {
		return none, err
	}
	return result, nil
}

// atomically is serve with do under the bucket's lock.
func atomically[T any](ctx context.Context, b *Bucket, c Call, do func() (T, error)) (T, error) {
	return serve(ctx, b, c, func() (T, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		return do()
	})
}
