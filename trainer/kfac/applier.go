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
	mem       *memory
	cfg       Config
	model     model[T]
	layers    []workspace[T]
	owners    []int // of each layer, with SpreadPreconditioning
	installed bool  // there is a usable outcome

	// Room for any one layer's intermediate results.
	product, result                         buffer[T]
	doubleGrad, doubleProduct, doubleResult buffer[float64]
	doubleState                             stateBuffer[float64]
}

type workspace[T float] struct {
	grad     *matrix.Dense[T] // the weights' gradient itself, or a copy of it and the bias's
	gradNorm float64          // before preconditioning

	// One of these is set if this rank preconditions the layer.
	own          *State[T]
	double       *State[float64]
	ownBuffer    stateBuffer[T]
	doubleBuffer stateBuffer[float64]

	minNormRatio float64 // for own; 0 unless float64 can take over

	// norms are those of the weights' and the bias's part of grad, once it is
	// preconditioned. They are empty until they have been computed in this step.
	norms []float64
}

func newApplier[T float](side *engine.Comm, mem *memory, cfg Config, m model[T]) (a *applier[T], err error) {
	a = &applier[T]{side: side, mem: mem, cfg: cfg, model: m, layers: make([]workspace[T], len(m))}
	costs := make([]int, len(m))
	for i, l := range m {
		s := l.gradShape()
		costs[i] = s.len() * (s.rows + s.cols)
		a.layers[i].grad = l.WeightGrad
		if l.Bias == nil {
			continue
		}
		if a.layers[i].grad, err = newMatrix[T](mem, s); err != nil {
			return nil, err
		}
	}
	a.owners = deal(costs, side.Size())
	return a, nil
}

// install puts an outcome to use. Its moments stay in use until the next install.
func (a *applier[T]) install(o *outcome[T]) error {
	a.installed = o.usable()
	for i := range a.layers {
		w := &a.layers[i]
		w.own, w.double = nil, nil
		if !a.installed || a.cfg.SpreadPreconditioning && a.owners[i] != a.side.Rank() {
			continue
		}
		if err := w.load(o, i); err != nil {
			return err
		}
	}
	return nil
}

func (w *workspace[T]) load(o *outcome[T], layer int) (err error) {
	if o.isDouble(layer) {
		w.double, err = loadState(&w.doubleBuffer, o, o.doubles, o.doublePacking, layer)
		return cmp.Or(err, w.ownBuffer.free(o.mem))
	}
	if w.own, err = loadState(&w.ownBuffer, o, o.data, o.packing, layer); err != nil {
		return err
	}
	w.own.Moments = momentsIn(o.moments(), o, layer)
	if kind := o.model[layer].kind(); !isDouble[T]() && kind != customKind {
		w.minNormRatio, err = minNormRatio(kind, w.own)
	}
	return cmp.Or(err, w.doubleBuffer.free(o.mem))
}

// take readies the layers' gradients for apply, and returns the first flaw in them.
func (a *applier[T]) take() (_ flaw, err error) {
	for i, l := range a.model {
		w := &a.layers[i]
		if l.Bias != nil {
			if err := pack(w.grad.Reshape(1, lenOf(w.grad)), l.grads()); err != nil {
				return 0, err
			}
		}
		w.norms = w.norms[:0]
		if w.gradNorm, err = matrix.LocalNorm(w.grad); err != nil {
			return 0, err
		}
		if !finite(w.gradNorm) {
			return flawOf(i, inGradient), nil
		}
	}
	return 0, nil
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
	result, err := applyMethod(l.Method, w.grad, w.own, a.mem, &a.result, &a.product)
	if err != nil {
		return 0, err
	}
	total, err := w.measure(l, result)
	if err != nil {
		return 0, err
	}
	if w.minNormRatio == 0 || finite(total) && total >= w.minNormRatio*w.gradNorm {
		return replace(w.grad, w.grad, result, a.cfg)
	}
	// The state is precise enough, but the products' sums were not.
	w.norms = w.norms[:0]
	widened, err := a.widen(w.own, l)
	if err != nil {
		return 0, err
	}
	return a.preconditionInDouble(w.grad, l, widened)
}

func (a *applier[T]) preconditionInDouble(grad *matrix.Dense[T], l Layer[T], s *State[float64]) (float64, error) {
	_, method := kindOf(l.Method)
	double, err := copyTo(&a.doubleGrad, a.mem, grad)
	if err != nil {
		return 0, err
	}
	result, err := applyMethod(method, double, s, a.mem, &a.doubleResult, &a.doubleProduct)
	if err != nil {
		return 0, err
	}
	return replace(grad, double, result, a.cfg)
}

// applyMethod returns the preconditioned gradient, in the first of two buffers.
func applyMethod[F float](method Method[F], grad *matrix.Dense[F], s *State[F], mem *memory, result, scratch *buffer[F]) (dst *matrix.Dense[F], err error) {
	if dst, err = result.get(mem, shapeOf(grad)); err != nil {
		return nil, err
	}
	if s.Scratch, err = scratch.get(mem, shapeOf(grad)); err != nil {
		return nil, err
	}
	return dst, method.Apply(dst, grad, s)
}

// replace sets dst, which may be grad, to result. With KLClip it returns their dot product.
func replace[T, F float](dst *matrix.Dense[T], grad, result *matrix.Dense[F], cfg Config) (product float64, err error) {
	if cfg.KLClip > 0 {
		product, err = matrix.LocalDot(grad, result)
	}
	return product, cmp.Or(err, matrix.Convert(dst, result))
}

// widen returns a copy of a layer's State in float64.
func (a *applier[T]) widen(s *State[T], l Layer[T]) (*State[float64], error) {
	widened, err := a.doubleState.get(a.mem, l.orders())
	if err != nil {
		return nil, err
	}
	for f, wide := range widened.factors() {
		narrow := s.factors()[f]
		wide.Damping = narrow.Damping
		err = cmp.Or(err, matrix.Convert(wide.Matrix, narrow.Matrix), matrix.Convert(wide.Values, narrow.Values))
	}
	return widened, err
}

// measure sets w.norms, unless they are known, and returns the norm of the whole result.
func (w *workspace[T]) measure(l Layer[T], result *matrix.Dense[T]) (total float64, _ error) {
	for i, part := range l.unstack(result) {
		if i == len(w.norms) {
			norm, err := matrix.LocalNorm(part)
			if err != nil {
				return 0, err
			}
			w.norms = append(w.norms, norm)
		}
		total = math.Hypot(total, w.norms[i])
	}
	return total, nil
}

// scale sets each of the layers' gradients to Scale times its part of the result, or to less
// if KLClip or MaxStep says so.
func (a *applier[T]) scale(rate float64, dots []float64) error {
	var divergence float64
	for i, l := range a.model {
		total, err := a.layers[i].measure(l, a.layers[i].grad)
		if err != nil || !finite(total) {
			return cmp.Or(err, a.model.refuse(flawOf(i, inResult)))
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
