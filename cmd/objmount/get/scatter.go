package get

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/backend/crc32c"
)

// parallelBlocks is for all large objects together.
const parallelBlocks = 32

// scatter writes each block of a large object to its place as it arrives. Unlike
// a mount's reader, a file takes them in any order, so none waits in memory.
func (j *Job) scatter(ctx context.Context, it *item, file *draft) error {
	// This keeps the file in one piece. Where it fails, a write tells if that matters.
	_ = unix.Fallocate(int(file.Fd()), 0, 0, it.size)
	sums := make([]checksum, (it.size+j.BlockSize-1)/j.BlockSize)
	block := func(i int) (off, n int64) {
		off = int64(i) * j.BlockSize
		return off, min(j.BlockSize, it.size-off)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for i := range sums {
		if j.blocks.Acquire(groupCtx, 1) != nil {
			break
		}
		sums[i] = checksumOf(it)
		group.Go(func() error {
			defer j.blocks.Release(1)
			off, n := block(i)
			body, err := it.bucket.Read(groupCtx, it.key, it.version, off, n)
			if err != nil {
				return err
			}
			defer body.Close()
			return drain(io.NewOffsetWriter(file, off), &tally{body, sums[i], &j.bytes})
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil || it.checksum.CRC32C == nil {
		return err
	}
	var whole uint32
	for i, sum := range sums {
		_, n := block(i)
		whole = crc32c.Join(whole, binary.BigEndian.Uint32(sum.digest.Sum(nil)), n)
	}
	if !bytes.Equal(binary.BigEndian.AppendUint32(nil, whole), it.checksum.CRC32C) {
		return errChecksum
	}
	return nil
}
