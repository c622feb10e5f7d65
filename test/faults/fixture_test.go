// Package faults_test puts a real mount on a bad network, and checks what its
// programs and its operator see.
package faults_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/cmd/objmount/status"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// twoParts is the size of a file that is uploaded in parts.
const twoParts = 17 << 20

// site is one mount of one store.
type site struct {
	*testing.T
	*harness.Mount
	store *harness.Store
}

// onEachCloud mounts a bucket that holds files. Delays between attempts are
// short; timeouts stay long unless flags shorten them.
func onEachCloud(t *testing.T, files map[string]string, flags []string, test func(*site)) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) { test(mount(t, s, files, flags)) })
}

// onOneCloud is for what no provider has a part in.
func onOneCloud(t *testing.T, files map[string]string, flags []string, test func(*site)) {
	t.Parallel()
	test(mount(t, harness.NewStore(t, harness.Clouds[0]), files, flags))
}

func mount(t *testing.T, s *harness.Store, files map[string]string, flags []string) *site {
	for key, text := range files {
		s.Bucket.Add(key, []byte(text))
	}
	return &site{t, s.Mount(t, slices.Concat([]string{"--retry-delay", "5ms", "--max-retry-delay", "20ms"}, flags)...), s}
}

// faultIf gives a fault to the requests that match.
func (s *site) faultIf(match func(store.Request) bool, fault store.Fault) {
	s.store.SetHook(func(r store.Request) store.Fault {
		if match(r) {
			return fault
		}
		return store.Fault{}
	})
}

func (s *site) heal() { s.store.SetHook(nil) }

func everything(store.Request) bool  { return true }
func downloads(r store.Request) bool { return r.Op == store.OpGet }
func changes(r store.Request) bool   { return r.Op.Changes() }

func only(key string, match func(store.Request) bool) func(store.Request) bool {
	return func(r store.Request) bool { return r.Key == key && match(r) }
}

func share(of float64, match func(store.Request) bool) func(store.Request) bool {
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(1, 2))
	return func(r store.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		return match(r) && dice.Float64() < of
	}
}

// hold keeps matching requests waiting until release, and then serves them.
func (s *site) hold(match func(store.Request) bool) (awaitOne, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive, release := sync.OnceFunc(func() { close(arrived) }), sync.OnceFunc(func() { close(released) })
	s.Cleanup(release)
	s.store.SetHook(func(r store.Request) store.Fault {
		if match(r) {
			arrive()
			<-released
		}
		return store.Fault{}
	})
	return func() { s.await("a request reaches the store", arrived) }, release
}

func (s *site) await(what string, done <-chan struct{}) {
	s.Helper()
	harness.Eventually(s.T, what, func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
}

// program is a process in the background.
type program struct {
	*exec.Cmd
	site   *site
	output lockedBuffer
	ended  chan struct{}
	err    error
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (s *site) start(cmd *exec.Cmd) *program {
	s.Helper()
	p := &program{Cmd: cmd, site: s, ended: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = &p.output, &p.output
	}
	if err := cmd.Start(); err != nil {
		s.Fatal(err)
	}
	go func() {
		p.err = cmd.Wait()
		close(p.ended)
	}()
	s.Cleanup(func() { _ = cmd.Process.Kill() })
	return p
}

func (s *site) run(name string, args ...string) *program { return s.start(exec.Command(name, args...)) }

func (p *program) signal(signal syscall.Signal) {
	p.site.Helper()
	if err := p.Process.Signal(signal); err != nil {
		p.site.Fatalf("%s ended early (%v): %s", p, p.err, &p.output)
	}
}

// wait returns the exit code, or -1 for a signal.
func (p *program) wait() int {
	p.site.Helper()
	p.site.await(p.String()+" ends", p.ended)
	return p.ProcessState.ExitCode()
}

func (p *program) awaitOutput(text string) {
	p.site.Helper()
	harness.Eventually(p.site.T, p.String()+" prints "+text, func() bool { return strings.Contains(p.output.String(), text) })
}

// objmount runs a command to its end.
func (s *site) objmount(args ...string) (output string, code int) {
	s.Helper()
	p := s.start(s.Command(args...))
	code = p.wait()
	return p.output.String(), code
}

func (s *site) report() status.Report {
	s.Helper()
	output, code := s.objmount("status", "--json", s.Dir)
	var reports []status.Report
	if err := json.Unmarshal([]byte(output), &reports); err != nil || code != 0 || len(reports) != 1 {
		s.Fatalf("status exits with %d (%v): %s", code, err, output)
	}
	return reports[0]
}

func (s *site) fetch(url string) (body string, code int) {
	s.Helper()
	response, err := (&http.Client{Timeout: time.Minute}).Get(url)
	if err != nil {
		s.Fatal(err)
	}
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		s.Fatal(err)
	}
	return string(text), response.StatusCode
}

func (s *site) xattr(name, attribute string) string {
	s.Helper()
	value := make([]byte, 4096)
	n, err := unix.Getxattr(s.Path(name), "user.objmount."+attribute, value)
	if err != nil {
		s.Fatalf("read the %s of %q: %v", attribute, name, err)
	}
	return string(value[:n])
}

func (s *site) expectStored(key, want string) {
	s.Helper()
	if got, found := s.store.Bucket.Get(key); !found || string(got) != want {
		s.Errorf("%s holds %d bytes, %.40q; want %d, %.40q", key, len(got), got, len(want), want)
	}
}

func (s *site) expectWords(what, text string, words ...string) {
	s.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			s.Errorf("%s lacks %q:\n%s", what, word, text)
		}
	}
}

type syncSet struct{ members sync.Map }

// add reports whether text is new.
func (s *syncSet) add(text string) bool {
	_, known := s.members.LoadOrStore(text, true)
	return !known
}

func (s *syncSet) has(text string) bool {
	_, known := s.members.Load(text)
	return known
}
