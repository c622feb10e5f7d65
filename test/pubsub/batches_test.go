package pubsub

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/objmount/objmount/test/harness"
)

// distinct counts a batch's files, and the different payloads in them.
func distinct(t testing.TB, m *harness.Mount, batch string) (files, payloads int) {
	t.Helper()
	parts, err := filepath.Glob(m.Path("orders/batches/" + batch + "/part-*.jsonl"))
	must(t, err)
	seen := map[string]bool{}
	for _, part := range parts {
		file, err := os.Open(part)
		must(t, err)
		lines := bufio.NewScanner(file)
		for lines.Scan() {
			var line struct{ Data string }
			must(t, json.Unmarshal(lines.Bytes(), &line))
			seen[line.Data] = true
		}
		must(t, lines.Err())
		must(t, file.Close())
	}
	return len(parts), len(seen)
}

func batchOf(files, messages int) []string {
	return []string{"--pubsub-batch-files", strconv.Itoa(files), "--pubsub-batch-messages", strconv.Itoa(messages)}
}

func TestABatchIsCommittedByItsLastRmdir(t *testing.T) {
	s := newService(t)
	m := s.mount(batchOf(2, 2)...)
	must(t, s.Publish(orders, &pb.PubsubMessage{Data: []byte{0xff}, Attributes: map[string]string{"k": "v"}}))
	s.publish("a", "b", "c")
	shown(t, m, "orders/messages", 4)

	equal(t, m.Sh("cd orders; mkdir batches/b; ls messages batches/b"), "batches/b:\npart-00001.jsonl\npart-00002.jsonl\n\nmessages:\n")
	equal(t, m.Sh(`cat orders/batches/b/* | jq -r '.data // .data_base64 + .attributes.k' | sort`), "/w==v\na\nb\nc\n")
	fails(t, m, "mkdir orders/batches/second", "busy")
	fails(t, m, "rmdir orders/batches/b", "not empty")
	m.Sh("rm orders/batches/b/*")
	equal(t, len(s.Snapshots()), 1)
	m.Sh("rm -r orders/batches/b")
	equal(t, len(s.Snapshots()), 0)

	m.Remount()
	s.publish("later")
	shown(t, m, "orders/messages", 1)
	equal(t, m.Sh("ls orders/batches; cat orders/messages/*"), "later")
}

func TestABatchOfLargeMessagesStaysWithinItsMemory(t *testing.T) {
	const messages, size = 4000, 50_000
	s := newService(t)
	m := s.mount(batchOf(1, messages)...)
	s.publish(slices.Repeat([]string{strings.Repeat("x", size)}, messages)...)
	m.Sh("mkdir orders/batches/b")
	if peak := m.PeakMemory(); peak > messages*size {
		t.Errorf("the mount took %d MiB", peak>>20)
	}
}

func TestEveryMessageOfAnUncommittedBatchComesAgain(t *testing.T) {
	t.Parallel()
	for name, abandon := range map[string]func(*harness.Mount){
		"after a kill": func(m *harness.Mount) {
			m.Sh("rm orders/batches/b/*")
			m.Kill()
			m.Start()
		},
		"after unmounting": (*harness.Mount).Remount,
		"after a retry":    func(m *harness.Mount) { m.Sh("touch orders/batches/b/retry") },
		"after a redirect": func(m *harness.Mount) { m.Sh("echo again > orders/batches/b/retry") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t)
			m := s.mount(batchOf(10, 500)...)
			s.publish(numbered(5000)...)
			m.Sh("mkdir orders/batches/b")
			equal(t, s.unacknowledged(), 0)
			abandon(m)
			equal(t, s.unacknowledged(), 5000)
			m.Sh("mkdir orders/batches/b")
			files, payloads := distinct(t, m, "b")
			equal(t, [2]int{files, payloads}, [2]int{10, 5000})
		})
	}
}

func TestABatchCutShortGivesEverythingBack(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(*harness.Mount){
		"by Ctrl-C": func(m *harness.Mount) { m.Sh("kill -TERM $(< $SCRATCH/pid)") },
		"by a kill": (*harness.Mount).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t)
			m := s.mount(batchOf(2, 100)...)
			s.publish(numbered(100)...)
			// The batch cannot end before it has asked whether the topic is really drained.
			s.SetHook(func(ctx context.Context, method string) error {
				if method == "GetSubscription" {
					<-ctx.Done()
				}
				return nil
			})
			failure := make(chan error)
			go func() {
				_, err := m.TrySh("echo $$ > $SCRATCH/pid; exec mkdir orders/batches/b")
				failure <- err
			}()
			harness.Eventually(t, "the messages are in the spool", func() bool { return s.unacknowledged() == 0 })
			cut(m)
			if <-failure == nil {
				t.Fatal("mkdir succeeded")
			}
			s.SetHook(nil)
			if !m.Mounted() {
				m.Start()
			}
			shown(t, m, "orders/messages", 100)
			equal(t, m.Sh("ls orders/batches; cat orders/messages/*"), strings.Join(numbered(100), ""))
		})
	}
}
