package progress

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

// Trace records the rank's calls from now on, and closes r with the Endpoint.
func (e *Endpoint) Trace(r *trace.Recorder) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.tracer = r
	for _, g := range e.groups {
		g.startTracing()
	}
}

// Tracer returns what Trace was given, or nil. It needs no lock.
func (e *Endpoint) Tracer() *trace.Recorder { return e.tracer }

func (g *Group) startTracing() {
	if g.e.tracer != nil {
		g.meter.TimeAll()
		g.e.tracer.Member(g.ID())
	}
}

// traces reports whether o belongs in a trace. The messages within an exclusive call do not.
func (g *Group) traces(o *op) bool {
	return g.e.tracer != nil && (o.Counted || o.Verb.Collective())
}

func (g *Group) traceEvent(o *op, succeeded bool) trace.Call {
	c := trace.Call{Op: o.Operation(), Comm: trace.Comm{ID: g.ID(), Name: g.Name}, Peer: trace.NoPeer, Start: o.timing.Began}
	switch {
	case o.Verb.Collective():
		c.Seq = o.seq
	case o.Verb != call.Send && succeeded:
		c.Peer, c.Tag = g.Members[o.result.Source], o.result.Tag
	case o.Root != call.AnySource:
		c.Peer, c.Tag = g.Members[o.Root], o.Tag
	}
	return c
}

// traceUnfinished notes a call that is taking long, in case the rank is killed in it.
func (g *Group) traceUnfinished(o *op) {
	if g.traces(o) && !o.traced && o.timing.IsTimed() {
		c := g.traceEvent(o, false)
		c.Unfinished, o.hasExtras, o.traced = true, true, true
		g.e.tracer.Call(&c)
	}
}

func (e *Endpoint) traceTraffic() {
	if e.tracer == nil {
		return
	}
	if sent := e.links.TakeTraffic(); len(sent) > 0 {
		e.tracer.Traffic(sent)
	}
}

// flushTrace comes before an error is returned, since the program may exit at
// once. It takes the lock.
func (e *Endpoint) flushTrace() {
	if e.tracer != nil {
		e.mu.Lock()
		e.traceTraffic()
		e.mu.Unlock()
		e.tracer.Flush()
	}
}

// closeTrace takes the lock.
func (e *Endpoint) closeTrace() {
	e.flushTrace()
	if e.tracer != nil {
		e.tracer.Close()
	}
}
