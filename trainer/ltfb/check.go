package ltfb

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/trainer/internal/accord"
)

// rules returns what all ranks must agree on.
func (cfg Config[T]) rules() accord.Terms {
	switch {
	case cfg.Rounds < 0:
		return accord.Terms{Problem: fmt.Sprintf("Rounds is %d; it must not be negative", cfg.Rounds)}
	case cfg.Train == nil || cfg.Score == nil:
		return accord.Terms{Problem: "Train or Score is nil; both are needed"}
	}
	return accord.Terms{Facts: []string{fmt.Sprintf("%d rounds with seed %d", cfg.Rounds, cfg.Seed)}}
}

// check gives all ranks one verdict on their Configs.
func (t *tournament[T]) check(ctx context.Context) (refusal, err error) {
	err = t.together(ctx, func(c *engine.Comm) (err error) {
		if refusal, err = accord.Compare(ctx, c, op, t.rules(), 1); refusal == nil && err == nil {
			refusal, err = accord.Compare(ctx, c, op, accord.Matrices("State", t.State), t.m.ProcsPerTrainer())
		}
		return err
	})
	return refusal, err
}
