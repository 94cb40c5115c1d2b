package ltfb

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// check compares the Configs of all ranks. They all get the same refusal, or none.
func (t *tournament[T]) check(ctx context.Context) (refusal, err error) {
	// Resume counts the trainers as the caller did, before any has left.
	rules := t.proposeRules()
	if rules.Invalid == nil && len(t.Resume.Ages) > 0 {
		t.age = t.Resume.Ages[t.m.TrainerIndex()]
	}
	err = t.retryOnLoss(ctx, func(c *engine.Comm) error {
		refusal = nil
		err := c.Agree(ctx, op, rules)
		if err == nil {
			err = c.Agree(ctx, op, t.proposeState())
		}
		if errors.Is(err, engine.ErrInvalid) || errors.Is(err, engine.ErrMismatch) {
			refusal, err = err, nil
		}
		return err
	})
	return refusal, err
}

// proposeRules returns what all ranks must agree on.
func (t *tournament[T]) proposeRules() engine.Proposal {
	switch {
	case t.Rounds < 0:
		return engine.Proposal{Invalid: fmt.Errorf("Config.Rounds is %d; it must not be negative", t.Rounds)}
	case t.Train == nil || t.Score == nil:
		return engine.Proposal{Invalid: errors.New("Config.Train or Config.Score is nil; both are needed")}
	case t.Strategy.kind != pairwise && t.Strategy.size < 1:
		return engine.Proposal{Invalid: fmt.Errorf("Config.Strategy is %v; its argument must be at least 1", t.Strategy)}
	}
	save := "a Save function"
	if t.Save == nil {
		save = "no Save function"
	}
	return engine.Proposal{
		Invalid: t.Resume.validate(t.Strategy, t.Rounds, t.m.NumTrainers()),
		Args: []string{
			fmt.Sprintf("%d rounds with seed %d", t.Rounds, t.Seed),
			fmt.Sprintf("the strategy %v", t.Strategy),
			fmt.Sprintf("a start at round %d with ages %v", t.Resume.Round, t.Resume.Ages),
			save,
		},
	}
}

// proposeState returns what this rank must agree on with its counterparts in the other trainers.
func (t *tournament[T]) proposeState() engine.Proposal {
	state := matrix.Propose("State", t.State)
	state.Group = t.m.RankInTrainer()
	if i, j, found := matrix.FindOverlap(t.State); found && state.Invalid == nil {
		state.Invalid = fmt.Errorf("matrices %d and %d of State share memory; list tied weights once", i, j)
	}
	return state
}
