package progress

import (
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/trace"
)

// Two readings of the clock cost a third of a small call. So the head of such a
// call, which is all that comes before it first lets go of the lock, is timed only
// now and then, and each sample stands for the calls up to the next.
const (
	// smallCall is the most bytes, in both buffers, of a call that may go untimed.
	smallCall = 64 << 10
	// maxUntimed is how many calls a sample stands for, once a verb is in steady
	// use. The period is prime, so as not to keep step with the program's loops.
	maxUntimed = 60
	// maxHead keeps a sample that lost its core from being multiplied.
	maxHead = 20 * time.Microsecond
)

// A sampler estimates the heads of one verb's small calls.
type sampler struct {
	untimed, gap int32 // calls to go until the next sample, and after that one
	head         time.Duration
}

// timing is what the clock has said of a call. It is zero for one that is untimed so far.
type timing struct {
	began     time.Duration
	idleSince time.Duration // 0 unless the caller is blocked and nothing moves
	waited    time.Duration
	isSample  bool
	isPart    bool // of a composed call, which is counted in its place

	// For the trace.
	bodySent, bodyReceived int64
	noted                  bool // as unfinished
}

// spared reports whether a blocking call may go untimed. If not, startClock follows.
func (g *Group) spared(o *op) bool {
	s := &g.samplers[o.Verb]
	if s.untimed == 0 || !g.isSmall(o) {
		return false
	}
	s.untimed--
	return true
}

// isSmall reports whether o's head is sure to be short. With other work in hand it is not.
func (g *Group) isSmall(o *op) bool { return len(o.Dst)+len(o.Src) <= smallCall && len(g.e.busy) == 0 }

func (g *Group) startClock(o *op) {
	if o.isSample = g.isSmall(o) && g.e.tracer == nil; o.isSample {
		s := &g.samplers[o.Verb]
		s.untimed, s.gap = s.gap, min(s.gap+1, maxUntimed)
	}
	o.began = trace.Now()
}

func (g *Group) endHead(o *op, now time.Duration) {
	if s := &g.samplers[o.Verb]; o.isSample {
		s.head, o.isSample = min(now-o.began, maxHead), false
	} else if o.began == 0 {
		o.began = max(1, now-s.head)
	}
}

// beginWait notes that o's caller has found nothing to do.
func (g *Group) beginWait(o *op) {
	now := trace.Now()
	g.endHead(o, now)
	o.endIdleness(now)
	o.idleSince = now
}

func (t *timing) endIdleness(now time.Duration) {
	if t.idleSince != 0 {
		t.waited, t.idleSince = t.waited+now-t.idleSince, 0
	}
}

// waitingPass is pass on behalf of o, for which it counts as waiting if nothing moves.
func (e *Endpoint) waitingPass(o *op) (moved bool) {
	now := trace.Now()
	o.endIdleness(now)
	if moved = e.pass(); !o.done {
		if moved {
			now = trace.Now()
		}
		o.idleSince = now
	}
	return moved
}

// settle counts and traces a call that has ended. f is nil for success.
func (g *Group) settle(o *op, f *fault.Fault) {
	if e := g.e; e.cause.first != nil && f == nil && !o.isPart && o.errorsSeen == e.cause.errors {
		e.clearCause()
	}
	if o.began != 0 {
		g.settleTimed(o, f)
	} else if f == nil {
		g.ledger.enter(&o.Call, g.samplers[o.Verb].head, 0)
	}
}

func (g *Group) settleTimed(o *op, f *fault.Fault) {
	now := trace.Now()
	g.endHead(o, now)
	o.endIdleness(now)
	if o.isPart {
		if whole := g.calls.front(); whole != nil {
			whole.waited += o.waited
		}
	} else {
		if f == nil {
			g.ledger.enter(&o.Call, now-o.began, o.waited)
		}
		g.traceEnded(o, now, f)
	}
	o.timing = timing{}
}
