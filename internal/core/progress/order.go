package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// collectives is a group's order of collectives. They run one after another, so the steps
// between two of its ranks need no matching: the next frame is the right one, or the
// ranks disagree.
type collectives struct {
	calls   list.Queue[*op] // those that have not ended
	started uint64          // the number of the newest
	ended   uint64          // the number of the newest that has succeeded
	sentAll uint64          // all up to this number have sent their last frame, as far as sendAhead knows
	burst   burst
	early   int // steps that its peers have set aside

	slotIsHeld bool          // the first is a Slot whose body runs
	nested     *op           // the collective that the body has made
	slotEnded  chan struct{} // made by a Close that waits for the body

	listensTo *peer   // whose frames the running one waits for
	readers   []*peer // those that may still read its buffers

	topology        *schedule.Topology
	oversubscribed  bool // by what all ranks know, unlike the backoff's measure
	isNode, usesTCP bool
	planner
	later move // the current one, in a pass after the first
}

// number gives a collective its place in the group's order.
func (g *Group) number(o *op) {
	g.started++
	o.seq, o.digest, o.cursor = g.started, o.Digest, cursor{}
}

// enqueue lets a collective wait its turn. It ends if the group has failed or ctx has ended.
func (g *Group) enqueue(ctx context.Context, o *op) {
	if f := g.failure(); f != nil {
		g.finishCollective(o, f)
		return
	}
	g.calls.Push(o)
	if ctx.Err() != nil {
		g.fail(o.blame(watch.Interruption(ctx, g.e.job.Rank, watch.TooLate)))
	}
}

// finishCollective ends a collective that is not in the queue. f is nil for success.
func (g *Group) finishCollective(o *op, f *fault.Fault) {
	if f == nil {
		g.ended = o.seq
	}
	g.recorder.Add(o.seq, o.Valid)
	g.e.releaseScratch(o)
	g.publish(o, f)
}

// running returns the collective that is taking steps, or the Slot between two of its own, or nil.
func (g *Group) running() *op {
	if g.nested != nil {
		return g.nested
	}
	return g.calls.Front()
}

// advanceCalls runs the group's collectives as far as they go.
func (g *Group) advanceCalls() {
	for !g.halted && g.calls.Len() > 0 {
		o := g.calls.Front()
		if o.exclusive {
			g.advanceSlot(o)
			return
		}
		if g.calls.Len() > 1 && g.sentAll < o.seq+maxAhead/2 {
			g.sendAhead()
		}
		if !g.execute(o) {
			return
		}
		g.finishCollective(g.calls.Pop(), nil)
	}
}

// maxAhead keeps the calls that a peer can finish before this rank within its flight recorder.
const maxAhead = watch.RecordedCalls / 2

// sendAhead lets small collectives in the queue send their input while those before them
// only receive. A run of requests then shares its round trips, and over TCP its writes.
// The frames to each peer stay in the order of the calls.
func (g *Group) sendAhead() {
	if g.deferred.fault != nil {
		return
	}
	calls := g.calls.All()
	for i := max(0, int(g.sentAll+1-calls[0].seq)); i < min(len(calls), maxAhead); i++ {
		o := calls[i]
		if o.exclusive || !o.isSmall() || o.readsOutputOf(calls[:i]) {
			break
		}
		g.sendInput(o)
		if !o.hasSentAll() {
			break
		}
		g.sentAll = o.seq
	}
	g.e.links.Uncork()
}

// readsOutputOf reports whether o's input may be what an earlier call has yet to write.
func (o *op) readsOutputOf(earlier []*op) bool {
	input := o.Src
	if o.Verb == call.Broadcast {
		input = o.Dst
	}
	for _, e := range earlier {
		if _, overlap := elem.Distance(input, e.Dst); overlap {
			return true
		}
	}
	return false
}

// resumeCalls has the next sweep look at the collectives. It follows a frame that the running
// one may have been waiting for, and any advanceCalls outside a sweep.
func (g *Group) resumeCalls() {
	if g.calls.Len() > 0 && !g.slotIsHeld || g.nested != nil || g.listensTo != nil {
		g.makeRunnable()
	}
}

// callsWaitForFrame follows advanceCalls, and reports whether nothing but a frame can let the collectives go on.
func (g *Group) callsWaitForFrame() bool {
	o := g.running()
	return o == nil || o.exclusive || o.blockedOn != nil && o.needsFrame
}

// listenToBlocker has sweeps read the link of the peer that the running collective waits for. That is
// needed even if it waits for room, since the peer may not read until its own frames have been read.
func (g *Group) listenToBlocker() {
	if o := g.running(); o == nil || o.exclusive || g.halted {
		g.listenTo(nil)
	} else {
		g.listenTo(o.blockedOn)
	}
}

func (g *Group) listenTo(p *peer) {
	if p == g.listensTo {
		return
	}
	if g.listensTo != nil {
		g.listensTo.Link.Unlisten()
	}
	if p != nil {
		p.Link.Listen()
	}
	g.listensTo = p
}
