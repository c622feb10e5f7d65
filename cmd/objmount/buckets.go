package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/view"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/cmd/objmount/status"
	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/fs/vfs"
	"github.com/objmount/objmount/prefetch"
	"github.com/objmount/objmount/upload"
)

// Folders of the state folder.
const (
	blocksFolder  = "blocks"
	bucketsFolder = "buckets" // a state folder for each bucket of a bare source
)

var attrPolicies = map[string]cache.AttrPolicy{"auto": cache.AttrsAuto, "always": cache.AttrsAlways, "never": cache.AttrsNever}

// fileTree is one bucket's files, or every bucket's.
type fileTree interface {
	Root() node.Node
	Check(context.Context) error
	Drain(context.Context) error
	Stats() vfs.Stats
	Close() error
}

// openBuckets makes the source's files m.root.
func (m *mount) openBuckets(ctx context.Context) (err error) {
	if m.store, err = m.openStore(m.source.Cloud()); err != nil {
		return err
	}
	if err := m.startEngine(); err != nil {
		return err
	}
	if m.source.Bucket != "" {
		m.bucket = m.guardedBucket(m.source.Bucket, m.state)
	}
	if err := m.applyView(ctx); err != nil {
		return err
	}
	if m.bucket == nil {
		all := vfs.NewBuckets(m.store, m.openOneOfAll, m.fileOptions(nil, nil))
		m.adopt(ctx, all)
		return m.resume(all)
	}
	if m.files, err = vfs.New(m.fileOptions(m.bucket, m.state)); err != nil {
		return err
	}
	m.adopt(ctx, m.files)
	if _, pinned := m.bucket.(*view.Pinned); !pinned {
		m.watchBucket(m.source.Bucket, m.files)
	}
	return nil
}

func (m *mount) adopt(ctx context.Context, tree fileTree) {
	m.root = tree.Root()
	m.onReport(func(r *status.Report) {
		stats := tree.Stats()
		r.Uploads, r.Cache = stats.Upload, stats.Cache
	})
	m.onDrain(tree.Drain)
	m.onClose(tree.Close)
	if m.storeIsAway {
		return
	}
	// awaitStore has judged the source, so a failure here is only a call's.
	attempt, cancel := context.WithTimeout(ctx, m.network.retry.AttemptTimeout)
	defer cancel()
	if err := tree.Check(attempt); err != nil && ctx.Err() == nil {
		m.log.Warn("cannot read the top folder's attributes", zap.Error(err))
	}
}

func (m *mount) startEngine() (err error) {
	o := m.reading.Options
	o.Log, o.DiskCacheDir = m.log, cmp.Or(o.DiskCacheDir, filepath.Join(m.state.Dir(), blocksFolder))
	if m.engine, err = prefetch.New(o); err != nil {
		return err
	}
	m.onClose(m.engine.Close)
	return nil
}

func (m *mount) fileOptions(bucket backend.Backend, state *upload.State) vfs.Options {
	o := m.mounting
	if o.readOnly && state != nil {
		if n := state.Unfinished(); n > 0 {
			m.log.Warn("an earlier mount left changes that are not in the bucket; mount without --read-only to finish them",
				zap.Int("changes", n), zap.String("state", state.Dir()))
		}
		state = nil
	}
	return vfs.Options{
		Backend: bucket, Prefix: m.source.Folder(), Engine: m.engine, State: state, WriteBack: o.writeBack, TTL: o.cacheTTL,
		UID: o.uid, GID: o.gid, FileMode: o.fileMode, DirMode: o.dirMode, Attributes: attrPolicies[o.attributes],
		NewestDirMtime: o.newestDirMtime, Log: m.log,
	}
}

// openOneOfAll opens a bucket of a bare source, when it is first entered.
func (m *mount) openOneOfAll(name string) (*vfs.FS, error) {
	// The name becomes a path, and is the store's word.
	src, err := source.Parse(m.source.String() + name)
	if err != nil || src.Bucket != name {
		return nil, &backend.Error{Kind: backend.ErrNoBucket, URL: m.source.String() + name}
	}
	state, err := upload.OpenState(filepath.Join(m.state.Dir(), bucketsFolder, name), src.String())
	if err != nil {
		return nil, err
	}
	files, err := vfs.New(m.fileOptions(m.guardedBucket(name, state), state))
	if err != nil {
		return nil, errors.Join(err, state.Close())
	}
	m.onClose(state.Close)
	m.watchBucket(name, files)
	return files, nil
}

// resume finishes what earlier mounts left, in buckets that nobody may enter again.
func (m *mount) resume(all *vfs.Buckets) error {
	entered, err := os.ReadDir(filepath.Join(m.state.Dir(), bucketsFolder))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, bucket := range entered {
		if err := all.Resume(bucket.Name()); err != nil {
			m.log.Error("cannot resume a bucket's uploads", zap.String("bucket", bucket.Name()), zap.Error(err))
		}
	}
	return nil
}
