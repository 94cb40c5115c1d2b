package runtime

import (
	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

// profileRange is a call as an attached profiler sees it.
type profileRange struct {
	profiler trace.Profiler // nil if none is attached
	id       uint64
}

func startRange(operation string) profileRange {
	p, err := backend.Lookup[trace.Profiler](backend.Profiler)
	if err != nil {
		return profileRange{}
	}
	return profileRange{p, p.Start("lbcomm " + operation)}
}

func (r profileRange) end() {
	if r.profiler != nil {
		r.profiler.End(r.id)
	}
}
