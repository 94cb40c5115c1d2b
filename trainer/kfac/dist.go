package kfac

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// DistLayer is the caller's storage for a model-parallel layer, with the shapes of a [Layer]'s
// matrices and in any layouts. Every rank that runs passes is a member of their grids. Each rank
// that trains gathers the whole gradient, and keeps its own part of the result.
type DistLayer[T float32 | float64] struct {
	Weights, WeightGrad *matrix.Dist[T]
	Bias, BiasGrad      *matrix.Dist[T] // or both nil
}

func (d *DistLayer[T]) weights() []*matrix.Dist[T] { return present(d.Weights, d.Bias) }
func (d *DistLayer[T]) grads() []*matrix.Dist[T]   { return present(d.WeightGrad, d.BiasGrad) }

func distShape[T float](d *matrix.Dist[T]) (s shape) {
	if d != nil {
		s.rows, s.cols = d.Dims()
	}
	return s
}

// checkDist checks what only a model-parallel layer can get wrong.
func (l Layer[T]) checkDist(stream matrix.Stream, runsPasses bool) error {
	if len(l.weights())+len(l.grads()) > 0 {
		return errors.New("it has both Dist and matrices of its own; want one or the other")
	}
	for _, part := range append(l.Dist.weights(), l.Dist.grads()...) {
		switch s := distShape(part); {
		case max(s.rows, s.cols) > maxWidth:
			return fmt.Errorf("its Dist has a matrix of %v; want at most %d rows and columns", s, maxWidth)
		case elsewhere(stream, part.Local()):
			return fmt.Errorf("its Dist is not all %s, where the first weights are", describePlace(stream))
		case part.Grid() == nil || runsPasses && !part.Grid().Member():
			return errors.New("this rank is no member of the grid of Dist")
		}
	}
	return nil
}

// makeWhole gives a valid model's model-parallel layers whole matrices, through which the rest of
// this package sees them. Weights and gradients share them, as they are never needed at once.
func (m model[T]) makeWhole(mem *memory) (err error) {
	for i := range m {
		l := &m[i]
		if l.Dist == nil {
			continue
		}
		s := l.shapes()
		l.Weights, err = newMatrix[T](mem, s.weights)
		if err == nil && s.hasBias {
			l.Bias, err = newMatrix[T](mem, s.bias)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m.label(i), err)
		}
		l.WeightGrad, l.BiasGrad = l.Weights, l.Bias
	}
	return nil
}

// eachDist calls f with the weights, or the gradients, of the model-parallel layers, and with
// the whole matrices that stand for them.
func (m model[T]) eachDist(parts func(*DistLayer[T]) []*matrix.Dist[T], f func(part, whole *matrix.Dist[T]) error) error {
	for _, l := range m {
		if l.Dist == nil {
			continue
		}
		for i, part := range parts(l.Dist) {
			dense := l.grads()[i]
			s := shapeOf(dense)
			whole, err := matrix.WrapDist(part.Grid(), s.rows, s.cols, matrix.Layout{Rows: matrix.Star, Cols: matrix.Star}, dense)
			if err != nil {
				return err
			}
			if err := f(part, whole); err != nil {
				return err
			}
		}
	}
	return nil
}

// gather fills the whole matrices from the given parts of the model-parallel layers.
func (p *Preconditioner[T]) gather(ctx context.Context, parts func(*DistLayer[T]) []*matrix.Dist[T]) error {
	return p.model.eachDist(parts, func(part, whole *matrix.Dist[T]) error { return p.redistribute(ctx, whole, part) })
}

// scatter undoes gather.
func (p *Preconditioner[T]) scatter(ctx context.Context, parts func(*DistLayer[T]) []*matrix.Dist[T]) error {
	return p.model.eachDist(parts, func(part, whole *matrix.Dist[T]) error { return p.redistribute(ctx, part, whole) })
}

// redistribute is on the communicators of the caller's grid, which the Preconditioner's
// failure would not reach by itself.
func (p *Preconditioner[T]) redistribute(ctx context.Context, dst, src *matrix.Dist[T]) error {
	return p.guard(ctx, func(ctx context.Context) error { return matrix.Redistribute(ctx, dst, src) })
}

// localize returns samples in which the model-parallel layers have whole rows too, and as many
// samples on each rank as the other layers have. The new matrices are in mem.
func (p *Preconditioner[T]) localize(ctx context.Context, mem *memory, samples []Samples[T]) (_ []Samples[T], err error) {
	if len(samples) != len(p.model) {
		return samples, nil // for check to refuse
	}
	samples = slices.Clone(samples)
	var wanted []int
	for i, l := range p.model {
		if l.Dist == nil {
			continue
		}
		s := &samples[i]
		if err := checkDistSamples(l, *s, mem.stream); err != nil {
			return nil, invalid("%s: %v", p.model.label(i), err)
		}
		*s, err = p.dealSamples(ctx, mem, *s)
		if err != nil {
			return nil, err
		}
		held, err := p.countSamples(ctx, *s)
		if err != nil {
			return nil, err
		}
		if wanted == nil {
			guide := slices.IndexFunc(p.model, func(l Layer[T]) bool { return l.Dist == nil })
			if wanted, err = p.countSamples(ctx, samples[max(guide, 0)]); err != nil {
				return nil, err
			}
		}
		if sum(held) != sum(wanted) {
			return nil, invalid("%s: the ranks have %d samples in all; want %d, as in the other layers", p.model.label(i), sum(held), sum(wanted))
		}
		if err := p.rebalance(ctx, mem, s, held, wanted); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

func checkDistSamples[T float](l Layer[T], s Samples[T], stream matrix.Stream) error {
	x, e, cols := distShape(s.DistInputs), distShape(s.DistErrors), l.sampleCols()
	switch {
	case s.DistInputs == nil || s.DistErrors == nil || s.Inputs != nil || s.Errors != nil:
		return errors.New("a layer with Dist takes DistInputs and DistErrors, and not Inputs or Errors")
	case elsewhere(stream, s.DistInputs.Local(), s.DistErrors.Local()):
		return fmt.Errorf("the samples are not %s, where the layers are", describePlace(stream))
	case s.DistInputs.Grid() == nil || !s.DistInputs.Grid().Member():
		return errors.New("this rank is no member of the grid of DistInputs")
	case x.cols != cols[inputFactor] || e != shape{x.rows, cols[errorFactor]}:
		return fmt.Errorf("DistInputs is %v and DistErrors %v; want %v and %v", x, e, shape{x.rows, cols[inputFactor]}, shape{x.rows, cols[errorFactor]})
	}
	return s.checkPositions(x.rows)
}

// dealSamples deals a layer's samples to the ranks of their grid. The errors become those of each
// sample's own loss.
func (p *Preconditioner[T]) dealSamples(ctx context.Context, mem *memory, s Samples[T]) (Samples[T], error) {
	positions, rows := max(s.Positions, 1), distShape(s.DistInputs).rows
	layout := matrix.Layout{Rows: matrix.VC.Block(positions), Cols: matrix.Star}
	var parts [2]*matrix.Dense[T]
	for f, src := range []*matrix.Dist[T]{s.DistInputs, s.DistErrors} {
		dealt, err := matrix.NewDistOn[T](mem.stream, s.DistInputs.Grid(), rows, distShape(src).cols, layout)
		if err != nil {
			return s, err
		}
		mem.own(dealt)
		if err := p.redistribute(ctx, dealt, src); err != nil {
			return s, err
		}
		parts[f] = dealt.Local()
	}
	s = Samples[T]{Inputs: parts[inputFactor], Errors: parts[errorFactor], Positions: positions}
	return s, matrix.Scale(s.Errors, T(rows/positions), s.Errors)
}

// countSamples returns the number on each rank of the side.
func (p *Preconditioner[T]) countSamples(ctx context.Context, s Samples[T]) ([]int, error) {
	counts := make([]int, p.side.Size())
	return counts, engine.AllGather(ctx, p.side, counts, []int{s.count()})
}

// rebalance moves dealt samples from the ranks that hold them to those that want them, and makes
// their errors those of the mean loss there.
func (p *Preconditioner[T]) rebalance(ctx context.Context, mem *memory, s *Samples[T], held, wanted []int) error {
	rank := p.side.Rank()
	for _, part := range []**matrix.Dense[T]{&s.Inputs, &s.Errors} {
		cols := shapeOf(*part).cols
		moved, err := newMatrix[T](mem, shape{wanted[rank], s.Positions * cols}) // a row for each sample
		if err != nil {
			return err
		}
		var requests []*async.Request
		for from, rows := range divide(moved, overlaps(wanted, held, rank), rowsOf) {
			requests = append(requests, matrix.IRecv(ctx, p.side, rows, from, 0, nil))
		}
		for to, rows := range divide((*part).Reshape(held[rank], s.Positions*cols), overlaps(held, wanted, rank), rowsOf) {
			requests = append(requests, matrix.ISend(ctx, p.side, rows, to, 0))
		}
		if err := async.WaitAll(requests...); err != nil {
			return err
		}
		*part = moved.Reshape(wanted[rank]*s.Positions, cols)
	}
	return matrix.Scale(s.Errors, 1/T(max(wanted[rank], 1)), s.Errors)
}
