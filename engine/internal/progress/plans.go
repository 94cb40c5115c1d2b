package progress

import (
	"github.com/lbcomm/lbcomm/engine/internal/reduce"
	"github.com/lbcomm/lbcomm/engine/internal/schedule"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// A planCache keeps a group's latest plans, as training repeats a few calls.
// Only one collective runs at a time, so a plan in use is never evicted.
type planCache struct {
	plans  [8]cachedPlan
	oldest int

	// Where the next plan is made.
	request schedule.Request
	built   schedule.Plan
}

type cachedPlan struct {
	key            planKey
	moves          []move
	passes, stride int
	scratch        int
	mutual, swaps  bool
}

// A planKey decides a plan, unless the verb has blocks. The zero key matches no call.
type planKey struct {
	kind        uint32
	root, count int
}

// equip gives o the plan, kernel and scratch memory that it runs with.
func (g *Group) equip(o *op) {
	if o.plan == nil || o.plan.key != o.planKey {
		o.kernel = reduce.For(o.Type, o.Op)
		o.planKey = planKey{kindOf(o.Verb, o.Type, o.Op), o.Root, o.Own}
		o.plan, o.spaces = g.plans.find(g, o), [...]*[]byte{schedule.Src: &o.Src, schedule.Dst: &o.Dst, schedule.Scratch: &o.scratch}
	}
	if g.e.shm.HasAllocated() {
		_, inPlace := elem.Distance(o.Dst, o.Src)
		o.lends = !inPlace || !o.plan.swaps
	}
	if o.ready = true; o.plan.scratch > 0 {
		o.scratch = g.e.takeScratch(o.plan.scratch)
	}
}

func (c *planCache) find(g *Group, o *op) *cachedPlan {
	for i := range c.plans {
		if c.plans[i].key == o.planKey {
			return &c.plans[i]
		}
	}
	c.request = schedule.Request{
		Verb: o.Verb, Root: o.Root, Count: o.Own, ElemSize: max(o.Type.Size(), 1),
		Sparse: o.Sparse, Send: o.Send, Recv: o.Recv, Algorithm: g.Algorithm,
	}
	c.request.PartialSize = c.request.ElemSize
	if o.kernel != nil {
		c.request.PartialSize = o.kernel.PartialSize
		// Only rounding makes the order of a fold matter.
		c.request.Ordered = g.Ordered && !o.Type.IsInteger() && o.Op != elem.Min && o.Op != elem.Max
	}
	plan, built := &c.plans[c.oldest], &c.built
	c.oldest = (c.oldest + 1) % len(c.plans)
	built.Build(g.topology, &c.request)
	*plan = cachedPlan{o.planKey, g.appendMoves(plan.moves[:0], o, built), built.Passes, built.Stride, built.Scratch, built.Mutual, built.Swaps}
	if o.Verb >= call.GatherV {
		plan.key = planKey{}
	}
	return plan
}

// takeScratch lends memory to a running collective. The groups share it, so a
// rank holds as many buffers as it has run collectives at once.
func (e *Endpoint) takeScratch(size int) []byte {
	if last := len(e.scratch) - 1; last >= 0 {
		spare := e.scratch[last]
		if e.scratch = e.scratch[:last]; len(spare) >= size {
			return spare
		}
	}
	return make([]byte, 1<<sizeClass(size))
}

func (e *Endpoint) releaseScratch(x *execution) {
	if x.scratch != nil {
		e.scratch, x.scratch = append(e.scratch, x.scratch), nil
	}
}
