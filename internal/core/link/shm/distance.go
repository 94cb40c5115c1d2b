package shm

import "github.com/lbcomm/lbcomm/internal/kernel/cache"

const (
	// minStreamed is the least payload that may go through memory.
	minStreamed = cache.ProbeSize
	// probeEvery is the bytes between looks at the distance, which changes when the
	// system moves a rank. A look takes 2 µs.
	probeEvery = 4 << 20
	// A distant reader costs more than a near one saves, so it weighs double.
	distantWeight, maxDistance = 2, 8
)

// A route is how a payload gets to its readers. Cores that share a cache pass it
// through that. Between others each line would cross twice, to be taken from its
// last reader and then to be read, and going through memory takes half the time.
type route uint8

const (
	throughCache route = iota
	throughMemory
	numRoutes
)

func (r route) other() route { return throughCache + throughMemory - r }

func (r route) copy(slot, payload []byte) {
	if r == throughMemory {
		cache.Stream(slot, payload)
	} else {
		copy(slot, payload)
	}
}

// A crossing is what a sender has learnt of the way to one reader, or to all of
// several. In one job some are near and others are not.
type crossing struct {
	distance int // what the latest looks add up to
	unprobed int // bytes since the last
}

func (c *crossing) route(size int) route {
	if size >= minStreamed && c.distance > maxDistance/2 {
		return throughMemory
	}
	return throughCache
}

func (c *crossing) observe(distant bool) {
	if distant {
		c.distance = min(c.distance+distantWeight, maxDistance)
	} else {
		c.distance = max(c.distance-1, 0)
	}
}

func (c *crossing) isDue(size int) bool { return size >= minStreamed && c.unprobed >= probeEvery }

// staged counts a payload that went into a slot, and reports whether to look at
// that slot once it has been read.
func (c *crossing) staged(size int) (look bool) {
	if look = c.isDue(size); look {
		c.unprobed = 0
	} else {
		c.unprobed += size
	}
	return look
}

// admitsLoan reports whether a payload may be read where it is, in the sender's
// cache. When a look is due it is staged, as only a slot can be looked at.
func (c *crossing) admitsLoan(size int) bool {
	if c.route(size) == throughMemory || c.isDue(size) {
		return false
	}
	c.unprobed += size
	return true
}
