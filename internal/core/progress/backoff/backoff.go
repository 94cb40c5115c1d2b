// Package backoff decides how a rank waits: whether it spins, yields its core or sleeps.
// It learns from how long its yields take whether the cores are oversubscribed.
package backoff

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/sys"
)

const (
	// quickSweeps is how many sweeps a waiter makes before it first lets go of the
	// lock. They cover the usual wait of a small call.
	quickSweeps = 32
	// spins is how many idle sweeps a waiter makes before it yields.
	spins = 128
	// It then yields for yieldFor before it sleeps, and at least minYields times,
	// since one turn of the other ranks on its core can take longer than that.
	yieldFor  = 500 * time.Microsecond
	minYields = 16
	// A yield that lasts contendedYield ran someone else. Spinning would only keep
	// that one, perhaps the very rank that is awaited, from the core, so waiters do
	// not spin until freeYields in a row have found nobody.
	contendedYield = 2 * time.Microsecond
	freeYields     = 16
	// A yield that lasts slowYield gave a whole time slice to a process that never
	// yields back. Beside such a one a sleeper is served sooner, so for a while
	// waiters go straight to sleep. The while doubles as long as that process stays.
	slowYield              = 2 * time.Millisecond
	minNoYield, maxNoYield = 250 * time.Microsecond, 128 * time.Millisecond
)

// Backoff is what a rank has learnt of the competition for its cores. It is safe for concurrent use.
type Backoff struct {
	sharesProcess bool         // peers are goroutines, so it is Go's scheduler that must run them
	hasSpareCores bool         // and it has twice as many cores as they need
	contended     atomic.Int32 // yields that must still find nobody
	noYieldFor    atomic.Int64
	noYieldUntil  atomic.Int64 // by trace.Now
}

// SetGoroutineRanks says how many ranks this process has. It precedes all other calls.
func (b *Backoff) SetGoroutineRanks(n int) {
	b.sharesProcess = n > 1
	b.hasSpareCores = n > 1 && 2*n <= cores.Processors()
}

// SharesProcess reports whether other ranks are goroutines of this process.
func (b *Backoff) SharesProcess() bool { return b.sharesProcess }

// IsOversubscribed reports whether something else has lately wanted this rank's core.
func (b *Backoff) IsOversubscribed() bool { return b.contended.Load() > 0 }

// MayYield reports whether a yield is likely to return soon.
func (b *Backoff) MayYield(now time.Duration) bool { return int64(now) >= b.noYieldUntil.Load() }

// QuickSweeps returns how many sweeps a waiter makes before its first Pause.
func (b *Backoff) QuickSweeps() int {
	if b.IsOversubscribed() {
		return 1
	}
	return quickSweeps
}

// Idleness is how long one waiter has seen nothing move. The zero value is no time at all.
type Idleness struct {
	sweeps, yields int
	sleepAfter     time.Duration // by trace.Now; 0 until the first yield
}

// Pause waits a moment between two sweeps, and reports whether it is time to sleep.
// others says that other goroutines of this rank want to run too.
func (b *Backoff) Pause(idle *Idleness, others bool) (shouldSleep bool) {
	idle.sweeps++
	if idle.sweeps <= spins && !others && !b.IsOversubscribed() {
		return false
	}
	if b.hasSpareCores && !others && idle.sweeps%(4*spins) != 0 {
		return false // goroutines that yield without a break fight over the scheduler's lock
	}
	now := trace.Now()
	if idle.sleepAfter == 0 {
		idle.sleepAfter = now + yieldFor
	}
	idle.yields++
	if now > idle.sleepAfter && idle.yields > minYields || !b.MayYield(now) {
		return true
	}
	if b.sharesProcess || others {
		runtime.Gosched()
	} else {
		sys.Yield()
	}
	b.noteYield(now, trace.Now())
	return false
}

// YieldCore gives the core to another process at the moment now, and returns the time away.
func (b *Backoff) YieldCore(now time.Duration) time.Duration {
	sys.Yield()
	after := trace.Now()
	b.noteYield(now, after)
	return after - now
}

func (b *Backoff) noteYield(before, after time.Duration) {
	away := after - before
	if away > contendedYield {
		b.contended.Store(freeYields)
	} else if b.IsOversubscribed() {
		b.contended.Add(-1)
	}
	if away <= slowYield {
		return
	}
	while := minNoYield
	if before-time.Duration(b.noYieldUntil.Load()) < 4*away { // such yields take a fifth of the time
		while = min(2*time.Duration(b.noYieldFor.Load()), maxNoYield)
	}
	b.noYieldFor.Store(int64(max(while, minNoYield)))
	b.noYieldUntil.Store(int64(after + while))
}
