package kfac

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/matrix"
)

// maxWidth limits a layer's inputs and outputs: a factor of this order takes 2 GiB.
const maxWidth = 1 << 14

// Layer is the caller's storage for a fully connected layer, whole on every rank.
type Layer[T float32 | float64] struct {
	Name                string           // for errors
	Weights, WeightGrad *matrix.Dense[T] // inputs × outputs, 16,384 at most each way
	Bias, BiasGrad      *matrix.Dense[T] // 1 × outputs, or both nil
}

// Samples is what a layer saw of one rank's share of a mini-batch, a row for
// each sample. A rank with no share may leave both matrices nil.
type Samples[T float32 | float64] struct {
	Inputs *matrix.Dense[T]
	// Errors is the gradient of the mean loss over this rank's samples by the
	// layer's outputs, before any activation function.
	Errors *matrix.Dense[T]
}

// orders returns the orders of the layer's two factors.
func (l Layer[T]) orders() [2]int {
	in, out := l.Weights.Dims()
	if l.Bias != nil {
		in++
	}
	return [2]int{in, out}
}

// weights and grads list the parts that stack up to orders()[0] rows.
func (l Layer[T]) weights() []*matrix.Dense[T] { return present(l.Weights, l.Bias) }
func (l Layer[T]) grads() []*matrix.Dense[T]   { return present(l.WeightGrad, l.BiasGrad) }

// unstack returns the views of a stacked matrix that correspond to those parts.
func (l Layer[T]) unstack(m *matrix.Dense[T]) []*matrix.Dense[T] {
	if l.Bias == nil {
		return present(m)
	}
	in, out := l.Weights.Dims()
	return present(m.Slice(0, in, 0, out), m.Slice(in, in+1, 0, out))
}

func present[T float](parts ...*matrix.Dense[T]) []*matrix.Dense[T] {
	return slices.DeleteFunc(parts, func(m *matrix.Dense[T]) bool { return m == nil })
}

func onDevice[T float](parts ...*matrix.Dense[T]) bool {
	return slices.ContainsFunc(parts, func(m *matrix.Dense[T]) bool { return m != nil && m.Stream() != nil })
}

// model is all the layers, in the caller's order.
type model[T float] []Layer[T]

func (m model[T]) label(i int) string { return fmt.Sprintf("layer %d %q", i, m[i].Name) }

func (m model[T]) validate() error {
	if len(m) == 0 {
		return errors.New("no layers; want one or more")
	}
	for i, l := range m {
		weights := shapeOf(l.Weights)
		bias := shape{1, weights.cols}
		switch {
		case min(weights.rows, weights.cols) < 1 || max(weights.rows, weights.cols) > maxWidth:
			return fmt.Errorf("%s: Weights is %v; want 1 to %d rows and columns", m.label(i), weights, maxWidth)
		case onDevice(l.Weights, l.WeightGrad, l.Bias, l.BiasGrad):
			return fmt.Errorf("%s is on a device; want host matrices", m.label(i))
		case shapeOf(l.WeightGrad) != weights:
			return fmt.Errorf("%s: WeightGrad is %v; want %v like Weights", m.label(i), shapeOf(l.WeightGrad), weights)
		case (l.Bias != nil || l.BiasGrad != nil) && (shapeOf(l.Bias) != bias || shapeOf(l.BiasGrad) != bias):
			return fmt.Errorf("%s: Bias is %v and BiasGrad %v; want both %v or both nil",
				m.label(i), shapeOf(l.Bias), shapeOf(l.BiasGrad), bias)
		}
	}
	return m.checkOverlap()
}

// checkOverlap refuses gradients that share memory, as tied weights' do: each would
// overwrite what the other's factors made of it.
func (m model[T]) checkOverlap() error {
	var grads []*matrix.Dense[T]
	for _, l := range m {
		grads = append(grads, l.WeightGrad, l.BiasGrad)
	}
	if i, j, found := matrix.FindOverlap(grads); found {
		names := [2]string{"WeightGrad", "BiasGrad"}
		return fmt.Errorf("%s of %s shares memory with %s of %s; want gradients of their own", names[i%2], m.label(i/2), names[j%2], m.label(j/2))
	}
	return nil
}

// String describes what ranks must agree on.
func (m model[T]) String() string {
	text := fmt.Sprintf("%T", T(0))
	for _, l := range m {
		text += fmt.Sprintf(" %v", shapeOf(l.Weights))
		if l.Bias != nil {
			text += "+bias"
		}
	}
	return text
}

// weights lists all parameters.
func (m model[T]) weights() (parts []*matrix.Dense[T]) {
	for _, l := range m {
		parts = append(parts, l.weights()...)
	}
	return parts
}

// A record is one sample as it enters the factors: for each layer the inputs, a one if
// there is a bias, and the errors. It ends with the number of samples that its rank had,
// which turns those errors into the gradient of the sample's own loss.
func (m model[T]) recordLen() int {
	n := 1
	for _, l := range m {
		n += l.orders()[inputFactor] + l.orders()[errorFactor]
	}
	return n
}

// appendRecords checks the samples, and appends their records to dst.
func (m model[T]) appendRecords(dst []T, samples []Samples[T]) ([]T, error) {
	if len(samples) != len(m) {
		return nil, invalid("samples for %d layers; want %d", len(samples), len(m))
	}
	n := shapeOf(samples[0].Inputs).rows
	for i, s := range samples {
		in, out := m[i].Weights.Dims()
		if onDevice(s.Inputs, s.Errors) {
			return nil, invalid("%s: the samples are on a device; want host matrices", m.label(i))
		}
		x, e := shapeOf(s.Inputs), shapeOf(s.Errors)
		if max(n, x.rows, e.rows) > 0 && (x != shape{n, in} || e != shape{n, out}) {
			return nil, invalid("%s: Inputs is %v and Errors %v; want %v and %v", m.label(i), x, e, shape{n, in}, shape{n, out})
		}
	}
	for r := range n {
		for i, s := range samples {
			dst = append(dst, row(s.Inputs, r)...)
			if m[i].Bias != nil {
				dst = append(dst, 1)
			}
			dst = append(dst, row(s.Errors, r)...)
		}
		dst = append(dst, T(n))
	}
	return dst, nil
}
