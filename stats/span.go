package stats

import "github.com/lbcomm/lbcomm/internal/core/meter/trace"

// Span is a named stretch of a rank's own work in the job's trace, begun by
// engine.Comm.Span. Spans may nest, overlap, and end on another goroutine.
type Span trace.Span

// End records the span. On a nil or ended Span it does nothing.
func (s *Span) End() {
	if s != nil {
		(*trace.Span)(s).End()
	}
}
