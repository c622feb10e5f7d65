package status

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/objmount/objmount/cmd/objmount/mountpoint"
)

// answerTime is how long a process may take to report before it counts as Silent.
const answerTime = 5 * time.Second

// Client talks to one mount's process.
type Client struct{ socket string }

// Find returns the newest process for a resolved mount point, or nil.
func (g Registry) Find(point string) *Client {
	if sockets := g.sockets(socketStem(point)); len(sockets) > 0 {
		return &Client{sockets[0]}
	}
	return nil
}

// Report asks what the mount is doing.
func (c *Client) Report(ctx context.Context) (r Report, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	err = c.call(ctx, http.MethodGet, "/status", &r)
	return r, err
}

// Unmount returns when the mount's process has finished, or has refused.
func (c *Client) Unmount(ctx context.Context) (o Outcome, err error) {
	err = c.call(ctx, http.MethodPost, "/unmount", &o)
	return o, err
}

// Drain returns when the mount's uploads have ended, and leaves it mounted.
func (c *Client) Drain(ctx context.Context) (o Outcome, err error) {
	err = c.call(ctx, http.MethodPost, "/drain", &o)
	return o, err
}

func (c *Client) call(ctx context.Context, method, path string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://objmount"+path, nil)
	if err != nil {
		return err
	}
	transport := http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", c.socket)
		},
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the mount's process answered %s", response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

// Owner is the user who made a FUSE mount.
func Owner(m *mountinfo.Info) (uid int, known bool) {
	for option := range strings.SplitSeq(m.VFSOptions, ",") {
		if text, found := strings.CutPrefix(option, "user_id="); found {
			uid, err := strconv.Atoi(text)
			return uid, err == nil
		}
	}
	return 0, false
}

// Reports describes the user's mount at a resolved point, or all if point is
// empty. The mount table adds those whose processes do not answer.
func (g Registry) Reports(ctx context.Context, point string, table []*mountinfo.Info) []Report {
	stem := ""
	if point != "" {
		stem = socketStem(point)
	}
	sockets := g.sockets(stem)
	reports := make([]Report, len(sockets))
	var asking sync.WaitGroup
	for i, socket := range sockets {
		asking.Go(func() {
			if r, err := (&Client{socket}).Report(ctx); err == nil {
				reports[i] = r
			}
		})
	}
	asking.Wait()
	reports = slices.DeleteFunc(reports, func(r Report) bool { return r.Mountpoint == "" })

	answered := map[string]bool{} // by device, which bind mounts share
	for _, m := range table {
		if slices.ContainsFunc(reports, func(r Report) bool { return r.Mountpoint == strings.ToValidUTF8(m.Mountpoint, "\uFFFD") }) {
			answered[device(m)] = true
		}
	}
	for _, m := range table {
		uid, _ := Owner(m)
		if m.FSType != mountpoint.Type || uid != g.UID || answered[device(m)] || point != "" && m.Mountpoint != point {
			continue
		}
		r := Report{Mountpoint: m.Mountpoint, Source: m.Source}
		r.Health = Silent
		if g.Find(m.Mountpoint) == nil && mountpoint.Dead(m.Mountpoint) {
			r.Health = Dead
		}
		reports = append(reports, r.Complete())
	}
	slices.SortStableFunc(reports, func(a, b Report) int { return strings.Compare(a.Mountpoint, b.Mountpoint) })
	return reports
}

func device(m *mountinfo.Info) string { return fmt.Sprintf("%d:%d", m.Major, m.Minor) }
