package watch

import (
	"context"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Rounds is a communicator's latest rounds of agreement on its survivors. A round is decided
// only once all living members have joined it, and so have left the one before. No member
// can therefore ask after any but the last two.
type Rounds struct {
	joined int
	last   [2]*health.Round // by number, modulo 2
}

// Joined returns how many rounds this rank has joined.
func (r *Rounds) Joined() int { return r.joined }

// Join returns the next round, to which this rank brings a value.
func (r *Rounds) Join(value uint64) *health.Round {
	round := health.NewRound(r.joined, value)
	r.last[r.joined%len(r.last)] = round
	r.joined++
	return round
}

// Find returns the round of that number, if this rank has joined and keeps it.
func (r *Rounds) Find(number int) *health.Round {
	if number < max(r.joined-len(r.last), 0) || number >= r.joined {
		return nil
	}
	return r.last[number%len(r.last)]
}

// AgreeOnSurvivors takes part in a round for at most a positive limit. what names the call in
// a warning. With a fault, the survivors are nil unless the round was decided without this rank.
func (w *Watcher) AgreeOnSurvivors(ctx context.Context, round *health.Round, what string, limit time.Duration) ([]health.Survivor, *fault.Fault) {
	ask := func(ctx context.Context, rank int, p health.Proposal) health.Answer {
		return w.Peers.Ask(ctx, rank, health.Question{Comm: w.ID, Proposal: &p})
	}
	suspects := func(ctx context.Context) []diagnosis.Suspect {
		return round.Suspects(ctx, w.Members, w.Rank, func(ctx context.Context, rank int, p health.Proposal) health.Answer {
			return w.askPatiently(ctx, rank, health.Question{Comm: w.ID, Proposal: &p})
		})
	}
	if w.WarnAfter > 0 {
		defer time.AfterFunc(w.WarnAfter, func() {
			if late := suspects(ctx); ctx.Err() == nil {
				w.Warn(what, late, w.WarnAfter)
			}
		}).Stop()
	}
	limited := ctx
	if limit > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}

	agreed := round.Agree(limited, w.Members, w.Rank, ask)
	switch {
	case slices.ContainsFunc(agreed, func(s health.Survivor) bool { return s.Rank == w.Rank }):
		return agreed, nil
	case agreed != nil:
		return agreed, fault.New(fault.PeerLost, []int{w.Rank}, "the other ranks have given rank %d up for lost", w.Rank)
	case ctx.Err() == nil:
		return nil, Timeout(TimedOutAfter(limit), suspects(w.Context), nil)
	case IsPastDeadline(ctx):
		return nil, Timeout(DeadlinePassed, suspects(w.Context), nil)
	default:
		return nil, Interruption(ctx, w.Rank, Cancelled)
	}
}
