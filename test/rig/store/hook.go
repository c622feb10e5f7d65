package store

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"
)

// Op is what a request does, whatever its protocol.
type Op string

// The operations. A GCS part that is sent as a temporary object is an OpPut of that object.
const (
	OpBucket   Op = "bucket" // anything about the account or the bucket itself
	OpList     Op = "list"
	OpStat     Op = "stat"
	OpGet      Op = "get"
	OpTags     Op = "tags"
	OpParts    Op = "parts" // which parts or blocks are stored
	OpPut      Op = "put"
	OpCopy     Op = "copy"
	OpMove     Op = "move"
	OpUpdate   Op = "update"
	OpDelete   Op = "delete"
	OpBegin    Op = "begin"
	OpPart     Op = "part"
	OpCopyPart Op = "copy-part"
	OpComplete Op = "complete" // with GCS's compose
	OpAbort    Op = "abort"
)

// Changes reports whether the operation changes the store.
func (op Op) Changes() bool {
	switch op {
	case OpBucket, OpList, OpStat, OpGet, OpTags, OpParts:
		return false
	}
	return true
}

// Request is one request as it arrives.
type Request struct {
	Op    Op
	Key   string // the destination of a copy; the prefix of a listing
	Range string // of a download, as in "bytes=0-99"
	Size  int64  // of the request's body
}

// Fault is what goes wrong with one request. The zero value is nothing.
type Fault struct {
	// Status and Code refuse the request, as in 403 and "AccessDenied".
	Status     int
	Code       string
	RetryAfter time.Duration

	Drop  bool // close the connection, having done nothing
	Hang  bool // do nothing, and never answer
	Lost  bool // carry the request out, and close the connection instead of answering
	Cut   bool // close the connection halfway through a download
	Stall bool // stop halfway through a download, and stay connected

	// Then runs between carrying out a Lost request and closing its connection.
	Then func()
}

// Hook chooses a request's fault, ahead of the network's own. It may block or
// change the bucket, and runs concurrently with itself.
type Hook func(Request) Fault

func (f Fault) none() bool {
	return f.Status == 0 && !f.Drop && !f.Hang && !f.Lost && !f.Cut && !f.Stall
}

// suffer serves the call as far as its fault allows.
func (c *call) suffer(serve func() error) error {
	switch f := c.fault; {
	case f.Status != 0:
		if f.RetryAfter > 0 {
			c.set("Retry-After", strconv.Itoa(int(f.RetryAfter.Seconds())))
		}
		if f.Code == "ConditionalRequestConflict" && c.r.Method == http.MethodPost {
			c.bucket.endUpload(c.q.Get("uploadId")) // S3 makes the loser of such a race start again
		}
		return refusal{f.Status, f.Code}
	case f.Hang:
		_, _ = io.Copy(io.Discard, c.r.Body) // net/http notices a hang-up only past the body
		<-c.r.Context().Done()
	case f.Lost:
		c.w = httptest.NewRecorder()
		_ = serve()
		if f.Then != nil {
			f.Then()
		}
	case !f.Drop:
		return serve()
	}
	panic(http.ErrAbortHandler)
}
