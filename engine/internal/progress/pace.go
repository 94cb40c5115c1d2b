package progress

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/sys"
	"github.com/lbcomm/lbcomm/internal/trace"
)

const (
	// quickPasses is how many passes a waiter makes before it first lets go of the
	// lock. They cover the usual wait of a small call.
	quickPasses = 32
	// spins is how many idle passes a waiter makes before it yields.
	spins = 128
	// It then yields for yieldFor before it sleeps, and at least minYields times,
	// since one turn of the other ranks on its core can take longer than that.
	yieldFor  = 500 * time.Microsecond
	minYields = 16
	// A yield that lasts crowdedYield ran someone else. Spinning would only keep
	// that one, perhaps the very rank that is awaited, from the core, so waiters do
	// not until crowdedFor yields in a row have found nobody.
	crowdedYield = 2 * time.Microsecond
	crowdedFor   = 16
	// A yield that lasts slowYield gave a whole time slice to a process that never
	// yields back. Beside such a one a sleeper is served sooner, so for a while
	// waiters go straight to sleep. The while doubles as long as that process stays.
	slowYield      = 2 * time.Millisecond
	minShy, maxShy = 250 * time.Microsecond, 128 * time.Millisecond
)

// pace is what a rank has learnt of the competition for its cores.
type pace struct {
	sharesProcess bool         // peers are goroutines, so it is Go's scheduler that must run them
	hasSpareCores bool         // and it has twice as many cores as they need
	crowded       atomic.Int32 // yields that must still find nobody
	shyFor        atomic.Int64
	shyUntil      atomic.Int64 // by trace.Now
}

// idleness is how long one waiter has seen nothing move.
type idleness struct {
	passes, yields int
	sleepAfter     time.Duration // by trace.Now; 0 until the first yield
}

func (p *pace) isCrowded() bool { return p.crowded.Load() > 0 }

func (p *pace) isShy(now time.Duration) bool { return int64(now) < p.shyUntil.Load() }

func (p *pace) quickPasses() int {
	if p.isCrowded() {
		return 1
	}
	return quickPasses
}

// pause waits a moment between passes, without the lock, and reports whether it
// is time to sleep. company says that other goroutines wait on this rank too.
func (p *pace) pause(idle *idleness, company bool) (tired bool) {
	if idle.passes++; idle.passes <= spins && !company && !p.isCrowded() {
		return false
	}
	if p.hasSpareCores && !company && idle.passes%(4*spins) != 0 {
		return false // goroutines that yield without a break fight over the scheduler's lock
	}
	before := trace.Now()
	if idle.sleepAfter == 0 {
		idle.sleepAfter = before + yieldFor
	}
	if idle.yields++; before > idle.sleepAfter && idle.yields > minYields || p.isShy(before) {
		return true
	}
	if p.sharesProcess || company {
		p.yield(before, runtime.Gosched)
	} else {
		p.yield(before, sys.Yield)
	}
	return false
}

// yield gives up the core at a moment, notes what its return says of it, and returns the time away.
func (p *pace) yield(before time.Duration, how func()) time.Duration {
	how()
	after := trace.Now()
	if after-before > crowdedYield {
		p.crowded.Store(crowdedFor)
	} else if p.isCrowded() {
		p.crowded.Add(-1)
	}
	if after-before > slowYield {
		shy := minShy
		if before-time.Duration(p.shyUntil.Load()) < 4*(after-before) { // such yields take a fifth of the time
			shy = min(2*time.Duration(p.shyFor.Load()), maxShy)
		}
		p.shyFor.Store(int64(max(shy, minShy)))
		p.shyUntil.Store(int64(after + shy))
	}
	return after - before
}
