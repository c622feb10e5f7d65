package upload

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend/crc32c"
)

// spool is a sparse local file that holds written bytes at their own offsets.
// It checksums them as they arrive, so that the store checks what was written
// and not what the disk gave back.
type spool struct {
	name  string
	file  *os.File
	chunk int64 // bytes that one entry of sums may cover

	// Guarded by Store.mu.
	frozen int64 // bytes below belong to a revision, and never change
	open   bool  // holds bytes that no revision has
	sealed []run // what frozen held, for recovery to check

	mu   sync.Mutex
	sums map[int64]chunkSum
}

// run is a range of a spool with its CRC32C.
type run struct {
	From, To int64
	CRC      uint32
}

// chunkSum spans all that was written within one chunk. The CRC is known as
// long as each write began where the last one ended.
type chunkSum struct {
	run
	known bool
}

func (s *Store) openSpool(name string, flags int) (*spool, error) {
	path := s.state.path(spoolFolder, name)
	// os.OpenFile would spend five more system calls finding that it cannot poll the file.
	fd, err := unix.Open(path, flags|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &spool{name: name, file: os.NewFile(uintptr(fd), path), chunk: s.chunk(), sums: map[int64]chunkSum{}}, nil
}

func (s *Store) newSpool() (*spool, error) { return s.openSpool(newName(), unix.O_CREAT|unix.O_EXCL) }

func (s *Store) chunk() int64 { return min(1<<20, s.partSize) }

// chunks yields the pieces of [from, to) that each lie within one chunk.
func (p *spool) chunks(from, to int64) func(func(from, to int64) bool) {
	return func(yield func(from, to int64) bool) {
		for from < to {
			end := min(to, (from/p.chunk+1)*p.chunk)
			if !yield(from, end) {
				return
			}
			from = end
		}
	}
}

func (p *spool) write(data []byte, off int64) error {
	if _, err := p.file.WriteAt(data, off); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for from, to := range p.chunks(off, off+int64(len(data))) {
		piece := data[from-off : to-off]
		sum, seen := p.sums[from/p.chunk]
		switch {
		case !seen || from <= sum.From && to >= sum.To:
			sum = chunkSum{run{from, to, crc32.Checksum(piece, crc32c.Table)}, true}
		case sum.known && from == sum.To:
			sum.To, sum.CRC = to, crc32.Update(sum.CRC, crc32c.Table, piece)
		default:
			sum = chunkSum{run: run{From: min(from, sum.From), To: max(to, sum.To)}}
		}
		p.sums[from/p.chunk] = sum
	}
	return nil
}

// checksum returns the CRC32C of [from, to), reading only where it is not known.
func (p *spool) checksum(from, to int64) (crc uint32, err error) {
	for from, to := range p.chunks(from, to) {
		p.mu.Lock()
		sum := p.sums[from/p.chunk]
		p.mu.Unlock()
		if !sum.known || sum.From != from || sum.To != to {
			if sum.CRC, err = p.readChecksum(from, to); err != nil {
				return 0, err
			}
		}
		crc = crc32c.Join(crc, sum.CRC, to-from)
	}
	return crc, nil
}

var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// copyN copies exactly n bytes.
func copyN(to io.Writer, from io.Reader, n int64) error {
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	copied, err := io.CopyBuffer(to, io.LimitReader(from, n), buffer[:])
	if err == nil && copied < n {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (p *spool) readChecksum(from, to int64) (uint32, error) {
	hash := crc32.New(crc32c.Table)
	if err := copyN(hash, io.NewSectionReader(p.file, from, to-from), to-from); err != nil {
		return 0, fmt.Errorf("read %s: %w", p.file.Name(), err)
	}
	return hash.Sum32(), nil
}

// digest returns the checksums of all that was written. No write may overlap it.
func (p *spool) digest() (runs []run, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, index := range slices.Sorted(maps.Keys(p.sums)) {
		sum := p.sums[index]
		if !sum.known {
			if sum.CRC, err = p.readChecksum(sum.From, sum.To); err != nil {
				return nil, err
			}
			p.sums[index] = chunkSum{sum.run, true}
		}
		if last := len(runs) - 1; last >= 0 && runs[last].To == sum.From {
			runs[last].To, runs[last].CRC = sum.To, crc32c.Join(runs[last].CRC, sum.CRC, sum.To-sum.From)
		} else {
			runs = append(runs, sum.run)
		}
	}
	return runs, nil
}

// verify checks a spool that an earlier process wrote.
func (p *spool) verify(runs []run) error {
	for _, r := range runs {
		if crc, err := p.readChecksum(r.From, r.To); err != nil {
			return err
		} else if crc != r.CRC {
			return fmt.Errorf("%s does not hold what was written to it, as after a loss of power", p.file.Name())
		}
	}
	return nil
}

// punch gives [from, to) back to the disk.
func (p *spool) punch(from, to int64) error {
	p.mu.Lock()
	for from, to := range p.chunks(from, to) {
		if sum := p.sums[from/p.chunk]; from <= sum.From && to >= sum.To || sum.To == 0 {
			delete(p.sums, from/p.chunk)
		} else {
			p.sums[from/p.chunk] = chunkSum{run: sum.run}
		}
	}
	p.mu.Unlock()
	raw, err := p.file.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		err = unix.Fallocate(int(fd), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from)
	})
	return errors.Join(closed, err)
}

// remove deletes the file. The next mount sweeps up one that stays.
func (p *spool) remove() {
	_ = os.Remove(p.file.Name())
	_ = p.file.Close()
}

// removeSpool deletes p in the background, since a large file takes a while.
func (s *Store) removeSpool(p *spool) {
	s.journal.Delete(spoolRecords + p.name)
	s.removals++
	s.chore(func() {
		p.remove()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.removals--
	})
}

// spoolWriter appends to a spool from an offset.
type spoolWriter struct {
	to  *spool
	off int64
}

func (w *spoolWriter) Write(data []byte) (int, error) {
	if err := w.to.write(data, w.off); err != nil {
		return 0, err
	}
	w.off += int64(len(data))
	return len(data), nil
}
