package lbcomm

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/stats"
)

// Summary returns every rank's Stats, their total and the slowest rank, on all
// ranks. It is a collective on World, which adds no call or payload to the counters.
func (m *Manager) Summary(ctx context.Context) (stats.Summary, error) {
	spec := call.Spec{Verb: call.AllGather, Name: "summary", Uncounted: true}
	ranks, err := gatherEncoded(ctx, m.world, spec, m.Stats())
	return stats.Summarize(ranks), err
}
