package kfac_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/floats"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// batch is one layer's samples and their gradient, all of which float32 holds exactly.
type batch struct {
	samples, in, out     int
	inputs, errors, grad []float32
	positions            int // that many of its rows count as one sample
	eigen, normalization bool
}

// newBatch draws inputs around a common mean, as activations are.
func newBatch(random *rand.Rand, samples, in, out int, inputSize, spread, errorSize float64) batch {
	b := batch{samples: samples, in: in, out: out, inputs: make([]float32, samples*in), errors: make([]float32, samples*out), grad: make([]float32, in*out)}
	for i := range b.inputs {
		b.inputs[i] = float32(inputSize * (1 - spread*random.Float64()))
	}
	for i := range b.errors {
		b.errors[i] = float32(errorSize * (1 - spread*random.Float64()) / float64(samples))
	}
	for i := range b.grad {
		var sum float64
		for s := range samples {
			sum += float64(b.inputs[s*in+i/out]) * float64(b.errors[s*out+i%out])
		}
		b.grad[i] = float32(sum)
	}
	return b
}

func as[D, S float32 | float64](values []S) []D {
	converted := make([]D, len(values))
	for i, v := range values {
		converted[i] = D(v)
	}
	return converted
}

func layersOf[T float32 | float64](batches ...batch) (layers []kfac.Layer[T], passes kfac.Passes[T]) {
	var samples []kfac.Samples[T]
	for i, b := range batches {
		layers = append(layers, kfac.Layer[T]{Weights: matrix.NewDense[T](b.in, b.out, nil), WeightGrad: matrix.NewDense[T](b.in, b.out, nil)})
		if b.normalization {
			layers[i] = kfac.Layer[T]{Weights: matrix.NewDense[T](1, b.out, nil), WeightGrad: matrix.NewDense[T](1, b.out, nil), Normalization: true}
		}
		if b.eigen {
			layers[i].Method = kfac.Eigen[T]()
		}
		samples = append(samples, kfac.Samples[T]{
			Inputs: matrix.NewDense(b.samples, b.in, as[T](b.inputs)), Errors: matrix.NewDense(b.samples, b.out, as[T](b.errors)), Positions: b.positions,
		})
	}
	return layers, func(context.Context) ([]kfac.Samples[T], error) {
		for i, b := range batches {
			grad, _ := layers[i].WeightGrad.Raw()
			copy(grad, as[T](b.grad))
		}
		return samples, nil
	}
}

// preconditioned returns each layer's result after two steps on one batch, and what this rank received.
func preconditioned[T float32 | float64](ctx context.Context, m *lbcomm.Manager, s matrix.Stream, cfg kfac.Config, batches ...batch) (results [][]float64, bytes int64, err error) {
	onHost, passes := layersOf[T](batches...)
	layers := placeLayers(s, onHost)
	cfg.MaxStep = -1
	p, err := kfac.New(ctx, m, layers, cfg)
	if err != nil {
		return nil, 0, err
	}
	before := m.Stats().BytesReceived
	for range 2 {
		err = errors.Join(err, p.Step(ctx, rate, func(ctx context.Context) ([]kfac.Samples[T], error) {
			samples, err := passes(ctx)
			for i := 0; i < len(layers) && s != nil; i++ {
				err = errors.Join(err, matrix.Copy(ctx, layers[i].WeightGrad, onHost[i].WeightGrad))
			}
			return placeSamples(s, samples), err
		}))
	}
	for i, l := range onHost {
		if s != nil {
			err = errors.Join(err, matrix.Copy(ctx, l.WeightGrad, layers[i].WeightGrad))
		}
		grad, _ := l.WeightGrad.Raw()
		results = append(results, as[float64](grad))
	}
	err = errors.Join(err, p.Close(ctx))
	return results, m.Stats().BytesReceived - before, err
}

func relativeError(got, want []float64) float64 {
	return floats.Distance(got, want, 2) / floats.Norm(want, 2)
}

var unsplit = mode{1, lbcomm.SubgridConfig{Primary: 1}}

func TestFloat32WithOneLargeSample(t *testing.T) {
	for _, x := range [][]float32{{677, 678}, {4095, 4097}, {0, 1e30}} {
		unsplit.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			got, _, err := preconditioned[float32](ctx, m, nil, kfac.Config{}, batch{samples: 1, in: 2, out: 1, inputs: x, errors: []float32{1}, grad: x})
			want := as[float64](x) // an eigenvector of A
			floats.Scale(1/(floats.Dot(want, want)+0.03)/1.03, want)
			if err == nil {
				assert.Less(t, relativeError(got[0], want), 1e-5, "%v", got[0])
			}
			return err
		})
	}
}

func TestFloat32StaysNearFloat64(t *testing.T) {
	random, worst := rand.New(rand.NewPCG(14, 0)), 0.0
	unsplit.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		for trial := range slices.Max(cases([]int{35}, 350)) {
			size := func(from, to float64) float64 { return math.Pow(10, from+(to-from)*random.Float64()) }
			b := newBatch(random, int(size(0, 2)), int(size(0, 2.3)), int(size(0, 1.5)), size(-1, []float64{1.5, 4}[trial%2]), 2*size(-3, 0), size(-2, 1))
			b.eigen = trial%7 < 2 && b.in < 50
			if trial%7 == 2 {
				b = newBatch(random, b.samples, b.out, b.out, size(-1, 3), 2*size(-3, 0), size(-2, 1))
				b.normalization = true
				for j := range b.out {
					b.grad[j] = b.grad[j*b.out+j]
				}
			}
			if trial%5 == 0 {
				b.positions = b.samples
			}
			cfg := kfac.Config{BalanceDamping: trial%3 == 0}
			single, _, errSingle := preconditioned[float32](ctx, m, nil, cfg, b)
			double, _, errDouble := preconditioned[float64](ctx, m, nil, cfg, b)
			if err := errors.Join(errSingle, errDouble); err != nil {
				return fmt.Errorf("trial %d: %w", trial, err)
			}
			worst = max(worst, relativeError(single[0], double[0]))
		}
		return nil
	})
	t.Logf("the largest relative error is %.2g", worst)
	assert.Less(t, worst, 0.01)
}

// Equal terms round alike, so the errors of their sums do not cancel. The inputs' traces lie
// just within what float32 may carry.
func TestFloat32WithRepeatedSamplesAndFeatures(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 0))
	unsplit.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		for _, s := range slices.Repeat([]struct{ samples, in int }{{256, 2}, {4096, 8}, {1, 256}, {64, 300}}, slices.Max(cases([]int{1}, 4))) {
			pair := []float64{0.5 + random.Float64(), 0.5 + random.Float64()}
			floats.Scale(math.Sqrt(900*2/float64(s.in))/floats.Norm(pair, 2), pair)
			x := slices.Repeat(as[float32](pair), s.in/2)
			b := batch{samples: s.samples, in: s.in, out: 1, inputs: slices.Repeat(x, s.samples), errors: slices.Repeat([]float32{1 / float32(s.samples)}, s.samples), grad: x}
			got, _, err := preconditioned[float32](ctx, m, nil, kfac.Config{}, b)
			if err != nil {
				return err
			}
			want := as[float64](x) // an eigenvector of A
			floats.Scale(1/(floats.Dot(want, want)+0.03)/1.03, want)
			assert.Less(t, relativeError(got[0], want), 0.01, "%+v", s)
		}
		return nil
	})
}

func TestOnlyIllConditionedLayersPayForFloat64(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 0))
	wide, harsh, mild := newBatch(random, 3, 100, 4, 0.1, 1, 0.1), newBatch(random, 3, 9, 2, 5000, 0.01, 1), newBatch(random, 3, 9, 2, 0.1, 1, 0.1)
	for _, mode := range cases(someModes(0), modes([2]int{1, 1}, [2]int{2, 3})...) {
		cfg := kfac.Config{SpreadPreconditioning: mode.Async}
		mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			double, doubleBytes, err1 := preconditioned[float64](ctx, m, nil, cfg, wide, harsh, wide, harsh)
			mixed, mixedBytes, err2 := preconditioned[float32](ctx, m, nil, cfg, wide, harsh, wide, harsh)
			_, singleBytes, err3 := preconditioned[float32](ctx, m, nil, cfg, wide, mild, wide, mild)
			if err := errors.Join(err1, err2, err3); err != nil || m.GridType() == lbcomm.SecondaryGrid {
				return err
			}
			for i := range mixed {
				assert.Less(t, relativeError(mixed[i], double[i]), 1e-5, "%v, layer %d", mode, i)
			}
			assert.Less(t, singleBytes, mixedBytes, mode)
			assert.Less(t, float64(mixedBytes), 0.55*float64(doubleBytes), mode)
			return nil
		})
	}
}

func TestTiedGradientsAreRefused(t *testing.T) {
	unsplit.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		shared := dense(4, 3)
		_, err := kfac.New(ctx, m, []kfac.Layer[float32]{
			{Name: "embed", Weights: dense(4, 3), WeightGrad: shared},
			{Name: "out", Weights: dense(2, 3), WeightGrad: dense(2, 3), Bias: dense(1, 3), BiasGrad: shared.Slice(3, 4, 0, 3)},
		}, kfac.Config{})
		assert.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, `WeightGrad of layer 0 "embed" shares memory with BiasGrad of layer 1 "out"`)
		return nil
	})
}
