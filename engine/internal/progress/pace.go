package progress

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/sys"
)

const (
	// quickPasses is how many passes a waiter makes before it first lets go of the
	// lock. They cover the usual wait of a small call.
	quickPasses = 32
	// spins is how many idle passes a waiter makes before it yields.
	spins = 128
	// yieldFor is how long it then yields before it sleeps.
	yieldFor = 500 * time.Microsecond
	// A yield that lasts crowdedYield ran someone else. Spinning would only keep
	// that one, perhaps the very rank that is awaited, from the core.
	crowdedYield = 2 * time.Microsecond
	// A yield that lasts slowYield gave a whole time slice to a process that never
	// yields back. Beside such a one a sleeper is served sooner, so for shyFor
	// waiters go straight to sleep.
	slowYield = 2 * time.Millisecond
	shyFor    = 20 * time.Millisecond
)

var epoch = time.Now()

// pace is what a rank has learnt of the competition for its cores.
type pace struct {
	sharesProcess bool // peers are goroutines, so it is Go's scheduler that must run them
	crowded       atomic.Bool
	shyUntil      atomic.Int64 // since epoch
}

// idleness is how long one waiter has seen nothing move.
type idleness struct {
	passes     int
	sleepAfter time.Duration // since epoch; 0 until the first yield
}

func (p *pace) quickPasses() int {
	if p.crowded.Load() {
		return 1
	}
	return quickPasses
}

// pause waits a moment between passes, without the lock, and reports whether it
// is time to sleep. company says that other goroutines wait on this rank too.
func (p *pace) pause(idle *idleness, company bool) (tired bool) {
	if idle.passes++; idle.passes <= spins && !company && !p.crowded.Load() {
		return false
	}
	before := time.Since(epoch)
	if idle.sleepAfter == 0 {
		idle.sleepAfter = before + yieldFor
	}
	if before > idle.sleepAfter || int64(before) < p.shyUntil.Load() {
		return true
	}
	if p.sharesProcess || company {
		runtime.Gosched()
	} else {
		sys.Yield()
	}
	away := time.Since(epoch) - before
	p.crowded.Store(away > crowdedYield)
	if away > slowYield {
		p.shyUntil.Store(int64(before + away + shyFor))
	}
	return false
}
