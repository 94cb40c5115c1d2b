package kfac

import (
	"cmp"
	"context"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// factors is the running averages of the factors that one rank decomposes.
type factors[T float] struct {
	peers   *engine.Comm
	mem     *memory
	cfg     Config
	model   model[T]
	packing packing // of triangles

	averages   *matrix.Dense[float64] // this rank's block
	hasSamples bool                   // averages has had a first value

	own    accumulator[T, T]
	double accumulator[T, float64] // for the layers of a float32 model that need it
}

// A batch is this rank's share of the samples that a compute step adds. An average becomes keep
// times itself plus weight times the sum over all samples. Both are 0 if there are none.
type batch[T float] struct {
	columns      []columns[T]
	keep, weight float64
}

func (a *factors[T]) average(k int) *matrix.Dense[float64] { return inBlock(a.averages, a.packing, k) }

// refresh adds the factors of all ranks' samples to the averages.
func (a *factors[T]) refresh(ctx context.Context, columns []columns[T]) (batch[T], error) {
	totals := []float64{float64(shapeOf(columns[errorFactor].values).rows)} // the samples, then each factor's trace
	for k := 0; k < len(columns) && !isDouble[T](); k++ {
		trace, err := columns[k].trace()
		if err != nil {
			return batch[T]{}, err
		}
		totals = append(totals, trace)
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
	if err := matrix.Scale(a.averages, b.keep, a.averages); err != nil {
		return b, err
	}
	if err := a.own.addTo(ctx, a, a.packing.only(func(i int) bool { return !double[i] }), b); err != nil {
		return b, err
	}
	return b, a.double.addTo(ctx, a, a.packing.only(func(i int) bool { return double[i] }), b)
}

// share returns a host copy of an average on all ranks, or nil if the layer lacks that factor.
func (a *factors[T]) share(ctx context.Context, layer, f int) (*matrix.Dense[float64], error) {
	k, order := 2*layer+f, a.model[layer].orders()[f]
	if order == 0 {
		return nil, nil
	}
	triangle, owner := matrix.NewDense[float64](1, triangleLen(order), nil), a.packing.owners[k]
	if owner == a.peers.Rank() {
		if err := matrix.Copy(ctx, triangle, a.average(k)); err != nil {
			return nil, a.peers.Fail(op, err)
		}
	}
	if err := matrix.Broadcast(ctx, a.peers, triangle, owner); err != nil {
		return nil, err
	}
	m := matrix.NewDense[float64](order, order, nil)
	return m, matrix.UnpackUpper(m, triangle)
}

// accumulator sums factors over the samples of all ranks, in the precision of F.
type accumulator[T, F float] struct {
	gramScratch[F]
	sums      buffer[F] // this rank's terms of all factors, and then the totals of its own
	converted buffer[float64]
}

// addTo adds the batch to those of a's averages that have room in l.
func (s *accumulator[T, F]) addTo(ctx context.Context, a *factors[T], l packing, b batch[T]) error {
	sums, err := s.sums.get(a.mem, shape{1, l.total})
	if err != nil {
		return err
	}
	for k, c := range b.columns {
		if l.lens[k] == 0 {
			continue
		}
		if err := s.sumLocally(inRow(sums, l, k), c, a); err != nil {
			return err
		}
	}
	for owner, block := range blocks(sums, l) {
		if err := matrix.Reduce(ctx, a.peers, block, engine.Sum, owner); err != nil {
			return err
		}
	}
	for _, k := range l.ownedBy(a.peers.Rank()) {
		total, err := copyTo(&s.converted, a.mem, inRow(sums, l, k))
		if err != nil {
			return err
		}
		if err := matrix.AddScaled(a.average(k), a.average(k), b.weight*b.columns[k].share, total); err != nil {
			return err
		}
	}
	return nil
}

// sumLocally sets the triangle dst to this rank's term of a factor. If its samples turn out to be
// too many and too alike for float32, it sums them again in float64, and rounds once.
func (s *accumulator[T, F]) sumLocally(dst *matrix.Dense[F], c columns[T], a *factors[T]) error {
	square, err := gram(c, a.mem, &s.gramScratch)
	if err != nil {
		return err
	}
	if samples := shapeOf(c.values).rows; samples > 0 && !isDouble[F]() {
		size, err := matrix.LocalNorm(square)
		if err == nil && !sumFitsSingle(c.share*size/float64(samples), c.damping, matrix.SummationDepth(a.mem.stream, samples*c.positions)) {
			var exact *matrix.Dense[float64]
			exact, err = gram(c, a.mem, &a.double.gramScratch)
			err = cmp.Or(err, matrix.Convert(square, exact))
		}
		if err != nil {
			return err
		}
	}
	return matrix.PackUpper(dst, square)
}

// gramScratch is the memory in which one factor's samples are multiplied.
type gramScratch[F float] struct{ samples, square buffer[F] }

// gram returns xᵀx in the precision of F, where x is the scaled rows of c.
func gram[T, F float](c columns[T], mem *memory, room *gramScratch[F]) (*matrix.Dense[F], error) {
	x, err := unfold(c, mem, &room.samples)
	if err != nil {
		return nil, err
	}
	square, err := room.square.get(mem, shape{c.order, c.order})
	if err != nil {
		return nil, err
	}
	return square, matrix.LocalSyrk(blas.Trans, 1, x, 0, square)
}
