package shm

import "github.com/lbcomm/lbcomm/engine/internal/cache"

const (
	// minStreamed is the least payload that may go through memory.
	minStreamed = cache.ProbeSize
	// probeEvery is the bytes between looks at the distance, which differs among a
	// slot's readers, and changes when the system moves a rank. A look takes 2 µs.
	probeEvery = 4 << 20
	// A distant reader costs more than a near one saves, so it weighs double.
	distantWeight, maxDistance = 2, 8
)

// A crossing is the route of a sender's bulk payloads. Cores that share a cache pass
// them through it. Between others each line would cross twice, to be taken from its
// last reader and then to be read, and going through memory takes half the time.
type crossing struct {
	distance int // what the latest looks add up to
	unprobed int // bytes since the last
}

func (c *crossing) throughMemory() bool { return c.distance > maxDistance/2 }

func (c *crossing) observe(distant bool) {
	if c.unprobed = 0; distant {
		c.distance = min(c.distance+distantWeight, maxDistance)
	} else {
		c.distance = max(c.distance-1, 0)
	}
}

func (c *crossing) isDue() bool { return c.unprobed >= probeEvery }

// admitsLoan reports whether a payload may be read where it is, in the sender's
// cache. When a look is due it is staged, which gives the next a slot to look at.
func (c *crossing) admitsLoan(size int) bool {
	if size < minStreamed {
		return true
	}
	if c.throughMemory() || c.isDue() {
		return false
	}
	c.unprobed += size
	return true
}

// stage copies a payload into a slot.
func (c *crossing) stage(slot, payload []byte) {
	if len(payload) >= minStreamed {
		if c.unprobed += len(payload); c.throughMemory() {
			cache.Stream(slot, payload)
			return
		}
	}
	copy(slot, payload)
}
