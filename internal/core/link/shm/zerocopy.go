package shm

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"os"

	"github.com/lbcomm/lbcomm/internal/sys"
)

// lend points a cell at a payload, if that lies in the rank's shared memory.
func (l *Link) lend(c *cell, payload []byte) bool {
	offset, ok := l.sender.locate(payload)
	if ok {
		binary.NativeEndian.PutUint64(c.tiny[:], uint64(offset))
		c.slot.Store(lent)
	}
	return ok
}

// loan returns the range of the sender's memory that a lent cell points at.
func (c *cell) loan() (start, end int) {
	start = int(binary.NativeEndian.Uint64(c.tiny[:]))
	return start, start + int(c.header.Len)
}

// LastZeroCopy reports whether the last Send lent its payload, with a mark for HasRead.
func (l *Link) LastZeroCopy() (mark uint32, ok bool) { return l.sent, l.lastLent }

// HasRead reports whether the peer has finished with all frames up to a mark.
// If it has not, Arm covers its doing so.
func (l *Link) HasRead(mark uint32) bool {
	l.reclaim()
	done := int32(l.reclaimed-mark) >= 0
	l.blocked = l.blocked || !done
	return done
}

// Revoke takes back the loans of one context's frames. The owner may then change
// them, as a peer that is reading one will find out from EndRead.
func (l *Link) Revoke(context uint32) {
	for n := l.reclaimed; n != l.sent; n++ {
		if c := &l.out.cells[n%ringCells]; c.header.Context == context && c.header.Len > smallSize {
			c.slot.CompareAndSwap(lent, revoked)
		}
	}
}

// EndRead follows the reading of the oldest frame, and reports whether what was
// read is what was sent.
func (l *Link) EndRead() bool {
	c := l.oldest()
	return c.header.Len <= smallSize || c.slot.Load() < poolSlots || c.slot.CompareAndSwap(lent, returned)
}

// borrowed is a peer's shared memory, mapped as far as its loans have reached.
type borrowed struct {
	memory  *sys.Memory
	open    func() (*sys.Memory, error) // how a goroutine rank gets it, at the first loan
	mapping []byte
	offset  int // of mapping; 0 unless the addresses have run out
}

func (b *borrowed) reach(start, end int) (err error) {
	if start < 0 || end <= start {
		return fmt.Errorf("a frame lies at offset %d", start)
	}
	if start >= b.offset && end <= b.offset+len(b.mapping) {
		return nil
	}
	if b.memory == nil {
		if b.memory, err = b.open(); err != nil {
			return err
		}
	}
	sys.Unmap(b.mapping)
	b.offset = 0
	b.mapping, err = b.memory.Map(0, 1<<bits.Len(uint(end)), false)
	if sys.IsShortage(err) {
		b.offset = start - start%os.Getpagesize()
		b.mapping, err = b.memory.Map(b.offset, end-b.offset, false)
	}
	return err
}

// at returns a range that reach has just mapped.
func (b *borrowed) at(start, end int) []byte { return b.mapping[start-b.offset : end-b.offset] }

func (b *borrowed) release() {
	sys.Unmap(b.mapping)
	if b.memory != nil {
		b.memory.Close()
	}
}
