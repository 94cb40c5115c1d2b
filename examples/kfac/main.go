// Kfac trains one model three times, by K-FAC, by SGD with momentum and by Adam. It plots
// the losses against steps and against time, and writes them as CSV beside the plot:
//
//	go run ./cmd/lbcomm run -n 2 ./examples/kfac -async
//	go run ./cmd/lbcomm run -n 2 ./examples/kfac -async -model conv -method eigen
//	go run ./cmd/lbcomm run -n 2 ./examples/kfac -async -gpu -cpu-secondary
//
// For K-FAC the ranks split into a primary grid, which trains, and a secondary
// grid, which forms and inverts the factors. SGD and Adam have all ranks to themselves.
package main

import (
	"context"
	"flag"
	"path/filepath"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/cli"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/trainer/kfac"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

var (
	model = cli.Choice("model", "mlp", "the network", map[string][]nn.Conv{
		"mlp":  nil,
		"conv": {{Window: 5, Stride: 2, Channels: 16}, {Window: 3, Stride: 2, Channels: 32}, {Window: 3, Stride: 2, Channels: 32}},
	})
	method = cli.Choice("method", "cholesky", "how K-FAC inverts its factors", map[string]kfac.Method[float32]{
		"cholesky": nil,
		"eigen":    kfac.Eigen[float32](),
	})
	seed      = cli.Int("seed", 1, "seed of the initial weights")
	sgdSteps  = cli.Count("sgd-steps", 60, "steps of SGD; 0 skips it")
	adamSteps = cli.Count("adam-steps", 60, "steps of Adam; 0 skips it")
	kfacSteps = cli.Count("kfac-steps", 60, "steps of K-FAC; 0 skips it")
	sgdRate   = cli.Positive("sgd-rate", 0.1, "peak learning rate of SGD")
	adamRate  = cli.Positive("adam-rate", 0.01, "peak learning rate of Adam")
	kfacRate  = cli.Positive("kfac-rate", 0.01, "peak learning rate of K-FAC")
	damping   = cli.Positive("damping", 0.03, "K-FAC's damping")
	klClip    = cli.Positive("kl-clip", 0.0, "K-FAC's KL clip, which replaces its limit on each layer's step (default: none)")
	interval  = cli.Positive("interval", 10, "steps between K-FAC's compute steps")
	plotFile  = flag.String("plot", "kfac.png", "`file` for the plot: .png, .svg or .pdf, with a .csv beside it; empty for neither")
	useGPU    = flag.Bool("gpu", false, "keep the matrices on a GPU")
	onCPU     = flag.Bool("cpu-secondary", false, "with -gpu, leave the secondary grid on the host")
	subgrid   lbcomm.SubgridConfig
)

func main() {
	cli.IntVar(&subgrid.Primary, "primary", 0, "ranks in the primary grid; all of them means no split (default half)")
	flag.BoolVar(&subgrid.TwoModels, "two-models", false, "send weights to the secondary grid, not activations and errors")
	flag.BoolVar(&subgrid.Async, "async", false, "transfer between the grids in the background")
	flag.BoolVar(&subgrid.TopologyAware, "topology-aware", false, "interleave the ranks of the two grids")
	cli.RunOnFashion("kfac", run)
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
	var results []result
	if *kfacSteps > 0 {
		r, err := train(ctx, m, trainSet, testSet, session.withKFAC, recipe{"K-FAC", optim.SGD(nn.Momentum), *kfacSteps, *kfacRate})
		if err != nil {
			return err
		}
		results = append(results, r)
		printResult(m, r)
	}

	if err := m.SplitTrainers(ctx, 0, 0); err != nil {
		return err
	}
	for _, how := range []recipe{
		{"SGD", optim.SGD(nn.Momentum), *sgdSteps, *sgdRate},
		{"Adam", optim.AdamW(0.9, 0.999, 1e-8), *adamSteps, *adamRate},
	} {
		if how.steps == 0 {
			continue
		}
		r, err := train(ctx, m, trainSet, testSet, session.withoutKFAC, how)
		if err != nil {
			return err
		}
		results = append(results, r)
		printResult(m, r)
	}

	if !m.IsWorldMaster() || *plotFile == "" || len(results) == 0 {
		return nil
	}
	csvFile := strings.TrimSuffix(*plotFile, filepath.Ext(*plotFile)) + ".csv"
	if err := saveCSV(csvFile, results); err != nil {
		return err
	}
	if err := savePlot(*plotFile, results); err != nil {
		return err
	}
	report.Printf(m, "plotted in %s, from the curves in %s\n", *plotFile, csvFile)
	return nil
}

func printResult(m *lbcomm.Manager, r result) {
	report.Printf(m, "%-5s on %d+%d ranks: %v\n", r.name, m.Trainer().Size(), len(m.SecondaryRanks()), r)
}
