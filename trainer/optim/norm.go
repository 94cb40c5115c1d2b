package optim

import (
	"cmp"
	"context"
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// The squared norms of copies may differ by this share, or this much. That is far more than
// kernels that sum in no fixed order can cause.
const relativeTolerance, absoluteTolerance = 1e-4, 1e-300

// measure is a collective that finds the norm of the whole gradient.
//
// It sums the squares in two ways: over the first copy of each element, which is the result, and
// over the mean of all copies. The second is not finite if any rank's gradient is not. If the two
// differ, so do the copies, and their weights would drift apart.
func (o *Optimizer[F]) measure(ctx context.Context) (Result, error) {
	first, mean, nonFinite, err := o.sumSquares(ctx)
	if err != nil {
		return Result{}, o.all.Fail(op, err)
	}
	sums := []float64{first, mean}
	if err := engine.AllReduce(ctx, o.all, sums, sums, engine.Sum); err != nil {
		return Result{}, err
	}
	first, mean = sums[0], sums[1]
	if worst := max(first, mean); !finite(worst) {
		names, err := lbcomm.AllGather(ctx, o.all, nonFinite)
		if err != nil {
			return Result{}, err
		}
		return Result{Norm: worst, Skipped: true, NonFinite: cmp.Or(names...)}, nil
	}
	if math.Abs(first-mean) > relativeTolerance*first+absoluteTolerance {
		return Result{}, refusal(o.all, engine.ErrMismatch, nil, "ranks that hold copies of a parameter have different gradients for it "+
			"(a norm of %.6g or %.6g); pass the data-parallel ranks as Config.Data, reduce the gradients of other copies, "+
			"and give different parameters different names", math.Sqrt(first), math.Sqrt(mean))
	}
	return Result{Norm: math.Sqrt(first)}, nil
}

// sumSquares returns this rank's terms of measure's sums, and the name of a parameter for
// which they are not finite.
func (o *Optimizer[F]) sumSquares(ctx context.Context) (first, mean float64, nonFinite string, err error) {
	// After a reduce-scatter, a data-parallel group holds one copy. Otherwise each of its ranks does.
	elements, place, copiesInGroup := (*parameter[F]).whole, o.data.Rank(), o.data.Size()
	if o.sharded && o.averages() {
		elements, place, copiesInGroup = (*parameter[F]).owned, 0, 1
	}
	o.views, o.owners, o.sums = o.views[:0], o.owners[:0], o.sums[:0]
	for _, p := range o.params {
		for r := range elements(p).rectangles(p.cols) {
			o.views, o.owners, o.sums = append(o.views, r.of(p.grad)), append(o.owners, p), append(o.sums, 0)
		}
	}
	if err := o.space.SumSquaresAll(ctx, o.sums, o.views); err != nil {
		return 0, 0, "", err
	}
	for i, p := range o.owners {
		if p.copies.first && place == 0 {
			first += o.sums[i]
		}
		mean += o.sums[i] / float64(p.copies.groups*copiesInGroup)
		if nonFinite == "" && !finite(mean) {
			nonFinite = p.Name
		}
	}
	return first, mean, nonFinite, nil
}
