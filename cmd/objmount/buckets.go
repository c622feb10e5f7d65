package main

import (
	"context"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cache"
	"github.com/objmount/objmount/fs/vfs"
	"github.com/objmount/objmount/prefetch"
	"github.com/objmount/objmount/upload"
)

// bucketStates is the folder, in the state folder of a mount of every bucket,
// that has a state folder for each.
const bucketStates = "buckets"

var attributeModes = map[string]cache.AttrPolicy{"auto": cache.AttrsAuto, "always": cache.AttrsAlways, "never": cache.AttrsNever}

// openBuckets sets m.root to the files of one bucket, or to a folder of all.
func (m *mount) openBuckets(ctx context.Context) (err error) {
	if m.store, err = m.openStore(m.source.Cloud()); err != nil {
		return err
	}
	reading := m.reading.Options
	reading.Log = m.log
	if reading.DiskCacheDir == "" {
		reading.DiskCacheDir = filepath.Join(m.state.Dir(), "cache")
	}
	if m.engine, err = prefetch.New(reading); err != nil {
		return err
	}
	m.onClose(m.engine.Close)

	if m.source.Bucket != "" {
		m.bucket = m.backendOf(m.source.Bucket, m.state)
	}
	if err := m.applyView(ctx); err != nil {
		return err
	}
	if m.bucket == nil {
		m.buckets = vfs.NewBuckets(m.store, m.openBucket, m.filesOptions(nil, nil))
		m.root = m.buckets.Root()
		m.onDrain(m.buckets.Drain)
		m.onClose(m.buckets.Close)
		return nil
	}
	if m.files, err = vfs.New(m.filesOptions(m.bucket, m.state)); err != nil {
		return err
	}
	m.root = m.files.Root()
	m.onDrain(m.files.Drain)
	m.onClose(m.files.Close)
	return nil
}

// backendOf returns a bucket, guarded if it is written to on a store that may ignore conditions.
func (m *mount) backendOf(name string, state *upload.State) backend.Backend {
	if m.mounting.readOnly || m.source.Cloud() != backend.S3 || !m.s3Options().Compatible() {
		return m.store.Bucket(name)
	}
	probeKey := m.source.Folder() + backend.ReservedFolder + "/" + state.ID() + "/probe"
	b, guard := m.store.guarded(name, probeKey, m.log)
	m.onClose(func() error {
		guard.Close()
		return nil
	})
	return b
}

func (m *mount) filesOptions(b backend.Backend, state *upload.State) vfs.Options {
	o := m.mounting
	if o.readOnly {
		state = nil
	}
	return vfs.Options{
		Backend: b, Prefix: m.source.Folder(), Engine: m.engine, State: state, WriteBack: o.writeBack, TTL: o.cacheTTL,
		UID: o.uid, GID: o.gid, FileMode: o.fileMode, DirMode: o.dirMode,
		Attributes: attributeModes[o.attributes], NewestDirMtime: o.newestDirMtime, Log: m.log,
	}
}

// openBucket opens one folder of a mount of every bucket.
func (m *mount) openBucket(name string) (*vfs.FS, error) {
	src := m.source
	src.Bucket = name
	state, err := upload.OpenState(filepath.Join(m.state.Dir(), bucketStates, name), src.String())
	if err != nil {
		return nil, err
	}
	files, err := vfs.New(m.filesOptions(m.backendOf(name, state), state))
	if err != nil {
		_ = state.Close()
		return nil, err
	}
	m.onClose(state.Close)
	if m.bucketOpened != nil {
		m.bucketOpened(name, files)
	}
	return files, nil
}

// resumeBuckets opens the buckets that an earlier mount may have left uploads for.
func (m *mount) resumeBuckets(context.Context) error {
	if m.buckets == nil || m.mounting.readOnly {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Join(m.state.Dir(), bucketStates)) // absent at first
	for _, entry := range entries {
		if err := m.buckets.Resume(entry.Name()); err != nil {
			m.log.Error("cannot resume a bucket's uploads", zap.String("bucket", entry.Name()), zap.Error(err))
		}
	}
	return nil
}

// stats is what status shows of the files.
func (m *mount) stats() vfs.Stats {
	switch {
	case m.files != nil:
		return m.files.Stats()
	case m.buckets != nil:
		return m.buckets.Stats()
	}
	return vfs.Stats{}
}
