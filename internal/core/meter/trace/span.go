package trace

import (
	"slices"
	"sync/atomic"
	"time"
)

// Span is a stretch of the user's own work.
type Span struct {
	recorder *Recorder
	name     string
	start    time.Duration
	track    int
	ended    atomic.Bool

	profiler Profiler // nil unless one is attached
	rangeID  uint64
}

// Begin starts a span on the lowest free track, which for nested spans is their depth.
func (r *Recorder) Begin(name string) *Span {
	r.mu.Lock()
	defer r.mu.Unlock()
	track := slices.Index(r.spanTracks, false)
	if track < 0 {
		if len(r.spanTracks) < maxTracks {
			r.spanTracks = append(r.spanTracks, false)
		}
		track = len(r.spanTracks) - 1
	}
	r.spanTracks[track] = true
	return &Span{recorder: r, name: cut(name), start: Now(), track: track}
}

// End records the span, once.
func (s *Span) End() {
	if s.ended.Swap(true) {
		return
	}
	if s.profiler != nil {
		s.profiler.End(s.rangeID)
	}
	if r := s.recorder; r != nil {
		r.add(&record{Call: Call{Op: s.name, Start: s.start, End: Now()}, isSpan: true, track: s.track})
		r.mu.Lock()
		defer r.mu.Unlock()
		r.spanTracks[s.track] = false
	}
}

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
