package optim

import (
	"cmp"
	"context"
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// The squared norms of copies may differ by these shares, which are far more than comes from
// kernels that sum in no fixed order.
const gradientTolerance, valueTolerance = 1e-4, 1e-7

// squares is the squared norm of the whole model's gradients or values, summed in two ways.
// If they differ, so do some copies.
type squares struct {
	first float64 // over the first copy of each element
	mean  float64 // over the mean of all copies; it is not finite if any rank's element is not

	nonFinite string // a parameter that is to blame for that on this rank
}

func (s squares) differ(tolerance float64) bool {
	const underflow = 1e-300
	return math.Abs(s.first-s.mean) > tolerance*s.first+underflow
}

// measureGradients is a collective that finds the norm, and whether to skip the step.
func (o *Optimizer[F]) measureGradients(ctx context.Context) (Result, error) {
	s, err := o.sumSquares(ctx, (*parameter[F]).gradView, o.sharded && o.averages())
	if err != nil {
		return Result{}, err
	}
	if worst := max(s.first, s.mean); !finite(worst) {
		names, err := lbcomm.AllGather(ctx, o.all, s.nonFinite)
		if err != nil {
			return Result{}, err
		}
		return Result{Norm: worst, Skipped: true, NonFinite: cmp.Or(names...)}, nil
	}
	if s.differ(gradientTolerance) {
		return Result{}, refusal(o.all, engine.ErrMismatch, nil, "ranks that hold copies of a parameter have different gradients for it; "+
			"pass the data-parallel ranks as Config.Data, and reduce the gradients of other copies before the step")
	}
	return Result{Norm: math.Sqrt(s.first)}, nil
}

// compareValues is a collective that checks that copies start out equal. It is left to the
// first step, since the program may set or load the weights after New.
func (o *Optimizer[F]) compareValues(ctx context.Context) error {
	if o.compared {
		return nil
	}
	s, err := o.sumSquares(ctx, (*parameter[F]).valueView, false)
	if err == nil && s.differ(valueTolerance) {
		err = refusal(o.all, engine.ErrMismatch, nil, "ranks that hold copies of a parameter have different values for it; "+
			"initialize copies alike, give different parameters different names, and pass a Dist and not its local part")
	}
	o.compared = err == nil
	return err
}

// sumSquares is a collective on one matrix of each parameter. If that is scattered, a
// data-parallel group holds one copy between its ranks. Otherwise each of them holds one.
func (o *Optimizer[F]) sumSquares(ctx context.Context, view func(*parameter[F]) device.View, scattered bool) (s squares, err error) {
	elements, place, copiesInGroup := (*parameter[F]).whole, o.data.Rank(), o.data.Size()
	if scattered {
		elements, place, copiesInGroup = (*parameter[F]).owned, 0, 1
	}
	o.views, o.owners, o.sums = o.views[:0], o.owners[:0], o.sums[:0]
	for _, p := range o.params {
		for r := range elements(p).rectangles(p.cols) {
			o.views, o.owners, o.sums = append(o.views, r.of(view(p))), append(o.owners, p), append(o.sums, 0)
		}
	}
	if err := o.space.SumSquaresAll(ctx, o.sums, o.views); err != nil {
		return s, o.all.Fail(op, err)
	}
	for i, p := range o.owners {
		if p.copies.first && place == 0 {
			s.first += o.sums[i]
		}
		s.mean += o.sums[i] / float64(p.copies.groups*copiesInGroup)
		if s.nonFinite == "" && !finite(s.mean) {
			s.nonFinite = p.Name
		}
	}
	totals := []float64{s.first, s.mean}
	err = engine.AllReduce(ctx, o.all, totals, totals, engine.Sum)
	s.first, s.mean = totals[0], totals[1]
	return s, err
}
