package trace

// A Profiler is a tool outside the program that shows named ranges of time.
type Profiler interface {
	// Start begins a range, which any goroutine may end.
	Start(name string) (id uint64)
	End(id uint64)
}

// Profile shows a span to p as well, and returns it. s is nil if there is no trace.
func Profile(s *Span, p Profiler, name string) *Span {
	if s == nil {
		s = new(Span)
	}
	s.profiler, s.rangeID = p, p.Start(cut(name))
	return s
}
