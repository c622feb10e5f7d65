package pubsubfs

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
)

// A batch's messages are acknowledged once they are synced to its spool. Until
// the commit, its snapshot can undo that, and where it cannot, the spool stays.
//
// A subscription has one name for its snapshot, which is thereby a lock among the
// mounts that share it. They need one: seeking to a snapshot also acknowledges
// what it lacks, such as the messages that another mount has just given back.
//
// Everything here needs the topic's turn.

const (
	ownerLabel   = "objmount-owner"
	snapshotLife = 7 * day // from the publishing of its oldest message
)

func (t *topic) snapshotName() Name {
	return Name{t.sub.name.Project, "objmount-batch-" + digest(t.sub.name.ID)}
}

func (t *topic) snapshotPath() string { return t.snapshotName().in("snapshots") }

func (t *topic) snapshotCall(ctx context.Context, verb string, do func(context.Context, *api) error) error {
	return t.fs.client.call(ctx, action{verb, t.snapshotName().String(), roleEditor}, t.fs.client.pace.brief, do)
}

// ownSnapshot returns nil if there is none, or if it is another mount's.
func (t *topic) ownSnapshot(ctx context.Context) (snapshot *pb.Snapshot, err error) {
	err = t.snapshotCall(ctx, "find snapshot", func(ctx context.Context, api *api) (err error) {
		snapshot, err = api.subscriptions.GetSnapshot(ctx, &pb.GetSnapshotRequest{Snapshot: t.snapshotPath()})
		return err
	})
	if code := codeOf(err); code == codes.NotFound || code == codes.Unimplemented || err == nil && snapshot.Labels[ownerLabel] != t.fs.id {
		return nil, nil
	}
	return snapshot, err
}

func (t *topic) takeSnapshot(ctx context.Context) error {
	err := t.snapshotCall(ctx, "create snapshot", func(ctx context.Context, api *api) error {
		_, err := api.subscriptions.CreateSnapshot(ctx, &pb.CreateSnapshotRequest{
			Name: t.snapshotPath(), Subscription: t.sub.path(), Labels: map[string]string{ownerLabel: t.fs.id},
		})
		return err
	})
	if codeOf(err) != codes.AlreadyExists && codeOf(err) != codes.FailedPrecondition {
		return err
	}
	if codeOf(err) == codes.FailedPrecondition {
		// The backlog is about to expire, which is the worst time to refuse to read it.
		t.log.Warn("the batch has no snapshot; unless committed, it will be shown again from the spool", zap.Error(err))
		return nil
	}
	if own, err := t.ownSnapshot(ctx); own != nil || err != nil { // the first answer was lost
		return err
	}
	return t.opening().refused(syscall.EBUSY, "another mount has a batch open on %s; wait for it, or if that mount is gone for good, "+
		"seek the subscription to the snapshot %s and delete the snapshot", t.sub.path(), t.snapshotPath())
}

func (t *topic) deleteSnapshot(ctx context.Context) error {
	err := t.snapshotCall(ctx, "delete snapshot", func(ctx context.Context, api *api) error {
		return api.subscriptions.DeleteSnapshot(ctx, &pb.DeleteSnapshotRequest{Snapshot: t.snapshotPath()})
	})
	if codeOf(err) == codes.NotFound {
		return nil
	}
	return err
}

func (t *topic) opening() action { return action{verb: "open a batch of", resource: t.name.String()} }

// begin opens a batch. If it fails, the messages come again.
func (t *topic) begin(ctx context.Context, name string) error {
	if open := t.openBatch(); open != nil {
		return t.opening().refused(syscall.EBUSY, "the batch %q is open; commit it with rm -r, or give it back by creating %q in it", open.name, retryFile)
	}
	t.window.pause(ctx)
	err := t.fill(ctx, name)
	if err != nil {
		t.wanted.Store(true)
		_ = t.reset(ctx) // logged, and tried again by the upkeep
	}
	return err
}

func (t *topic) fill(ctx context.Context, name string) error {
	if err := t.takeSnapshot(ctx); err != nil {
		return err
	}
	if err := createSpool(t.spoolDir, name, t.name); err != nil {
		return spoolFailure(err)
	}
	start := time.Now()
	count, err := fillSpool(ctx, t.sub, t.spoolDir, t.fs.BatchFiles, t.fs.BatchMessages)
	if err != nil {
		return err
	}
	b, err := loadBatch(t, name)
	if err != nil {
		return err
	}
	t.setBatch(b)
	t.log.Info("opened a batch; messages/ is paused", zap.String("batch", name), zap.Int("messages", count), zap.Duration("took", time.Since(start)))
	return nil
}

// commit makes the open batch's messages gone for good.
func (t *topic) commit(ctx context.Context) error {
	own, err := t.ownSnapshot(ctx)
	if own != nil {
		err = t.deleteSnapshot(ctx)
	}
	if err != nil {
		return err
	}
	if err := removeSpool(t.spoolDir); err != nil {
		return err
	}
	t.setBatch(nil)
	t.window.resume()
	return nil
}

// seekBack undoes an uncommitted batch, if there is one. Where no snapshot can
// bring the messages back, it opens the batch again from the spool.
func (t *topic) seekBack(ctx context.Context) error {
	record, err := readRecord(t.spoolDir)
	spooled := err == nil
	if !spooled && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	// Look even without a spool, which a crash may have come before, or a lost disk taken.
	snapshot, err := t.ownSnapshot(ctx)
	if err != nil && (spooled || codeOf(err) != codes.PermissionDenied) {
		return err
	}
	if snapshot == nil || spooled && t.tooOld(snapshot) {
		return t.reopen(ctx, record)
	}
	err = t.snapshotCall(ctx, "seek back to snapshot", func(ctx context.Context, api *api) error {
		_, err := api.subscriptions.Seek(ctx, &pb.SeekRequest{Subscription: t.sub.path(), Target: &pb.SeekRequest_Snapshot{Snapshot: t.snapshotPath()}})
		return err
	})
	if code := codeOf(err); code == codes.NotFound || code == codes.FailedPrecondition {
		return t.reopen(ctx, record)
	} else if err != nil {
		return err
	}
	t.log.Info("sought back over an uncommitted batch; its messages come again", zap.ByteString("batch", record.Batch))
	if err := removeSpool(t.spoolDir); err != nil {
		return err
	}
	return t.deleteSnapshot(ctx)
}

// tooOld reports whether the subscription would drop the snapshot's oldest messages as soon as it had them back.
func (t *topic) tooOld(snapshot *pb.Snapshot) bool {
	oldest, retention := snapshot.GetExpireTime().AsTime().Add(-snapshotLife), t.sub.keeps()
	return snapshot.ExpireTime != nil && time.Since(oldest) > retention-retention/100
}

func (t *topic) reopen(ctx context.Context, r record) error {
	if len(r.Batch) == 0 {
		return removeSpool(t.spoolDir)
	}
	if err := eachPart(t.spoolDir, trimPart); err != nil {
		return err
	}
	b, err := loadBatch(t, string(r.Batch))
	if err != nil {
		return err
	}
	if len(b.parts) == 0 {
		return t.commit(ctx)
	}
	t.setBatch(b)
	t.log.Warn("no snapshot can bring an uncommitted batch's messages back; the batch stays open, from the spool", zap.String("batch", b.name))
	return nil
}
