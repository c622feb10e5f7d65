package store

import (
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
)

// Server answers all three protocols on one port. It checks no credentials.
type Server struct {
	bucket  *Bucket
	network atomic.Pointer[Network]
	rules   atomic.Pointer[Rules]
	hook    atomic.Pointer[Hook]
	counts  counters

	mu       sync.Mutex
	requests []Request
}

// NewServer serves bucket through network.
func NewServer(bucket *Bucket, network Network) *Server {
	s := &Server{bucket: bucket}
	s.SetNetwork(network)
	s.SetRules(Rules{})
	s.SetHook(nil)
	return s
}

// SetNetwork applies to the requests that arrive from now on.
func (s *Server) SetNetwork(network Network) { s.network.Store(&network) }

// SetRules applies to the requests that arrive from now on.
func (s *Server) SetRules(rules Rules) { s.rules.Store(&rules) }

// SetHook applies to the requests that arrive from now on. Nil removes the hook.
func (s *Server) SetHook(hook Hook) { s.hook.Store(&hook) }

// TakeCounts returns the counts since it was last called.
func (s *Server) TakeCounts() Counts {
	c := &s.counts
	return Counts{c.reads.Swap(0), c.writes.Swap(0), c.lists.Swap(0), c.down.Swap(0), c.up.Swap(0)}
}

// TakeRequests returns the requests that arrived since it was last called, failed ones too.
func (s *Server) TakeRequests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = nil
	return requests
}

// call is one request in progress.
type call struct {
	w      http.ResponseWriter
	r      *http.Request
	q      url.Values
	bucket *Bucket
	net    *Network
	rules  *Rules
	counts *counters
	fault  Fault
}

// route is what a call asks for, and the function that does it.
type route struct {
	op    Op
	key   string
	serve func(key string) error
}

// refusal is an answer with an error status.
type refusal struct {
	status int
	code   string
}

func (r refusal) Error() string { return r.code }

func refuse(status int, code string) route {
	return route{op: OpBucket, serve: func(string) error { return refusal{status, code} }}
}

func (c *call) unsupported() route {
	log.Printf("store: unsupported: %s %s", c.r.Method, c.r.URL)
	return refuse(http.StatusNotImplemented, "NotImplemented")
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{w: w, r: r, q: r.URL.Query(), bucket: s.bucket, net: s.network.Load(), rules: s.rules.Load(), counts: &s.counts}
	find, fail := c.s3, c.xmlError
	switch path := r.URL.Path; {
	case strings.HasPrefix(path, "/_rig/"):
		s.control(c)
		return
	case gcsPath.MatchString(path):
		find, fail = c.gcs, c.gcsError
	case strings.HasPrefix(path, "/"+AzureAccount):
		find = c.azure
	}
	found := find()
	request := Request{Op: found.op, Key: found.key, Range: c.rangeHeader(), Size: r.ContentLength}
	s.mu.Lock()
	s.requests = append(s.requests, request)
	s.mu.Unlock()

	if hook := *s.hook.Load(); hook != nil {
		c.fault = hook(request)
	}
	if chance(c.net.Slow) {
		sleepMs(1000)
	}
	if c.fault.none() {
		c.fault = c.net.fault(r)
	}
	var refused refusal
	if errors.As(c.suffer(func() error { return found.serve(found.key) }), &refused) {
		fail(refused)
	}
}

// control serves those who drive the store from another process.
func (s *Server) control(c *call) {
	switch c.r.URL.Path {
	case "/_rig/counts":
		s.TakeRequests()
		c.json(s.TakeCounts())
	case "/_rig/requests":
		c.json(s.TakeRequests())
	case "/_rig/checksums":
		sums, _ := s.bucket.Checksums()
		c.json(sums)
	case "/_rig/network":
		var network Network
		if err := json.NewDecoder(c.r.Body).Decode(&network); err != nil {
			http.Error(c.w, err.Error(), http.StatusBadRequest)
			return
		}
		s.SetNetwork(network)
	default:
		http.NotFound(c.w, c.r)
	}
}
