package progress

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// beyondCache is the bytes from which a buffer is mostly in memory: an input has
// left the cache when its turn comes, and an output leaves it before anybody reads it.
const beyondCache = 16 << 20

// bypassesCache reports whether o's copies to Dst should, which saves fetching it
// first. They should not if the plan reads them back to pass them on.
func (o *op) bypassesCache(plan *schedule.Plan) bool {
	if o.Verb.Reduces() {
		return plan.Mutual && len(o.Dst) >= beyondCache
	}
	perPass := 0
	for i := range plan.Steps {
		switch step := &plan.Steps[i]; {
		case step.A.Space == schedule.Dst:
			return false
		case step.Action == schedule.Copy && step.Out.Space == schedule.Dst:
			perPass += max(0, min(step.Count, step.Left))
		}
	}
	return perPass*plan.Passes*o.Type.Size() >= beyondCache
}

// outputIsCached is the exception to bypassesCache: a reduction in place has just
// read what it overwrites, unless its peers have, in zero-copy sends.
func (g *Group) outputIsCached(o *op) bool {
	_, inPlace := elem.Distance(o.Dst, o.Src)
	return inPlace && o.Verb.Reduces() && len(g.readers) == 0
}

// sendsCold reports whether what o sends from buffer, which is that space, lies in
// memory and not in this core's cache.
func (o *op) sendsCold(plan *schedule.Plan, space schedule.Space, buffer []byte) bool {
	if len(buffer) < beyondCache || o.Verb.Reduces() && !plan.Mutual {
		return false
	}
	return !slices.ContainsFunc(plan.Steps, func(step schedule.Step) bool {
		return step.Action != schedule.Send && step.Out.Space == space
	})
}
