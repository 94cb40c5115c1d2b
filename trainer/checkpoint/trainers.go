package checkpoint

import (
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// namesAreShared reports whether all ranks that pass this rank's names have once saved them together.
func (r *restorer) namesAreShared() bool {
	return len(r.wanted) > 0 && !slices.ContainsFunc(r.names, func(t *tensor) bool {
		return t.mine != nil && r.validity().Sharers(t.Name) < len(t.holders.ranks)
	})
}

// areReplicas reports whether any rank knows that one name means one content in all trainers.
func (r *restorer) areReplicas() bool {
	return slices.ContainsFunc(r.standings, func(s standing) bool { return s.Shared })
}

func (r *restorer) mayHaveOwnModels() bool {
	return !r.areReplicas() && slices.ContainsFunc(r.standings, func(s standing) bool { return s.Trainer != r.trainer })
}

// checkTrainers refuses sources that leave out all of a trainer's fit ranks. Nothing would show
// whether that trainer is a replica that lags, or has a model of its own, which would be overwritten.
func (r *restorer) checkTrainers(sources []bool) error {
	hasSource := map[int]bool{}
	for rank, s := range r.standings {
		hasSource[s.Trainer] = hasSource[s.Trainer] || sources[rank]
	}
	for _, s := range r.standings {
		if s.Unfit == "" && !hasSource[s.Trainer] {
			return r.noCopy(sources, "trainer %d is not at the others' step, and may have a model of its own (if so, put its index in the names; if not, Save once on the world)", s.Trainer)
		}
	}
	return nil
}

// takeWithinTrainers fills each trainer from its own sources, if those suffice in all trainers.
func (r *restorer) takeWithinTrainers(sources []bool) error {
	trainer, err := r.comm.Split(r.ctx, r.trainer, r.comm.Rank(), engine.WithName(r.comm.Name()+"/restore"))
	if err != nil {
		return err
	}
	defer trainer.Close()
	(*comm.Comm)(trainer).FailWith((*comm.Comm)(r.comm))
	within := restorer{
		collective: &collective{ctx: r.ctx, comm: trainer, op: r.op, chunkBytes: r.chunkBytes},
		inPlace:    r.inPlace, wanted: r.wanted, held: r.held,
	}
	var own []bool
	for rank, s := range r.standings {
		if s.Trainer == r.trainer {
			within.standings, own = append(within.standings, s), append(own, sources[rank])
		}
	}
	for _, t := range r.names {
		if slices.ContainsFunc(t.holders.ranks, func(rank int) bool { return r.standings[rank].Trainer == r.trainer }) {
			within.names = append(within.names, t)
		}
	}
	copies, err := within.verify(own)
	if err := r.conclude(err); err != nil {
		return err
	}
	return r.conclude(within.fill(copies, sources[r.comm.Rank()]))
}
