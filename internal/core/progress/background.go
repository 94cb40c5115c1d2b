package progress

import (
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/core/watch"
)

const (
	// takeOverAfter is how long after a call the background starts on the work that the call has
	// left. Waking it costs as much as dozens of small requests, whose caller mostly waits soon.
	takeOverAfter = 500 * time.Microsecond
	// The background takes its time from the rank's computation. So before it sleeps, it polls
	// only for as long as it has just spent moving data, within these limits. That covers
	// the gap between two frames of a peer that is moving data too.
	minPoll, maxPoll = 2 * time.Microsecond, 200 * time.Microsecond
	// minSweep is what a sweep is taken to last where the clock is too coarse to tell.
	minSweep = 100 * time.Nanosecond
)

// background is the state of the goroutine that advances operations while nobody waits.
type background struct {
	wakeBackground chan struct{}
	expedited      atomic.Bool // a goroutine has taken a request's channel, and no call has followed
	takeOver       *time.Timer
	takeOverIsDue  bool
	calls          callRate
}

// A callRate says whether the program makes calls in quick succession. The links are then
// polled by the takeOver timer and not armed, or each frame of those calls would cost a wake-up.
type callRate struct {
	count uint64
	since time.Duration
	high  bool
}

// measure starts a new period if one has passed, and reports whether the rate was high in the last.
func (r *callRate) measure() bool {
	const highCount = 8 // in takeOverAfter
	if r.count < highCount && !r.high {
		return false
	}
	now := trace.Now()
	if periods := (now - r.since) / takeOverAfter; periods > 0 {
		*r = callRate{since: now, high: periods < 8 && r.count >= uint64(periods)*highCount}
	}
	return r.high
}

// unlock ends a call: it releases the lock, and hands on the work that remains.
func (e *Endpoint) unlock() {
	e.calls.count++
	if e.hasWork() {
		e.handOver()
	}
	e.mu.Unlock()
}

func (e *Endpoint) handOver() {
	if len(e.runnable) > 0 && e.polling == 0 && e.blocked.Load() > 0 {
		signal(e.wakeWaiter)
	}
	if e.expedited.Load() {
		e.expedited.Store(false)
	}
	e.scheduleTakeOver()
}

func (e *Endpoint) scheduleTakeOver() {
	if !e.takeOverIsDue {
		e.takeOverIsDue = true
		e.takeOver.Reset(takeOverAfter)
	}
}

// runBackground advances operations while nobody waits, and is the watchdog. It takes the lock.
func (e *Endpoint) runBackground() {
	ticker := time.NewTicker(watch.Tick)
	defer ticker.Stop()
	defer e.takeOver.Stop()
	for {
		select {
		case <-e.watch.Context.Done():
			return
		case <-e.wakeBackground:
		case <-e.takeOver.C:
			e.noteTakeOver()
		case <-ticker.C:
			e.inspect()
		}
		for poll, again := minPoll, true; again; {
			poll, again = e.backgroundSweep(poll)
			select {
			case <-ticker.C:
				e.inspect()
			default:
			}
		}
	}
}

// noteTakeOver takes the lock.
func (e *Endpoint) noteTakeOver() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.takeOverIsDue = false
}

// backgroundSweep takes the lock for one sweep, and reports whether to make another. poll
// is how long the background may still go on while nothing moves.
func (e *Endpoint) backgroundSweep(poll time.Duration) (_ time.Duration, again bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watchContexts()
	if e.polling > 0 || !e.hasWork() { // a waiter hands over again when it leaves
		return 0, false
	}
	highRate := e.calls.measure()
	arm := !highRate || e.expedited.Load()
	start := trace.Now()
	moved := e.sweep()
	took := trace.Now() - start
	switch {
	case moved:
		return min(max(poll, 0)+took, maxPoll), true
	case !arm:
		e.scheduleTakeOver()
		return minPoll, e.fullSweep()
	case poll > 0:
		return poll - max(took, minSweep), true
	default:
		return minPoll, !e.prepareSleep(true)
	}
}
