package kfac

import (
	"context"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// factors is the running averages of the factors that one rank decomposes.
type factors[T float] struct {
	peers   *engine.Comm
	cfg     Config
	model   model[T]
	packing packing // of triangles

	averages   []float64 // this rank's block
	hasSamples bool      // averages has had a first value

	own    accumulator[T, T]
	double accumulator[T, float64] // for the layers of a float32 model that need it
}

// A batch is this rank's share of the samples that a compute step adds. An average becomes keep
// times itself plus weight times the sum over all samples. Both are 0 if there are none.
type batch[T float] struct {
	columns      []columns[T]
	keep, weight float64
}

func (a *factors[T]) average(k int) []float64 { return inBlock(a.averages, a.packing, k) }

// refresh adds the factors of all ranks' samples to the averages.
func (a *factors[T]) refresh(ctx context.Context, columns []columns[T]) (batch[T], error) {
	totals := []float64{float64(shapeOf(columns[errorFactor].values).rows)} // the samples, then each factor's trace
	for k := 0; k < len(columns) && !isDouble[T](); k++ {
		totals = append(totals, columns[k].trace())
	}
	if err := engine.AllReduce(ctx, a.peers, totals, totals, engine.Sum); err != nil || totals[0] == 0 {
		return batch[T]{}, err
	}
	samples, double := totals[0], make([]bool, len(a.model))
	for i := 0; i < len(a.model) && !isDouble[T](); i++ {
		l, traces := a.model[i], [2]float64{totals[1+2*i] / samples, totals[2+2*i] / samples}
		for f, damping := range a.cfg.leastDamping(l.kind(), traces, l.orders()) {
			columns[2*i+f].damping = damping
			double[i] = double[i] || !sumFitsSingle(traces[f], damping, a.peers.Size())
		}
	}

	b := batch[T]{columns: columns}
	if a.hasSamples {
		b.keep = a.cfg.Decay
	}
	b.weight, a.hasSamples = (1-b.keep)/samples, true
	must(matrix.Scale(asRow(a.averages), b.keep, asRow(a.averages)))
	if err := a.own.addTo(ctx, a, a.packing.only(func(i int) bool { return !double[i] }), b); err != nil {
		return b, err
	}
	return b, a.double.addTo(ctx, a, a.packing.only(func(i int) bool { return double[i] }), b)
}

// share returns a copy of an average on all ranks, or nil if the layer lacks that factor.
func (a *factors[T]) share(ctx context.Context, layer, f int) (*matrix.Dense[float64], error) {
	k, order := 2*layer+f, a.model[layer].orders()[f]
	if order == 0 {
		return nil, nil
	}
	m := matrix.NewDense[float64](order, order, nil)
	if a.packing.owners[k] == a.peers.Rank() {
		expand(m, a.average(k))
	}
	return m, matrix.Broadcast(ctx, a.peers, m, a.packing.owners[k])
}

// accumulator sums factors over the samples of all ranks, in the precision of F.
type accumulator[T, F float] struct {
	gramScratch[F]
	sums      []F // this rank's contribution to all factors
	block     []F // the totals of this rank's factors
	converted []float64
}

// addTo adds the batch to those of a's averages that have room in l.
func (s *accumulator[T, F]) addTo(ctx context.Context, a *factors[T], l packing, b batch[T]) error {
	if l.total == 0 {
		return nil
	}
	rank := a.peers.Rank()
	s.sums, s.block = resized(s.sums, l.total), resized(s.block, l.counts[rank])
	for k, c := range b.columns {
		if l.lens[k] == 0 {
			continue
		}
		if err := s.sumLocally(inBuffer(s.sums, l, k), c, &a.double.gramScratch); err != nil {
			return err
		}
	}
	if err := engine.ReduceScatterV(ctx, a.peers, s.block, s.sums, l.counts, engine.Sum); err != nil {
		return err
	}
	for _, k := range l.ownedBy(rank) {
		average := asRow(a.average(k))
		s.converted = resized(s.converted, l.lens[k])
		convert(s.converted, inBlock(s.block, l, k))
		must(matrix.AddScaled(average, average, b.weight*b.columns[k].share, asRow(s.converted)))
	}
	return nil
}

// sumLocally sets dst to this rank's term of a factor. If its samples turn out to be too
// many and too alike for float32, it sums them again in float64, and rounds once.
func (s *accumulator[T, F]) sumLocally(dst []F, c columns[T], double *gramScratch[float64]) error {
	if err := gram(dst, c, &s.gramScratch); err != nil || isDouble[F]() {
		return err
	}
	samples := shapeOf(c.values).rows
	if samples == 0 || sumFitsSingle(c.share*frobenius(dst, c.order)/float64(samples), c.damping, matrix.SummationDepth(samples*c.positions)) {
		return nil
	}
	s.converted = resized(s.converted, len(dst))
	if err := gram(s.converted, c, double); err != nil {
		return err
	}
	convert(dst, s.converted)
	return nil
}

// gramScratch is the memory in which one factor's samples are multiplied.
type gramScratch[F float] struct{ samples, square []F }

// gram sets the triangle dst to xᵀx in the precision of F, where x is the scaled rows of c.
func gram[T, F float](dst []F, c columns[T], room *gramScratch[F]) error {
	square := scratch(&room.square, shape{c.order, c.order})
	if err := matrix.LocalSyrk(blas.Trans, 1, unfold(c, &room.samples), 0, square); err != nil {
		return err
	}
	compact(dst, square)
	return nil
}
