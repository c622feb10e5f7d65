package decompress

import (
	"container/list"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

const (
	maxKeptBytes  = 16 << 30
	maxKeptFiles  = 100_000
	maxRemembered = 1_000_000
	// diskReserve is left to the uploads that share the disk. It is checked
	// each time a copy has grown by a quarter of it.
	diskReserve = 256 << 20
)

// contentID stands for one version of one compressed file.
type contentID [16]byte

// decodeFunc writes a file's decoded bytes, and returns their size.
type decodeFunc func(context.Context, io.Writer) (int64, error)

// verdict is what decoding a version found. It never changes.
type verdict struct {
	size int64
	err  error
}

// copies keeps decoded files on local disk, dropping the least recently used.
// It remembers sizes for longer, so that stat stays free.
type copies struct {
	dir     string
	ctx     context.Context // ends at close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	verdicts map[contentID]verdict
	running  map[contentID]*decoding
	kept     map[contentID]*list.Element // of keptCopy
	recent   list.List
	bytes    int64
	budget   int64
}

type keptCopy struct {
	id   contentID
	size int64
}

// decoding is shared by all who wait for it, and ends when the last gives up.
type decoding struct {
	waiters int
	cancel  context.CancelFunc
	done    chan struct{}
	verdict
}

func newCopies(dir string) (*copies, error) {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	c := &copies{
		dir: dir, budget: min(maxKeptBytes, freeSpace(dir)/4),
		verdicts: map[contentID]verdict{}, running: map[contentID]*decoding{}, kept: map[contentID]*list.Element{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

func freeSpace(dir string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil {
		return 0
	}
	return int64(disk.Bavail * uint64(disk.Bsize))
}

func (c *copies) close() error {
	c.cancel()
	c.workers.Wait()
	return os.RemoveAll(c.dir)
}

func (c *copies) path(id contentID) string { return filepath.Join(c.dir, hex.EncodeToString(id[:])) }

// size returns the decoded size, decoding only if it never has.
func (c *copies) size(ctx context.Context, id contentID, decode decodeFunc) (int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, ok := c.verdicts[id]
	if !ok {
		v = c.await(ctx, id, decode)
	}
	return v.size, v.err
}

// open returns the decoded copy, which stays readable even if it is dropped.
func (c *copies) open(ctx context.Context, id contentID, decode decodeFunc) (*os.File, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.kept[id] == nil {
		if v := c.await(ctx, id, decode); v.err != nil {
			return nil, v.err
		}
	}
	c.recent.MoveToFront(c.kept[id])
	return os.Open(c.path(id))
}

// await starts or joins a decoding. It releases c.mu while it waits.
func (c *copies) await(ctx context.Context, id contentID, decode decodeFunc) verdict {
	d := c.running[id]
	if d == nil {
		d = c.start(id, decode)
	}
	d.waiters++
	c.mu.Unlock()
	var v verdict
	select {
	case <-d.done:
		v = d.verdict
	case <-ctx.Done():
		v.err = ctx.Err()
	}
	c.mu.Lock()
	if d.waiters--; d.waiters == 0 && c.running[id] == d {
		delete(c.running, id)
		d.cancel()
	}
	return v
}

func (c *copies) start(id contentID, decode decodeFunc) *decoding {
	ctx, cancel := context.WithCancel(c.ctx)
	d := &decoding{cancel: cancel, done: make(chan struct{})}
	c.running[id] = d
	c.workers.Go(func() {
		defer close(d.done)
		defer cancel()
		d.size, d.err = c.write(ctx, id, decode)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.running[id] == d {
			delete(c.running, id)
		}
		if d.err == nil || errors.Is(d.err, ErrCorrupt) || errors.Is(d.err, ErrTooLarge) {
			c.remember(id, d.verdict)
		}
	})
	return d
}

func (c *copies) remember(id contentID, v verdict) {
	for other := range c.verdicts {
		if len(c.verdicts) < maxRemembered {
			break
		}
		delete(c.verdicts, other)
	}
	c.verdicts[id] = v
}

// write decodes into a new copy.
func (c *copies) write(ctx context.Context, id contentID, decode decodeFunc) (int64, error) {
	file, err := os.CreateTemp(c.dir, "decoding-")
	if err != nil {
		return 0, err
	}
	size, err := decode(ctx, &copyWriter{ctx: ctx, copies: c, file: file})
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		err = os.Rename(file.Name(), c.path(id))
	}
	if err != nil {
		_ = os.Remove(file.Name()) // or else at close
		return 0, err
	}
	if c.kept[id] == nil {
		c.shrink(c.budget - size)
		c.kept[id] = c.recent.PushFront(keptCopy{id, size})
		c.bytes += size
	}
	return size, nil
}

// shrink drops copies until they fit in limit. The caller holds c.mu.
func (c *copies) shrink(limit int64) {
	for c.recent.Len() > 0 && (c.bytes > limit || c.recent.Len() >= maxKeptFiles) {
		oldest := c.recent.Remove(c.recent.Back()).(keptCopy)
		delete(c.kept, oldest.id)
		c.bytes -= oldest.size
		_ = os.Remove(c.path(oldest.id)) // or else at close
	}
}

// copyWriter stops when its decoding is given up, or the disk is nearly full.
type copyWriter struct {
	ctx       context.Context
	copies    *copies
	file      *os.File
	unchecked int
}

func (w *copyWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	if w.unchecked += len(p); w.unchecked >= diskReserve/4 {
		w.unchecked = 0
		if err := w.copies.keepReserve(); err != nil {
			return 0, err
		}
	}
	return w.file.Write(p)
}

func (c *copies) keepReserve() error {
	if free := freeSpace(c.dir); free < diskReserve {
		c.mu.Lock()
		c.shrink(c.bytes - (2*diskReserve - free))
		c.mu.Unlock()
		if freeSpace(c.dir) < diskReserve {
			return fmt.Errorf("%w for its decoded copy in %s; point --state-dir at a larger disk", syscall.ENOSPC, c.dir)
		}
	}
	return nil
}
