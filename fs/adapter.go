package fs

import (
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"go.uber.org/zap"

	"github.com/objmount/objmount/fs/node"
)

// adapter speaks go-fuse's raw protocol, which costs far less for each entry of
// a listing than its node API does. Operations left to the embedded default
// answer ENOSYS, so the kernel keeps locks itself and emulates SEEK_HOLE.
type adapter struct {
	fuse.RawFileSystem
	server *fuse.Server
	log    *zap.Logger
	device atomic.Uint64

	inodes  *inodeTable
	pruning sync.RWMutex
	files   handles[*openFile]
	folders handles[*openFolder]

	lastFailure atomic.Pointer[string]
	notifying   chan struct{} // bounds the threads that wait in the kernel
}

func newAdapter(root node.Node, log *zap.Logger) *adapter {
	return &adapter{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		log:           log,
		inodes:        newInodeTable(root),
		notifying:     make(chan struct{}, 8),
	}
}

// DropPages implements node.Kernel.
func (a *adapter) DropPages(n node.Node, off, length int64) {
	a.server.InodeNotify(a.inodes.idOf(n), off, length)
}

// InvalidateName implements node.Kernel.
func (a *adapter) InvalidateName(parent node.Node, name string) {
	a.notify(parent, func(id uint64) fuse.Status { return a.server.EntryNotify(id, name) })
}

// InvalidateAttr implements node.Kernel.
func (a *adapter) InvalidateAttr(n node.Node) {
	a.notify(n, func(id uint64) fuse.Status { return a.server.InodeNotify(id, -1, 0) })
}

// notify sends from another goroutine, since the kernel may wait for a lock that
// the calling handler's request holds. It fails only for what is not cached.
func (a *adapter) notify(n node.Node, send func(id uint64) fuse.Status) {
	id := a.inodes.idOf(n)
	if id == 0 {
		return
	}
	go func() {
		a.notifying <- struct{}{}
		send(id)
		<-a.notifying
	}()
}

// handles numbers open files for the kernel.
type handles[T any] struct {
	mu   sync.RWMutex
	last uint64
	open map[uint64]T
}

func (h *handles[T]) add(v T) uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open == nil {
		h.open = map[uint64]T{}
	}
	h.last++
	h.open[h.last] = v
	return h.last
}

func (h *handles[T]) get(id uint64) T {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.open[id]
}

func (h *handles[T]) each(visit func(T)) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, v := range h.open {
		visit(v)
	}
}

func (h *handles[T]) remove(id uint64) T {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := h.open[id]
	delete(h.open, id)
	return v
}
