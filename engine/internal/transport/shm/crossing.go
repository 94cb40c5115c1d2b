package shm

import "github.com/lbcomm/lbcomm/engine/internal/cache"

const (
	// minStreamed is the least payload that gains by going through memory.
	minStreamed = cache.ProbeSize
	// probeEvery is the bytes between looks at the distance, which changes when the
	// system moves a rank. A look takes about 2 µs.
	probeEvery = 4 << 20
	// probesToTurn is how many looks in a row must disagree with the current route.
	probesToTurn = 3
)

// A crossing is the route of a sender's bulk payloads. Cores that share a cache pass
// them through it. Between others, each line would cross twice, to be taken from its
// last reader and then to be read, and going through memory takes half the time.
type crossing struct {
	throughMemory bool
	unprobed      int // bytes since the last look that agreed
	dissent       int
}

// admitsLoan reports whether a payload may be read where it is, in the sender's
// cache. One that is due for a look is staged.
func (c *crossing) admitsLoan(size int) bool {
	if size < minStreamed {
		return true
	}
	if c.throughMemory || c.unprobed >= probeEvery {
		return false
	}
	c.unprobed += size
	return true
}

// stage copies a payload into a slot.
func (c *crossing) stage(slot, payload []byte) {
	if len(payload) >= minStreamed {
		if c.unprobed += len(payload); c.unprobed >= probeEvery {
			c.observe(cache.Distant(slot))
		}
		if c.throughMemory {
			cache.Stream(slot, payload)
			return
		}
	}
	copy(slot, payload)
}

func (c *crossing) observe(distant bool) {
	if c.dissent++; distant == c.throughMemory || c.dissent == probesToTurn {
		*c = crossing{throughMemory: distant}
	}
}
