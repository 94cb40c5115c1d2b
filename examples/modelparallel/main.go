// Modelparallel trains a perceptron whose hidden layers no single rank holds:
//
//	go run ./cmd/lbcomm run -n 4 ./examples/modelparallel
//
// Their weights and activations are spread over the trainer's grid in [MC,MR], and
// multiplied by matrix.Gemm. The small last layer is data-parallel.
package main

import (
	"context"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/cli"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
)

const batchSize = 128

var (
	epochs = cli.Positive("epochs", 10, "passes over the training set")
	rate   = cli.Positive("rate", 0.08, "peak learning rate")
	height = cli.Int("height", 0, "rows of the process grid (default: near the square root of its size)")
)

func main() { cli.RunOnFashion("modelparallel", run) }

func run(ctx context.Context, trainSet, testSet fashion.Set) error {
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	if err := m.SplitTrainers(ctx, 0, *height); err != nil {
		return err
	}
	g := m.TrainerGrid()
	net, err := newModel[float32](g, 128, 64)
	if err != nil {
		return err
	}
	rows, cols := net[0].weights.value.Dims()
	myRows, myCols := net[0].weights.value.Local().Dims()
	report.Printf(m, "%d×%d grid; rank 0 holds %d×%d of the first layer's %d×%d weights\n", g.Height(), g.Width(), myRows, myCols, rows, cols)

	perEpoch := max(1, trainSet.Len()/batchSize)
	steps := *epochs * perEpoch
	var epoch nn.Score
	// Every rank draws the whole batch, and reads from it the pixels that it owns.
	for step, batch := range trainSet.Batches(steps, batchSize, 0, 1) {
		score, err := net.step(ctx, batch, nn.Rate(*rate, step, steps))
		if err != nil {
			return err
		}
		epoch = nn.Total(epoch, score)
		if (step+1)%perEpoch == 0 {
			total, err := report.Total(ctx, g.Comm(), epoch)
			if err != nil {
				return err
			}
			report.Printf(m, "epoch %2d/%d  loss %.4f\n", (step+1)/perEpoch, *epochs, total.Loss())
			epoch = nn.Score{}
		}
	}

	score, err := net.forward(ctx, testSet)
	if err != nil {
		return err
	}
	total, err := report.Total(ctx, g.Comm(), score)
	if err != nil {
		return err
	}
	report.Printf(m, "test accuracy %.4f\n", total.Accuracy())
	return nil
}
