package shm

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"os"

	"github.com/lbcomm/lbcomm/internal/sys"
)

// pointAt points a cell at a payload, if that lies in the rank's shared memory.
func (l *Link) pointAt(c *cell, payload []byte) bool {
	offset, ok := l.sender.locate(payload)
	if ok {
		binary.NativeEndian.PutUint64(c.tiny[:], uint64(offset))
		c.slot.Store(unread)
	}
	return ok
}

// extent returns the range of the sender's memory that a zero-copy send's cell points at.
func (c *cell) extent() (start, end int) {
	start = int(binary.NativeEndian.Uint64(c.tiny[:]))
	return start, start + int(c.header.Len)
}

// LastZeroCopy reports whether the last Send was zero-copy, with a mark for HasRead.
func (l *Link) LastZeroCopy() (mark uint32, ok bool) { return l.sent, l.lastInPlace }

// HasRead reports whether the peer has finished with all frames up to a mark.
// If it has not, Arm covers its doing so.
func (l *Link) HasRead(mark uint32) bool {
	l.reclaim()
	done := int32(l.reclaimed-mark) >= 0
	l.blocked = l.blocked || !done
	return done
}

// Revoke takes back one context's zero-copy sends. The owner may then change
// them, as a peer that is reading one will find out from EndRead.
func (l *Link) Revoke(context uint32) {
	for n := l.reclaimed; n != l.sent; n++ {
		if c := &l.out.cells[n%ringCells]; c.header.Context == context && c.header.Len > MaxInline {
			c.slot.CompareAndSwap(unread, revoked)
		}
	}
}

// EndRead follows the reading of the oldest frame, and reports whether what was
// read is what was sent.
func (l *Link) EndRead() bool {
	c := l.oldest()
	return c.header.Len <= MaxInline || c.slot.Load() < poolSlots || c.slot.CompareAndSwap(unread, read)
}

// peerMemory is a peer's shared memory, mapped as far as its zero-copy sends have reached.
type peerMemory struct {
	memory  *sys.Memory
	open    func() (*sys.Memory, error) // how a goroutine rank gets it, at the first zero-copy send
	mapping []byte
	offset  int // of mapping; 0 unless the addresses have run out
}

func (m *peerMemory) reach(start, end int) (err error) {
	if start < 0 || end <= start {
		return fmt.Errorf("a frame lies at offset %d", start)
	}
	if start >= m.offset && end <= m.offset+len(m.mapping) {
		return nil
	}
	if m.memory == nil {
		if m.memory, err = m.open(); err != nil {
			return err
		}
	}
	sys.Unmap(m.mapping)
	m.offset = 0
	m.mapping, err = m.memory.Map(0, 1<<bits.Len(uint(end)), false)
	if sys.IsShortage(err) {
		m.offset = start - start%os.Getpagesize()
		m.mapping, err = m.memory.Map(m.offset, end-m.offset, false)
	}
	return err
}

// at returns a range that reach has just mapped.
func (m *peerMemory) at(start, end int) []byte { return m.mapping[start-m.offset : end-m.offset] }

func (m *peerMemory) release() {
	sys.Unmap(m.mapping)
	if m.memory != nil {
		m.memory.Close()
	}
}
