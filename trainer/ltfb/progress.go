package ltfb

import (
	"context"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
)

// Progress is all that a tournament remembers between rounds, apart from the models. It is
// the same on all ranks, and a pointer to it can be an entry of a checkpoint. The zero value
// is the start.
type Progress struct {
	// Round is the next round to train, which is the number of matches played.
	Round int
	// Ages has, for each trainer, the number of matches since it last adopted a model.
	// Only [RegularizedEvolution] needs them. Otherwise they may be left out, and count as 0.
	Ages []int
}

// validate returns why a tournament cannot resume at p, or nil.
func (p Progress) validate(s Strategy, rounds, trainers int) error {
	needsAges := s.kind == evolution && p.Round > 0
	switch {
	case p.Round < 0 || p.Round > rounds:
		return fmt.Errorf("Config.Resume.Round is %d; it must be from 0 to Rounds, which is %d", p.Round, rounds)
	case len(p.Ages) != trainers && (len(p.Ages) > 0 || needsAges):
		return fmt.Errorf("Config.Resume has %d ages; it needs one for each of %d trainers", len(p.Ages), trainers)
	case slices.ContainsFunc(p.Ages, func(age int) bool { return age < 0 }):
		return fmt.Errorf("Config.Resume.Ages is %v; none may be negative", p.Ages)
	}
	return nil
}

// save calls Save, if there is one, with the Progress of the trainers that remain.
func (t *tournament[T]) save(ctx context.Context, nextRound int) error {
	if t.Save == nil {
		return nil
	}
	return t.retryOnLoss(ctx, func(c *engine.Comm) error {
		standings, err := t.gather(ctx, c, standing{Age: t.age})
		if err != nil {
			return err
		}
		progress := Progress{Round: nextRound}
		for _, s := range standings {
			progress.Ages = append(progress.Ages, s.Age)
		}
		if err := t.Save(ctx, t.m, c, progress); err != nil {
			return err
		}
		return c.Barrier(ctx) // so that one rank's error reaches all, however late it comes
	})
}
