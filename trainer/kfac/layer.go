package kfac

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/matrix"
)

// maxWidth limits a layer's inputs and outputs: a factor of this order takes 2 GiB.
const maxWidth = 1 << 14

// Layer is the caller's storage for a layer that computes Y = XW + b, whole on every rank unless
// it has Dist. For a convolution, the rows of X are the unfolded patches.
//
// A rank's layers and samples are all on the host, or all on one stream.
type Layer[T float32 | float64] struct {
	Name                string           // for errors
	Weights, WeightGrad *matrix.Dense[T] // inputs × outputs, 16,384 at most each way
	Bias, BiasGrad      *matrix.Dense[T] // 1 × outputs, or both nil

	// Dist holds the matrices of a model-parallel layer, whose four above are nil.
	Dist *DistLayer[T]

	// Method preconditions the layer. Nil stands for the Cholesky inverses of the damped factors.
	Method Method[T]

	// Normalization marks a layer that multiplies each column of its normalized inputs by one
	// of its Weights, which are 1 × outputs, and adds the bias. It has one factor, the Fisher
	// matrix of the samples' gradients by weights and bias, which gets the errors' damping.
	// Its Method must be nil.
	Normalization bool
}

// Samples is what a layer saw of one rank's share of a mini-batch. All layers have the same
// number of samples. A rank with no share may leave both matrices nil.
type Samples[T float32 | float64] struct {
	Inputs *matrix.Dense[T]
	// Errors is the gradient of the mean loss over these samples by the
	// layer's outputs, before any activation function.
	Errors *matrix.Dense[T]
	// Positions is the number of consecutive rows that each sample has in both matrices: the
	// output pixels of a convolution, or the length of a sequence. Within a step it is the same
	// on all ranks that have samples. 0 means 1.
	Positions int

	// DistInputs and DistErrors replace Inputs and Errors in a layer with Dist. They have the
	// samples of all ranks of their grid, in any layouts, and the mean loss is over all of those.
	DistInputs, DistErrors *matrix.Dist[T]
}

func (s Samples[T]) count() int { return shapeOf(s.Inputs).rows / max(s.Positions, 1) }

func (s Samples[T]) checkPositions(rows int) error {
	if s.Positions < 0 || rows%max(s.Positions, 1) != 0 {
		return fmt.Errorf("Samples.Positions is %d; want a divisor of the %d rows of the inputs", s.Positions, rows)
	}
	return nil
}

// layerShapes describes the matrices that the caller has given.
type layerShapes struct {
	weights, weightGrad, bias, biasGrad shape
	hasBias                             bool // or its gradient
}

// shapes also serves a layer with Dist that has no whole matrices yet, as gradShape does not.
func (l Layer[T]) shapes() layerShapes {
	if d := l.Dist; d != nil {
		return layerShapes{distShape(d.Weights), distShape(d.WeightGrad), distShape(d.Bias), distShape(d.BiasGrad), d.Bias != nil || d.BiasGrad != nil}
	}
	return layerShapes{shapeOf(l.Weights), shapeOf(l.WeightGrad), shapeOf(l.Bias), shapeOf(l.BiasGrad), l.Bias != nil || l.BiasGrad != nil}
}

// sampleCols returns the columns of the layer's inputs and errors.
func (l Layer[T]) sampleCols() [2]int {
	in, out := l.Weights.Dims()
	if l.Normalization {
		in = out
	}
	return [2]int{in, out}
}

// gradShape is that of the one matrix in which a Method gets the layer's gradients: the
// bias's below the weights', or in a normalization layer beside them.
func (l Layer[T]) gradShape() shape {
	s := shapeOf(l.Weights)
	switch {
	case l.Bias == nil:
	case l.Normalization:
		s.cols *= 2
	default:
		s.rows++
	}
	return s
}

// orders returns the orders of the layer's two factors. A normalization layer's first is 0.
func (l Layer[T]) orders() [2]int {
	s := l.gradShape()
	if l.Normalization {
		return [2]int{0, s.cols}
	}
	return [2]int{s.rows, s.cols}
}

func (l Layer[T]) kind() methodKind {
	kind, _ := kindOf(l.Method)
	return kind
}

// weights and grads list the parts that, packed, make a matrix of gradShape.
func (l Layer[T]) weights() []*matrix.Dense[T] { return present(l.Weights, l.Bias) }
func (l Layer[T]) grads() []*matrix.Dense[T]   { return present(l.WeightGrad, l.BiasGrad) }

// unstack returns the views of a stacked matrix that correspond to those parts.
func (l Layer[T]) unstack(m *matrix.Dense[T]) []*matrix.Dense[T] {
	if l.Bias == nil {
		return present(m)
	}
	in, out := l.Weights.Dims()
	if l.Normalization {
		return present(m.Slice(0, 1, 0, out), m.Slice(0, 1, out, 2*out))
	}
	return present(m.Slice(0, in, 0, out), m.Slice(in, in+1, 0, out))
}

func present[M any](parts ...*M) []*M {
	return slices.DeleteFunc(parts, func(m *M) bool { return m == nil })
}

// elsewhere reports whether any of the matrices that are not nil is on another stream than s.
func elsewhere[T float](s matrix.Stream, parts ...*matrix.Dense[T]) bool {
	return slices.ContainsFunc(parts, func(m *matrix.Dense[T]) bool { return m != nil && m.Stream() != s })
}

func describePlace(s matrix.Stream) string {
	if s == nil {
		return "on the host"
	}
	return "on the stream"
}

// streamOf returns where the first layer's weights are, and so where all must be.
func streamOf[T float](layers []Layer[T]) matrix.Stream {
	var first *matrix.Dense[T]
	switch {
	case len(layers) == 0:
	case layers[0].Dist != nil:
		first = layers[0].Dist.Weights.Local()
	default:
		first = layers[0].Weights
	}
	if first == nil {
		return nil
	}
	return first.Stream()
}

// model is all the layers, in the caller's order.
type model[T float] []Layer[T]

// newModel returns a copy of the layers, with their defaults. It can be described even if it is invalid.
func newModel[T float](layers []Layer[T], stream matrix.Stream, runsPasses bool) (model[T], error) {
	m := model[T](slices.Clone(layers))
	for i := range m {
		l := &m[i]
		if l.Method == nil {
			l.Method = cholesky[T]{}
		}
		if l.Dist == nil {
			continue
		}
		if err := l.checkDist(stream, runsPasses); err != nil {
			return m, fmt.Errorf("%s: %w", m.label(i), err)
		}
	}
	return m, m.validate(stream)
}

func (m model[T]) label(i int) string { return fmt.Sprintf("layer %d %q", i, m[i].Name) }

func (m model[T]) validate(stream matrix.Stream) error {
	if len(m) == 0 {
		return errors.New("no layers; want one or more")
	}
	for i, l := range m {
		s := l.shapes()
		weights, bias := s.weights, shape{1, s.weights.cols}
		switch {
		case min(weights.rows, weights.cols) < 1 || max(weights.rows, weights.cols) > maxWidth:
			return fmt.Errorf("%s: Weights is %v; want 1 to %d rows and columns", m.label(i), weights, maxWidth)
		case elsewhere(stream, l.Weights, l.WeightGrad, l.Bias, l.BiasGrad):
			return fmt.Errorf("%s is not all %s, where the first weights are", m.label(i), describePlace(stream))
		case s.weightGrad != weights:
			return fmt.Errorf("%s: WeightGrad is %v; want %v like Weights", m.label(i), s.weightGrad, weights)
		case s.hasBias && (s.bias != bias || s.biasGrad != bias):
			return fmt.Errorf("%s: Bias is %v and BiasGrad %v; want both %v or both nil", m.label(i), s.bias, s.biasGrad, bias)
		case l.Normalization && (weights.rows != 1 || weights.cols+s.bias.cols > maxWidth):
			return fmt.Errorf("%s: Weights is %v; a normalization layer has one row, and up to %d weights and biases", m.label(i), weights, maxWidth)
		case l.Normalization && l.kind() != choleskyKind:
			return fmt.Errorf("%s has a Method; a normalization layer takes none", m.label(i))
		}
	}
	return m.checkOverlap()
}

// checkOverlap refuses gradients that share memory, as tied weights' do: each would
// overwrite what the other's factors made of it.
func (m model[T]) checkOverlap() error {
	var grads []*matrix.Dense[T]
	for _, l := range m {
		own := [2]*matrix.Dense[T]{l.WeightGrad, l.BiasGrad}
		if l.Dist != nil {
			for i, part := range l.Dist.grads() {
				own[i] = part.Local()
			}
		}
		grads = append(grads, own[:]...)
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
		s := l.shapes()
		text += fmt.Sprintf(" %v", s.weights)
		if s.hasBias {
			text += "+bias"
		}
		if l.Dist != nil {
			text += " (Dist)"
		}
		if l.Normalization {
			text += " (normalization)"
		}
		if l.kind() != choleskyKind {
			text += fmt.Sprintf(" (%T)", l.Method)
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

// A layer's two factors, as indices. Across the model, factor f of layer i has the number 2i+f.
const (
	inputFactor = iota
	errorFactor
)

// perFactor lists a number for each of the model's factors.
func (m model[T]) perFactor(number func(l Layer[T], order int) int) (all []int) {
	for _, l := range m {
		for _, order := range l.orders() {
			all = append(all, number(l, order))
		}
	}
	return all
}

func (m model[T]) factorLabel(k int) string {
	return fmt.Sprintf("%s: the %s factor", m.label(k/2), factorNames[k%2])
}

var factorNames = [2]string{inputFactor: "input", errorFactor: "error"}
