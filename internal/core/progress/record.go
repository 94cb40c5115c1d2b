package progress

import (
	"time"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/stats"
)

// record counts and traces a call that has ended. f is nil for success.
func (g *Group) record(o *op, f *fault.Fault) {
	e := g.e
	if e.cause.first != nil && f == nil && o.outer == nil && o.errorsSeen == e.cause.errors {
		e.clearCause()
	}
	if o.timing.IsTimed() {
		g.stopClock(o, f)
	}
	if f == nil {
		g.meter.Record(o.Valid, o.received, &o.timing)
	}
}

// now reads the clock for the counters. Small requests come in bursts, and share readings.
func (o *op) now() time.Duration {
	if o.future != nil && !o.hasExtras && o.isSmall() && o.e.tracer == nil {
		return max(o.e.clock.Recent(), o.timing.Began)
	}
	return trace.Now()
}

func (g *Group) stopClock(o *op, f *fault.Fault) {
	g.meter.Stop(&o.timing, o.Verb, o.now())
	if o.outer != nil {
		o.outer.timing.Waited += o.timing.Waited
		return
	}
	if !g.traces(o) {
		return
	}
	c := g.traceEvent(o, f == nil)
	c.End, c.Wait = o.timing.Ended, o.timing.Waited
	if f != nil {
		c.Err = f.On(g.Name).Error()
	} else if o.Counted {
		c.Sent, c.Received = o.Sent+o.bodySent, o.received+o.bodyReceived
	}
	g.e.tracer.Call(&c)
}

// Count adds bytes, but no call, to an operation's counters.
func (g *Group) Count(verb call.Verb, name string, sent, received int64) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.meter.AddBytes(verb, name, sent, received)
	// The body of an exclusive call reports that call's bytes.
	if o := g.calls.Front(); g.slotIsHeld && o != nil && o.Verb == verb && o.Name == name {
		o.bodySent, o.bodyReceived = o.bodySent+sent, o.bodyReceived+received
	}
}

// Stats returns the group's counters.
func (g *Group) Stats() stats.Snapshot {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	total := g.meter.Snapshot()
	for l, p := range g.peers {
		if p.Traffic == (stats.Traffic{}) {
			continue
		}
		if total.Wire == nil {
			total.Wire = make(map[stats.Route]stats.Traffic)
		}
		total.Wire[stats.Route{Peer: l.Peer, Transport: l.Transport()}] = p.Traffic
	}
	return total
}

// ResetStats zeroes the group's counters.
func (g *Group) ResetStats() {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.meter.Reset()
	for _, p := range g.peers {
		p.Traffic = stats.Traffic{}
	}
}
