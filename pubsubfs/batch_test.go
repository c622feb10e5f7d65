package pubsubfs

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/fs/node"
)

// sized makes batches that end by being full, however slow the machine.
func (f *fixture) sized(files, messages int) *fixture {
	f.options.BatchFiles, f.options.BatchMessages, f.pace.quiet = files, messages, time.Minute
	return f
}

func (f *fixture) mkdir(name string) error {
	_, _, err := f.at(batchesDir).Mkdir(f.Context(), name, node.Creator{})
	return err
}

func (f *fixture) retry(name string) error {
	_, _, _, err := f.at(batchesDir+name).Create(f.Context(), "retry", os.O_WRONLY, node.Creator{})
	return err
}

// batch returns the payloads in a batch, sorted, and how many each part has.
func (f *fixture) batch(name string) (texts []string, sizes []int) {
	f.Helper()
	for _, part := range f.list(batchesDir + name) {
		data := f.dataOf(f.read(batchesDir + name + "/" + part))
		texts, sizes = append(texts, data...), append(sizes, len(data))
	}
	slices.Sort(texts)
	return texts, sizes
}

func (f *fixture) holds(name string, want []string) {
	f.Helper()
	texts, _ := f.batch(name)
	f.equal(texts, want)
}

func (f *fixture) removeParts(name string) {
	f.Helper()
	for _, part := range f.list(batchesDir + name) {
		f.must(f.at(batchesDir+name).Unlink(f.Context(), part))
	}
}

func (f *fixture) commit(name string) {
	f.Helper()
	f.removeParts(name)
	f.must(f.at(batchesDir).Rmdir(f.Context(), name))
}

func (f *fixture) spooled() bool {
	_, err := os.Stat(f.fs.topic(orders).spoolDir)
	return err == nil
}

func (f *fixture) expireSnapshot() {
	f.server.Advance(snapshotLife + time.Hour)
	f.equal(len(f.server.Snapshots()), 0)
}

func TestABatchHasUpToNFilesOfMMessagesAndTakesNoMore(t *testing.T) {
	f := newFixture(t).sized(3, 1100).start()
	f.publish(numbered(4000)...)
	f.must(f.mkdir("night"))
	f.equal(f.list(batchesDir+"night"), []string{"part-00001.jsonl", "part-00002.jsonl", "part-00003.jsonl"})
	texts, sizes := f.batch("night")
	f.equal(sizes, []int{1100, 1100, 1100})
	f.equal(texts, numbered(3300))
	left, leased := f.server.Backlog()
	f.equal([]int{left, leased, len(f.server.Snapshots())}, []int{700, 0, 1})

	f.fails(f.mkdir("second"), syscall.EBUSY)
	f.fails(f.at(batchesDir).Rmdir(t.Context(), "night"), syscall.ENOTEMPTY)
	f.commit("night")
	f.equal([]any{f.list(batchesDir), f.server.Snapshots(), f.spooled()}, "[[] [] false]")
	f.crash()
	f.equal(f.start().unacknowledged(), 700)
}

func TestABatchStopsEarlyWhenTheTopicIsDrainedOrOnlyTrickles(t *testing.T) {
	f := newFixture(t).start()
	f.must(f.mkdir("empty"))
	f.equal(len(f.list(batchesDir+"empty")), 0)
	f.commit("empty")

	f.publish(numbered(25)...)
	opened, sent := make(chan error), 25
	go func() { opened <- f.mkdir("some") }()
	for waiting := true; waiting; sent++ {
		select {
		case err := <-opened:
			f.must(err)
			waiting = false
		case <-time.After(10 * time.Millisecond):
		}
		f.publish("trickle")
	}
	texts, _ := f.batch("some")
	f.equal(len(texts)+f.unacknowledged(), sent)
}

func TestABatchTakesOverWhatMessagesHoldsAndPausesIt(t *testing.T) {
	f := newFixture(t).sized(1, 5).start()
	f.publish(numbered(5)...)
	f.shown(5)
	f.must(f.mkdir("b"))
	f.holds("b", numbered(5))
	f.publish("later")
	f.equal(len(f.list(inbox)), 0)
	f.commit("b")
	f.equal(f.payloads(1), []string{"later"})
}

func TestEveryMessageOfAnUncommittedBatchComesAgain(t *testing.T) {
	for name, abandon := range map[string]func(*fixture){
		"after a crash":                 func(f *fixture) { f.crash(); f.start() },
		"after a crash during rm -r":    func(f *fixture) { f.removeParts("b"); f.crash(); f.start() },
		"after losing the state folder": func(f *fixture) { f.crash(); f.options.StateDir = f.TempDir(); f.start() },
		"after a retry":                 func(f *fixture) { f.must(f.retry("b")) },
		"at unmounting": func(f *fixture) {
			f.must(f.fs.Close())
			f.equal(f.unacknowledged(), 30)
			f.start()
		},
		"on a topic that nobody looks at": func(f *fixture) {
			f.crash()
			f.options.Names = []Name{{Project: "shop"}}
			f.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).sized(3, 10).start()
			f.publish(numbered(30)...)
			f.must(f.mkdir("b"))
			f.equal(f.unacknowledged(), 0)
			abandon(f)
			f.equal([]any{f.unacknowledged(), f.server.Snapshots(), f.spooled(), f.list(batchesDir)}, "[30 [] false []]")
			f.must(f.mkdir("again"))
			f.holds("again", numbered(30))
		})
	}
}

func TestAFailedOrInterruptedPullGivesEverythingBack(t *testing.T) {
	for _, want := range []error{backend.ErrDenied, context.Canceled} {
		t.Run(want.Error(), func(t *testing.T) {
			f := newFixture(t).sized(2, firstPull)
			f.pace.quiet = time.Minute
			f.start().publish(numbered(10)...)
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			var pulls atomic.Int64
			f.server.SetHook(func(call context.Context, method string) error {
				if method != "Pull" || pulls.Add(1) == 1 {
					return nil
				}
				for f.unacknowledged() > 0 && call.Err() == nil {
					time.Sleep(time.Millisecond)
				}
				if want == context.Canceled { //nolint:errorlint // the table's own value
					interrupt()
					<-call.Done()
				}
				return status.Error(codes.PermissionDenied, "refused by the test")
			})
			_, _, err := f.at(batchesDir).Mkdir(ctx, "b", node.Creator{})
			f.fails(err, want)
			f.eventually("all is given back", func() bool { return f.unacknowledged() == 10 && len(f.server.Snapshots()) == 0 })
			f.equal(f.payloads(10), numbered(10))
		})
	}
}

func TestNothingIsAcknowledgedBeforeItIsInTheSpool(t *testing.T) {
	f := newFixture(t).sized(1, 10).start()
	f.publish(numbered(10)...)
	atAck := make(chan []byte, 1)
	f.server.SetHook(func(_ context.Context, method string) error {
		if method == "Acknowledge" {
			text, _ := os.ReadFile(filepath.Join(f.fs.topic(orders).spoolDir, partName(1)))
			atAck <- text
		}
		return nil
	})
	f.must(f.mkdir("b"))
	f.equal(f.dataOf(string(<-atAck)), numbered(10))
}

func TestASpoolThatCannotBeWrittenAcknowledgesNothing(t *testing.T) {
	f := newFixture(t).sized(1, 10).start()
	f.publish(numbered(10)...)
	var acks atomic.Int64
	f.server.SetHook(func(_ context.Context, method string) error {
		switch method {
		case "Pull":
			return os.Symlink("nowhere", filepath.Join(f.fs.topic(orders).spoolDir, partName(1)))
		case "Acknowledge":
			acks.Add(1)
		}
		return nil
	})
	if err := f.mkdir("b"); err == nil || !strings.Contains(err.Error(), "--state-dir") {
		t.Fatalf("got %v", err)
	}
	f.equal(acks.Load(), 0)
	f.equal(f.payloads(10), numbered(10))
}

func TestAMessageDeliveredTwiceIsInABatchOnce(t *testing.T) {
	f := newFixture(t).sized(1, 20).start()
	all := numbered(20)
	f.publish(all[:10]...)
	var pulls atomic.Int64
	f.server.SetHook(func(ctx context.Context, method string) error {
		if method == "Acknowledge" && pulls.Load() < 3 {
			for pulls.Load() < 3 && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
		} else if method == "Pull" {
			switch pulls.Add(1) {
			case 2:
				f.server.Advance(time.Minute)
			case 3:
				f.publish(all[10:]...)
			}
		}
		return nil
	})
	f.must(f.mkdir("b"))
	f.holds("b", all)
}

func TestTheSpoolIsKeptUntilTheSeekHasWorked(t *testing.T) {
	f := newFixture(t).sized(1, 10).start()
	f.publish(numbered(10)...)
	f.must(f.mkdir("b"))
	f.refuse(codes.Unavailable, "Seek")
	f.fails(f.retry("b"), backend.ErrUnavailable)
	for _, folder := range []string{inbox, batchesDir} {
		_, err := f.tryList(folder)
		f.fails(err, backend.ErrUnavailable)
	}
	f.fails(f.fs.Close(), backend.ErrUnavailable)
	f.open()
	f.fails(f.fs.Check(t.Context()), backend.ErrUnavailable)
	f.equal(f.spooled(), true)

	f.server.SetHook(nil)
	f.eventually("the mount seeks back by itself", func() bool { return f.unacknowledged() == 10 && !f.spooled() })
}

func TestABatchWhoseSnapshotExpiredIsShownAgainFromTheSpool(t *testing.T) {
	f := newFixture(t).sized(2, 5).start()
	f.publish(numbered(10)...)
	name := "night \xff"
	f.must(f.mkdir(name))
	f.removeParts(name)
	f.expireSnapshot()
	f.must(f.retry(name))
	f.holds(name, numbered(10))

	f.crash()
	torn, err := os.OpenFile(filepath.Join(f.fs.topic(orders).spoolDir, partName(2)), os.O_WRONLY|os.O_APPEND, 0)
	f.must(err)
	_, err = torn.WriteString("\x00\x00\"}\n{\"id\":\"1")
	f.must(err)
	f.must(torn.Close())
	f.start().holds(name, numbered(10))
	f.fails(f.mkdir("other"), syscall.EBUSY)
	f.commit(name)
	f.equal(f.spooled(), false)
}

func TestABacklogTooOldForASnapshotStillMakesASafeBatch(t *testing.T) {
	f := newFixture(t).sized(1, 10).start()
	f.publish(numbered(10)...)
	f.server.Advance(snapshotLife - 30*time.Minute)
	f.must(f.mkdir("b"))
	f.equal(len(f.server.Snapshots()), 0)
	f.crash()
	f.start().holds("b", numbered(10))
}

func TestMessagesThatTheSubscriptionWouldDropStayInTheSpool(t *testing.T) {
	f := newFixture(t).sized(1, 10)
	f.share(&pb.Subscription{MessageRetentionDuration: durationpb.New(time.Hour)}).start()
	f.server.Advance(-2 * time.Hour) // so that by the mount's clock, all that follows is two hours old
	f.publish(numbered(10)...)
	f.must(f.mkdir("b"))
	f.must(f.retry("b"))
	f.holds("b", numbered(10))
	f.commit("b")
	f.equal(len(f.server.Snapshots()), 0)
}

func TestACommitThatTheServiceMissesLeavesTheBatchOpen(t *testing.T) {
	f := newFixture(t).sized(1, 10).start()
	f.publish(numbered(10)...)
	f.must(f.mkdir("b"))
	f.removeParts("b")
	f.refuse(codes.Unavailable, "DeleteSnapshot")
	f.fails(f.at(batchesDir).Rmdir(t.Context(), "b"), backend.ErrUnavailable)
	f.equal(f.spooled(), true)
	f.server.SetHook(nil)
	f.commit("b")
}

func TestMountsThatShareASubscriptionOpenOneBatchAtATime(t *testing.T) {
	f := newFixture(t).sized(1, 10).share(&pb.Subscription{}).start()
	other := f.another().start()
	f.publish(numbered(20)...)
	f.must(f.mkdir("mine"))
	f.fails(other.mkdir("theirs"), syscall.EBUSY)
	other.crash()
	other.start()
	f.equal([]int{len(f.server.Snapshots()), f.unacknowledged()}, []int{1, 10})

	// A mount whose snapshot has gone must not take another's for it.
	_, err := f.server.Subscriber().DeleteSnapshot(t.Context(), &pb.DeleteSnapshotRequest{Snapshot: f.server.Snapshots()[0]})
	f.must(err)
	f.must(other.mkdir("theirs"))
	f.must(f.retry("mine"))
	f.holds("mine", numbered(10))
	f.commit("mine")
	f.equal(len(f.server.Snapshots()), 1)
}

func TestAPartCanBeMovedIntoTheBucket(t *testing.T) {
	f := newFixture(t).sized(1, 10).start()
	f.publish(numbered(10)...)
	f.must(f.mkdir("b"))
	b := &bucket{stored: map[string]string{}}
	f.must(f.at(batchesDir+"b").Rename(t.Context(), partName(1), foreign{b}, "kept", false))
	f.equal(f.dataOf(b.stored["kept"]), numbered(10))
	f.equal(len(f.list(batchesDir+"b")), 0)
	f.equal(f.spooled(), true)
}

func TestASpoolOfAnUnmountedTopicOrALaterVersionIsKept(t *testing.T) {
	f := newFixture(t).sized(1, 1).start()
	f.publish("a")
	f.must(f.mkdir("b"))
	f.crash()
	dir := f.fs.topic(orders).spoolDir
	f.options.Names = []Name{{Project: "elsewhere"}}
	f.start()
	f.equal(f.logged(dir), true)

	f.must(os.WriteFile(filepath.Join(dir, recordFile), []byte(`{"version":2}`), 0o600))
	f.options.Names = []Name{orders}
	f.open()
	if err := f.mkdir("c"); err == nil || !strings.Contains(err.Error(), "newer objmount") {
		t.Fatalf("got %v", err)
	}
	_, err := os.Stat(filepath.Join(dir, partName(1)))
	f.must(err)
}
