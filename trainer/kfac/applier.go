package kfac

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// applier preconditions the gradients, among the ranks that train.
type applier[T float] struct {
	side      *engine.Comm
	cfg       Config
	model     model[T]
	layers    []workspace[T]
	owners    []int // of each layer, with SpreadPreconditioning
	installed bool  // there is a usable outcome

	// Room for any one layer's intermediate results.
	product, result                         []T
	doubleGrad, doubleProduct, doubleResult []float64
	doubleFactors                           [2]struct{ matrix, values []float64 }
}

type workspace[T float] struct {
	grad     *matrix.Dense[T] // the weights' gradient itself, or a copy of it and the bias's
	gradNorm float64          // before preconditioning

	// One of these is set if this rank preconditions the layer.
	own    *State[T]
	double *State[float64]

	minNormRatio float64 // for own; 0 unless float64 can take over

	// norms are those of the weights' and the bias's part of grad, once it is
	// preconditioned. They are empty until they have been computed in this step.
	norms []float64
}

func newApplier[T float](side *engine.Comm, cfg Config, m model[T]) *applier[T] {
	a := &applier[T]{side: side, cfg: cfg, model: m, layers: make([]workspace[T], len(m))}
	costs := make([]int, len(m))
	for i, l := range m {
		s := l.gradShape()
		costs[i] = s.rows * s.cols * (s.rows + s.cols)
		a.layers[i].grad = l.WeightGrad
		if l.Bias != nil {
			a.layers[i].grad = matrix.NewDense[T](s.rows, s.cols, nil)
		}
	}
	a.owners = deal(costs, side.Size())
	return a
}

// install puts an outcome to use. Its moments stay in use until the next install.
func (a *applier[T]) install(o *outcome[T]) {
	a.installed = o.usable()
	for i, l := range a.model {
		switch w := &a.layers[i]; {
		case !a.installed || a.cfg.SpreadPreconditioning && a.owners[i] != a.side.Rank():
			w.own, w.double = nil, nil
		case o.isDouble(i):
			w.own, w.double = nil, loadFactors(w.double, o, o.doubles, o.doublePacking, i)
		default:
			w.own, w.double = loadFactors(w.own, o, o.data, o.packing, i), nil
			w.own.Moments = momentsIn(o.moments(), o, i)
			if !isDouble[T]() && l.kind() != customKind {
				w.minNormRatio = minNormRatio(l.kind(), w.own)
			}
		}
	}
}

// take readies the layers' gradients for apply, and returns the first flaw in them.
func (a *applier[T]) take() flaw {
	for i, l := range a.model {
		w := &a.layers[i]
		if stacked, _ := w.grad.Raw(); l.Bias != nil {
			pack(stacked[:0], l.grads())
		}
		w.gradNorm, w.norms = norm(w.grad), w.norms[:0]
		if !finite(w.gradNorm) {
			return flawOf(i, inGradient)
		}
	}
	return 0
}

func (a *applier[T]) apply(ctx context.Context, rate float64) (err error) {
	spread := a.installed && a.cfg.SpreadPreconditioning
	var requests []*async.Request
	dots := make([]float64, len(a.model)) // of each result with its gradient
	for i, l := range a.model {
		w := &a.layers[i]
		if dots[i], err = a.precondition(w, l); err != nil {
			err = a.side.Fail(op, fmt.Errorf("%s: %w", a.model.label(i), fatal(err)))
			return cmp.Or(err, async.WaitAll(requests...)) // which the failure ends
		}
		if spread {
			requests = append(requests, matrix.IBroadcast(ctx, a.side, w.grad, a.owners[i]))
		}
	}
	if spread && a.cfg.KLClip > 0 {
		requests = append(requests, engine.IAllReduce(ctx, a.side, dots, dots, engine.Sum))
	}
	if err := async.WaitAll(requests...); err != nil {
		return err
	}
	return a.scale(rate, dots)
}

// precondition replaces w.grad with its result, if this rank has the state for it. With KLClip it
// returns the dot product of the two, or 0 if that is left to another rank.
func (a *applier[T]) precondition(w *workspace[T], l Layer[T]) (float64, error) {
	switch {
	case !a.installed:
		return w.gradNorm * w.gradNorm, nil
	case w.double != nil:
		return a.preconditionInDouble(w.grad, l, w.double)
	case w.own == nil:
		return 0, nil
	}
	result := scratch(&a.result, l.gradShape())
	w.own.Scratch = scratch(&a.product, l.gradShape())
	if err := l.Method.Apply(result, w.grad, w.own); err != nil {
		return 0, err
	}
	total := w.measure(l, result)
	if w.minNormRatio == 0 || finite(total) && total >= w.minNormRatio*w.gradNorm {
		return replace(w.grad, w.grad, result, a.cfg), nil
	}
	// The state is precise enough, but the products' sums were not.
	w.norms = w.norms[:0]
	var widened State[float64]
	for f, narrow := range w.own.factors() {
		room := &a.doubleFactors[f]
		*widened.factors()[f] = Factor[float64]{widen(&room.matrix, narrow.Matrix), widen(&room.values, narrow.Values), narrow.Damping}
	}
	return a.preconditionInDouble(w.grad, l, &widened)
}

func (a *applier[T]) preconditionInDouble(grad *matrix.Dense[T], l Layer[T], s *State[float64]) (float64, error) {
	_, method := kindOf(l.Method)
	double, result := widen(&a.doubleGrad, grad), scratch(&a.doubleResult, l.gradShape())
	s.Scratch = scratch(&a.doubleProduct, l.gradShape())
	if err := method.Apply(result, double, s); err != nil {
		return 0, err
	}
	return replace(grad, double, result, a.cfg), nil
}

// replace sets dst, which may be grad, to result. With KLClip it returns their dot product.
func replace[T, F float](dst *matrix.Dense[T], grad, result *matrix.Dense[F], cfg Config) (product float64) {
	if cfg.KLClip > 0 {
		product = dot(grad, result)
	}
	must(matrix.Convert(dst, result))
	return product
}

// widen returns a copy of m in room.
func widen[T float](room *[]float64, m *matrix.Dense[T]) *matrix.Dense[float64] {
	wide := scratch(room, shapeOf(m))
	must(matrix.Convert(wide, m))
	return wide
}

// measure sets w.norms, unless they are known, and returns the norm of the whole result.
func (w *workspace[T]) measure(l Layer[T], result *matrix.Dense[T]) (total float64) {
	for i, part := range l.unstack(result) {
		if i == len(w.norms) {
			w.norms = append(w.norms, norm(part))
		}
		total = math.Hypot(total, w.norms[i])
	}
	return total
}

// scale sets each of the layers' gradients to Scale times its part of the result, or to less
// if KLClip or MaxStep says so.
func (a *applier[T]) scale(rate float64, dots []float64) error {
	var divergence float64
	for i, l := range a.model {
		if w := &a.layers[i]; !finite(w.measure(l, w.grad)) {
			return a.model.refuse(flawOf(i, inResult))
		}
		divergence += rate * rate * a.cfg.Scale * dots[i]
	}
	common := a.cfg.Scale
	if a.cfg.KLClip > 0 && math.Abs(divergence) > a.cfg.KLClip {
		common *= math.Sqrt(a.cfg.KLClip / math.Abs(divergence))
	}
	for i, l := range a.model {
		w := &a.layers[i]
		for j, part := range l.unstack(w.grad) {
			factor := common
			if length := rate * w.norms[j]; factor*length > a.cfg.MaxStep {
				factor = a.cfg.MaxStep / length
			}
			if err := matrix.Scale(l.grads()[j], T(factor), part); err != nil {
				return err
			}
		}
	}
	return nil
}
