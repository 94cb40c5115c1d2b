package kfac

import (
	"context"
	"math"

	"gonum.org/v1/gonum/blas"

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
	installed bool // there are inverses

	// Room for any one layer's intermediate results.
	product, result           []T
	doubleGrad, doubleProduct []float64
	doubleInverses            [2][]float64
}

type workspace[T float] struct {
	grad *matrix.Dense[T] // the weights' gradient itself, or a copy of it above the bias's

	// One of these is set if this rank preconditions the layer.
	own    *inversePair[T]
	double *inversePair[float64]

	minNormRatio float64 // for own, in a float32 model

	// norms are those of the weights' and the bias's part of grad, once it is
	// preconditioned. They are empty until they have been computed in this step.
	norms []float64
}

// inversePair is A⁻¹ and G⁻¹, in full.
type inversePair[F float] [2]*matrix.Dense[F]

// loadPair returns a layer's inverses, in the memory of old unless that is nil.
func loadPair[F float](old *inversePair[F], triangles []F, p placement) *inversePair[F] {
	if old == nil {
		old = new(inversePair[F])
		for f, order := range p.orders {
			old[f] = matrix.NewDense[F](order, order, nil)
		}
	}
	for f, inverse := range old {
		expand(inverse, triangle(triangles, 0, p, f))
	}
	return old
}

// multiply sets dst, which may be the gradient D, to A⁻¹·D·G⁻¹.
func (p *inversePair[F]) multiply(dst, grad *matrix.Dense[F], room *[]F) error {
	product := scratch(room, shapeOf(grad))
	if err := matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, p[inputFactor], grad, 0, product); err != nil {
		return err
	}
	return matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, product, p[errorFactor], 0, dst)
}

func newApplier[T float](side *engine.Comm, cfg Config, m model[T]) *applier[T] {
	a := &applier[T]{side: side, cfg: cfg, model: m, layers: make([]workspace[T], len(m))}
	for i, l := range m {
		a.layers[i].grad = l.WeightGrad
		if l.Bias != nil {
			a.layers[i].grad = matrix.NewDense[T](l.orders()[inputFactor], l.orders()[errorFactor], nil)
		}
	}
	return a
}

func (a *applier[T]) owner(layer int) int { return layer % a.side.Size() }

func (a *applier[T]) install(v *inverses[T]) {
	for i := range a.layers {
		switch w := &a.layers[i]; {
		case a.cfg.SpreadPreconditioning && a.owner(i) != a.side.Rank():
		case v.isDouble(i):
			w.own, w.double = nil, loadPair(w.double, v.doubles, v.doublePacking.layers[i])
		default:
			w.own, w.double = loadPair(w.own, v.data, v.packing.layers[i]), nil
			if !isDouble[T]() {
				w.minNormRatio = minNormRatio(w.own)
			}
		}
	}
	a.installed = true
}

func (a *applier[T]) apply(ctx context.Context, rate float64) error {
	var broadcasts []*async.Request
	for i := range a.layers {
		w := &a.layers[i]
		w.norms = w.norms[:0]
		if stacked, _ := w.grad.Raw(); a.model[i].Bias != nil {
			pack(stacked[:0], a.model[i].grads())
		}
		if err := a.precondition(w, a.model[i]); err != nil {
			return err
		}
		if a.installed && a.cfg.SpreadPreconditioning {
			broadcasts = append(broadcasts, matrix.IBroadcast(ctx, a.side, w.grad, a.owner(i)))
		}
	}
	if err := async.WaitAll(broadcasts...); err != nil {
		return err
	}
	for i := range a.layers {
		if err := a.scale(&a.layers[i], a.model[i], rate); err != nil {
			return err
		}
	}
	return nil
}

func (a *applier[T]) precondition(w *workspace[T], l Layer[T]) error {
	switch {
	case w.double != nil:
		return a.multiplyInDouble(w.double, w.grad)
	case w.own == nil:
		return nil
	case isDouble[T]():
		return w.own.multiply(w.grad, w.grad, &a.product)
	}
	result := scratch(&a.result, shapeOf(w.grad))
	if err := w.own.multiply(result, w.grad, &a.product); err != nil {
		return err
	}
	var total float64
	for _, part := range l.unstack(result) {
		n := norm(part)
		w.norms, total = append(w.norms, n), math.Hypot(total, n)
	}
	if total >= w.minNormRatio*norm(w.grad) {
		return matrix.Convert(w.grad, result)
	}
	w.norms = w.norms[:0]
	// The inverses are precise enough, but the products' sums were not.
	var widened inversePair[float64]
	for f, inverse := range w.own {
		widened[f] = scratch(&a.doubleInverses[f], shapeOf(inverse))
		must(matrix.Convert(widened[f], inverse))
	}
	return a.multiplyInDouble(&widened, w.grad)
}

func (a *applier[T]) multiplyInDouble(inverses *inversePair[float64], grad *matrix.Dense[T]) error {
	double := scratch(&a.doubleGrad, shapeOf(grad))
	must(matrix.Convert(double, grad))
	err := inverses.multiply(double, double, &a.doubleProduct)
	must(matrix.Convert(grad, double))
	return err
}

// scale sets each of the layer's gradients to Scale times its part of w.grad, or to less
// if the step would be longer than MaxStep.
func (a *applier[T]) scale(w *workspace[T], l Layer[T], rate float64) error {
	for i, part := range l.unstack(w.grad) {
		factor := a.cfg.Scale
		if !math.IsInf(a.cfg.MaxStep, 1) {
			if i == len(w.norms) {
				w.norms = append(w.norms, norm(part))
			}
			if length := rate * w.norms[i]; factor*length > a.cfg.MaxStep {
				factor = a.cfg.MaxStep / length
			}
		}
		if err := matrix.Scale(l.grads()[i], T(factor), part); err != nil {
			return err
		}
	}
	return nil
}
