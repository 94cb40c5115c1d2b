package progress

import (
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
)

// Shrink agrees with g's living ranks on who they are, and returns a reserved
// group for them with their world ranks and contexts. It works on a failed group.
func (g *Group) Shrink(ctx context.Context) (child *Group, survivors []health.Survivor, err error) {
	const name, salt = "shrink", 1 << 63
	e := g.e
	e.mu.Lock()
	if g.closed {
		defer e.mu.Unlock()
		return nil, nil, g.explain(g.fault, name, 0)
	}
	child = e.reserve(diagnosis.Mix(g.id, salt+uint64(len(g.rounds))))
	round := health.NewRound(len(g.rounds), child.context)
	g.rounds = append(g.rounds, round)
	// Closing the group, or with it the Endpoint, must not leave this rank polling.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	g.onClose = append(g.onClose, cancel)
	e.mu.Unlock()

	if g.Timeout > 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, g.Timeout)
		defer stop()
	}
	survivors, awaited := round.Agree(ctx, g.Members, e.job.Rank, func(ctx context.Context, rank int, p health.Proposal) health.Answer {
		return e.monitor.Ask(ctx, rank, health.Question{Comm: g.id, Proposal: &p})
	})
	if slices.ContainsFunc(survivors, func(s health.Survivor) bool { return s.Rank == e.job.Rank }) {
		return child, survivors, nil
	}
	child.Close()

	e.mu.Lock()
	defer e.mu.Unlock()
	f := fault.New(fault.PeerLost, g.self(), "the other ranks have given rank %d up for lost", e.job.Rank)
	switch {
	case g.closed:
		f = g.fault
	case survivors == nil && awaited != nil:
		slices.Sort(awaited)
		f = interruption(ctx, awaited, "%s did not take part in time", fault.RankList(awaited))
	case survivors == nil:
		f = interruption(ctx, g.self(), "rank %d gave up", e.job.Rank)
	}
	return nil, nil, g.explain(f, name, 0)
}
