package kfac

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/engine"
)

// inverter turns samples into outcomes, among the ranks that form the factors.
type inverter[T float] struct {
	factors[T]
	moments []float64 // the running averages of all layers, on every rank

	results []float64 // this rank's decomposed factors
	block   []T       // the same, rounded
	doubles []float64 // those of them that need float64

	square, values []float64
	momentScratch  momentScratch[T]
}

func newInverter[T float](peers *engine.Comm, cfg Config, m model[T], owners []int) *inverter[T] {
	l := newPacking(owners, m.perFactor(func(_ Layer[T], order int) int { return triangleLen(order) }), peers.Size())
	return &inverter[T]{
		factors: factors[T]{peers: peers, cfg: cfg, model: m, packing: l, averages: make([]float64, l.counts[peers.Rank()])},
		moments: make([]float64, m.momentStarts()[len(m)]),
	}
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
	v.results = resized(v.results, o.packing.counts[rank])
	for _, k := range o.packing.ownedBy(rank) {
		layer := k / 2
		balanced := v.cfg.balanced(damping, [2]float64(traces[2*layer:]), v.model[layer].orders())
		if err := v.decomposeFactor(o, k, balanced[k%2]); err != nil {
			return fmt.Errorf("%s: %w", v.model.factorLabel(k), err)
		}
	}
	// Each number has one writer, so its sum is exact.
	if err := engine.AllReduce(ctx, v.peers, o.summary, o.summary, engine.Sum); err != nil {
		return err
	}
	o.summary[readyAt] = 1
	if !o.usable() {
		return nil
	}
	return v.shareResults(ctx, o)
}

// traces returns the trace of every average where BalanceDamping needs it: a layer's two may be
// on different ranks.
func (v *inverter[T]) traces(ctx context.Context) ([]float64, error) {
	traces := make([]float64, len(v.packing.lens))
	if !v.cfg.BalanceDamping {
		return traces, nil
	}
	for _, k := range v.packing.ownedBy(v.peers.Rank()) {
		traces[k] = trace(v.average(k), v.model[k/2].orders()[k%2])
	}
	return traces, engine.AllReduce(ctx, v.peers, traces, traces, engine.Sum)
}

// decomposeFactor puts a factor's result in v.results, and what is known of it in o's summary.
func (v *inverter[T]) decomposeFactor(o *outcome[T], k int, damping float64) error {
	l, result := v.model[k/2], inBlock(v.results, o.packing, k)
	order := l.orders()[k%2]
	f := Factor[float64]{Matrix: scratch(&v.square, shape{order, order}), Values: scratch(&v.values, shape{1, order}), Damping: damping}
	clear(v.values)
	if l.kind() == customKind {
		expand(f.Matrix, v.average(k))
	} else {
		expandUpper(f.Matrix, v.average(k))
	}
	err := l.Method.Decompose(f)
	if err != nil && !errors.Is(err, ErrNotPositiveDefinite) {
		return err
	}
	packFactor(result, f, l.kind())
	if err != nil || !finite(norm(asRow(result))) {
		o.note(k, damping, noDecomposition)
	} else {
		o.note(k, damping, condition(l.kind(), v.average(k), result, order, damping))
	}
	return nil
}

// shareResults gives all ranks the decomposed factors, each in the precision that the summary asks for.
func (v *inverter[T]) shareResults(ctx context.Context, o *outcome[T]) error {
	v.block = resized(v.block, len(v.results))
	convert(v.block, v.results)
	if err := engine.AllGatherV(ctx, v.peers, o.data[:o.packing.total], v.block, engine.Blocks{Counts: o.packing.counts}); err != nil {
		return err
	}
	o.placeDoubles()
	if len(o.doubles) == 0 {
		return nil
	}
	v.doubles = v.doubles[:0]
	for _, k := range o.doublePacking.ownedBy(v.peers.Rank()) {
		v.doubles = append(v.doubles, inBlock(v.results, o.packing, k)...)
	}
	return engine.AllGatherV(ctx, v.peers, o.doubles, v.doubles, engine.Blocks{Counts: o.doublePacking.counts})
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
