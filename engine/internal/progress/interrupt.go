package progress

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

// interrupt ends o because its context has.
func (g *Group) interrupt(ctx context.Context, o *op) {
	switch {
	case o.done:
	case pastDeadline(ctx):
		g.expire(o, deadlinePassed)
	default:
		g.abandon(o, g.cancellation(ctx))
	}
}

func pastDeadline(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }

func (g *Group) cancellation(ctx context.Context) *fault.Fault {
	return g.interruption(ctx, "cancelled the call")
}

func (g *Group) tooLate(ctx context.Context) *fault.Fault {
	return g.interruption(ctx, "made the call with a context that had ended")
}

func (g *Group) interruption(ctx context.Context, deed string) *fault.Fault {
	kind := fault.Canceled
	if pastDeadline(ctx) {
		kind = fault.TimedOut
	}
	cause := context.Cause(ctx)
	return fault.New(kind, g.self(), "rank %d %s: %v", g.e.job.Rank, deed, cause).Because(cause)
}

// abandon ends o early. That harms nobody if it is a message of which no other
// rank knows. Otherwise its peers would wait for ever, so the group fails.
func (g *Group) abandon(o *op, f *fault.Fault) {
	if !o.Verb.Collective() && g.withdraw(o) {
		g.finish(o, f)
	} else {
		g.condemn(f.In(o.Operation(), o.seq))
	}
}
