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
	keys    [8]planKey
	plans   [8]schedule.Plan
	oldest  int
	request schedule.Request
}

// A planKey decides a plan, unless the verb has blocks. The zero key matches no call.
type planKey struct {
	valid       bool
	verb        call.Verb
	typ         elem.Type
	op          elem.Op
	root, count int
}

// choosePlan gives o the plan, kernel and scratch memory that it runs with.
func (g *Group) choosePlan(o *op) {
	if o.Verb.Reduces() {
		o.kernel = reduce.For(o.Type, o.Op)
	}
	o.plan = g.plans.find(g, o)
	if g.e.allocated.Load() {
		_, inPlace := elem.Distance(o.Dst, o.Src)
		o.lends = !inPlace || !o.plan.Swaps
	}
	if o.plan.Scratch > 0 {
		o.scratch = g.e.takeScratch(o.plan.Scratch)
	}
}

func (c *planCache) find(g *Group, o *op) *schedule.Plan {
	key := planKey{true, o.Verb, o.Type, o.Op, o.Root, o.Own}
	for i := range c.keys {
		if c.keys[i] == key {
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
	i := c.oldest
	c.oldest = (i + 1) % len(c.plans)
	key.valid = o.Verb < call.GatherV
	c.keys[i] = key
	c.plans[i].Build(g.topology, &c.request)
	return &c.plans[i]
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
