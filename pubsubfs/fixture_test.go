package pubsubfs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/pubsubfs/emulator"
)

var orders = Name{"shop", "orders"}

// quickPace has waits that only shorten a test. One whose result depends on a wait sets it long.
var quickPace = pace{
	brief: 20 * time.Millisecond, patient: 50 * time.Millisecond, quiet: 100 * time.Millisecond,
	heartbeat: 20 * time.Millisecond, probe: time.Minute, stale: time.Minute,
	renewBefore: 8 * time.Second, upkeep: 50 * time.Millisecond,
}

// fixture is a server with the topic orders, and a tree that can be started on it again and again.
type fixture struct {
	*testing.T
	server  *emulator.Server
	options Options
	pace    pace
	logs    *observer.ObservedLogs
	fs      *FS
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	server, err := emulator.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	core, logs := observer.New(zap.InfoLevel)
	f := &fixture{T: t, server: server, pace: quickPace, logs: logs}
	f.options = Options{Names: []Name{orders}, Identity: "here", StateDir: t.TempDir(), Log: zap.New(core)}
	f.must(server.CreateTopic(orders.in("topics")))
	return f
}

// another is a second mount on the same server.
func (f *fixture) another() *fixture {
	other := *f
	other.options.Identity, other.options.StateDir = "there", f.TempDir()
	return &other
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) fails(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got %v, want %v", err, want)
	}
}

func (f *fixture) equal(got, want any) {
	f.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.Fatalf("got %.500v, want %.500v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("waited a minute until %s", what)
		}
	}
}

func (f *fixture) client() *Client {
	client := NewClient(Service{Emulator: f.server.Addr()})
	client.pace = f.pace
	f.Cleanup(client.Close)
	return client
}

func (f *fixture) open() {
	f.Helper()
	fs, err := New(f.client(), f.options)
	f.must(err)
	f.fs = fs
	f.Cleanup(func() { _ = fs.Close() })
}

func (f *fixture) start() *fixture {
	f.Helper()
	f.open()
	f.must(f.fs.Check(f.Context()))
	return f
}

// crash ends the tree in such a way that the service hears nothing more from it.
func (f *fixture) crash() {
	f.fs.client.Close()
	_ = f.fs.Close()
}

// refuse fails the named calls with code, or all calls if none is named.
func (f *fixture) refuse(code codes.Code, methods ...string) {
	f.server.SetHook(func(_ context.Context, method string) error {
		if len(methods) == 0 || slices.Contains(methods, method) {
			return status.Error(code, "refused by the test")
		}
		return nil
	})
}

func numbered(n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprintf("m%06d", i)
	}
	return texts
}

func (f *fixture) publish(texts ...string) {
	f.Helper()
	messages := make([]*pb.PubsubMessage, len(texts))
	for i, text := range texts {
		messages[i] = &pb.PubsubMessage{Data: []byte(text)}
	}
	f.must(f.server.Publish(orders.in("topics"), messages...))
}

func (f *fixture) unacknowledged() int {
	n, _ := f.server.Backlog()
	return n
}

func (f *fixture) logged(text string) bool {
	return slices.ContainsFunc(f.logs.All(), func(e observer.LoggedEntry) bool {
		return strings.Contains(e.Message+fmt.Sprint(e.ContextMap()), text)
	})
}

func (f *fixture) tryAt(path string) (n node.Node, err error) {
	n = f.fs.Root()
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if n, _, err = n.Lookup(f.Context(), name); err != nil {
			return nil, err
		}
	}
	return n, nil
}

func (f *fixture) at(path string) node.Node {
	f.Helper()
	n, err := f.tryAt(path)
	f.must(err)
	return n
}

func (f *fixture) tryList(path string) (names []string, err error) {
	folder, err := f.tryAt(path)
	if err != nil {
		return nil, err
	}
	reader, err := folder.OpenDir(f.Context())
	if err != nil {
		return nil, err
	}
	for entry, err := reader.Next(f.Context()); !errors.Is(err, io.EOF); entry, err = reader.Next(f.Context()) {
		names = append(names, entry.Name)
	}
	return names, nil
}

func (f *fixture) list(path string) []string {
	f.Helper()
	names, err := f.tryList(path)
	f.must(err)
	return names
}

const inbox, batchesDir = "orders/messages/", "orders/batches/"

// shown waits until messages/ has n files.
func (f *fixture) shown(n int) (names []string) {
	f.Helper()
	f.eventually(fmt.Sprint(n, " messages are shown"), func() bool {
		names, _ = f.tryList(inbox)
		return len(names) == n
	})
	return names
}

func (f *fixture) openFile(path string, flags int) node.Handle {
	f.Helper()
	handle, err := f.at(path).Open(f.Context(), flags)
	f.must(err)
	f.Cleanup(handle.Release)
	return handle
}

func (f *fixture) read(path string) string {
	f.Helper()
	handle, text := f.openFile(path, os.O_RDONLY), []byte{}
	for buffer := make([]byte, 64<<10); ; {
		data, err := handle.Read(f.Context(), buffer, int64(len(text)))
		f.must(err)
		chunk := slices.Concat(data.Slices...)
		if text = append(text, chunk...); len(chunk) < len(buffer) {
			return string(text)
		}
	}
}

// payloads waits for n messages, and returns them in the order of their names.
func (f *fixture) payloads(n int) (texts []string) {
	f.Helper()
	for _, name := range f.shown(n) {
		texts = append(texts, f.read(inbox+name))
	}
	return texts
}

// decoded is a JSON line as its readers see it.
type decoded struct {
	ID          string            `json:"id"`
	PublishTime time.Time         `json:"publish_time"`
	Attributes  map[string]string `json:"attributes"`
	OrderingKey string            `json:"ordering_key"`
	Data        *string           `json:"data"`
	DataBase64  []byte            `json:"data_base64"`
}

func (f *fixture) dataOf(lines string) (texts []string) {
	f.Helper()
	for line := range strings.Lines(lines) {
		var m decoded
		f.must(json.Unmarshal([]byte(line), &m))
		texts = append(texts, *m.Data)
	}
	return texts
}

// bucket is a folder of another tree, which records what is synced to it.
type bucket struct {
	entry
	stored   map[string]string
	onSync   func() error
	writeErr error
}

type object struct {
	sink
	node.BaseHandle
	bucket  *bucket
	name    string
	content []byte
}

// foreign hides that a node is built from this package's parts.
type foreign struct{ node.Node }

func (b *bucket) Create(_ context.Context, name string, _ int, _ node.Creator) (node.Node, node.Attr, node.Handle, error) {
	o := &object{bucket: b, name: name}
	return o, node.Attr{}, o, nil
}

func (b *bucket) Lookup(_ context.Context, name string) (node.Node, node.Attr, error) {
	if _, ok := b.stored[name]; !ok {
		return nil, node.Attr{}, syscall.ENOENT
	}
	return &object{bucket: b, name: name}, node.Attr{Mode: syscall.S_IFREG}, nil
}

func (o *object) Open(context.Context, int) (node.Handle, error) { return o, nil }

func (o *object) Write(_ context.Context, p []byte, _ int64) error {
	o.content = append(o.content, p...)
	return o.bucket.writeErr
}

func (o *object) Sync(context.Context) error {
	if o.bucket.onSync != nil {
		if err := o.bucket.onSync(); err != nil {
			return err
		}
	}
	o.bucket.stored[o.name] = string(o.content)
	return nil
}
