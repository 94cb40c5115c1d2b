// Package nn is the examples' model: a multilayer perceptron that classifies
// Fashion-MNIST. It is plain local arithmetic, and never communicates.
//
// Samples are rows. Each layer's input ends in a column of ones, so its bias is
// the last row of its weights, and a layer is one matrix to send.
package nn

import (
	"cmp"
	"context"
	"iter"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/matrix"
)

// Matrix is what a Net is made of.
type Matrix = matrix.Dense[float32]

// Layer is a fully connected layer.
type Layer struct {
	Weights, Grad, Velocity *Matrix // (inputs+1) × outputs

	// Inputs and Errors hold a row for each sample of the last batch: what the
	// layer read, and the gradient of the batch's mean loss by what it wrote.
	Inputs, Errors *Matrix

	outputs     *Matrix // a view of the next layer's Inputs
	inputErrors *Matrix // of which the previous layer's Errors are a view
}

// Net is a stack of layers with rectifiers between them. On a device its methods
// only queue work, so they keep their first error for Score to return.
type Net struct {
	Layers []*Layer

	on      Processor
	samples int       // in the last batch
	scratch []*Matrix // what is sized for it
	err     error
}

// New returns a net on the host with random weights, and hidden layers of the given widths.
func New(seed int, hidden ...int) *Net {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	n, in := &Net{on: &host{}}, fashion.Pixels
	for _, out := range slices.Concat(hidden, []int{fashion.Classes}) {
		weights := slices.Concat(InitialWeights[float32](random, in, out), make([]float32, out))
		n.Layers = append(n.Layers, &Layer{
			Weights:  matrix.NewDense(in+1, out, weights),
			Grad:     matrix.NewDense[float32](in+1, out, nil),
			Velocity: matrix.NewDense[float32](in+1, out, nil),
		})
		in = out
	}
	return n
}

// MoveTo takes the net from the host to another Processor.
func (n *Net) MoveTo(p Processor) error {
	n.on, n.samples = p, 0
	for _, l := range n.Layers {
		l.Weights, l.Grad, l.Velocity = n.place(l.Weights), n.place(l.Grad), n.place(l.Velocity)
	}
	return n.err
}

// Forward classifies a batch of one image or more, and adds the outcome to the score.
func (n *Net) Forward(batch fashion.Set) {
	if batch.Len() != n.samples {
		n.resize(batch.Len())
	}
	n.check(n.on.Brightness(n.Layers[0].Inputs, batch.Images))
	for i, l := range n.Layers {
		if i > 0 {
			n.check(n.on.Rectify(l.Inputs))
		}
		n.multiply(blas.NoTrans, blas.NoTrans, l.Inputs, l.Weights, l.outputs)
	}
	n.check(n.on.CrossEntropy(n.Layers[len(n.Layers)-1].outputs, batch.Labels))
}

// Backward computes the gradients of the last batch's mean loss, from the last
// layer to the first, and yields each layer as soon as its Grad is ready.
func (n *Net) Backward() iter.Seq[*Layer] {
	return func(yield func(*Layer) bool) {
		for i, l := range slices.Backward(n.Layers) {
			n.multiply(blas.Trans, blas.NoTrans, l.Inputs, l.Errors, l.Grad)
			if !yield(l) || i == 0 {
				return
			}
			n.multiply(blas.NoTrans, blas.Trans, l.Errors, l.Weights, l.inputErrors)
			n.check(n.on.RectifyGrad(l.inputErrors, l.Inputs))
		}
	}
}

// Update moves the weights against their gradients.
func (n *Net) Update(rate float64) {
	for _, l := range n.Layers {
		n.check(Descend(l.Weights, l.Velocity, l.Grad, float32(rate)))
	}
}

// Score returns the outcome of the batches since its last call.
func (n *Net) Score(ctx context.Context) (Score, error) {
	score, err := n.on.Score(ctx)
	n.check(err)
	return score, n.err
}

// Evaluate returns the score on s alone, and forgets earlier batches.
func (n *Net) Evaluate(ctx context.Context, s fashion.Set) (Score, error) {
	const batch = 250
	if _, err := n.Score(ctx); err != nil {
		return Score{}, err
	}
	for i := 0; i < s.Len(); i += batch {
		n.Forward(s.Slice(i, min(i+batch, s.Len())))
	}
	return n.Score(ctx)
}

func (n *Net) check(err error) { n.err = cmp.Or(n.err, err) }

func (n *Net) multiply(tA, tB blas.Transpose, a, b, c *Matrix) {
	n.check(matrix.LocalGemm(tA, tB, 1, a, b, 0, c))
}

// place returns a copy of a host matrix on the net's Processor or, failing that, m.
func (n *Net) place(m *Matrix) *Matrix {
	rows, cols := m.Dims()
	placed, err := matrix.NewDenseOn[float32](n.on.Stream(), rows, cols)
	if n.check(err); err != nil {
		return m
	}
	n.check(matrix.Copy(context.Background(), placed, m)) // an upload does not wait
	return placed
}

// resize gives the layers' activations and errors a row for each sample.
func (n *Net) resize(samples int) {
	for _, m := range n.scratch {
		n.check(m.Free())
	}
	n.samples, n.scratch = samples, nil
	ones := func(cols int) *Matrix {
		m := n.place(matrix.NewDense(samples, cols, slices.Repeat([]float32{1}, samples*cols)))
		n.scratch = append(n.scratch, m)
		return m
	}
	outputs := ones(fashion.Classes)
	errors := outputs // the logits turn into the last layer's errors in place
	for _, l := range slices.Backward(n.Layers) {
		in, out := l.Weights.Dims()
		l.outputs, l.Errors = outputs.Slice(0, samples, 0, out), errors.Slice(0, samples, 0, out)
		l.Inputs, l.inputErrors = ones(in), ones(in)
		outputs, errors = l.Inputs, l.inputErrors
	}
}
