package comm

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/progress"
)

// LocalRank returns how many ranks of the job come before this one on its node, or -1
// on a nil c. All of a rank's communicators give the same answer.
func (c *Comm) LocalRank() int {
	if c.isNil() {
		return -1
	}
	peers, local := c.member.endpoint.Peers(), 0
	for _, peer := range peers[:c.member.rank] {
		if peer.Node == peers[c.member.rank].Node {
			local++
		}
	}
	return local
}

// Slot returns the reserved slot, for a back end that works within Run.
func (r Reservation) Slot() backend.Slot { return uncountedSlot{r.slot} }

// uncountedSlot keeps a back end's own traffic out of the counters.
type uncountedSlot struct{ *progress.Slot }

func (s uncountedSlot) Run(ctx context.Context, spec call.Spec) (call.Status, error) {
	spec.Uncounted = true
	return s.Slot.Run(ctx, spec)
}
