package upload

import (
	"context"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

// maxReserve is the most free space that still counts as nearly full.
const maxReserve = 1 << 30

func (s *State) space() (total, free uint64) {
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) != nil {
		return 0, 0
	}
	return disk.Blocks * uint64(disk.Bsize), disk.Bavail * uint64(disk.Bsize)
}

// Space returns the size of the state folder's disk and what is free of it, in bytes.
func (s *Store) Space() (total, free uint64) { return s.space() }

func (s *Store) nearlyFull() bool {
	total, free := s.space()
	return free < min(total/10, maxReserve)
}

// watchRoom looks at the disk now and then as a large file is written. The caller holds f.io.
func (f *File) watchRoom(ctx context.Context, n int64) error {
	if f.unpolled += n; f.unpolled < f.s.partSize/4 {
		return nil
	}
	f.unpolled = 0
	if !f.s.nearlyFull() {
		return nil
	}
	return f.makeRoom(ctx)
}

// makeRoom frees disk space by dropping the file's stored parts, and by waiting
// for uploads, until there is enough or nothing more to gain. The caller holds f.io.
func (f *File) makeRoom(ctx context.Context) error {
	s := f.s
	s.mu.Lock()
	defer s.unlock()
	if t := f.transfer; t != nil {
		t.err = nil // the outage may be over
	}
	for {
		if t := f.transfer; t != nil {
			for _, p := range t.queue {
				p.due = time.Time{}
			}
			t.pump()
		}
		if err := f.dropStoredParts(); err != nil {
			s.log.Warn("cannot free space in the spool", zap.Error(err))
			return nil
		}
		if !s.nearlyFull() {
			return nil
		}
		if t := f.transfer; t != nil && t.active > 0 {
			if err := s.until(ctx, func() bool { return t.active == 0 || len(t.droppable()) > 0 }); err != nil {
				return err
			}
			continue
		}
		if s.backlog == 0 {
			return nil
		}
		var holders []*change
		for _, c := range s.changes.Scan {
			if c.spooled > 0 {
				holders = append(holders, c)
			}
		}
		err := s.wait(ctx, holders...)
		s.mu.Lock()
		if err != nil { // another's failure is not this writer's
			return ctx.Err()
		}
		if err := s.until(ctx, func() bool { return s.removals == 0 }); err != nil {
			return err
		}
		f.stream(0, f.content.size, true)
	}
}

// droppable returns the stored parts that are also in the spool, but for the
// first, where programs patch their headers.
func (t *transfer) droppable() (parts []*part) {
	if t.spoiled {
		return nil
	}
	for _, p := range t.parts {
		if p.number > 1 && p.stored && !p.dropped {
			parts = append(parts, p)
		}
	}
	return parts
}

// dropStoredParts releases the lock while it frees the space.
func (f *File) dropStoredParts() error {
	s, t := f.s, f.transfer
	if t == nil {
		return nil
	}
	var freed []extent
	for _, p := range t.droppable() {
		if !t.dropped {
			s.log.Warn("the state folder's disk is nearly full, so uploaded parts are dropped from it: "+
				"they cannot be read or rewritten until the file is closed, and it fails if the store loses the upload",
				zap.String("url", s.bucket.URL(f.key)), zap.String("folder", s.state.dir))
		}
		t.dropped, p.dropped = true, true
		for _, e := range f.content.slice(p.off, p.end()) {
			if _, local := e.src.(*spool); local {
				f.content.set(extent{off: e.off, n: e.n, src: t})
				freed = append(freed, e)
			}
		}
	}
	if len(freed) > 0 && f.spool != nil {
		f.recordSpool(f.spool) // it is partial now
	}
	s.unlock()
	defer s.mu.Lock()
	for _, e := range freed {
		if err := e.src.(*spool).punch(e.off, e.end()); err != nil {
			return err
		}
	}
	return nil
}
