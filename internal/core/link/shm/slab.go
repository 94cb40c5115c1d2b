package shm

import (
	"math/bits"
	"os"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/sys"
)

const (
	// leastBlock is a cache line, so that no two buffers share one.
	leastBlock = 64
	// A buffer of largeBuffer bytes or more has a slab of its own. Smaller ones share a slab of
	// at least that size and leastBlocks blocks, since Linux allows a process only 65,530 mappings.
	largeBuffer, leastBlocks = 1 << 20, 16
)

// A slabKind says which buffers can share a slab.
type slabKind struct {
	blockSize int  // a power of two, or whole pages for a large buffer
	large     bool // the slab is one block
	shared    bool // peers can map it
}

func kindFor(size int, shared bool) slabKind {
	if size >= largeBuffer {
		page := os.Getpagesize()
		return slabKind{(size + page - 1) / page * page, true, shared}
	}
	return slabKind{max(leastBlock, 1<<bits.Len(uint(size-1))), false, shared}
}

func (k slabKind) slabSize() int {
	if k.large {
		return k.blockSize
	}
	return max(largeBuffer, leastBlocks*k.blockSize)
}

// discardsBlocks reports whether a block's RAM goes back as soon as it is freed, and not only with its slab.
func (k slabKind) discardsBlocks() bool { return k.shared && k.blockSize >= os.Getpagesize() }

// A slab is one mapping, cut into equal blocks. Only the part of a block that a buffer
// covers is backed by RAM. Shared memory that is in no slab reads as zero.
type slab struct {
	slabKind
	bytes  []byte
	offset int   // in shared memory
	sizes  []int // of the buffer in each block that has ever been used; 0 once it is freed
	freed  []int // blocks
}

func (s *slab) inUse() int   { return len(s.sizes) - len(s.freed) }
func (s *slab) isFull() bool { return s.inUse()*s.blockSize == len(s.bytes) }

// take returns a zeroed buffer. The slab must not be full.
func (s *slab) take(size int, memory *sys.Memory) ([]byte, error) {
	block, reused := len(s.sizes), len(s.freed) > 0
	if reused {
		block = s.freed[len(s.freed)-1]
	}
	start := block * s.blockSize
	if s.shared {
		if err := memory.Reserve(s.offset+start, size); err != nil {
			return nil, err
		}
	}
	buffer := s.bytes[start : start+size : start+size]
	if !reused {
		s.sizes = append(s.sizes, size)
		return buffer, nil
	}
	s.sizes[block], s.freed = size, s.freed[:len(s.freed)-1]
	if !s.discardsBlocks() {
		clear(buffer)
	}
	return buffer, nil
}

// put frees the buffer that starts where b does, which is in the slab, and reports whether there is one.
func (s *slab) put(b []byte) bool {
	start, _ := elem.Distance(s.bytes, b)
	block := start / s.blockSize
	if start%s.blockSize != 0 || block >= len(s.sizes) || s.sizes[block] == 0 {
		return false
	}
	if s.discardsBlocks() {
		sys.Discard(s.bytes[start:][:s.sizes[block]])
	}
	s.sizes[block], s.freed = 0, append(s.freed, block)
	return true
}

// unmap ends an empty slab.
func (s *slab) unmap() {
	if s.shared && !s.discardsBlocks() && len(s.sizes) > 0 {
		sys.Discard(s.bytes[:len(s.sizes)*s.blockSize])
	}
	sys.Unmap(s.bytes)
}
