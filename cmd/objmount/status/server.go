package status

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/objmount/objmount/backend"
)

// farewellTime is how long an ending mount waits for its last answers to go out.
const farewellTime = 2 * time.Second

// Mount is what a Server speaks for.
type Mount struct {
	Point string
	// Report must not wait for the network.
	Report func() Report
	// Unmount finishes uploads and unmounts. Unless its error matches EBUSY or
	// its context has ended, the process goes on to call Server.Close.
	Unmount func(context.Context) error
	// Drain only finishes uploads.
	Drain func(context.Context) error
}

// Server answers on a mount's socket.
type Server struct {
	mount    Mount
	listener net.Listener
	http     http.Server

	mounted, ended chan struct{}
	// What the mount ended with; set before ended is closed.
	final    Report
	finalErr error
}

// Outcome is the answer to a request to drain or unmount.
type Outcome struct {
	Error     string `json:"error"`
	Busy      bool   `json:"busy"`
	Retryable bool   `json:"retryable"`
	Report    Report `json:"report"`
}

// Serve registers a mount, until Close.
func (g Registry) Serve(m Mount) (*Server, error) {
	g.sockets("")
	listener, err := g.listen(m.Point)
	if err != nil {
		return nil, err
	}
	s := &Server{mount: m, listener: listener, mounted: make(chan struct{}), ended: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { reply(w, s.report()) })
	mux.HandleFunc("POST /unmount", func(w http.ResponseWriter, r *http.Request) { reply(w, s.unmount(r.Context())) })
	mux.HandleFunc("POST /drain", func(w http.ResponseWriter, r *http.Request) { reply(w, s.outcome(m.Drain(r.Context()))) })
	s.http.Handler = mux
	go func() { _ = s.http.Serve(listener) }() // ends only by Close
	return s, nil
}

// Mounted lets requests to unmount through. The socket comes first, so that it
// is there for whoever finds the mount in the mount table.
func (s *Server) Mounted() { close(s.mounted) }

// reply has nobody to tell if the client has left.
func reply(w http.ResponseWriter, value any) { _ = json.NewEncoder(w).Encode(value) }

func (s *Server) report() Report {
	select {
	case <-s.ended:
		return s.final
	default:
		return s.mount.Report()
	}
}

func (s *Server) unmount(ctx context.Context) Outcome {
	var err error
	select {
	case <-s.mounted:
		err = s.mount.Unmount(ctx)
	case <-s.ended:
	case <-ctx.Done():
	}
	if !errors.Is(err, syscall.EBUSY) {
		select {
		case <-s.ended:
			if s.finalErr != nil {
				err = s.finalErr
			}
		case <-ctx.Done():
		}
	}
	return s.outcome(err)
}

func (s *Server) outcome(err error) Outcome {
	o := Outcome{Busy: errors.Is(err, syscall.EBUSY), Retryable: backend.Retryable(err), Report: s.report()}
	if err != nil {
		o.Error = err.Error()
	}
	return o
}

// Close tells those who wait for the unmount how it ended. Call it last, since
// they may mount again at once.
func (s *Server) Close(final error) {
	s.final, s.finalErr = s.mount.Report(), final
	_ = s.listener.Close() // Shutdown misses one that Serve has not reached yet
	close(s.ended)
	ctx, cancel := context.WithTimeout(context.Background(), farewellTime)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
}
