package prefetch

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	pageSize  = 4 * kib
	chunkSize = 64 * pageSize // so that one word tracks the pages of a piece
	slabSize  = 2 * mib       // a huge page, which takes one fault instead of 512
	// Smaller buffers come from Go's heap, where they take only their own size.
	maxHeapBuffer = chunkSize / 4
)

// pool hands out the chunks of one mapping. The budget keeps it from running dry.
type pool struct {
	mapping []byte
	cold    [][]byte // slabs that the system has not backed with memory
	warm    [][]byte // free chunks; the last is the likeliest to be in a CPU cache
	unused  int      // how many at the start of warm nobody has taken since trim
}

func newPool(size int64) (*pool, error) {
	slabs := int(size/slabSize) + 1
	mapping, err := unix.Mmap(-1, 0, (slabs+1)*slabSize, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) // small pages are only slower
	aligned := mapping[-address(mapping)%slabSize:][:slabs*slabSize]
	return &pool{mapping: mapping, cold: slices.Collect(slices.Chunk(aligned, slabSize))}, nil
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// bufferCost is what buffers for n contiguous bytes take from the budget.
func bufferCost(n int64) int64 {
	rest := n % chunkSize
	if rest > maxHeapBuffer {
		return n - rest + chunkSize
	}
	return n
}

// take returns a buffer of n <= chunkSize bytes.
func (p *pool) take(n int64) []byte {
	if n <= maxHeapBuffer {
		return make([]byte, n)
	}
	if len(p.warm) == 0 {
		slab := pop(&p.cold)
		for off := slabSize - chunkSize; off >= 0; off -= chunkSize {
			p.warm = append(p.warm, slab[off:])
		}
		p.unused = 0
	}
	p.unused = min(p.unused, len(p.warm)-1)
	return pop(&p.warm)[:n]
}

func pop(stack *[][]byte) []byte {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}

func (p *pool) give(buf []byte) {
	if len(buf) > maxHeapBuffer {
		p.warm = append(p.warm, buf)
	}
}

// trim returns to the system the slabs that went unused since the last trim.
func (p *pool) trim() {
	const whole = slabSize / chunkSize
	free := map[uintptr]int{}
	for _, chunk := range p.warm[:p.unused] {
		free[address(chunk)/slabSize]++
	}
	p.warm = slices.DeleteFunc(p.warm, func(chunk []byte) bool {
		if free[address(chunk)/slabSize] < whole {
			return false
		}
		if address(chunk)%slabSize == 0 {
			slab := chunk[:slabSize]
			_ = unix.Madvise(slab, unix.MADV_DONTNEED) // fails only for locked memory
			p.cold = append(p.cold, slab)
		}
		return true
	})
	p.unused = len(p.warm)
}

// close unmaps the pool, to which every chunk has been given back.
func (p *pool) close() {
	if p.mapping != nil {
		_ = unix.Munmap(p.mapping) // cannot fail for a whole mapping
		*p = pool{}
	}
}
