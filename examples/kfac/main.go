// Kfac trains one model twice, by SGD with momentum and by K-FAC, and plots both
// losses against steps and against time:
//
//	go run ./cmd/lbcomm run -n 2 ./examples/kfac -async
//
// For K-FAC the ranks split into a primary grid, which trains, and a secondary
// grid, which forms and inverts the factors. SGD has all ranks to itself.
package main

import (
	"context"
	"flag"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/cli"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
)

var (
	sgdSteps  = cli.Positive("sgd-steps", 60, "steps of SGD")
	kfacSteps = cli.Positive("kfac-steps", 60, "steps of K-FAC")
	sgdRate   = cli.Positive("sgd-rate", 0.1, "peak learning rate of SGD")
	kfacRate  = cli.Positive("kfac-rate", 0.01, "peak learning rate of K-FAC")
	damping   = cli.Positive("damping", 0.03, "K-FAC's damping")
	interval  = cli.Positive("interval", 10, "steps between K-FAC's compute steps")
	plotFile  = flag.String("plot", "kfac.png", "`file` for the plot: .png, .svg or .pdf; empty for none")
	subgrid   lbcomm.SubgridConfig
)

func main() {
	cli.IntVar(&subgrid.Primary, "primary", 0, "ranks in the primary grid; all of them means no split (default half)")
	flag.BoolVar(&subgrid.TwoModels, "two-models", false, "send weights to the secondary grid, not activations and errors")
	flag.BoolVar(&subgrid.Async, "async", false, "transfer between the grids in the background")
	flag.BoolVar(&subgrid.TopologyAware, "topology-aware", false, "interleave the ranks of the two grids")
	cli.Main("kfac", run)
}

func run(ctx context.Context, trainSet, testSet fashion.Set) error {
	if _, err := newCanvas(*plotFile); *plotFile != "" && err != nil {
		return err
	}
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	if m.World().Size() == 1 && subgrid.Primary == 0 {
		subgrid.Primary = 1
	}

	// K-FAC runs first, so that a split which does not fit fails at once.
	if err := m.SplitTrainerGrid(ctx, subgrid); err != nil {
		return err
	}
	kfac, err := newSession(m, trainSet, testSet).withKFAC(ctx)
	if err != nil {
		return err
	}
	report.Printf(m, "K-FAC on %d+%d ranks: %v\n", m.Trainer().Size(), len(m.SecondaryRanks()), kfac)

	if err := m.SplitTrainers(ctx, 0, 0); err != nil {
		return err
	}
	sgd, err := newSession(m, trainSet, testSet).withSGD(ctx)
	if err != nil {
		return err
	}
	report.Printf(m, "SGD   on %d+0 ranks: %v\n", m.Trainer().Size(), sgd)

	if !m.IsWorldMaster() || *plotFile == "" {
		return nil
	}
	if err := savePlot(*plotFile, sgd, kfac); err != nil {
		return err
	}
	report.Printf(m, "plotted in %s\n", *plotFile)
	return nil
}
