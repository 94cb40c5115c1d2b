package main

import (
	"context"
	"errors"
	"math/rand/v2"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
)

// A strategy says how a layer's matrices lie on the grid. Samples are rows.
type strategy struct{ activations, weights, bias matrix.Layout }

var (
	modelParallel = strategy{
		activations: matrix.Layout{Rows: matrix.MC, Cols: matrix.MR},
		weights:     matrix.Layout{Rows: matrix.MC, Cols: matrix.MR},
		bias:        matrix.Layout{Rows: matrix.Star, Cols: matrix.MR},
	}
	dataParallel = strategy{
		activations: matrix.Layout{Rows: matrix.VC, Cols: matrix.Star},
		weights:     matrix.Layout{Rows: matrix.Star, Cols: matrix.Star},
		bias:        matrix.Layout{Rows: matrix.Star, Cols: matrix.Star},
	}
)

type parameter[T nn.Float] struct{ value, grad, velocity *matrix.Dist[T] }

// layer computes y = x·weights + bias. dx and dy are the loss's gradients by x and y.
type layer[T nn.Float] struct {
	strategy
	weights, bias parameter[T]
	x, dx, y, dy  *matrix.Dist[T]
}

func newLayer[T nn.Float](g *grid.Grid, s strategy, in, out int, random *rand.Rand) (_ *layer[T], err error) {
	dist := func(rows, cols int, layout matrix.Layout) (d *matrix.Dist[T]) {
		if err == nil {
			d, err = matrix.NewDist[T](g, rows, cols, layout)
		}
		return d
	}
	param := func(rows int, layout matrix.Layout) parameter[T] {
		return parameter[T]{dist(rows, out, layout), dist(rows, out, layout), dist(rows, out, layout)}
	}
	l := &layer[T]{
		strategy: s, weights: param(in, s.weights), bias: param(1, s.bias),
		x: dist(0, in, s.activations), dx: dist(0, in, s.activations),
		y: dist(0, out, s.activations), dy: dist(0, out, s.activations),
	}
	if err != nil {
		return nil, err
	}
	initial := nn.InitialWeights[T](random, in, out)
	return l, l.weights.value.Fill(func(i, j int) T { return initial[i*out+j] })
}

// resize makes room for a batch.
func (l *layer[T]) resize(samples int) {
	for _, d := range []*matrix.Dist[T]{l.x, l.dx, l.y, l.dy} {
		_, cols := d.Dims()
		d.Resize(samples, cols)
	}
}

// multiply sets c to the product of a and b. A data-parallel layer has all that
// it needs for its own samples, and does not communicate.
func (l *layer[T]) multiply(ctx context.Context, tA, tB blas.Transpose, a, b, c *matrix.Dist[T]) error {
	if l.strategy == dataParallel {
		return matrix.LocalGemm(tA, tB, 1, a.Local(), b.Local(), 0, c.Local())
	}
	return matrix.Gemm(ctx, tA, tB, 1, a, b, 0, c)
}

func (l *layer[T]) forward(ctx context.Context) error {
	if err := l.multiply(ctx, blas.NoTrans, blas.NoTrans, l.x, l.weights.value, l.y); err != nil {
		return err
	}
	return matrix.AddScaled(l.y, l.y, 1, l.bias.value)
}

// gradients computes the parameters' gradients from dy. Ranks that hold the same
// parameters have seen different samples, so it starts adding up their parts.
func (l *layer[T]) gradients(ctx context.Context) ([]*async.Request, error) {
	if err := l.multiply(ctx, blas.Trans, blas.NoTrans, l.x, l.dy, l.weights.grad); err != nil {
		return nil, err
	}
	sums := local(l.bias.grad)
	clear(sums)
	for _, dy := range localRows(l.dy) {
		for j := range dy {
			sums[j] += dy[j]
		}
	}
	return []*async.Request{
		matrix.IAllReduce(ctx, l.weights.grad.RedundantComm(), l.weights.grad, engine.Sum),
		matrix.IAllReduce(ctx, l.bias.grad.RedundantComm(), l.bias.grad, engine.Sum),
	}, nil
}

func (l *layer[T]) update(rate float64) error {
	descend := func(p parameter[T]) error { return nn.Descend(p.value, p.velocity, p.grad, T(rate)) }
	return errors.Join(descend(l.weights), descend(l.bias))
}
