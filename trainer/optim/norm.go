package optim

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// The squared norms of copies may differ by these shares, which are far more than comes from
// kernels that sum in no fixed order.
const gradientTolerance, valueTolerance = 1e-4, 1e-7

// squares is the squared norm of some gradients or values, summed in two ways. If the sums of
// all ranks differ, so do some copies.
type squares struct {
	First float64 // over the first copy of each element
	Mean  float64 // over the mean of all copies; it is not finite if any rank's element is not
}

func (s squares) plus(t squares) squares { return squares{s.First + t.First, s.Mean + t.Mean} }

func (s squares) gap() float64 { return math.Abs(s.First - s.Mean) }

func (s squares) differ(tolerance float64) bool {
	const underflow = 1e-300
	return s.gap() > tolerance*s.First+underflow
}

// measureGradients is a collective that finds the norm, and whether to skip the step.
func (o *Optimizer[F]) measureGradients(ctx context.Context) (Result, error) {
	s, err := o.sumSquares(ctx, (*parameter[F]).gradView, o.sharded && o.averages())
	if err != nil {
		return Result{}, err
	}
	if worst := max(s.First, s.Mean); !finite(worst) {
		name, err := o.findNonFinite(ctx)
		if err != nil {
			return Result{}, err
		}
		return Result{Norm: worst, Skipped: true, NonFinite: name}, nil
	}
	if s.differ(gradientTolerance) {
		return Result{}, o.refuseCopies(ctx, "gradients", "pass the data-parallel ranks as Config.Data, and reduce the gradients of other copies before the step")
	}
	return Result{Norm: math.Sqrt(s.First)}, nil
}

// findNonFinite is a collective that names a parameter whose squares are not finite on some rank.
func (o *Optimizer[F]) findNonFinite(ctx context.Context) (string, error) {
	var mine string
	if i := slices.IndexFunc(o.params, func(p *parameter[F]) bool { return !finite(p.squares.Mean) }); i >= 0 {
		mine = o.params[i].Name
	}
	names, err := lbcomm.AllGather(ctx, o.all, mine)
	return cmp.Or(names...), err
}

// compareValues is a collective that checks that copies start out equal. It is left to the
// first step, since the program may set or load the weights after New.
func (o *Optimizer[F]) compareValues(ctx context.Context) error {
	if o.compared {
		return nil
	}
	s, err := o.sumSquares(ctx, (*parameter[F]).valueView, false)
	if err == nil && s.differ(valueTolerance) {
		err = o.refuseCopies(ctx, "values", "initialize copies alike, give different parameters different names, and pass a Dist and not its local part")
	}
	o.compared = err == nil
	return err
}

// refuseCopies is a collective that returns the error for squares that differ. It names the
// parameter for which they differ most.
func (o *Optimizer[F]) refuseCopies(ctx context.Context, matrices, advice string) error {
	mine := map[string]squares{}
	for _, p := range o.params {
		mine[p.Name] = p.squares
	}
	all, err := lbcomm.AllGather(ctx, o.all, mine)
	if err != nil {
		return err
	}
	totals := map[string]squares{}
	for _, shares := range all {
		for name, share := range shares {
			totals[name] = totals[name].plus(share)
		}
	}
	name := slices.MaxFunc(slices.Sorted(maps.Keys(totals)), func(a, b string) int { return cmp.Compare(totals[a].gap(), totals[b].gap()) })
	return refusal(o.all, engine.ErrMismatch, nil, "ranks that hold copies have different %s for %q; %s", matrices, name, advice)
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
		p.squares = squares{}
		for r := range elements(p).rectangles(p.cols) {
			o.views, o.owners, o.sums = append(o.views, r.of(view(p))), append(o.owners, p), append(o.sums, 0)
		}
	}
	if len(o.views) == 0 && o.stream != nil {
		err = o.stream.Sync(ctx) // a rank that owns nothing has still queued the reduce-scatters
	} else {
		err = o.space.SumSquaresAll(ctx, o.sums, o.views)
	}
	if err != nil {
		return s, o.all.Fail(op, err)
	}
	for i, p := range o.owners {
		share := squares{Mean: o.sums[i] / float64(p.copies.groups*copiesInGroup)}
		if p.copies.first && place == 0 {
			share.First = o.sums[i]
		}
		p.squares, s = p.squares.plus(share), s.plus(share)
	}
	totals := []float64{s.First, s.Mean}
	err = engine.AllReduce(ctx, o.all, totals, totals, engine.Sum)
	return squares{totals[0], totals[1]}, err
}
