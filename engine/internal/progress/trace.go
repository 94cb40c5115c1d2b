package progress

import (
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/trace"
)

// Trace records the rank's calls from now on, and closes r with the Endpoint.
func (e *Endpoint) Trace(r *trace.Recorder) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.tracer = r
	for _, g := range e.groups {
		clear(g.samplers[:]) // no more calls go untimed
		g.traceMembership()
	}
}

// Tracer returns what Trace was given, or nil. It needs no lock.
func (e *Endpoint) Tracer() *trace.Recorder { return e.tracer }

func (g *Group) traceMembership() {
	if g.e.tracer != nil {
		g.e.tracer.Member(g.id)
	}
}

// traces reports whether o belongs in a trace. The messages within a composed call do not.
func (g *Group) traces(o *op) bool {
	return g.e.tracer != nil && (o.Counted || o.Verb.Collective())
}

func (g *Group) traced(o *op, succeeded bool) trace.Call {
	c := trace.Call{Op: o.Operation(), Comm: trace.Comm{ID: g.id, Name: g.Name}, Peer: trace.NoPeer, Start: o.began}
	switch {
	case o.Verb.Collective():
		c.Seq = o.seq
	case o.Verb != call.Send && succeeded:
		c.Peer, c.Tag = g.Members[o.result.Source], o.result.Tag
	case o.Root != AnySource:
		c.Peer, c.Tag = g.Members[o.Root], o.Tag
	}
	return c
}

func (g *Group) traceEnded(o *op, now time.Duration, f *fault.Fault) {
	if !g.traces(o) {
		return
	}
	c := g.traced(o, f == nil)
	if c.End, c.Wait = now, o.waited; f != nil {
		c.Err = g.e.Explain(g.Name, f).Error()
	} else if o.Counted {
		c.Sent, c.Received = o.Sent+o.bodySent, o.Received+o.bodyReceived
	}
	g.e.tracer.Call(&c)
}

// traceUnfinished notes a call that is taking long, in case the rank is killed in it.
func (g *Group) traceUnfinished(o *op) {
	if g.traces(o) && !o.noted && o.began != 0 {
		c := g.traced(o, false)
		c.Unfinished, o.noted = true, true
		g.e.tracer.Call(&c)
	}
}

func (e *Endpoint) traceTraffic() {
	if e.tracer == nil {
		return
	}
	sent := make(map[int]int64)
	for _, l := range e.links {
		if l.untraced > 0 {
			sent[l.peer] += l.untraced
			l.untraced = 0
		}
	}
	if len(sent) > 0 {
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
	if e.flushTrace(); e.tracer != nil {
		e.tracer.Close()
	}
}
