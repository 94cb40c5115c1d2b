// Package shared is the route among ranks that share a GPU.
//
// For each call the ranks fall into cliques: a leader, and the ranks on its GPU whose
// buffers it can map. The leader moves the blocks within its clique with one kernel. The
// others put nothing on the GPU, because processes take turns on it, and a switch takes
// ten times as long as a small call.
//
// This is the only route on which a rank writes another's buffers. A rank whose call fails
// takes them back with its BufferLock from a leader in its process, and with its guard from
// one in another.
package shared

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// Route is the shared route of one communicator, for one collective at a time.
type Route struct {
	// Leaders has each rank's leader in the present call.
	Leaders []int
	// Unmappable says that this rank's leader could not map its clique, and never will.
	Unmappable bool

	info      *call.Info
	nodes     [][]int // the ranks of each
	mayFollow bool    // a lower rank is on this one's node
	guard     *gpu.Guard
	guardOn   *gpu.Context

	outcomes []outcome
	rows     [][]call.Span // in a V form, the sent and then the received blocks of the clique's ranks
	refusals uint32        // the GPU's count before the launch
	access   gpu.Access
	clique   []member
	work     gpu.WorkList
}

// outcome is what a leader tells the ranks after its work.
type outcome uint8

const (
	moved        outcome = iota
	maybeRefused         // a guard has stopped some kernel of the leader's process
	cannotMap
	running
)

// Ranks that wait long for a host call go to sleep, and waking them costs a tenth
// of a large call. So a leader reports at this interval while its kernel runs,
// up to so many times.
const (
	reportInterval = 300 * time.Microsecond
	maxReports     = 32
)

// New returns the Route of a communicator.
func New(info *call.Info) *Route {
	n := len(info.Members)
	r := &Route{info: info, Leaders: make([]int, n), outcomes: make([]outcome, n), rows: make([][]call.Span, n)}
	byNode := map[int][]int{}
	for rank, member := range info.Members {
		byNode[member.Node] = append(byNode[member.Node], rank)
	}
	r.nodes = slices.Collect(maps.Values(byNode))
	r.mayFollow = byNode[info.Members[info.Rank].Node][0] != info.Rank
	return r
}

// Guard returns the guard that the rank publishes with its buffers on c.
func (r *Route) Guard(c *gpu.Context) (gpu.Buffer, error) {
	if !r.mayFollow {
		return gpu.Buffer{}, nil
	}
	if r.guardOn != c {
		guard, err := c.NewGuard()
		if err != nil {
			return gpu.Buffer{}, err
		}
		err = r.Close()
		r.guard, r.guardOn = guard, c
		if err != nil {
			return gpu.Buffer{}, err
		}
	}
	return r.guard.Whole(), nil
}

// Revoke takes the rank's buffers back from other processes, after a call has failed.
func (r *Route) Revoke() error {
	if r.guard == nil {
		return nil
	}
	return r.guard.Revoke()
}

// Close frees the guard.
func (r *Route) Close() error {
	if r.guard == nil {
		return nil
	}
	return r.guard.Free()
}

// FindCliques sets each rank's leader: the first leader on its node that can map its
// buffers and has room for their addresses, or else itself.
func (r *Route) FindCliques(all []gpu.Descriptor) {
	type clique struct{ leader, addresses int }
	cliques := make([]clique, 0, 16)
	for _, ranks := range r.nodes {
		cliques = cliques[:0]
		for _, rank := range ranks {
			i := slices.IndexFunc(cliques, func(c clique) bool {
				leader, own := &all[c.leader], &all[rank]
				reaches := leader.GPU == own.GPU && (leader.Context == own.Context || !own.Private)
				return reaches && c.addresses+addresses(leader, own) <= gpu.MaxAddresses
			})
			if i < 0 {
				i, cliques = len(cliques), append(cliques, clique{leader: rank})
			}
			r.Leaders[rank] = cliques[i].leader
			cliques[i].addresses += addresses(&all[cliques[i].leader], &all[rank])
		}
	}
}

// addresses returns how many a rank adds to its leader's launch: dst, src and perhaps a guard.
func addresses(leader, own *gpu.Descriptor) int {
	if leader.Context == own.Context {
		return 2
	}
	return 3
}

// OneClique reports whether rank 0 leads all.
func (r *Route) OneClique() bool { return slices.Max(r.Leaders) == 0 }

func (r *Route) allAlone() bool {
	for rank, leader := range r.Leaders {
		if leader != rank {
			return false
		}
	}
	return true
}

// Collective has the leaders move the blocks within their cliques. A reduction must have
// only one. If a leader cannot map its peers' memory, as in separate containers, its
// clique falls apart in Leaders.
func (r *Route) Collective(ctx context.Context, slot backend.Slot, c *gpu.Call, all []gpu.Descriptor) (err error) {
	if c.Verb.Varying() {
		if err := r.gatherRows(ctx, slot, &c.Layout); err != nil {
			return err
		}
	}
	state, err := r.lead(ctx, slot, c, all)
	defer func() {
		if state == running {
			err = c.GPU.Finish(c.Stream, err)
		}
		r.access.Release()
	}()
	if err != nil || r.allAlone() {
		return err
	}
	if state, err = r.awaitLeaders(ctx, slot, c, state); err != nil {
		return err
	}
	own := r.outcomes[r.Leaders[r.info.Rank]]
	for peer, leader := range r.Leaders {
		if r.outcomes[leader] == cannotMap {
			r.Leaders[peer] = peer
		}
	}
	if own == cannotMap {
		r.Unmappable = true
		if !c.Verb.Reduces() {
			state, err = r.lead(ctx, slot, c, all) // for the rank's own block
		}
	}
	return err
}

// awaitLeaders returns once all leaders' work is done. state is that of this rank's,
// and so is the result, even with an error.
func (r *Route) awaitLeaders(ctx context.Context, slot backend.Slot, c *gpu.Call, state outcome) (_ outcome, err error) {
	for reports := 0; reports == 0 || slices.Contains(r.outcomes, running); reports++ {
		if state == running {
			if state, err = r.watchKernel(c, reports < maxReports); err != nil {
				return state, err
			}
		}
		if state != running {
			r.access.Release() // first, or the ranks that hear of it would go to sleep on their BufferLocks
		}
		if err := r.report(ctx, slot, state); err != nil {
			return state, err
		}
	}
	if slices.Contains(r.outcomes, maybeRefused) { // a rank that has revoked its guard never comes
		err = gpu.Barrier(ctx, slot)
	}
	return state, err
}

// report tells all ranks the leaders' outcomes.
func (r *Route) report(ctx context.Context, slot backend.Slot, own outcome) error {
	clear(r.outcomes)
	r.outcomes[r.info.Rank] = own
	if !r.OneClique() {
		return gpu.AllGather(ctx, slot, r.outcomes, r.info.Rank)
	}
	_, err := slot.Run(ctx, call.Spec{Verb: call.Broadcast, Type: elem.Uint8, Dst: elem.Bytes(r.outcomes[:1])})
	return err
}

// watchKernel waits for c's stream: if briefly, until the next report is due.
func (r *Route) watchKernel(c *gpu.Call, briefly bool) (outcome, error) {
	start, done := time.Now(), false
	err := gpu.Poll(context.Background(), func() (_ bool, err error) {
		done, err = c.GPU.StreamDone(c.Stream)
		return done || briefly && time.Since(start) > reportInterval, err
	})
	switch {
	case !done:
		return running, err
	case c.GPU.Refusals() != r.refusals:
		return maybeRefused, err
	default:
		return moved, err
	}
}
