//go:build linux

package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// The constants of step.py.
const (
	batch, warmUp, samples = 256, 2, 9
	rate                   = 1e-3
)

type dense = matrix.Dense[float32]

// perceptron has rectifiers between its layers, and its loss is the mean squared norm of its outputs.
type perceptron struct {
	weights, grads []*dense
	values         []*dense // each layer's inputs, and the last one's outputs
	errors         []*dense // the loss's gradient by each layer's outputs
}

// newPerceptron draws the weights as torch.nn.Linear does, and the same on all ranks.
func newPerceptron(batch int, widths ...int) *perceptron {
	shared := rand.New(rand.NewPCG(1, 1))
	p := &perceptron{values: []*dense{random[float32](batch, widths[0], rand.NormFloat64)}}
	for i, out := range widths[1:] {
		in := widths[i]
		p.weights = append(p.weights, random[float32](in, out, func() float64 { return (2*shared.Float64() - 1) / math.Sqrt(float64(in)) }))
		p.grads = append(p.grads, matrix.NewDense[float32](in, out, nil))
		p.values = append(p.values, matrix.NewDense[float32](batch, out, nil))
		p.errors = append(p.errors, matrix.NewDense[float32](batch, out, nil))
	}
	return p
}

func elements(m *dense) []float32 {
	data, _ := m.Raw()
	return data
}

// keepWherePositive zeroes x where sign is not positive. It masks bits, since a branch
// would be mispredicted every other time.
func keepWherePositive(x, sign []float32) {
	x = x[:len(sign)]
	for i, s := range sign {
		positive := -int64(int32(math.Float32bits(s))) >> 63
		x[i] = math.Float32frombits(math.Float32bits(x[i]) & uint32(positive))
	}
}

// passes runs forward and backward, and hands on each gradient as it is finished.
func (p *perceptron) passes(ready func(*dense) error) error {
	for i, w := range p.weights {
		if i > 0 {
			keepWherePositive(elements(p.values[i]), elements(p.values[i]))
		}
		if err := matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, p.values[i], w, 0, p.values[i+1]); err != nil {
			return err
		}
	}
	last := len(p.weights) - 1
	rows, _ := p.values[0].Dims()
	err := matrix.Scale(p.errors[last], 2/float32(rows), p.values[last+1])
	for i, w := range slices.Backward(p.weights) {
		err = errors.Join(err, matrix.LocalGemm(blas.Trans, blas.NoTrans, 1, p.values[i], p.errors[i], 0, p.grads[i]), ready(p.grads[i]))
		if i > 0 {
			err = errors.Join(err, matrix.LocalGemm(blas.NoTrans, blas.Trans, 1, p.errors[i], w, 0, p.errors[i-1]))
			keepWherePositive(elements(p.errors[i-1]), elements(p.values[i]))
		}
	}
	return err
}

func (p *perceptron) update() (err error) {
	for i, w := range p.weights {
		err = errors.Join(err, matrix.AddScaled(w, w, -rate, p.grads[i]))
	}
	return err
}

func dataParallelStep(ctx context.Context, m *lbcomm.Manager) (float64, error) {
	p := newPerceptron(batch, 784, 1024, 1024, 10)
	sync, err := trainer.NewSynchronizer(ctx, m.Trainer(), p.grads, trainer.SyncConfig{InPlace: *inPlace})
	if err != nil {
		return 0, err
	}
	defer sync.Close()
	return timeTogether(ctx, m.Trainer(), warmUp, samples, func() error {
		_, err := sync.Begin(ctx, batch)
		return errors.Join(err, p.passes(sync.Ready), sync.Wait(), p.update())
	})
}

// kfacStep is timed on the ranks that train. On sub-grids that includes their wait for the secondary
// grid: each timed interval begins by collecting the inverses of the one before.
func kfacStep(ctx context.Context, m *lbcomm.Manager) (float64, error) {
	const interval = 10
	if *subgrids {
		if err := m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Async: true}); err != nil {
			return 0, err
		}
	}
	p := newPerceptron(batch, 784, 1024, 1024, 10)
	var layers []kfac.Layer[float32]
	var seen []kfac.Samples[float32]
	for i, w := range p.weights {
		layers = append(layers, kfac.Layer[float32]{Weights: w, WeightGrad: p.grads[i]})
		seen = append(seen, kfac.Samples[float32]{Inputs: p.values[i], Errors: p.errors[i]})
	}
	preconditioner, err := kfac.New(ctx, m, layers, kfac.Config{ComputeInterval: interval})
	if err != nil {
		return 0, err
	}
	defer preconditioner.Close(ctx)
	passes := func(context.Context) ([]kfac.Samples[float32], error) {
		return seen, p.passes(func(*dense) error { return nil })
	}
	seconds, err := timeTogether(ctx, m.Trainer(), warmUp, samples, func() (err error) {
		for range interval {
			err = errors.Join(err, preconditioner.Step(ctx, rate, passes))
			if m.GridType() != lbcomm.SecondaryGrid {
				err = errors.Join(err, p.update())
			}
		}
		return err
	})
	return seconds / interval, err
}
