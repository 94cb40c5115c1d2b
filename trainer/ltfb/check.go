package ltfb

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/trainer/internal/vote"
)

// entry is what a rank brings to the tournament.
type entry struct{ Problem, Rules, State string }

func (cfg Config[T]) entry() entry {
	e := entry{Rules: fmt.Sprintf("%d rounds with seed %d", cfg.Rounds, cfg.Seed)}
	switch {
	case cfg.Rounds < 0:
		e.Problem = fmt.Sprintf("Rounds is %d; it must not be negative", cfg.Rounds)
	case cfg.Train == nil || cfg.Score == nil:
		e.Problem = "Train or Score is nil; both are needed"
	case slices.Contains(cfg.State, nil):
		e.Problem = fmt.Sprintf("State[%d] is nil", slices.Index(cfg.State, nil))
	default:
		shapes := make([]string, len(cfg.State))
		for i, part := range cfg.State {
			rows, cols := part.Dims()
			if shapes[i] = fmt.Sprintf("%d×%d", rows, cols); part.Stream() != nil {
				shapes[i] += " on a device"
			}
		}
		e.State = fmt.Sprintf("a State of %T %v", *new(T), shapes)
	}
	return e
}

// check gives all ranks one verdict on their Configs.
func (t *tournament[T]) check(ctx context.Context) (refusal, err error) {
	var all []entry
	if err := t.together(ctx, func(c *engine.Comm) (err error) {
		all, err = lbcomm.AllGather(ctx, c, t.entry())
		return err
	}); err != nil {
		return nil, err
	}
	world := t.m.World()
	if rank := slices.IndexFunc(all, func(e entry) bool { return e.Problem != "" }); rank >= 0 {
		return &engine.OpError{Op: op, Ranks: []int{world.WorldRank(rank)},
			Err: fmt.Errorf("%w: on rank %d, %s", engine.ErrInvalid, world.WorldRank(rank), all[rank].Problem)}, nil
	}
	// compare checks a fact among every step-th rank, from first on.
	compare := func(first, step int, fact func(entry) string) error {
		var facts []string
		for rank := first; rank < len(all); rank += step {
			facts = append(facts, fact(all[rank]))
		}
		odd, usual := vote.Minority(facts)
		if odd == nil {
			return nil
		}
		mismatch := &engine.OpError{Op: op}
		for _, i := range odd {
			mismatch.Ranks = append(mismatch.Ranks, world.WorldRank(first+i*step))
		}
		mismatch.Err = fmt.Errorf("%w: on rank %d, %s; on rank %d, %s",
			engine.ErrMismatch, mismatch.Ranks[0], facts[odd[0]], world.WorldRank(first+usual*step), facts[usual])
		return mismatch
	}
	refusal = compare(0, 1, func(e entry) string { return e.Rules })
	for place := range t.m.ProcsPerTrainer() {
		refusal = cmp.Or(refusal, compare(place, t.m.ProcsPerTrainer(), func(e entry) string { return e.State }))
	}
	return refusal, nil
}
