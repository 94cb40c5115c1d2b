// Package nn is the examples' model: a multilayer perceptron, after convolutions if any,
// that classifies Fashion-MNIST. It is plain local arithmetic, and never communicates.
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

// Layer is a fully connected layer, or a convolution, which is one that is applied to every patch of an image.
type Layer struct {
	Weights, Grad, Velocity *Matrix // (inputs+1) × outputs

	// Inputs and Errors hold a row for each sample of the last batch: what the
	// layer read, and the gradient of the batch's mean loss by what it wrote.
	// A convolution has Positions consecutive rows for each sample.
	Inputs, Errors *Matrix
	Positions      int

	rows, cols  int      // of Weights
	patches     *Patches // nil if the layer needs no unfolding
	inputErrors *Matrix  // the gradient by Inputs

	// source is what Inputs is unfolded from, or else Inputs itself, and sourceErrors is its
	// gradient. The previous layer's outputs and Errors are views of the two.
	source, sourceErrors *Matrix
	outputs              *Matrix
}

// Net is a stack of layers with rectifiers between them. On a device its methods
// only queue work, so they keep their first error for Score to return.
type Net struct {
	Layers []*Layer
	// Weights and Grad are rows that hold those of all layers, so that one call can send them.
	Weights, Grad *Matrix

	velocity *Matrix
	on       Processor
	samples  int       // in the last batch
	scratch  []*Matrix // what is sized for it
	err      error
}

// New returns a net on the host with random weights, and hidden layers of the given widths.
func New(seed int, hidden ...int) *Net { return NewConv(seed, nil, hidden...) }

// NewConv is New with convolutions before the hidden layers.
func NewConv(seed int, convs []Conv, hidden ...int) *Net {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	n, image := &Net{on: &host{}}, Volume{fashion.Side, 1}
	var weights []float32
	add := func(p *Patches, in int, out Volume) {
		weights = slices.Concat(weights, InitialWeights[float32](random, in, out.Channels), make([]float32, out.Channels))
		n.Layers = append(n.Layers, &Layer{Positions: out.Side * out.Side, rows: in + 1, cols: out.Channels, patches: p})
		image = out
	}
	for _, c := range convs {
		p := newPatches(image, c.Window, c.Stride, c.Window/2)
		add(p, p.patchSize, Volume{p.Side, c.Channels})
	}
	for i, out := range slices.Concat(hidden, []int{fashion.Classes}) {
		var whole *Patches
		if i == 0 && len(convs) > 0 { // a convolution's outputs have no room for the ones
			whole = newPatches(image, image.Side, 1, 0)
		}
		add(whole, image.len(), Volume{1, out})
	}
	n.Weights = matrix.NewDense(1, len(weights), weights)
	n.Grad, n.velocity = matrix.NewDense[float32](1, len(weights), nil), matrix.NewDense[float32](1, len(weights), nil)
	n.divide()
	return n
}

// MoveTo takes the net from the host to another Processor.
func (n *Net) MoveTo(p Processor) error {
	n.on, n.samples = p, 0
	n.Weights, n.Grad, n.velocity = n.place(n.Weights), n.place(n.Grad), n.place(n.velocity)
	n.divide()
	return n.err
}

// divide gives each layer its part of the net's rows.
func (n *Net) divide() {
	start := 0
	for _, l := range n.Layers {
		end := start + l.rows*l.cols
		part := func(row *Matrix) *Matrix { return row.Slice(0, 1, start, end).Reshape(l.rows, l.cols) }
		l.Weights, l.Grad, l.Velocity = part(n.Weights), part(n.Grad), part(n.velocity)
		start = end
	}
}

// Forward classifies a batch of one image or more, and adds the outcome to the score.
func (n *Net) Forward(batch fashion.Set) {
	n.Load(batch)
	n.ForwardLoaded(0, batch.Len())
}

// Load hands the net the images of many batches. On a device that saves each step an
// upload, for which the host would have to wait.
func (n *Net) Load(s fashion.Set) { n.check(n.on.Load(s)) }

// ForwardLoaded is Forward of some loaded images.
func (n *Net) ForwardLoaded(first, samples int) {
	if samples != n.samples {
		n.resize(samples)
	}
	if n.err != nil {
		return
	}
	n.check(n.on.Select(n.Layers[0].source, first))
	for i, l := range n.Layers {
		if i > 0 {
			n.check(n.on.Rectify(l.source))
		}
		if l.patches != nil {
			n.check(n.on.Unfold(l.Inputs, l.source, l.patches))
		}
		n.multiply(blas.NoTrans, blas.NoTrans, l.Inputs, l.Weights, l.outputs)
	}
	n.check(n.on.CrossEntropy(n.Layers[len(n.Layers)-1].outputs))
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
			if l.patches != nil {
				n.check(n.on.Fold(l.sourceErrors, l.inputErrors, l.patches))
			}
			n.check(n.on.RectifyGrad(l.sourceErrors, l.source))
		}
	}
}

// Update moves the weights against their gradients.
func (n *Net) Update(rate float64) { n.check(Descend(n.Weights, n.velocity, n.Grad, float32(rate))) }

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

// resize gives the layers' activations and errors their rows for so many samples.
func (n *Net) resize(samples int) {
	for _, m := range n.scratch {
		n.check(m.Free())
	}
	n.samples, n.scratch = samples, nil
	// A matrix starts as zeros, which pad the patches, and a last column of ones.
	allocate := func(rows, cols int) *Matrix {
		m := matrix.NewDense[float32](rows, cols, nil)
		for i := range rows {
			m.Set(i, cols-1, 1)
		}
		m = n.place(m)
		n.scratch = append(n.scratch, m)
		return m
	}
	outputs := allocate(samples, fashion.Classes)
	errs := outputs // the logits turn into the last layer's errors in place
	for _, l := range slices.Backward(n.Layers) {
		rows := samples * l.Positions
		if l.Positions > 1 {
			outputs, errs = outputs.Reshape(rows, l.cols), errs.Reshape(rows, l.cols)
		}
		l.outputs, l.Errors = outputs.Slice(0, rows, 0, l.cols), errs.Slice(0, rows, 0, l.cols)
		l.Inputs, l.inputErrors = allocate(rows, l.rows), allocate(rows, l.rows)
		l.source, l.sourceErrors = l.Inputs, l.inputErrors
		if l.patches != nil {
			l.source, l.sourceErrors = allocate(samples, l.patches.Image.len()), allocate(samples, l.patches.Image.len())
		}
		outputs, errs = l.source, l.sourceErrors
	}
}
