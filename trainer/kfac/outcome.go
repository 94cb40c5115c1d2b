package kfac

import (
	"fmt"

	"github.com/lbcomm/lbcomm/matrix"
)

// outcome is the result of a compute step, as it travels: the State of every layer. Failures
// are part of it, so that they reach all ranks in the step in which it would have taken effect.
type outcome[T float] struct {
	model   model[T]
	mem     *memory
	summary []float64 // at the indices below

	packing      packing
	data         *matrix.Dense[T] // the decomposed factors, and after them the moments
	momentStarts []int            // of each layer and of the end, counted from the first moment

	// The layers of a float32 model that need float64 have their factors here instead.
	doublePacking packing
	doubles       *matrix.Dense[float64]
	doubleBuffer  buffer[float64]
}

const (
	readyAt   = iota // 1 if there have been samples, and so there is data
	flawAt           // for which the secondary grid has dropped its own samples
	factorsAt        // from here on, each factor's damping and condition
)

// noDecomposition is the condition of a factor on which its Method has failed.
const noDecomposition = -1

func newOutcome[T float](m model[T], mem *memory, owners []int, ranks int) (o *outcome[T], err error) {
	lens := m.perFactor(func(l Layer[T], order int) int {
		if l.kind() == choleskyKind {
			return triangleLen(order)
		}
		return order*order + order
	})
	o = &outcome[T]{
		model: m, mem: mem, summary: make([]float64, factorsAt+2*len(lens)),
		packing: newPacking(owners, lens, ranks), momentStarts: m.momentStarts(),
	}
	o.data, err = newMatrix[T](mem, shape{1, o.packing.total + o.momentStarts[len(m)]})
	return o, err
}

// reset leaves o without data, and with the flaw if there is one.
func (o *outcome[T]) reset(f flaw) {
	clear(o.summary)
	o.summary[flawAt] = float64(f)
}

func (o *outcome[T]) note(k int, damping, condition float64) {
	o.summary[factorsAt+2*k], o.summary[factorsAt+2*k+1] = damping, condition
}

func (o *outcome[T]) damping(k int) float64   { return o.summary[factorsAt+2*k] }
func (o *outcome[T]) condition(k int) float64 { return o.summary[factorsAt+2*k+1] }

func (o *outcome[T]) moments() *matrix.Dense[T] {
	return colsOf(o.data, o.packing.total, lenOf(o.data))
}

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

// placeDoubles makes room for the layers that the summary marks. It changes nothing unless the summary has changed.
func (o *outcome[T]) placeDoubles() (err error) {
	usable := o.usable()
	o.doublePacking = o.packing.only(func(layer int) bool { return usable && o.isDouble(layer) })
	o.doubles, err = o.doubleBuffer.get(o.mem, shape{1, o.doublePacking.total})
	return err
}

// packFactor sets dst to a decomposed factor. An inverse is symmetric, and has no values.
func packFactor(dst *matrix.Dense[float64], f Factor[float64], kind methodKind) error {
	if kind == choleskyKind {
		return matrix.PackUpper(dst, f.Matrix)
	}
	return pack(dst, present(f.Matrix, f.Values))
}

func unpackFactor[F float](f Factor[F], src *matrix.Dense[F], kind methodKind) error {
	if kind == choleskyKind {
		return matrix.UnpackUpper(f.Matrix, src)
	}
	return unpack(present(f.Matrix, f.Values), src)
}

// loadState returns a State in room with a layer's factors, from o.data or o.doubles and its packing.
func loadState[T, F float](room *stateBuffer[F], o *outcome[T], row *matrix.Dense[F], l packing, layer int) (*State[F], error) {
	s, err := room.get(o.mem, o.model[layer].orders())
	if err != nil {
		return nil, err
	}
	for f, factor := range s.factors() {
		k := 2*layer + f
		factor.Damping = o.damping(k)
		if err := unpackFactor(*factor, inRow(row, l, k), o.model[layer].kind()); err != nil {
			return nil, err
		}
	}
	return s, nil
}
