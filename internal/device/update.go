package device

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// Updater is the part of a Space that an optimizer needs. A device takes many matrices in
// one launch. Those of a call are row-major, not empty, and all Float32 or all Float64.
// The slices may be reused at once.
type Updater interface {
	// SumSquaresAll sets each sums[i] to the sum of the squares of views[i], in float64.
	// It waits as Download does.
	SumSquaresAll(ctx context.Context, sums []float64, views []View) error

	// UpdateAll applies a rule to weights, with k rounded to their type.
	UpdateAll(rule vector.Rule, k vector.Coefficients[float64], weights []Weights) error
}

// Weights is a matrix that an optimizer updates, and what it does so from.
type Weights struct {
	Value, Grad View
	State       [2]Memory // m and v, of the same shape and packed; empty if the rule lacks them
	Decay       float64   // replaces that of the Coefficients
}

func (host) SumSquaresAll(_ context.Context, sums []float64, views []View) error {
	for i, v := range views {
		JoinRows(&v)
		if v.Type == elem.Float32 {
			sums[i] = sumSquares[float32](v)
		} else {
			sums[i] = sumSquares[float64](v)
		}
	}
	return nil
}

func sumSquares[F vector.Float](v View) (sum float64) {
	data := elem.Slice[F](v.Bytes)
	for i := range v.Rows {
		sum += vector.SumOfSquares(data[i*v.RowStep:][:v.Cols])
	}
	return sum
}

func (host) UpdateAll(rule vector.Rule, k vector.Coefficients[float64], weights []Weights) error {
	for _, w := range weights {
		JoinRows(&w.Value, &w.Grad)
		if w.Value.Type == elem.Float32 {
			update[float32](rule, &k, &w)
		} else {
			update[float64](rule, &k, &w)
		}
	}
	return nil
}

func update[F vector.Float](rule vector.Rule, k *vector.Coefficients[float64], w *Weights) {
	rounded := vector.Coefficients[F]{
		Scale: F(k.Scale), Decay: F(w.Decay), Rate: F(k.Rate), Beta: F(k.Beta),
		Gain1: F(k.Gain1), Gain2: F(k.Gain2), Unbias: F(k.Unbias), Eps: F(k.Eps),
	}
	value, grad, cols := elem.Slice[F](w.Value.Bytes), elem.Slice[F](w.Grad.Bytes), w.Value.Cols
	for i := range w.Value.Rows {
		var state [2][]F
		for s := range rule.States() {
			state[s] = elem.Slice[F](w.State[s].Bytes)[i*cols:]
		}
		vector.Update(rule, rounded, value[i*w.Value.RowStep:][:cols], grad[i*w.Grad.RowStep:], state[0], state[1])
	}
}
