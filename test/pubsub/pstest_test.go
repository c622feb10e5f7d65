package pubsub

import (
	"testing"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"cloud.google.com/go/pubsub/v2/pstest"

	"github.com/objmount/objmount/test/harness"
)

// pstest is Google's own reading of the protocol. It has no snapshots.
func TestAllButBatchesWorksOnTheSDKsFake(t *testing.T) {
	t.Parallel()
	server := pstest.NewServerWithAddress("127.0.0.1:0")
	t.Cleanup(func() { _ = server.Close() })
	_, err := server.GServer.CreateTopic(t.Context(), &pb.Topic{Name: orders})
	must(t, err)
	m := harness.Target{Source: "pubsub://shop/orders", Env: []string{"PUBSUB_EMULATOR_HOST=" + server.Addr}}.Mount(t)
	contains(t, m.Sh("cd orders; exec < tail; echo a > publish; head -1"), `"data":"a"`)
	shown(t, m, "orders/messages", 1)
	fails(t, m, "mkdir orders/batches/b", "not supported")
	shown(t, m, "orders/messages", 1)
	equal(t, m.Sh("cat orders/messages/*; rm orders/messages/*; ls orders/messages"), "a")
}
