package kfac

import (
	"time"

	"github.com/lbcomm/lbcomm/engine"
)

// Stats is what one rank has counted since New. The times do not overlap, and a trace shows
// each as spans: "kfac passes", "kfac factors" and so on.
type Stats struct {
	// BytesSent and BytesReceived are the traffic with the other grid. They are 0 in an unsplit trainer.
	BytesSent, BytesReceived int64

	Passes       time.Duration // in the caller's Passes, and copying their samples
	Factors      time.Duration // forming the factors and moments, and summing them over the ranks
	Decompose    time.Duration // in Method.Decompose, and sharing its results
	Precondition time.Duration // unpacking those, in Method.Apply, and scaling
	Stalled      time.Duration // waiting for the other grid
}

// Stats returns this rank's counters. It is local, and also works after Close.
func (p *Preconditioner[T]) Stats() Stats {
	s := p.stats
	if p.transfers != nil {
		traffic := p.all.Stats()
		s.BytesSent, s.BytesReceived = traffic.BytesSent, traffic.BytesReceived
	}
	return s
}

// measure begins a phase, and returns the function that ends it and adds its time to total.
func measure(c *engine.Comm, name string, total *time.Duration) (end func()) {
	span, start := c.Span(name), time.Now()
	return func() {
		*total += time.Since(start)
		span.End()
	}
}
