package main

import (
	"cmp"
	"context"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/matrix"
)

// multiply sets c to a·op(b). Where a's columns are whole, a rank has all that its part of c
// needs. Where they are split, it has some of the terms of every element, and Contract adds them up.
func multiply[F ops.Float](ctx context.Context, c, a *matrix.Dist[F], tB blas.Transpose, b *matrix.Dist[F]) error {
	if a.Layout().Cols == matrix.Star {
		return matrix.Gemm(ctx, blas.NoTrans, tB, 1, a, b, 0, c)
	}
	return cmp.Or(matrix.LocalGemm(blas.NoTrans, tB, 1, a, b, 0, c), matrix.Contract(ctx, c, c))
}

// projection computes y = x·weightᵀ. Here and below, dy is the gradient of y (∂loss/∂y),
// and backward adds to the parameters' gradients.
type projection[F ops.Float] struct{ weight parameter[F] }

func newProjection[F ops.Float](b *builder[F], name string, in, out axis) projection[F] {
	return projection[F]{b.weights(name+".weight", out, in)}
}

func (p projection[F]) forward(ctx context.Context, y, x *matrix.Dist[F]) error {
	return multiply(ctx, y, x, blas.Trans, p.weight.value)
}

func (p projection[F]) backward(ctx context.Context, dx, x, dy *matrix.Dist[F]) error {
	return cmp.Or(
		matrix.Gemm(ctx, blas.Trans, blas.NoTrans, 1, dy, x, 1, p.weight.grad),
		multiply(ctx, dx, dy, blas.NoTrans, p.weight.value))
}

// linear is a projection with a bias.
type linear[F ops.Float] struct {
	projection[F]
	bias parameter[F]
	sums *matrix.Dist[F] // of dy's columns
}

func newLinear[F ops.Float](b *builder[F], name string, in, out axis) linear[F] {
	return linear[F]{newProjection(b, name, in, out), b.vector(name+".bias", out, 0), b.matrix(whole(1), out)}
}

func (l linear[F]) forward(ctx context.Context, y, x *matrix.Dist[F]) error {
	return cmp.Or(l.projection.forward(ctx, y, x), add(y, l.bias.value))
}

func (l linear[F]) backward(ctx context.Context, dx, x, dy *matrix.Dist[F]) error {
	return cmp.Or(
		matrix.ReduceCols(ctx, l.sums.Local(), dy, engine.Sum),
		add(l.bias.grad, l.sums),
		l.projection.backward(ctx, dx, x, dy))
}

type layerNorm[F ops.Float] struct {
	ops          ops.Processor[F]
	weight, bias parameter[F]
}

// normed is the output of a layerNorm, and what its backward pass needs.
type normed[F ops.Float] struct{ y, stats *matrix.Dist[F] }

func newLayerNorm[F ops.Float](b *builder[F], name string, width axis) layerNorm[F] {
	return layerNorm[F]{b.ops, b.vector(name+".weight", width, 1), b.vector(name+".bias", width, 0)}
}

func newNormed[F ops.Float](w *workspace[F], width axis) normed[F] {
	return normed[F]{w.add(width), w.add(whole(2))}
}

func (l layerNorm[F]) forward(n normed[F], x *matrix.Dist[F]) error {
	return l.ops.LayerNorm(n.y, n.stats, x, l.weight.value, l.bias.value)
}

// backward replaces the gradient of n.y with that of x.
func (l layerNorm[F]) backward(grad *matrix.Dist[F], n normed[F], x *matrix.Dist[F]) error {
	return l.ops.LayerNormGrad(grad, l.weight.grad, l.bias.grad, n.stats, x, l.weight.value, grad)
}

func add[F ops.Float](sum, term *matrix.Dist[F]) error { return matrix.AddScaled(sum, sum, 1, term) }
