package progress

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
)

const shrinkOp = "shrink"

// Survivor is a member of a shrunk group.
type Survivor struct {
	Rank    int // in the world
	Context uint32
	Choice  uint32 // what it passed to Shrink
}

// shrinks is a group's calls of Shrink, which run one after another.
type shrinks struct {
	shrinking chan struct{} // holds a token while a call runs
	rounds    watch.Rounds
	paused    *attempt           // the one whose call ended before the ranks agreed
	endShrink context.CancelFunc // ends the call that runs; nil if none does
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
	case g.shrinking <- struct{}{}:
		defer func() { <-g.shrinking }()
	case <-ctx.Done(): // which beginShrink reports
	}
	a, err := g.beginShrink(ctx, cancel, choice)
	if err != nil {
		return nil, nil, err
	}
	g.e.flushNews() // should the rank die from here on, no earlier failure is to blame
	agreed, f := g.watcher.AgreeOnSurvivors(ctx, a.round, g.describeShrink(), g.Timeout)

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
		return nil, g.explain(watch.Interruption(ctx, g.e.job.Rank, watch.TooLate), shrinkOp, 0)
	}
	a := g.paused
	if a == nil {
		child := g.e.reserve(call.Mix(g.ID(), salt+uint64(g.rounds.Joined())))
		a = &attempt{g.rounds.Join(uint64(choice)<<32 | uint64(child.context)), child}
	}
	g.paused, g.endShrink = nil, cancel
	g.e.clearCause()
	return a, nil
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
