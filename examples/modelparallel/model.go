package main

import (
	"context"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
)

// model is a stack of layers with rectifiers between them. Redistribute joins
// each to the next, whatever their strategies.
type model[T nn.Float] []*layer[T]

// newModel returns the same random model on any grid.
func newModel[T nn.Float](g *grid.Grid, hidden ...int) (m model[T], err error) {
	random := rand.New(rand.NewPCG(1, 0))
	widths := slices.Concat([]int{fashion.Pixels}, hidden, []int{fashion.Classes})
	m = make(model[T], len(hidden)+1)
	for i := range m {
		s := modelParallel
		if i == len(hidden) {
			s = dataParallel
		}
		if m[i], err = newLayer[T](g, s, widths[i], widths[i+1], random); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// forward returns the score on the samples that end up on this rank.
func (m model[T]) forward(ctx context.Context, batch fashion.Set) (score nn.Score, err error) {
	for i, l := range m {
		l.resize(batch.Len())
		if i == 0 {
			readPixels(l.x, batch)
		} else {
			if err := matrix.Redistribute(ctx, l.x, m[i-1].y); err != nil {
				return score, err
			}
			nn.Rectify(local(l.x))
		}
		if err := l.forward(ctx); err != nil {
			return score, err
		}
	}
	last := m[len(m)-1]
	copy(local(last.dy), local(last.y))
	for i, logits := range localRows(last.dy) {
		score = nn.Total(score, nn.CrossEntropy(logits, int(batch.Labels[i]), 1/T(batch.Len())))
	}
	return score, nil
}

// readPixels fills this rank's part of x with a batch's images.
func readPixels[T nn.Float](x *matrix.Dist[T], batch fashion.Set) {
	first, step := x.GlobalCol(0), x.GlobalCol(1)-x.GlobalCol(0)
	for i, row := range localRows(x) {
		image := batch.Images[i*fashion.Pixels:]
		for j := range row {
			row[j] = nn.Brightness[T](image[first+j*step])
		}
	}
}

func (m model[T]) backward(ctx context.Context) error {
	var sums []*async.Request
	for i, l := range slices.Backward(m) {
		requests, err := l.gradients(ctx)
		if err != nil {
			return err
		}
		sums = append(sums, requests...)
		if i == 0 {
			break
		}
		if err := l.multiply(ctx, blas.NoTrans, blas.Trans, l.dy, l.weights.value, l.dx); err != nil {
			return err
		}
		nn.RectifyGrad(local(l.dx), local(l.x))
		if err := matrix.Redistribute(ctx, m[i-1].dy, l.dx); err != nil {
			return err
		}
	}
	return async.WaitAll(sums...)
}

// step trains on one batch.
func (m model[T]) step(ctx context.Context, batch fashion.Set, rate float64) (nn.Score, error) {
	score, err := m.forward(ctx, batch)
	if err == nil {
		err = m.backward(ctx)
	}
	if err != nil {
		return score, err
	}
	for _, l := range m {
		if err := l.update(rate); err != nil {
			return score, err
		}
	}
	return score, nil
}
