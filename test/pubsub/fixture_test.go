// Package pubsub consumes topics and watches buckets through real mounts.
package pubsub

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/pubsubfs/emulator"
	"github.com/objmount/objmount/test/harness"
)

const (
	topics = "projects/shop/topics/"
	orders = topics + "orders"
)

// service is Pub/Sub, with the topic orders in the project shop.
type service struct {
	*emulator.Server
	t testing.TB
}

func newService(t testing.TB) *service {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	server, err := emulator.Start()
	must(t, err)
	t.Cleanup(server.Close)
	must(t, server.CreateTopic(orders))
	return &service{server, t}
}

func (s *service) env() []string { return []string{"PUBSUB_EMULATOR_HOST=" + s.Addr()} }

// mount shows the topic alone, as orders/.
func (s *service) mount(flags ...string) *harness.Mount {
	s.t.Helper()
	return harness.Target{Source: "pubsub://shop/orders", Env: s.env()}.Mount(s.t, flags...)
}

// bucket is a store whose mounts reach this service.
func (s *service) bucket(cloud backend.Cloud) *harness.Store {
	store := harness.NewStore(s.t, cloud)
	store.Env = append(store.Env, s.env()...)
	return store
}

func (s *service) publish(texts ...string) {
	s.t.Helper()
	messages := make([]*pb.PubsubMessage, len(texts))
	for i, text := range texts {
		messages[i] = &pb.PubsubMessage{Data: []byte(text)}
	}
	must(s.t, s.Publish(orders, messages...))
}

// refuse fails the named calls with code, or all calls if none is named.
func (s *service) refuse(code codes.Code, methods ...string) {
	s.SetHook(func(_ context.Context, method string) error {
		if len(methods) == 0 || slices.Contains(methods, method) {
			return status.Error(code, "refused by the test")
		}
		return nil
	})
}

func (s *service) unacknowledged() int {
	n, _ := s.Backlog()
	return n
}

// numbered returns n lines, in order.
func numbered(n int) []string {
	lines := make([]string, n)
	for i := range lines {
		lines[i] = fmt.Sprintf("m%07d\n", i)
	}
	return lines
}

// shown waits until a folder has n entries.
func shown(t testing.TB, m *harness.Mount, folder string, n int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s has %d files", folder, n), func() bool {
		names, err := m.TrySh("ls " + folder)
		return err == nil && strings.Count(names, "\n") == n
	})
}

// fails runs a script that must complain of cause.
func fails(t testing.TB, m *harness.Mount, script, cause string) {
	t.Helper()
	if output, err := m.TrySh(script); err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("%s: got %q and %v, want %q", script, output, err, cause)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.1000q, want %.1000q", fmt.Sprint(got), fmt.Sprint(want))
	}
}
