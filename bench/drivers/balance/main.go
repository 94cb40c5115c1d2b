//go:build linux

// Balance measures how evenly K-FAC deals its decompositions to the secondary ranks. All ranks
// but one are secondary:
//
//	lbcomm run -n 5 ./drivers/balance
//
// It reports processor time, so the ranks need not have a core each. That includes what a rank
// spends on waiting and on sharing the results; the idle ranks of InvertOnRoot show how much that is.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"gonum.org/v1/gonum/stat"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

const (
	batch         = 2048 // enough for factors of full rank, whose eigenvectors take longest
	warmUp, steps = 2, 5
)

// widths are those of a perceptron, so all but the first and the last are the order of two factors.
var widths = []int{784, 1024, 896, 768, 640, 512, 448, 384, 256, 128, 10}

// A mix says which layers have Eigen. The others have Cholesky.
type mix struct {
	name   string
	eigen  func(layer int) bool
	onRoot bool
}

var mixes = []mix{
	{name: "Cholesky", eigen: func(int) bool { return false }},
	{name: "`Eigen`", eigen: func(int) bool { return true }},
	{name: "`Eigen` in every other layer", eigen: func(layer int) bool { return layer%2 == 0 }},
	{name: "`Eigen` up to 512 inputs", eigen: func(layer int) bool { return widths[layer] <= 512 }},
	{name: "Cholesky with `InvertOnRoot`", eigen: func(int) bool { return false }, onRoot: true},
}

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal("balance: ", err)
	}
}

func run(ctx context.Context) error {
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	if m.World().Size() < 2 {
		return errors.New("want two ranks or more")
	}
	if err := m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Primary: 1}); err != nil {
		return err
	}
	cells := [][]string{{"Method", "Each secondary rank, ms", "Busiest over mean"}}
	for _, x := range mixes {
		own, err := x.measure(ctx, m)
		if err != nil {
			return fmt.Errorf("%s: %w", x.name, err)
		}
		all := make([]float64, m.World().Size())
		if err := engine.AllGather(ctx, m.World(), all, []float64{own}); err != nil {
			return err
		}
		secondary := all[1:]
		cells = append(cells, []string{x.name, fmt.Sprintf("%.0f", secondary), fmt.Sprintf("%.2f", slices.Max(secondary)/stat.Mean(secondary, nil))})
	}
	if m.IsWorldMaster() {
		fmt.Print(harness.Table(cells))
	}
	return nil
}

// measure returns the median of this rank's milliseconds of processor time in a compute step.
func (x mix) measure(ctx context.Context, m *lbcomm.Manager) (float64, error) {
	layers, samples := x.model(m.GridType() != lbcomm.SecondaryGrid)
	// Only the first step takes samples. The others decompose the same factors again, for a new damping.
	p, err := kfac.New(ctx, m, layers, kfac.Config{
		UpdateInterval: kfac.Interval{Start: math.MaxInt32},
		InputDamping:   kfac.Damping{Start: 0.03, Target: 0.02},
		InvertOnRoot:   x.onRoot,
	})
	if err != nil {
		return 0, err
	}
	defer p.Close(ctx)
	millis := make([]float64, warmUp+steps)
	for i := range millis {
		start := processorTime()
		if err := p.Step(ctx, 1e-3, func(context.Context) ([]kfac.Samples[float32], error) { return samples, nil }); err != nil {
			return 0, err
		}
		millis[i] = 1e3 * (processorTime() - start).Seconds()
	}
	return harness.Median(millis[warmUp:]), p.Close(ctx)
}

// model returns the layers, and on the rank that trains their samples: rectified inputs, and errors of a mean loss.
func (x mix) model(trains bool) (layers []kfac.Layer[float32], samples []kfac.Samples[float32]) {
	source := rand.New(rand.NewPCG(1, 1))
	random := func(cols int, least, scale float64) *matrix.Dense[float32] {
		data := make([]float32, batch*cols)
		for i := range data {
			data[i] = float32(scale * max(least, source.NormFloat64()))
		}
		return matrix.NewDense(batch, cols, data)
	}
	for i, out := range widths[1:] {
		in := widths[i]
		l := kfac.Layer[float32]{Weights: matrix.NewDense[float32](in, out, nil), WeightGrad: matrix.NewDense[float32](in, out, nil)}
		if x.eigen(i) {
			l.Method = kfac.Eigen[float32]()
		}
		layers = append(layers, l)
		if trains {
			samples = append(samples, kfac.Samples[float32]{Inputs: random(in, 0, 1), Errors: random(out, math.Inf(-1), 1.0/batch)})
		}
	}
	return layers, samples
}

// processorTime is that of all threads of this process.
func processorTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // it fails only for an unknown clock
	return time.Duration(t.Nano())
}
