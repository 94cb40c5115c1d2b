package shm

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/kernel/cache"
)

const (
	poolSlots = 64
	poolSize  = poolSlots * transport.MaxPayload
	// linkSlots is the most that one link holds, so that a frozen peer cannot
	// take the pool from the others.
	linkSlots = 8
	// Payloads rotate through warmSlots slots: one that has left its reader's nearest
	// caches is quicker to write, and reclaiming is cheaper for several at once. From
	// that size on, a pool grows only when no slot is free.
	warmSlots = 12
	// Among more ranks, large ones rotate through fewer, down to minInTurn, or the
	// pools would push the ranks' own data out of the cache that they share.
	minInTurn = 3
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
	slots *slots
	links []*Link
	used  int
	uses  [poolSlots]use
	// free is by the route of the last payload, oldest first. A slot keeps to one
	// route while it can, as it is dear to take from a distant reader's cache.
	free [numRoutes][]int

	toSeveral distance

	// The newest payload counts as a reader of its slot, so that it can go to
	// another peer without a second copy.
	newest        int
	newestContent uint64
}

// A use is the latest payload of a slot.
type use struct {
	readers int
	route   route
	probe   *distance // if set, it learns where the readers left the slot
}

func newPool(s *slots) *pool {
	p := &pool{slots: s, newest: noSlot}
	for r := range p.free {
		p.free[r] = make([]int, 0, poolSlots)
	}
	return p
}

// admitsZeroCopy reports whether f's payload should be read in place. It decides once for all
// readers, so that a probe takes in all of them.
func (p *pool) admitsZeroCopy(f *transport.Frame, d *distance) bool {
	if f.Content == p.newestContent {
		return p.newest == noSlot
	}
	p.release(p.newest)
	p.newest, p.newestContent = noSlot, f.Content
	return f.Cold || d.admitsZeroCopy(len(f.Payload))
}

// stage returns a slot that holds f's payload for one more reader, or noSlot.
func (p *pool) stage(f *transport.Frame, d *distance) int {
	if p.newest == noSlot || f.Content != p.newestContent {
		p.release(p.newest)
		u := use{readers: 1, route: d.route(len(f.Payload))}
		p.newest = p.take(u.route, len(f.Payload))
		if p.newest == noSlot {
			return noSlot
		}
		if d.staged(len(f.Payload)) {
			u.probe = d
		}
		u.route.copy(p.slots[p.newest], f.Payload)
		p.newestContent, p.uses[p.newest] = f.Content, u
	}
	p.uses[p.newest].readers++
	return p.newest
}

// next reclaims what it needs to, and returns the place in p.free[r] of the slot
// whose turn it is. It reports false if that list should grow.
func (p *pool) next(r route, size int) (at int, ok bool) {
	inTurn := warmSlots
	if size > maxClaimed && len(p.links) > 1 {
		inTurn = max(minInTurn, warmSlots/len(p.links))
	}
	for i := 0; i < len(p.links) && (inTurn < warmSlots || len(p.free[r]) == 0); i++ {
		if l := p.links[i]; l.slotsHeld > 0 {
			l.reclaim()
		}
	}
	free := len(p.free[r])
	return max(0, free-inTurn), free >= inTurn || free > 0 && p.used >= warmSlots
}

// claimNext starts to take the next slot from its last reader, for a payload of that size.
func (p *pool) claimNext(size int, d *distance) {
	if size > maxClaimed || d.route(size) == throughMemory {
		return
	}
	if at, ok := p.next(throughCache, size); ok {
		cache.Claim(p.slots[p.free[throughCache][at]][:size])
	}
}

func (p *pool) take(r route, size int) int {
	at, ok := p.next(r, size)
	if !ok && p.used >= warmSlots {
		r = r.other()
		at, ok = p.next(r, size)
	}
	if ok {
		slot := p.free[r][at]
		p.free[r] = slices.Delete(p.free[r], at, at+1)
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

// release ends one reader's use of a slot. After the last it makes the probe, if
// one is due, which overwrites the slot.
func (p *pool) release(slot int) {
	if slot == noSlot {
		return
	}
	u := &p.uses[slot]
	u.readers--
	if u.readers > 0 {
		return
	}
	if u.probe != nil {
		u.probe.observe(cache.Distant(p.slots[slot]))
	}
	p.free[u.route] = append(p.free[u.route], slot)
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
