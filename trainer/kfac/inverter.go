package kfac

import (
	"context"
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

// inverter turns samples into inverses, among the ranks of one side.
type inverter[T float] struct {
	side   *engine.Comm
	cfg    Config
	layout layout

	sums     []T       // this rank's contribution to all factors
	skip     int       // where this rank's block starts
	block    []T       // its factors on their way in, then its inverses on their way out
	averages []float64 // the block's running factors
	primed   bool      // averages has had a first value
	scratch  []float64
}

func newInverter[T float](side *engine.Comm, cfg Config, l layout) *inverter[T] {
	order := 0
	for _, p := range l.layers {
		if p.owner == side.Rank() {
			order = max(order, p.orders[inputFactor], p.orders[errorFactor])
		}
	}
	n := l.counts[side.Rank()]
	return &inverter[T]{
		side: side, cfg: cfg, layout: l,
		sums:     make([]T, l.total),
		skip:     sum(l.counts[:side.Rank()]),
		block:    make([]T, n),
		averages: make([]float64, n),
		scratch:  make([]float64, order*order),
	}
}

// refresh adds the factors of all ranks' records, one in each row, to the averages.
func (v *inverter[T]) refresh(ctx context.Context, records *matrix.Dense[T]) error {
	rows, _ := records.Dims()
	samples, err := lbcomm.AllReduce(ctx, v.side, rows, engine.Sum)
	if err != nil || samples == 0 {
		return err
	}
	if err := v.contribute(records); err != nil {
		return err
	}
	if err := engine.ReduceScatterV(ctx, v.side, v.block, v.sums, v.layout.counts, engine.Sum); err != nil {
		return err
	}
	keep := v.cfg.Decay
	if !v.primed {
		keep, v.primed = 0, true
	}
	weight := (1 - keep) / float64(samples)
	for i, x := range v.block {
		v.averages[i] = keep*v.averages[i] + weight*float64(x)
	}
	return nil
}

func (v *inverter[T]) contribute(records *matrix.Dense[T]) error {
	rows, col := shapeOf(records).rows, 0
	for _, p := range v.layout.layers {
		for f, order := range p.orders {
			if err := gram(triangle(v.sums, 0, p, f), records.Slice(0, rows, col, col+order)); err != nil {
				return err
			}
			col += order
		}
	}
	return nil
}

// invert fills inverses on every rank of the side. One that does not exist starts
// with NaN, so that the failure reaches everyone the way that a result would.
func (v *inverter[T]) invert(ctx context.Context, inverses []T, damping [2]float64) error {
	if !v.primed {
		damping = [2]float64{1, 1} // without a sample yet, the inverses leave gradients as they are
	}
	for _, p := range v.layout.layers {
		if p.owner != v.side.Rank() {
			continue
		}
		pi := v.balance(p)
		for f, lambda := range []float64{damping[inputFactor] * pi, damping[errorFactor] / pi} {
			dst := triangle(v.block, v.skip, p, f)
			if !invert(dst, triangle(v.averages, v.skip, p, f), p.orders[f], lambda, v.scratch) {
				dst[0] = T(math.NaN())
			}
		}
	}
	return engine.AllGatherV(ctx, v.side, inverses, v.block, engine.Blocks{Counts: v.layout.counts})
}

// balance returns π, or 1 where it is not wanted or not defined.
func (v *inverter[T]) balance(p placement) float64 {
	mean := func(f int) float64 { return meanDiagonal(triangle(v.averages, v.skip, p, f), p.orders[f]) }
	if pi := math.Sqrt(mean(inputFactor) / mean(errorFactor)); v.cfg.BalanceDamping && pi > 0 && finite(pi) {
		return pi
	}
	return 1
}
