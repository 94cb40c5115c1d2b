package kfac

import (
	"context"
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// inverter turns samples into inverses, among the ranks of one side.
type inverter[T float] struct {
	factors[T]
	block   []T       // this rank's inverses
	doubles []float64 // those of them that need float64, then the layer at hand's
	square  []float64
}

func newInverter[T float](side *engine.Comm, cfg Config, l packing) *inverter[T] {
	n := l.counts[side.Rank()]
	return &inverter[T]{factors: factors[T]{side: side, cfg: cfg, packing: l, averages: make([]float64, n)}, block: make([]T, n)}
}

// invert fills result on every rank of the side.
func (v *inverter[T]) invert(ctx context.Context, result *inverses[T], damping [2]float64) error {
	if !v.hasSamples {
		damping = [2]float64{1, 1} // without a sample yet, the inverses leave gradients as they are
	}
	v.doubles = v.doubles[:0]
	for i, p := range v.packing.layers {
		if p.owner == v.side.Rank() {
			v.invertLayer(i, damping)
		}
	}
	if err := engine.AllGatherV(ctx, v.side, result.data, v.block, engine.Blocks{Counts: v.packing.counts}); err != nil {
		return err
	}
	result.placeDoubles()
	if len(result.doubles) == 0 {
		return nil
	}
	return engine.AllGatherV(ctx, v.side, result.doubles, v.doubles, engine.Blocks{Counts: result.doublePacking.counts})
}

// invertLayer puts a layer's inverses in block, or else a mark there that says why not.
func (v *inverter[T]) invertLayer(layer int, damping [2]float64) {
	p, skip, kept := v.packing.layers[layer], v.packing.blockStart(v.side.Rank()), len(v.doubles)
	mean := func(f int) float64 { return meanDiagonal(v.average(layer, f), p.orders[f]) }
	damping = v.cfg.balanced(damping, mean(inputFactor), mean(errorFactor))
	amplification := 1.0
	for f, order := range p.orders {
		dst, start := triangle(v.block, skip, p, f), len(v.doubles)
		v.doubles = append(v.doubles, v.average(layer, f)...)
		inverse := v.doubles[start:]
		if !v.invertTriangle(inverse, order, damping[f]) {
			dst[0], v.doubles = T(math.NaN()), v.doubles[:kept]
			return
		}
		must(matrix.Convert(asRow(dst), asRow(inverse)))
		if !isDouble[T]() {
			amplification *= condition(v.average(layer, f), inverse, order, damping[f])
		}
	}
	if amplification <= maxApplyCondition {
		v.doubles = v.doubles[:kept]
		return
	}
	triangle(v.block, skip, p, inputFactor)[0] = needsDouble
}

// invertTriangle replaces a matrix with the inverse of itself plus damping times the
// identity, and reports whether there is one.
func (v *inverter[T]) invertTriangle(triangle []float64, order int, damping float64) bool {
	m := scratch(&v.square, shape{order, order})
	expandUpper(m, triangle)
	for i := range order {
		v.square[i*order+i] += damping
	}
	if matrix.CholeskyInverse(m) != nil {
		return false
	}
	compact(triangle, m)
	return finite(meanDiagonal(triangle, order))
}

// balanced returns the dampings for factors with the given mean diagonals: moved by π,
// where that is wanted and defined.
func (c Config) balanced(damping [2]float64, inputMean, errorMean float64) [2]float64 {
	if pi := math.Sqrt(inputMean / errorMean); c.BalanceDamping && pi > 0 && finite(pi) {
		return [2]float64{damping[inputFactor] * pi, damping[errorFactor] / pi}
	}
	return damping
}
