package kfac

import (
	"fmt"

	"github.com/lbcomm/lbcomm/matrix"
)

// outcome is the result of a compute step, as it travels: the State of every layer. Failures
// are part of it, so that they reach all ranks in the step in which it would have taken effect.
type outcome[T float] struct {
	model   model[T]
	summary []float64 // at the indices below

	packing      packing
	data         []T   // the decomposed factors, and after them the moments
	momentStarts []int // of each layer and of the end, counted from the first moment

	// The layers of a float32 model that need float64 have their factors here instead.
	doublePacking packing
	doubles       []float64
}

const (
	readyAt   = iota // 1 if there have been samples, and so there is data
	flawAt           // for which the secondary grid has dropped its own samples
	factorsAt        // from here on, each factor's damping and condition
)

// noDecomposition is the condition of a factor on which its Method has failed.
const noDecomposition = -1

func newOutcome[T float](m model[T], owners []int, ranks int) *outcome[T] {
	lens := m.perFactor(func(l Layer[T], order int) int {
		if l.kind() == choleskyKind {
			return triangleLen(order)
		}
		return order*order + order
	})
	o := outcome[T]{model: m, packing: newPacking(owners, lens, ranks), momentStarts: m.momentStarts()}
	return o.blank()
}

// blank returns an outcome like o, in new memory and without samples.
func (o *outcome[T]) blank() *outcome[T] {
	return &outcome[T]{
		model: o.model, packing: o.packing, momentStarts: o.momentStarts,
		summary: make([]float64, factorsAt+2*len(o.packing.lens)),
		data:    make([]T, o.packing.total+o.momentStarts[len(o.model)]),
	}
}

// reset leaves o without data, and with the flaw if there is one.
func (o *outcome[T]) reset(f flaw) {
	clear(o.summary)
	o.summary[flawAt] = float64(f)
	o.placeDoubles()
}

func (o *outcome[T]) note(k int, damping, condition float64) {
	o.summary[factorsAt+2*k], o.summary[factorsAt+2*k+1] = damping, condition
}

func (o *outcome[T]) damping(k int) float64   { return o.summary[factorsAt+2*k] }
func (o *outcome[T]) condition(k int) float64 { return o.summary[factorsAt+2*k+1] }

func (o *outcome[T]) moments() []T { return o.data[o.packing.total:] }

// err returns the failure that o carries.
func (o *outcome[T]) err() error {
	for k := range o.packing.lens {
		if o.condition(k) == noDecomposition {
			return finalError{fmt.Errorf("%s is %w: its damping is too small for its samples", o.model.factorLabel(k), ErrNotPositiveDefinite)}
		}
	}
	return o.model.refuse(flaw(o.summary[flawAt]))
}

func (o *outcome[T]) usable() bool { return o.summary[readyAt] == 1 && o.err() == nil }

func (o *outcome[T]) isDouble(layer int) bool {
	return !isDouble[T]() && max(o.condition(2*layer+inputFactor), 1)*o.condition(2*layer+errorFactor) > maxApplyCondition
}

// placeDoubles makes room for the layers that the summary marks.
func (o *outcome[T]) placeDoubles() {
	usable := o.usable()
	o.doublePacking = o.packing.only(func(layer int) bool { return usable && o.isDouble(layer) })
	o.doubles = resized(o.doubles, o.doublePacking.total)
}

// packFactor sets dst to a decomposed factor. An inverse is symmetric, and has no values.
func packFactor(dst []float64, f Factor[float64], kind methodKind) {
	if kind == choleskyKind {
		compact(dst, f.Matrix)
		return
	}
	pack(dst[:0], present(f.Matrix, f.Values))
}

// loadFactors returns a State with a layer's factors, from o.data or o.doubles and its
// packing. It uses the memory of old, unless that is nil.
func loadFactors[T, F float](old *State[F], o *outcome[T], buffer []F, l packing, layer int) *State[F] {
	s := old
	if s == nil {
		s = new(State[F])
		for f, order := range o.model[layer].orders() {
			*s.factors()[f] = Factor[F]{Matrix: matrix.NewDense[F](order, order, nil), Values: matrix.NewDense[F](1, order, nil)}
		}
	}
	for f, factor := range s.factors() {
		k := 2*layer + f
		factor.Damping = o.damping(k)
		if o.model[layer].kind() == choleskyKind {
			expand(factor.Matrix, inBuffer(buffer, l, k))
		} else {
			unpack(present(factor.Matrix, factor.Values), inBuffer(buffer, l, k))
		}
	}
	return s
}
