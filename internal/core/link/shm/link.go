package shm

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/kernel/cache"
)

// Link is a transport.Link over a segment.
type Link struct {
	out, in *ring

	pool      *pool
	distance  distance
	joined    bool
	sent      uint32
	reclaimed uint32 // a lower bound on out.consumed, read again only when short of room
	slotOf    [ringCells]int
	slotsHeld int
	blocked   bool // a Send was refused since the last Arm

	lastSize   int  // of the last payload sent
	unanswered bool // no frame has been received since

	sender      *Sender
	lastInPlace bool // the last Send was zero-copy
	peerMemory  peerMemory
	peerSlots   *slots
	received    uint32
	err         error

	peerDied atomic.Bool
	wakePeer func()
	release  func()
}

// Send implements transport.Link.
func (l *Link) Send(f *transport.Frame) bool {
	bulk := len(f.Payload) > MaxInline
	if !l.hasRoom(bulk) && !l.findRoom(bulk) {
		return false
	}
	index := l.sent % ringCells
	c := &l.out.cells[index]
	l.slotOf[index], l.lastInPlace = noSlot, false
	if !bulk {
		copy(c.inline(len(f.Payload)), f.Payload)
	} else if !l.placeBulk(f, index) {
		return false
	}
	l.sent++
	c.header = f.Header
	c.stamp.Store(l.sent)
	l.wakeIf(&l.out.readerAsleep)
	l.lastSize = len(f.Payload)
	if l.unanswered {
		l.claimNext()
	}
	l.unanswered = true
	if bulk && !l.lastInPlace {
		l.pool.claimNext(l.lastSize, l.distanceFor(f))
	}
	return true
}

func (l *Link) findRoom(bulk bool) bool {
	l.reclaim()
	found := l.hasRoom(bulk)
	l.blocked = l.blocked || !found
	return found
}

func (l *Link) distanceFor(f *transport.Frame) *distance {
	if f.Shared {
		return &l.pool.toSeveral
	}
	return &l.distance
}

// placeBulk points a cell at a payload that it cannot hold: in place, or staged in the
// pool. It reports false if no slot is free.
func (l *Link) placeBulk(f *transport.Frame, index uint32) bool {
	c, d := &l.out.cells[index], l.distanceFor(f)
	l.lastInPlace = f.ZeroCopy && l.pool.admitsZeroCopy(f, d) && l.pointAt(c, f.Payload)
	if l.lastInPlace {
		return true
	}
	l.pool.join(l)
	slot := l.pool.stage(f, d)
	if slot == noSlot {
		return false
	}
	l.slotsHeld++
	l.slotOf[index] = slot
	c.slot.Store(uint32(slot))
	return true
}

// claimNext starts to take the next cell from the peer's cache, for a frame like
// the last. That pays only while the peer does not poll it: when it has just sent, or
// when it is behind in a run of frames that go one way.
func (l *Link) claimNext() { cache.Claim(l.out.cells[l.sent%ringCells].lines(l.lastSize)) }

func (l *Link) hasRoom(bulk bool) bool {
	return l.sent-l.reclaimed < ringCells && (!bulk || l.slotsHeld < linkSlots)
}

// reclaim frees the cells and slots that the peer has finished with.
func (l *Link) reclaim() { l.reclaimUpTo(l.out.consumed.Load()) }

func (l *Link) reclaimUpTo(consumed uint32) {
	for ; l.reclaimed != consumed && l.reclaimed != l.sent; l.reclaimed++ {
		if slot := l.slotOf[l.reclaimed%ringCells]; slot != noSlot {
			l.slotsHeld--
			l.pool.release(slot)
		}
	}
}

// wakeIf wakes the peer if it set the flag. It follows an atomic store, and the
// sleeper looks again after setting the flag, so one of the two sees the other.
func (l *Link) wakeIf(asleep *atomic.Bool) {
	if asleep.Load() && asleep.Swap(false) {
		l.wakePeer()
	}
}

// Flush implements transport.Link. Send holds nothing back.
func (l *Link) Flush() bool { return true }

func (l *Link) oldest() *cell { return &l.in.cells[l.received%ringCells] }

// Peek implements transport.Link.
func (l *Link) Peek() *transport.Header {
	c := l.oldest()
	if c.stamp.Load() != l.received+1 {
		// The last frame may have arrived between the two loads.
		if (l.in.closed.Load() || l.peerDied.Load()) && c.stamp.Load() != l.received+1 {
			l.err = io.EOF
		}
		return nil
	}
	switch n := c.header.Len; {
	case n <= tinySize:
	case n <= MaxInline:
		cache.Fetch(c.small[:n])
	default:
		l.err = c.header.Check()
		if l.err == nil && c.slot.Load() >= poolSlots {
			l.err = l.peerMemory.reach(c.extent())
		}
		if l.err != nil {
			return nil
		}
	}
	return &c.header
}

// Expect polls for a few dozen nanoseconds, and reports whether a frame has come.
func (l *Link) Expect() bool {
	c, want := l.oldest(), l.received+1
	// Frames are mostly like the ones that they answer. If the payload is one more line,
	// polling that too lets it cross along with the stamp.
	polls, both := 64, l.lastSize > tinySize && l.lastSize <= cacheLine
	if both {
		polls = 16
	}
	for range polls {
		if both {
			cache.Fetch(c.lines(cacheLine))
		}
		if c.stamp.Load() == want {
			return true
		}
	}
	return false
}

// Payload implements transport.Link.
func (l *Link) Payload() ([]byte, bool) {
	c := l.oldest()
	if n := int(c.header.Len); n <= MaxInline {
		return c.inline(n), true
	}
	if slot := c.slot.Load(); slot < poolSlots {
		return l.peerSlots[slot][:c.header.Len], true
	}
	return l.peerMemory.at(c.extent()), true
}

// ReadInto implements transport.Link.
func (l *Link) ReadInto(dst []byte) bool {
	payload, ok := l.Payload()
	copy(dst, payload)
	return ok
}

// Next implements transport.Link. The writer hears at once of a slot or a zero-copy send,
// and of cells alone in batches, which always leaves it most of the ring.
func (l *Link) Next() {
	if l.unanswered {
		l.unanswered = false
		l.claimNext()
	}
	bulk := l.oldest().header.Len > MaxInline
	l.received++
	if bulk || l.received%(ringCells/4) == 0 {
		l.in.consumed.Store(l.received)
		l.wakeIf(&l.in.writerAsleep)
	}
}

// Arm implements transport.Link.
func (l *Link) Arm() {
	l.in.readerAsleep.Store(true)
	if l.blocked {
		l.blocked = false
		l.out.writerAsleep.Store(true)
	}
}

// RunsOn tells the peer which processor runs this end.
func (l *Link) RunsOn(processor uint32) {
	if l.out.writerProcessor.Load() != processor+1 {
		l.out.writerProcessor.Store(processor + 1)
	}
}

// Apart reports whether the two ends last said that they run on different processors.
func (l *Link) Apart() bool {
	ours, theirs := l.out.writerProcessor.Load(), l.in.writerProcessor.Load()
	return ours != 0 && theirs != 0 && ours != theirs
}

// Err implements transport.Link.
func (l *Link) Err() error { return l.err }

// Shutdown implements transport.Link. The peer's own mappings keep the frames.
func (l *Link) Shutdown() bool {
	l.out.closed.Store(true)
	l.wakeIf(&l.out.readerAsleep)
	return true
}

// Close implements transport.Link.
func (l *Link) Close() {
	l.Shutdown()
	if errors.Is(l.err, io.EOF) {
		// Only a peer that is gone is sure not to read these slots.
		l.reclaimUpTo(l.sent)
	}
	l.pool.leave(l)
	l.peerMemory.release()
	l.release()
}
