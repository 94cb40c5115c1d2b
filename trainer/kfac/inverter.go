package kfac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// inverter turns samples into outcomes, among the ranks that form the factors.
type inverter[T float] struct {
	factors[T]
	moments *matrix.Dense[float64] // the running averages of all layers, on every rank

	results       buffer[float64] // this rank's block of decomposed factors
	work          factorBuffer[float64]
	momentScratch momentScratch[T]
}

func newInverter[T float](peers *engine.Comm, mem *memory, cfg Config, m model[T], owners []int) (*inverter[T], error) {
	l := newPacking(owners, m.perFactor(func(_ Layer[T], order int) int { return triangleLen(order) }), peers.Size())
	averages, errAverages := newMatrix[float64](mem, shape{1, l.counts[peers.Rank()]})
	moments, errMoments := newMatrix[float64](mem, shape{1, m.momentStarts()[len(m)]})
	return &inverter[T]{
		factors: factors[T]{peers: peers, mem: mem, cfg: cfg, model: m, packing: l, averages: averages},
		moments: moments,
	}, cmp.Or(errAverages, errMoments)
}

// decompose fills o on every rank, but for its moments.
func (v *inverter[T]) decompose(ctx context.Context, o *outcome[T], damping [2]float64) error {
	o.reset(0)
	if !v.hasSamples {
		return nil
	}
	traces, err := v.traces(ctx)
	if err != nil {
		return err
	}
	rank := v.peers.Rank()
	results, err := v.results.get(v.mem, shape{1, o.packing.counts[rank]})
	if err != nil {
		return err
	}
	for _, k := range o.packing.ownedBy(rank) {
		layer := k / 2
		balanced := v.cfg.balanced(damping, [2]float64(traces[2*layer:]), v.model[layer].orders())
		condition, err := v.decomposeFactor(inBlock(results, o.packing, k), k, balanced[k%2])
		if err != nil {
			return fmt.Errorf("%s: %w", v.model.factorLabel(k), err)
		}
		o.note(k, balanced[k%2], condition)
	}
	// Each number has one writer, so its sum is exact.
	if err := engine.AllReduce(ctx, v.peers, o.summary, o.summary, engine.Sum); err != nil {
		return err
	}
	o.summary[readyAt] = 1
	if !o.usable() {
		return nil
	}
	return v.shareResults(ctx, o, results)
}

// traces returns the trace of every average where BalanceDamping needs it: a layer's two may be
// on different ranks.
func (v *inverter[T]) traces(ctx context.Context) ([]float64, error) {
	traces := make([]float64, len(v.packing.lens))
	if !v.cfg.BalanceDamping {
		return traces, nil
	}
	for _, k := range v.packing.ownedBy(v.peers.Rank()) {
		diagonal, err := v.diagonal(ctx, k)
		if err != nil {
			return nil, err
		}
		traces[k] = floats.Sum(diagonal)
	}
	return traces, engine.AllReduce(ctx, v.peers, traces, traces, engine.Sum)
}

// diagonal returns that of an average. No view can pick it from a packed triangle, so a device
// unpacks the factor, which moves far less to the host than a download of the triangle would.
func (v *inverter[T]) diagonal(ctx context.Context, k int) (diagonal []float64, _ error) {
	if v.mem.stream != nil {
		f, err := v.unpackAverage(k)
		if err != nil {
			return nil, err
		}
		return download(ctx, f.Matrix.Diagonal())
	}
	triangle, _ := v.average(k).Raw()
	for rowLen := v.model[k/2].orders()[k%2]; rowLen > 0; rowLen-- {
		diagonal, triangle = append(diagonal, triangle[0]), triangle[rowLen:]
	}
	return diagonal, nil
}

// unpackAverage returns factor k as Method.Decompose gets it, but for the damping.
func (v *inverter[T]) unpackAverage(k int) (Factor[float64], error) {
	f, err := v.work.get(v.mem, v.model[k/2].orders()[k%2])
	if err != nil {
		return f, err
	}
	return f, cmp.Or(matrix.UnpackUpper(f.Matrix, v.average(k)), matrix.Fill(f.Values, 0))
}

// decomposeFactor packs a factor's result in dst, and returns its condition.
func (v *inverter[T]) decomposeFactor(dst *matrix.Dense[float64], k int, damping float64) (float64, error) {
	l := v.model[k/2]
	f, err := v.unpackAverage(k)
	if err != nil {
		return 0, err
	}
	f.Damping = damping
	before, err := matrix.LocalNorm(f.Matrix)
	if err == nil {
		err = l.Method.Decompose(f)
	}
	if errors.Is(err, ErrNotPositiveDefinite) {
		return noDecomposition, nil
	}
	if err != nil {
		return 0, err
	}
	after, errMatrix := matrix.LocalNorm(f.Matrix)
	values, errValues := matrix.LocalNorm(f.Values)
	if err := cmp.Or(errMatrix, errValues); err != nil || !finite(after) || !finite(values) {
		return noDecomposition, err
	}
	return condition(l.kind(), before, after, shapeOf(f.Matrix).rows, damping), packFactor(dst, f, l.kind())
}

// shareResults gives all ranks the decomposed factors, each in the precision that the summary asks for.
func (v *inverter[T]) shareResults(ctx context.Context, o *outcome[T], results *matrix.Dense[float64]) error {
	if err := o.placeDoubles(); err != nil {
		return err
	}
	if err := shareBlocks(ctx, v.peers, o.data, o.packing, results, o.packing); err != nil {
		return err
	}
	return shareBlocks(ctx, v.peers, o.doubles, o.doublePacking, results, o.packing)
}

// shareBlocks fills a row, which is packed as to says, from the blocks that the ranks have.
func shareBlocks[F float](ctx context.Context, c *engine.Comm, row *matrix.Dense[F], to packing, mine *matrix.Dense[float64], from packing) error {
	for _, k := range to.ownedBy(c.Rank()) {
		if err := matrix.Convert(inRow(row, to, k), inBlock(mine, from, k)); err != nil {
			return err
		}
	}
	for owner, block := range blocks(row, to) {
		if err := matrix.Broadcast(ctx, c, block, owner); err != nil {
			return err
		}
	}
	return nil
}

// balanced returns the dampings for factors with the given traces: moved by π, where that is
// wanted and defined.
func (c Config) balanced(damping, traces [2]float64, orders [2]int) [2]float64 {
	mean := func(f int) float64 { return traces[f] / float64(orders[f]) }
	if pi := math.Sqrt(mean(inputFactor) / mean(errorFactor)); c.BalanceDamping && positive(pi) {
		return [2]float64{damping[inputFactor] * pi, damping[errorFactor] / pi}
	}
	return damping
}
