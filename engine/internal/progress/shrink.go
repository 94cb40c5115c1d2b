package progress

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
)

const shrinkOp = "shrink"

// Survivor is a member of a shrunk group.
type Survivor struct {
	Rank    int // in the world
	Context uint32
	Choice  uint32 // what it passed to Shrink
}

// shrinks is a group's calls of Shrink, which run one after another. A round is
// decided only once all living members have joined it, and so have left the one
// before. No member can therefore ask after any but the last two.
type shrinks struct {
	shrinkTurn chan struct{}      // holds a token while a call runs
	rounds     int                // how many this rank has joined
	lastRounds [2]*health.Round   // by number, modulo 2
	paused     *attempt           // the one whose call ended before the ranks agreed
	endShrink  context.CancelFunc // ends the call that runs; nil if none does
}

// round returns the round of that number, if this rank has joined and keeps it.
func (s *shrinks) round(number int) *health.Round {
	if number < max(s.rounds-len(s.lastRounds), 0) || number >= s.rounds {
		return nil
	}
	return s.lastRounds[number%len(s.lastRounds)]
}

// An attempt is a round, and the group that is reserved for its outcome.
type attempt struct {
	round *health.Round
	child *Group
}

// Shrink agrees with g's living ranks on who they are, and returns a reserved
// group for them. It works on a failed group. If it runs out of time or is
// cancelled, the next call takes up the same round, with this call's choice.
func (g *Group) Shrink(ctx context.Context, choice uint32) (*Group, []Survivor, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	select {
	case g.shrinkTurn <- struct{}{}:
		defer func() { <-g.shrinkTurn }()
	case <-ctx.Done(): // which beginShrink reports
	}
	a, err := g.beginShrink(ctx, cancel, choice)
	if err != nil {
		return nil, nil, err
	}
	g.e.flushNews() // should the rank die from here on, no earlier failure is to blame
	agreed, f := g.agree(ctx, a.round)

	g.e.mu.Lock()
	g.endShrink = nil
	pause := agreed == nil && !g.closed
	if pause {
		g.paused = a
	}
	if f != nil && g.closed {
		f = g.fault
	}
	if f != nil {
		err = g.explain(f, shrinkOp, 0)
	}
	g.e.mu.Unlock()
	if err != nil {
		if !pause {
			_ = a.child.Release() // it has sent nothing
		}
		return nil, nil, g.e.announced(err)
	}
	survivors := make([]Survivor, len(agreed))
	for i, s := range agreed {
		survivors[i] = Survivor{s.Rank, uint32(s.Value), uint32(s.Value >> 32)}
	}
	return a.child, survivors, nil
}

// beginShrink joins a round. It takes the lock.
func (g *Group) beginShrink(ctx context.Context, cancel context.CancelFunc, choice uint32) (*attempt, error) {
	const salt = 1 << 63 // keeps the child's id from those of splits
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if g.closed {
		return nil, g.explain(g.fault, shrinkOp, 0)
	}
	if ctx.Err() != nil {
		return nil, g.explain(g.tooLate(ctx), shrinkOp, 0)
	}
	a := g.paused
	if a == nil {
		child := g.e.reserve(diagnosis.Mix(g.id, salt+uint64(g.rounds)))
		a = &attempt{health.NewRound(g.rounds, uint64(choice)<<32|uint64(child.context)), child}
		g.lastRounds[g.rounds%len(g.lastRounds)] = a.round
		g.rounds++
	}
	g.paused, g.endShrink = nil, cancel
	g.e.clearCause()
	return a, nil
}

// agree takes part in a round, without the lock, under the group's time limits.
func (g *Group) agree(ctx context.Context, round *health.Round) ([]health.Survivor, *fault.Fault) {
	e, me := g.e, g.e.job.Rank
	ask := func(ctx context.Context, rank int, p health.Proposal) health.Answer {
		return e.monitor.Ask(ctx, rank, health.Question{Comm: g.id, Proposal: &p})
	}
	suspects := func(ctx context.Context) []diagnosis.Suspect {
		ctx, cancel := context.WithTimeout(ctx, AnswerWait)
		defer cancel()
		return round.Suspects(ctx, g.Members, me, ask)
	}
	if e.WarnAfter > 0 {
		defer time.AfterFunc(e.WarnAfter, func() {
			if late := suspects(ctx); ctx.Err() == nil {
				e.warn(g.describeShrink(), late, e.WarnAfter)
			}
		}).Stop()
	}
	limited := ctx
	if g.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, g.Timeout)
		defer cancel()
	}

	agreed := round.Agree(limited, g.Members, me, ask)
	switch {
	case slices.ContainsFunc(agreed, func(s health.Survivor) bool { return s.Rank == me }):
		return agreed, nil
	case agreed != nil:
		return agreed, fault.New(fault.PeerLost, g.self(), "the other ranks have given rank %d up for lost", me)
	case ctx.Err() == nil:
		return nil, timeout(g.timedOut(), suspects(e.ctx), nil)
	case pastDeadline(ctx):
		return nil, timeout(deadlinePassed, suspects(e.ctx), nil)
	default:
		return nil, g.cancellation(ctx)
	}
}

// endShrinks ends the calls of a group that closes, and returns the group that
// must close with it, if any.
func (g *Group) endShrinks() *Group {
	if g.endShrink != nil {
		g.endShrink()
	}
	if g.paused == nil {
		return nil
	}
	return g.paused.child
}

func (g *Group) describeShrink() string { return fmt.Sprintf("%s on %q", shrinkOp, g.Name) }
