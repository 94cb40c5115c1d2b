package shm

import "github.com/lbcomm/lbcomm/internal/kernel/cache"

const (
	// minStreamed is the least payload that may go through memory.
	minStreamed = cache.ProbeSize
	// probeEvery is the bytes between probes of the distance, which changes when the
	// system moves a rank. A probe takes 2 µs.
	probeEvery = 4 << 20
	// A distant reader costs more than a near one saves, so it weighs double.
	distantWeight, maxScore = 2, 8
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

// A distance is what a sender has learnt of how far the cache of one reader is, or the
// caches of several. In one job some are near and others are not.
type distance struct {
	score    int // what the latest probes add up to
	unprobed int // bytes since the last
}

func (d *distance) route(size int) route {
	if size >= minStreamed && d.score > maxScore/2 {
		return throughMemory
	}
	return throughCache
}

func (d *distance) observe(distant bool) {
	if distant {
		d.score = min(d.score+distantWeight, maxScore)
	} else {
		d.score = max(d.score-1, 0)
	}
}

func (d *distance) isDue(size int) bool { return size >= minStreamed && d.unprobed >= probeEvery }

// staged counts a payload that went into a slot, and reports whether to probe
// that slot once it has been read.
func (d *distance) staged(size int) (probe bool) {
	probe = d.isDue(size)
	if probe {
		d.unprobed = 0
	} else {
		d.unprobed += size
	}
	return probe
}

// admitsZeroCopy reports whether a payload may be read where it is, in the sender's
// cache. When a probe is due it is staged, as only a slot can be probed.
func (d *distance) admitsZeroCopy(size int) bool {
	if d.route(size) == throughMemory || d.isDue(size) {
		return false
	}
	d.unprobed += size
	return true
}
