// Package shm links ranks of one node through shared memory, and goroutine
// ranks of one process through the same structures on the heap.
//
// Each direction is a ring of cells with one writer and one reader. A small
// payload travels in its cell. A larger one is staged in the sender's pool,
// where the receiver reads it in place. One that the user allocated in shared
// memory is sent zero-copy instead, unless it would be read from a distant cache.
package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
)

const (
	cacheLine = 64
	// apart keeps two words from the adjacent-line prefetcher as well.
	apart = 2 * cacheLine

	ringCells = 64
	tinySize  = cacheLine - 8 - transport.HeaderSize
	// MaxInline is the largest payload that a cell holds itself.
	MaxInline = 1024
)

// A cell holds one frame. A tiny payload shares the stamp's cache line, so the
// whole frame crosses between cores in one transfer.
type cell struct {
	stamp  atomic.Uint32 // 1 + the number of frames before this one; stored last
	slot   atomic.Uint32 // where the pool holds a payload above MaxInline, or the state of a zero-copy send
	header transport.Header
	tiny   [tinySize]byte
	small  [MaxInline]byte
}

// The states of a cell whose payload stays in place, in a zero-copy send. tiny then holds its offset in the
// sender's memory.
const (
	unread uint32 = poolSlots + iota
	read
	revoked
)

// inline returns where the cell holds a payload of n ≤ MaxInline bytes.
func (c *cell) inline(n int) []byte {
	if n <= tinySize {
		return c.tiny[:n]
	}
	return c.small[:n]
}

// lines returns the part of the cell that a frame with n bytes of payload writes.
func (c *cell) lines(n int) []byte {
	if n <= tinySize || n > MaxInline {
		n = 0
	}
	return (*[unsafe.Sizeof(cell{})]byte)(unsafe.Pointer(c))[:cacheLine+n]
}

// The first cache line of a ring must seldom change: Go's nil check reads it at
// every use of the pointer.
type ring struct {
	// An end sets its flag before it sleeps. The other end clears it and wakes it.
	readerAsleep, writerAsleep atomic.Bool
	closed                     atomic.Bool   // the writer has sent its last frame
	writerProcessor            atomic.Uint32 // 1 + where the writer runs; 0 if it has not said
	_                          [apart - 16]byte

	consumed atomic.Uint32 // frames that the reader has finished with
	_        [apart - 4]byte

	cells [ringCells]cell
}

// A segment is both directions of a link. The dialler writes ring 0.
type segment [2]ring

const segmentSize = int(unsafe.Sizeof(segment{}))

func segmentAt(mapping []byte) *segment {
	return (*segment)(unsafe.Pointer(&mapping[:segmentSize][0]))
}
