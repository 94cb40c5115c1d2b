package kfac

import (
	"context"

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
}

type workspace[T float] struct {
	grad []T // the weights' gradient above the bias's

	// The rest is nil if another rank preconditions the layer.
	inverses [2]*matrix.Dense[T]
	product  *matrix.Dense[T]
}

// multiply replaces the gradient D with A⁻¹·D·G⁻¹.
func (w workspace[T]) multiply() error {
	rows, cols := w.product.Dims()
	grad := matrix.NewDense(rows, cols, w.grad)
	if err := matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, w.inverses[inputFactor], grad, 0, w.product); err != nil {
		return err
	}
	return matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, w.product, w.inverses[errorFactor], 0, grad)
}

func newApplier[T float](side *engine.Comm, cfg Config, m model[T]) *applier[T] {
	a := &applier[T]{side: side, cfg: cfg, model: m, layers: make([]workspace[T], len(m))}
	for i, l := range m {
		w, orders := &a.layers[i], l.orders()
		w.grad = make([]T, orders[inputFactor]*orders[errorFactor])
		if cfg.SpreadPreconditioning && a.owner(i) != side.Rank() {
			continue
		}
		w.product = matrix.NewDense[T](orders[inputFactor], orders[errorFactor], nil)
		for f, order := range orders {
			w.inverses[f] = matrix.NewDense[T](order, order, nil)
		}
	}
	return a
}

func (a *applier[T]) owner(layer int) int { return layer % a.side.Size() }

func (a *applier[T]) install(inverses []T, l layout) {
	for i, w := range a.layers {
		for f, inverse := range w.inverses {
			if inverse != nil {
				expand(inverse, triangle(inverses, 0, l.layers[i], f))
			}
		}
	}
	a.installed = true
}

func (a *applier[T]) apply(ctx context.Context, rate float64) error {
	var broadcasts []*async.Request
	for i, w := range a.layers {
		pack(w.grad[:0], a.model[i].grads())
		if a.installed && w.product != nil {
			if err := w.multiply(); err != nil {
				return err
			}
		}
		if a.installed && a.cfg.SpreadPreconditioning {
			broadcasts = append(broadcasts, engine.IBroadcast(ctx, a.side, w.grad, a.owner(i)))
		}
	}
	if err := async.WaitAll(broadcasts...); err != nil {
		return err
	}
	for i, w := range a.layers {
		in, out := a.model[i].Weights.Dims()
		a.scale(w.grad[:in*out], rate)
		a.scale(w.grad[in*out:], rate)
		unpack(a.model[i].grads(), w.grad)
	}
	return nil
}

// scale applies Scale, or less if the step would be longer than MaxStep.
func (a *applier[T]) scale(grad []T, rate float64) {
	factor := a.cfg.Scale
	if length := rate * norm(grad); factor*length > a.cfg.MaxStep {
		factor = a.cfg.MaxStep / length
	}
	for i := range grad {
		grad[i] *= T(factor)
	}
}
