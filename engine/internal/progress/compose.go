package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/trace"
)

// Turn is a composed call's place in its group's order. While it lasts, the
// group runs only the collectives that are made through it.
type Turn op

// Queue takes the next place in the group's order. Wait follows, on any goroutine.
func (g *Group) Queue(ctx context.Context, c *Call, waitsElsewhere bool) *Turn {
	var at *site
	if waitsElsewhere {
		at = callSite()
	}
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	o := g.e.newOp()
	o.composed, o.site = true, at
	g.begin(ctx, o, c)
	return (*Turn)(o)
}

// Wait returns when the turn has come. Unless it fails, End must follow.
func (t *Turn) Wait(ctx context.Context) error {
	o, e := (*op)(t), t.group.e
	e.mu.Lock()
	if e.await(ctx, o); o.fault != nil {
		return e.conclude(ctx, o, nil)
	}
	o.endIdleness(trace.Now())
	e.leave()
	return nil
}

func (g *Group) advanceComposed(o *op) {
	switch {
	case !g.hasTurn:
		g.hasTurn = true
		g.finish(o, nil)
	case g.inner != nil && g.execute(g.inner):
		g.finish(g.inner, nil)
		g.inner = nil
	}
}

// RunInner makes a collective within the turn that the caller holds. Its frames
// carry that call's number and signature along with its own.
func (g *Group) RunInner(ctx context.Context, c *Call) error {
	e := g.e
	e.mu.Lock()
	o := e.newOp()
	o.load(c)
	o.isPart = true
	if o.group, o.cursor = g, (cursor{}); g.fault != nil {
		g.finish(o, g.fault)
	} else {
		outer := g.calls.front()
		o.seq, o.hash, o.Name = outer.seq, diagnosis.Mix(outer.hash, o.hash), outer.Operation()
		g.inner = o
		g.enlist()
	}
	return e.conclude(ctx, o, nil)
}

// End gives up the turn. f, if not nil, is why the call failed, and fails the
// group. A call that did its work succeeds, whatever has befallen the group since.
func (t *Turn) End(f *fault.Fault) (err error) {
	o, g, e := (*op)(t), t.group, t.group.e
	e.mu.Lock()
	if f != nil {
		g.condemn(f.In(o.Operation(), o.seq))
		err = g.explain(g.fault, o.Operation(), o.seq)
	}
	g.settle(o, f)
	if g.calls.front() == o {
		g.recorder.add(g.calls.take(0))
	}
	g.hasTurn = false
	g.reviewDeferral()
	if g.turnOver != nil {
		close(g.turnOver)
	}
	e.recycle(o)
	if g.enlist(); g.listed {
		e.pass() // hands the turn on, for which leave would wake the background
	}
	e.leave()
	return e.announced(err)
}
