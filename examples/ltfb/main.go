// Ltfb trains a population of Fashion-MNIST classifiers by tournament, and goes
// on when a rank dies:
//
//	go run ./cmd/lbcomm run -n 6 --keep-going ./examples/ltfb -kill 3
//
// Each trainer has its own part of the data, and starts with its own weights and
// learning rate. A model that wins a match brings its rate along, slightly changed.
// The flag -strategy chooses how the winners are found.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/cli"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/trainer/ltfb"
)

var (
	newStrategy = cli.Choice("strategy", "pairwise", "`name` of the strategy", map[string]func(size int) ltfb.Strategy{
		"pairwise":   func(int) ltfb.Strategy { return ltfb.Pairwise() },
		"truncation": ltfb.Truncation,
		"evolution":  ltfb.RegularizedEvolution,
	})
	rounds      = cli.Positive("rounds", 10, "matches, each after an epoch of training")
	trainerSize = cli.Int("trainer-size", 0, "ranks in a trainer (default 2, or 1 if their number is odd)")
	victim      = cli.Int("kill", -1, "`rank` that kills itself halfway through; run with --keep-going")
)

func main() { cli.RunOnFashion("ltfb", run) }

func run(ctx context.Context, trainSet, testSet fashion.Set) error {
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	ranks := m.World().Size()
	if *victim < -1 || *victim >= ranks {
		return fmt.Errorf("-kill %d: the ranks are 0 to %d", *victim, ranks-1)
	}
	if *trainerSize == 0 {
		*trainerSize = 2 - ranks%2
	}
	if err := m.SplitTrainers(ctx, *trainerSize, 0); err != nil {
		return err
	}

	strategy := (*newStrategy)((m.NumTrainers() + 1) / 2)
	p := newPlayer(m, trainSet, strategy)
	left, err := ltfb.Run(ctx, m, ltfb.Config[float32]{
		Rounds: *rounds, Strategy: strategy, State: p.state(), Train: p.train, Score: p.score, OnMatch: p.afterMatch,
	})
	if errors.Is(err, engine.ErrPeerLost) && *victim >= 0 {
		fmt.Printf("trainer %d has lost a rank, and leaves\n", p.id)
		return nil
	}
	if err != nil {
		return err
	}
	defer left.Close()

	// The model that does best on its trainer's held-out data takes the test.
	type result struct{ HeldOut, Test float64 }
	var mine result
	if mine.HeldOut, err = p.score(ctx, left); err != nil {
		return err
	}
	if mine.Test, err = p.accuracy(ctx, left, testSet); err != nil {
		return err
	}
	results, err := lbcomm.AllGather(ctx, left.InterTrainer(), mine)
	if err != nil {
		return err
	}
	best := slices.MaxFunc(results, func(a, b result) int { return cmp.Compare(a.HeldOut, b.HeldOut) })
	report.Printf(left, "%d of %d trainers finished\ntest accuracy %.4f\n", left.NumTrainers(), m.NumTrainers(), best.Test)
	return nil
}
