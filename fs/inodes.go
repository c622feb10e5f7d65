package fs

import (
	"context"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/objmount/objmount/fs/node"
)

// keptInodes is how many nodes the kernel may hold before it is asked to drop
// the oldest. Left alone it drops them only when the whole machine lacks memory.
const keptInodes = 150_000

// inode is a node that the kernel knows.
type inode struct {
	node    node.Node
	lookups uint64 // guarded by the table's mu
	ino     atomic.Uint64
	mode    atomic.Uint32 // as last shown
	opened  atomic.Bool   // so the kernel may hold its pages
	failure atomic.Pointer[string]
}

// inodeTable maps the kernel's node IDs, which are never reused, to nodes.
type inodeTable struct {
	mu      sync.RWMutex // also guards every node's Link
	byID    map[uint64]*inode
	last    uint64
	peak    int
	crowded chan struct{}
}

func newInodeTable(root node.Node) *inodeTable {
	t := &inodeTable{byID: map[uint64]*inode{}, crowded: make(chan struct{}, 1)}
	t.add(root) // as FUSE_ROOT_ID
	return t
}

func (t *inodeTable) get(id uint64) *inode {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *inodeTable) idOf(n node.Node) uint64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return n.Link().ID
}

// add counts one more lookup of n.
func (t *inodeTable) add(n node.Node) (uint64, *inode) {
	link := n.Link()
	t.mu.Lock()
	defer t.mu.Unlock()
	if link.ID != 0 {
		known := t.byID[link.ID]
		known.lookups++
		return link.ID, known
	}
	t.last++
	added := &inode{node: n, lookups: 1}
	link.ID, t.byID[t.last] = t.last, added
	t.peak = max(t.peak, len(t.byID))
	if len(t.byID) > keptInodes && t.last%(keptInodes/4) == 0 {
		select {
		case t.crowded <- struct{}{}:
		default:
		}
	}
	return link.ID, added
}

func (t *inodeTable) forget(id, lookups uint64) node.Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.byID[id]
	if known.lookups -= lookups; known.lookups == 0 {
		known.node.Link().ID = 0
		delete(t.byID, id)
		if len(t.byID) < t.peak/8 { // a map never gives memory back
			t.byID, t.peak = maps.Collect(maps.All(t.byID)), len(t.byID)
		}
	}
	return known.node
}

// oldest returns the files that were only ever listed, but for the newest keep.
func (t *inodeTable) oldest(keep int) []uint64 {
	var ids []uint64
	t.mu.RLock()
	for id, known := range t.byID {
		if id+uint64(keep) <= t.last && known.mode.Load()&syscall.S_IFMT == syscall.S_IFREG && !known.opened.Load() {
			ids = append(ids, id)
		}
	}
	t.mu.RUnlock()
	slices.Sort(ids)
	return ids
}

// prune keeps a walk over millions of files from pinning them all in memory.
// Kernels before 6.18 refuse, and keep them until memory is short.
func (a *adapter) prune(ctx context.Context) {
	const settle = 10 * time.Second
	var quiet <-chan time.Time
	for {
		keep := keptInodes
		select {
		case <-ctx.Done():
			return
		case <-a.inodes.crowded:
			quiet = time.After(settle)
		case <-quiet:
			keep /= 8
			time.AfterFunc(2*time.Second, debug.FreeOSMemory) // an idle process rarely collects
		}
		if !a.drop(a.inodes.oldest(keep)) {
			return
		}
	}
}

// drop holds listings back meanwhile. The kernel distrusts the attributes in any
// answer that overlaps an eviction, and would ask for each entry's again.
func (a *adapter) drop(ids []uint64) (supported bool) {
	a.pruning.Lock()
	defer a.pruning.Unlock()
	for some := range slices.Chunk(ids, 4096) {
		if a.server.PruneNotify(some) == fuse.ENOSYS {
			return false
		}
	}
	return true
}

func (a *adapter) awaitPruning() {
	a.pruning.RLock()
	defer a.pruning.RUnlock()
}

func (a *adapter) Forget(id, lookups uint64) {
	if id != fuse.FUSE_ROOT_ID {
		a.inodes.forget(id, lookups).Forget(lookups)
	}
}
