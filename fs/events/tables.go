package events

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/objmount/objmount/fs/node"
	"github.com/objmount/objmount/upload"
)

const (
	journalExtension = ".journal"
	parallelBatches  = 8
	parallelUploads  = 8
	firstRetry       = time.Second
	lastRetry        = time.Minute
)

// Tables collects events in batches, and stores each batch when it ends.
type Tables struct {
	Options
	root     *folder
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	planning *semaphore.Weighted
	uploads  *semaphore.Weighted

	// mu guards the maps, and each batch's files and attempt. Take a batch's mu first.
	mu      sync.Mutex
	open    map[destination]*batch
	pending map[*batch]struct{} // open or not, until stored
}

// destination is a table, or the rejects of the file of that name.
type destination struct {
	table   string
	rejects bool
}

type batch struct {
	header
	wake   chan struct{} // ends the batch, or its wait to try again
	listed atomic.Bool   // the journal's name is on the disk
	bytes  atomic.Int64  // of its journal, for status

	files   map[string]struct{} // that its events were written to
	attempt *attempt            // the current or next one

	mu      sync.Mutex // guards the rest
	journal journal
	events  int
	ended   bool
}

// attempt is one try at storing a batch.
type attempt struct {
	done chan struct{}
	err  error
}

// Open starts storing the batches that an earlier mount left in o.Dir. The
// caller drains the Tables, then closes them.
func Open(o Options) (*Tables, error) {
	t := &Tables{
		Options: o, open: map[destination]*batch{}, pending: map[*batch]struct{}{},
		planning: semaphore.NewWeighted(parallelBatches), uploads: semaphore.NewWeighted(parallelUploads),
	}
	t.root = newFolder(t)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return nil, err
	}
	paths, err := Journals(o.Dir)
	for _, path := range paths {
		if err = t.recover(path); err != nil {
			err = fmt.Errorf("recover the events in %s: %w", path, err)
			break
		}
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Journals lists the batches in dir that are not stored yet.
func Journals(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var paths []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), journalExtension) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

func (t *Tables) recover(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	info, err := file.Stat()
	if err != nil {
		return err
	}
	h, err := readHeader(file, info.Size())
	switch {
	case errors.Is(err, errNeverBegun):
		return os.Remove(path)
	case errors.Is(err, errDamaged):
		return t.setAside(path)
	case err != nil:
		return err
	}
	t.Log.Info("storing the events that an earlier mount journaled", zap.String("url", t.Bucket.URL(h.Stem)))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.begin(&batch{header: h, journal: journal{path, info.Size()}}, destination{}, 0)
	return nil
}

// Root returns the folder of tables.
func (t *Tables) Root() node.Node { return t.root }

// batchFor returns the open batch that takes events which were written to file.
func (t *Tables) batchFor(to destination, file string) *batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b := t.open[to]; b != nil {
		b.files[file] = struct{}{}
		return b
	}
	h := header{ID: rand.Text(), Start: time.Now().UTC().Truncate(time.Millisecond), File: file, Layout: t.Layout}
	table := to.table
	if to.rejects {
		table, h.Layout = rejectsFolder+table, Layout{Format: NDJSON, PerFile: DefaultPerFile}
	}
	h.Stem = t.Prefix + t.Folder.at(h.Start) + table + "_" + strconv.FormatInt(h.Start.UnixMilli(), 10) + "_"
	if to.rejects {
		t.Log.Warn("some lines are no events, and go to a rejects file with the reason", zap.String("url", t.Bucket.URL(h.Stem)))
	}
	b := &batch{header: h, journal: journal{path: filepath.Join(t.Dir, h.ID+journalExtension)}}
	t.open[to] = b
	t.begin(b, to, t.Interval)
	return b
}

// begin starts the goroutine that sees b through. The caller holds t.mu.
func (t *Tables) begin(b *batch, to destination, interval time.Duration) {
	b.wake, b.files = make(chan struct{}, 1), map[string]struct{}{b.File: {}}
	b.attempt = &attempt{done: make(chan struct{})}
	b.bytes.Store(b.journal.size)
	t.pending[b] = struct{}{}
	t.workers.Go(func() {
		t.sleep(b, interval)
		b.mu.Lock()
		t.end(b, to)
		b.mu.Unlock()
		for wait := firstRetry; !t.try(b) && t.ctx.Err() == nil; wait = min(2*wait, lastRetry) {
			t.sleep(b, wait)
		}
	})
}

func (t *Tables) sleep(b *batch, d time.Duration) {
	select {
	case <-time.After(d):
	case <-b.wake:
	case <-t.ctx.Done():
	}
}

func (b *batch) hurry() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// end makes later events start a new batch. The caller holds b.mu.
func (t *Tables) end(b *batch, to destination) {
	b.ended = true
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[to] == b {
		delete(t.open, to)
	}
}

// try stores b, tells those who wait for it, and reports whether it succeeded.
func (t *Tables) try(b *batch) bool {
	share := int64(1)
	if b.Key != "" { // finding duplicates takes memory for each event
		share = min(1+int64(b.events)*parallelBatches/maxKeyed, parallelBatches)
	}
	err := t.planning.Acquire(t.ctx, share)
	if err == nil {
		err = t.store(t.ctx, b)
		t.planning.Release(share)
	}
	if err != nil {
		err = fmt.Errorf("store a batch of events: %w; it stays in %s, to be tried again", err, b.journal.path)
		if t.ctx.Err() == nil {
			t.Log.Error("a batch of events is not stored yet", zap.Error(err))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	b.attempt.err = err
	close(b.attempt.done)
	b.attempt = &attempt{done: make(chan struct{})}
	if err == nil {
		delete(t.pending, b)
	}
	return err == nil
}

// add journals whole lines, and returns the batch that has them.
func (t *Tables) add(to destination, file string, lines []byte) (*batch, error) {
	b := t.batchFor(to, file)
	for b.mu.Lock(); b.ended; b.mu.Lock() {
		b.mu.Unlock()
		b = t.batchFor(to, file)
	}
	defer b.mu.Unlock()
	var head []byte
	if b.journal.size == 0 {
		head = b.opening()
	}
	if err := b.journal.write(appendHead(head, kindEvents, lines), lines); err != nil {
		return nil, fmt.Errorf("journal events: %w", err)
	}
	b.bytes.Store(b.journal.size)
	if b.events += bytes.Count(lines, []byte("\n")); b.Key != "" && b.events >= maxKeyed {
		t.end(b, to)
		b.hurry()
	}
	return b, nil
}

// secure makes b's journal survive a power cut, unless it is stored and gone.
func (t *Tables) secure(b *batch) error {
	err := syncPath(b.journal.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && !b.listed.Load() {
		err = syncPath(t.Dir)
		b.listed.Store(err == nil)
	}
	return err
}

// Drain ends every batch, and waits until each is stored or has failed once more.
func (t *Tables) Drain(ctx context.Context) error { return t.drain(ctx, "") }

// drain is Drain for the events written to one file, or to any if it is empty.
func (t *Tables) drain(ctx context.Context, file string) (err error) {
	var attempts []*attempt
	t.mu.Lock()
	for b := range t.pending {
		if _, ok := b.files[file]; ok || file == "" {
			attempts = append(attempts, b.attempt)
			b.hurry()
		}
	}
	t.mu.Unlock()
	for _, a := range attempts {
		select {
		case <-a.done:
			if err == nil {
				err = a.err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// Pending shows each batch that is not stored yet under the start of its keys.
func (t *Tables) Pending() []upload.Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	var batches []upload.Progress
	for b := range t.pending {
		batches = append(batches, upload.Progress{Key: b.Stem, Action: "batching", Size: b.bytes.Load()})
	}
	slices.SortFunc(batches, func(a, b upload.Progress) int { return strings.Compare(a.Key, b.Key) })
	return batches
}

// Close stops storing. What is not stored stays in the journals, for the next Open.
func (t *Tables) Close() error {
	t.cancel()
	t.workers.Wait()
	return nil
}

// dropStored removes from batches those that are stored.
func (t *Tables) dropStored(batches map[*batch]struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for b := range batches {
		if _, ok := t.pending[b]; !ok {
			delete(batches, b)
		}
	}
}
