package kfac

import (
	"context"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// factors is the running averages of the factors that one rank of a side inverts.
type factors[T float] struct {
	side    *engine.Comm
	cfg     Config
	packing packing

	averages   []float64 // this rank's block
	hasSamples bool      // averages has had a first value

	own    accumulator[T, T]
	double accumulator[T, float64] // for the layers of a float32 model that need it
}

func (a *factors[T]) average(layer, f int) []float64 {
	return triangle(a.averages, a.packing.blockStart(a.side.Rank()), a.packing.layers[layer], f)
}

// refresh adds the factors of all ranks' records, one in each row, to the averages.
func (a *factors[T]) refresh(ctx context.Context, records *matrix.Dense[T]) error {
	columns := factorColumns(records, a.packing)
	totals := []float64{float64(shapeOf(records).rows)} // the samples, then each factor's trace
	for i := 0; i < len(columns) && !isDouble[T](); i++ {
		totals = append(totals, columns[i][inputFactor].trace(), columns[i][errorFactor].trace())
	}
	if err := engine.AllReduce(ctx, a.side, totals, totals, engine.Sum); err != nil || totals[0] == 0 {
		return err
	}
	samples, double := totals[0], make([]bool, len(columns))
	for i := 0; i < len(columns) && !isDouble[T](); i++ {
		traces := [2]float64{totals[1+2*i] / samples, totals[2+2*i] / samples}
		for f, damping := range a.cfg.leastDamping(traces, a.packing.layers[i].orders) {
			columns[i][f].damping = damping
			double[i] = double[i] || !sumFitsSingle(traces[f], damping, a.side.Size())
		}
	}

	keep := a.cfg.Decay
	if !a.hasSamples {
		keep, a.hasSamples = 0, true
	}
	must(matrix.Scale(asRow(a.averages), keep, asRow(a.averages)))
	weight := (1 - keep) / samples
	if err := a.own.addTo(ctx, a, a.packing.only(func(i int) bool { return !double[i] }), columns, weight); err != nil {
		return err
	}
	return a.double.addTo(ctx, a, a.packing.only(func(i int) bool { return double[i] }), columns, weight)
}

// columns is the part of the records that makes one factor.
type columns[T float] struct {
	values  *matrix.Dense[T]
	scales  *matrix.Dense[T] // of each row; nil for inputs
	damping float64          // the least that the factor will get; set in float32 models
}

func factorColumns[T float](records *matrix.Dense[T], l packing) [][2]columns[T] {
	rows, cols := records.Dims()
	all, col := make([][2]columns[T], len(l.layers)), 0
	for i, p := range l.layers {
		for f, order := range p.orders {
			all[i][f].values, col = records.Slice(0, rows, col, col+order), col+order
		}
		all[i][errorFactor].scales = records.Slice(0, rows, cols-1, cols)
	}
	return all
}

// runs yields each range of consecutive rows that share a scale. There are few, since
// all records of one rank do.
func (c columns[T]) runs(yield func(run rowRun) bool) {
	rows := shapeOf(c.values).rows
	for start := 0; start < rows; {
		run := rowRun{start, rows, 1}
		if c.scales != nil {
			run = rowRun{start, start + 1, float64(c.scales.At(start, 0))}
			for run.end < rows && float64(c.scales.At(run.end, 0)) == run.scale {
				run.end++
			}
		}
		if !yield(run) {
			return
		}
		start = run.end
	}
}

type rowRun struct {
	start, end int
	scale      float64
}

func (c columns[T]) trace() (sum float64) {
	for run := range c.runs {
		n := run.scale * norm(c.values.Slice(run.start, run.end, 0, shapeOf(c.values).cols))
		sum += n * n
	}
	return sum
}

// accumulator sums factors over the samples of all ranks, in the precision of F.
type accumulator[T, F float] struct {
	gramScratch[F]
	sums      []F // this rank's contribution to all factors
	block     []F // the totals of this rank's factors
	converted []float64
}

// addTo adds weight times the sums of the layers in l to a's averages.
func (s *accumulator[T, F]) addTo(ctx context.Context, a *factors[T], l packing, columns [][2]columns[T], weight float64) error {
	if l.total == 0 {
		return nil
	}
	rank := a.side.Rank()
	s.sums, s.block = resized(s.sums, l.total), resized(s.block, l.counts[rank])
	for i, p := range l.layers {
		for f := 0; f < len(p.orders) && p.len() > 0; f++ {
			if err := s.sumLocally(triangle(s.sums, 0, p, f), columns[i][f], &a.double.gramScratch); err != nil {
				return err
			}
		}
	}
	if err := engine.ReduceScatterV(ctx, a.side, s.block, s.sums, l.counts, engine.Sum); err != nil {
		return err
	}
	for i, p := range l.layers {
		for f := 0; f < len(p.orders) && p.len() > 0 && p.owner == rank; f++ {
			average := asRow(a.average(i, f))
			total := scratch(&s.converted, shapeOf(average))
			must(matrix.Convert(total, asRow(triangle(s.block, l.blockStart(rank), p, f))))
			must(matrix.AddScaled(average, average, weight, total))
		}
	}
	return nil
}

// sumLocally sets dst to this rank's term of a factor. If its samples turn out to be too
// many and too alike for float32, it sums them again in float64, and rounds once.
func (s *accumulator[T, F]) sumLocally(dst []F, c columns[T], double *gramScratch[float64]) error {
	if err := gram(dst, c, &s.gramScratch); err != nil || isDouble[F]() {
		return err
	}
	rows, order := c.values.Dims()
	if rows == 0 || sumFitsSingle(frobenius(dst, order)/float64(rows), c.damping, matrix.SummationDepth(rows)) {
		return nil
	}
	s.converted = resized(s.converted, len(dst))
	if err := gram(s.converted, c, double); err != nil {
		return err
	}
	return matrix.Convert(asRow(dst), asRow(s.converted))
}

// gramScratch is the memory in which one factor's samples are multiplied.
type gramScratch[F float] struct{ samples, square []F }

// gram sets the triangle dst to xᵀx in the precision of F, where x is the scaled rows of c.
func gram[T, F float](dst []F, c columns[T], room *gramScratch[F]) error {
	rows, order := c.values.Dims()
	x, square := scratch(&room.samples, shape{rows, order}), scratch(&room.square, shape{order, order})
	must(matrix.Convert(x, c.values))
	for run := range c.runs {
		if run.scale != 1 {
			part := x.Slice(run.start, run.end, 0, order)
			must(matrix.Scale(part, F(run.scale), part))
		}
	}
	if err := matrix.LocalSyrk(blas.Trans, 1, x, 0, square); err != nil {
		return err
	}
	compact(dst, square)
	return nil
}
