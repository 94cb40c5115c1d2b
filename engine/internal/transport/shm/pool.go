package shm

import (
	"slices"

	"github.com/lbcomm/lbcomm/engine/internal/cache"
	"github.com/lbcomm/lbcomm/engine/internal/transport"
)

const (
	poolSlots = 64
	poolSize  = poolSlots * transport.MaxPayload
	// linkSlots is the most that one link holds, so that a frozen peer cannot
	// take the pool from the others.
	linkSlots = 8
	// warmSlots is how many are used in turn. One that has left its reader's nearest
	// caches is quicker to write, and reclaiming is cheaper for several at once.
	warmSlots = 12
	// maxClaimed is the largest payload whose lines can all be asked for at once.
	maxClaimed = 8 << 10
	noSlot     = -1
)

// slots is a pool's memory as writer and readers see it.
type slots [poolSlots][]byte

func slotsAt(mapping []byte) *slots {
	s := new(slots)
	for i := range s {
		s[i] = mapping[i*transport.MaxPayload:][:transport.MaxPayload]
	}
	return s
}

// A pool stages one sender's bulk payloads. Beyond the first few it takes a new
// slot only when all are still being read, so it stays small and in cache.
type pool struct {
	slots   *slots
	links   []*Link
	used    int
	free    []int // oldest first
	readers [poolSlots]int

	crossing crossing

	// The newest payload counts as a reader of its slot, so that it can go to
	// another peer without a second copy.
	newest        int
	newestContent uint64
}

func newPool(s *slots) *pool { return &pool{slots: s, newest: noSlot, free: make([]int, 0, poolSlots)} }

// stage returns a slot that holds f's payload for one more reader, or noSlot.
func (p *pool) stage(f *transport.Frame) int {
	if p.newest == noSlot || f.Content != p.newestContent {
		p.release(p.newest)
		if last := len(p.free) - 1; last >= 0 && p.crossing.isDue() {
			p.crossing.observe(cache.Distant(p.slots[p.free[last]])) // the one most surely in a reader's cache
		}
		if p.newest = p.take(); p.newest == noSlot {
			return noSlot
		}
		p.crossing.stage(p.slots[p.newest], f.Payload)
		p.newestContent, p.readers[p.newest] = f.Content, 1
	}
	p.readers[p.newest]++
	return p.newest
}

// next returns the used slot whose turn it is, or noSlot if it takes a new one.
func (p *pool) next() int {
	if p.used < warmSlots {
		return noSlot
	}
	for i := 0; i < len(p.links) && len(p.free) == 0; i++ {
		if l := p.links[i]; l.slotsHeld > 0 {
			l.reclaim()
		}
	}
	if len(p.free) == 0 {
		return noSlot
	}
	return p.free[p.nextFree()]
}

// nextFree passes over the slots that only a burst needed.
func (p *pool) nextFree() int { return max(0, len(p.free)-warmSlots) }

// claimNext starts to take the next slot from its last reader, for a payload of that size.
func (p *pool) claimNext(size int) {
	if size > maxClaimed || p.crossing.throughMemory() {
		return
	}
	if slot := p.next(); slot != noSlot {
		cache.Claim(p.slots[slot][:size])
	}
}

func (p *pool) take() int {
	if slot := p.next(); slot != noSlot {
		i := p.nextFree()
		p.free = slices.Delete(p.free, i, i+1)
		return slot
	}
	if p.used == poolSlots {
		for _, l := range p.links {
			l.blocked = true
		}
		return noSlot
	}
	if p.slots[p.used] == nil {
		p.slots[p.used] = make([]byte, transport.MaxPayload)
	}
	p.used++
	return p.used - 1
}

func (p *pool) release(slot int) {
	if slot == noSlot {
		return
	}
	if p.readers[slot]--; p.readers[slot] == 0 {
		p.free = append(p.free, slot)
	}
}

// join enrols a link at its first bulk frame.
func (p *pool) join(l *Link) {
	if !l.joined {
		l.joined, p.links = true, append(p.links, l)
	}
}

func (p *pool) leave(l *Link) {
	p.links = slices.DeleteFunc(p.links, func(other *Link) bool { return other == l })
}
