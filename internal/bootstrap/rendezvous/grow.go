package rendezvous

import (
	"cmp"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// surplusWait is how long a meeting that has all its newcomers stays open for one too many.
// A newcomer that was already waiting looks for the coordinator three times in that span.
const surplusWait = 150 * time.Millisecond

// newcomers are the ranks that the coordinator numbers.
type newcomers struct {
	first int // the lowest such rank
	count int // how many have registered
}

// numberNewcomer returns the next rank, which holds until groupNewcomers.
func (c *coordinator) numberNewcomer() int {
	rank := c.newcomers.first + c.newcomers.count
	c.newcomers.count++
	if rank >= c.size {
		c.note(failf(fault.Invalid, []int{rank}, "too many newcomers have come: Grow admits %d", c.size-c.newcomers.first))
	}
	return rank
}

// groupNewcomers gives those of one node consecutive ranks, as launchers do.
func (c *coordinator) groupNewcomers() {
	var all []*client
	nodes := map[string]int{}
	for _, g := range c.clients {
		if g.Rank >= c.newcomers.first && g.refusal == nil {
			all = append(all, g)
			intern(nodes, g.Machine.ID)
		}
	}
	slices.SortStableFunc(all, func(a, b *client) int { return cmp.Compare(nodes[a.Machine.ID], nodes[b.Machine.ID]) })
	for i, g := range all {
		g.Rank = c.newcomers.first + i
		c.roster[g.Rank] = g.entry
		c.welcome(g)
	}
}
