package status_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/meter"
	"github.com/objmount/objmount/cmd/objmount/status"
	"github.com/objmount/objmount/pubsubfs"
	"github.com/objmount/objmount/upload"
	"github.com/objmount/objmount/watchdog"
)

func newRegistry(t *testing.T) status.Registry {
	home, err := os.MkdirTemp("", "status") // t.TempDir is too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	return status.Registry{UID: os.Geteuid(), Folders: []string{home + "/first", home + "/second"}}
}

func serve(t *testing.T, g status.Registry, point string, unmount func(context.Context) error) *status.Server {
	t.Helper()
	server, err := g.Serve(status.Mount{Point: point, Unmount: unmount, Report: func() status.Report { return status.Report{Mountpoint: point}.Complete() }})
	if err != nil {
		t.Fatal(err)
	}
	return server
}

func TestSocketsArePrivateAndAvoidAFolderThatIsNot(t *testing.T) {
	g := newRegistry(t)
	if err := errors.Join(os.Mkdir(g.Folders[0], 0o700), os.Chmod(g.Folders[0], 0o777)); err != nil {
		t.Fatal(err)
	}
	server := serve(t, g, "/mnt/a", nil)
	sockets, _ := filepath.Glob(filepath.Dir(g.Folders[0]) + "/*/*")
	if len(sockets) != 1 || filepath.Dir(sockets[0]) != g.Folders[1] {
		t.Fatalf("the sockets are %q", sockets)
	}
	for _, path := range []string{sockets[0], g.Folders[1]} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	if server.Close(nil); g.Find("/mnt/a") != nil {
		t.Error("the socket outlives its mount")
	}
}

func TestNoFolderIsSearchedTwice(t *testing.T) {
	t.Setenv("TMPDIR", "/tmp")
	for uid, want := range map[int]int{0: 3, 1000: 2} {
		if folders := status.RegistryOf(uid).Folders; len(folders) != want {
			t.Errorf("user %d has %q", uid, folders)
		}
	}
}

func TestReportsListLiveMountsInOrderAndClearDeadSockets(t *testing.T) {
	g := newRegistry(t)
	defer serve(t, g, "/mnt/b", nil).Close(nil)
	defer serve(t, g, "/mnt/a", nil).Close(nil)
	dead := &net.UnixAddr{Net: "unix", Name: g.Folders[0] + "/crashed.sock"}
	listener, err := net.ListenUnix("unix", dead)
	if err != nil {
		t.Fatal(err)
	}
	listener.SetUnlinkOnClose(false)
	_ = listener.Close()

	if all := g.Reports(t.Context(), "", nil); len(all) != 2 || all[0].Mountpoint != "/mnt/a" || all[1].Mountpoint != "/mnt/b" {
		t.Errorf("%+v", all)
	}
	if one := g.Reports(t.Context(), "/mnt/b", nil); len(one) != 1 || one[0].Mountpoint != "/mnt/b" {
		t.Errorf("%+v", one)
	}
	if _, err := os.Stat(dead.Name); err == nil {
		t.Error("the dead socket is still there")
	}
}

func TestUnmountTellsHowTheMountEnded(t *testing.T) {
	for name, test := range map[string]struct {
		unmount, final error
		want           status.Outcome
	}{
		"well":             {},
		"it is in use":     {unmount: syscall.EBUSY, want: status.Outcome{Busy: true, Error: syscall.EBUSY.Error()}},
		"an upload failed": {unmount: backend.ErrDenied, want: status.Outcome{Error: "access denied"}},
		"a late outage":    {final: backend.ErrUnavailable, want: status.Outcome{Retryable: true, Error: "the store did not answer"}},
	} {
		t.Run(name, func(t *testing.T) {
			g, asked := newRegistry(t), make(chan struct{})
			server := serve(t, g, "/mnt", func(context.Context) error {
				close(asked)
				return test.unmount
			})
			go func() {
				server.Mounted()
				<-asked
				server.Close(test.final)
			}()
			got, err := g.Find("/mnt").Unmount(t.Context())
			if err != nil || got.Busy != test.want.Busy || got.Retryable != test.want.Retryable || got.Error != test.want.Error {
				t.Errorf("%+v, %v", got, err)
			}
		})
	}
}

func TestHealthShowsTheWorstThatIsKnown(t *testing.T) {
	stalls := []watchdog.Stall{{}}
	for want, r := range map[meter.Health]status.Report{
		meter.OK:          {},
		meter.Degraded:    {Topics: []pubsubfs.TopicStats{{Error: "down"}}},
		status.Stalled:    {Stats: meter.Stats{Health: meter.Degraded}, Stalls: stalls},
		meter.Unreachable: {Stats: meter.Stats{Health: meter.Unreachable}, Stalls: stalls},
	} {
		if got := r.Complete().Health; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAReportIsLaidOutForPeople(t *testing.T) {
	now := time.Now()
	r := status.Report{Source: "s3://b", Mountpoint: "/mnt", PID: 7, Version: "1", Started: now.Add(-time.Hour), Log: "the journal"}
	r.Stalls = []watchdog.Stall{{URL: "s3://b/stuck", Action: "read", Since: now.Add(-time.Minute)}}
	r.Transfers = []meter.Transfer{{URL: "s3://b/up", Direction: meter.Upload, Done: 1 << 20, Size: 4 << 20, Rate: 2 << 10}}
	r.Errors = []meter.Failure{{Time: now.Add(-time.Second), Class: "forbidden", Reason: "no", Count: 2}}
	r.Uploads.Kept = []upload.Kept{{Key: "k", Path: "/state/k", Size: 3, Reason: "changed"}}
	for i := range 10 {
		r.Uploads.Pending = append(r.Uploads.Pending, upload.Progress{Key: fmt.Sprint("p", i), Action: "storing", Size: 100, Sent: 50})
	}
	r = r.Complete()
	text := strings.Join(status.Lines([]status.Report{r}, now), "\n")
	for _, want := range []string{
		"s3://b on /mnt\n  health     stalled: ", "7, up 1h0m0s", "for 1m0s: read s3://b/stuck", "upload 1.0 MiB of 4.0 MiB (25%) at 2.0 KiB/s: s3://b/up",
		"storing 50 B of 100 B (50%): p7\n             and 2 more", "k (3 B) is at /state/k: changed", "1s ago, forbidden, 2 times: no",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
	if got, want := r.Line(), "stalled; 10 uploads pending, 500 B to send at 2.0 KiB/s; 1 stalled request; 1 kept file"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNamesStayText(t *testing.T) {
	const name = "é \x1b[2J\n\u009b\u202e"
	if got, want := status.Plain(name+"\xff"), `é \x1b[2J\n\u009b\u202e\xff`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	var encoded strings.Builder
	var back string
	if err := status.WriteJSON(&encoded, name); err != nil || strings.ContainsAny(encoded.String(), "\x1b\u009b\u202e") {
		t.Errorf("%q, %v", &encoded, err)
	}
	if err := json.Unmarshal([]byte(encoded.String()), &back); err != nil || back != name {
		t.Errorf("%q, %v", back, err)
	}
}

func TestJSONHasNoNullLists(t *testing.T) {
	var encoded strings.Builder
	if err := status.WriteJSON(&encoded, status.Report{}.Complete()); err != nil || strings.Contains(encoded.String(), "null") {
		t.Errorf("%s, %v", &encoded, err)
	}
}

func TestTheLiveViewFitsItsTerminal(t *testing.T) {
	var out strings.Builder
	screen := status.Screen{Out: &out}
	lines := strings.Fields("a b c d e f")
	if err := errors.Join(screen.Draw(lines, 4), screen.Draw(lines[:1], 4)); err != nil {
		t.Fatal(err)
	}
	if first, _, found := strings.Cut(out.String(), "\x1b[3F"); !found || strings.Count(first, "\n") != 3 || !strings.Contains(first, "and 4 more lines") {
		t.Errorf("%q", &out)
	}
}

func TestMetricsAreOnLoopbackUnlessAHostIsGiven(t *testing.T) {
	for text, want := range map[string]string{
		"9100": "127.0.0.1:9100", ":9100": "127.0.0.1:9100", "0.0.0.0:9100": "0.0.0.0:9100", "[::1]:9100": "[::1]:9100",
		"": "", "localhost": "", "70000": "", "http://host:9100": "",
	} {
		if got, err := status.ParseAddress(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
}
