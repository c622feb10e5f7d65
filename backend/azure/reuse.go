package azure

import (
	"context"
	"encoding/base64"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"golang.org/x/sync/singleflight"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// leastReused is the smallest mean size of blocks that are worth keeping. Smaller
// ones are copied into one, or many appends would use up the blob's blocks.
const leastReused = 4 << 20

// committedBlocks remembers the last block list, which each part of an edit asks for.
type committedBlocks struct {
	fetching singleflight.Group
	last     atomic.Pointer[blockMap]
}

type blockMap struct {
	of     string   // the key and the version
	ids    []string // none unless they are all objmount's
	bounds []int64  // where each block starts, and the last one ends
}

// reusable returns the committed blocks that make up a range of the blob being
// replaced, or nil. A new list can name those, and nothing is copied.
func (b *bucket) reusable(ctx context.Context, u backend.Upload, src backend.Object, off, n int64) []string {
	if src.Key != u.Key || n < leastReused || src.Meta[backend.TokenKey] == "" {
		return nil
	}
	of := src.Key + "\x00" + string(src.Version)
	m := b.committed.last.Load()
	if m == nil || m.of != of {
		fetched, err, _ := b.committed.fetching.Do(of, func() (any, error) { return b.mapBlocks(ctx, src, of) })
		if err != nil { // the copy that follows meets the same fault, and reports it
			return nil
		}
		m = fetched.(*blockMap)
		b.committed.last.Store(m)
	}
	first, starts := slices.BinarySearch(m.bounds, off)
	last, ends := slices.BinarySearch(m.bounds, off+n)
	if !starts || !ends || n/int64(last-first) < leastReused {
		return nil
	}
	return m.ids[first:last]
}

func (b *bucket) mapBlocks(ctx context.Context, src backend.Object, of string) (*blockMap, error) {
	list, err := b.blockList(ctx, src.Key, blockblob.BlockListTypeCommitted)
	if err != nil || version(list.ETag) != src.Version || len(list.CommittedBlocks) > blockblob.MaxBlocks/2 {
		return &blockMap{of: of}, err
	}
	m := &blockMap{of: of, bounds: []int64{0}}
	mark := base64.StdEncoding.EncodeToString([]byte(idMark))
	for i, block := range list.CommittedBlocks {
		// Other tools number their blocks, so a rival could stage new bytes under such an ID.
		if !strings.HasPrefix(transport.Value(block.Name), mark) {
			return &blockMap{of: of}, nil
		}
		m.ids, m.bounds = append(m.ids, *block.Name), append(m.bounds, m.bounds[i]+transport.Value(block.Size))
	}
	return m, nil
}
