package main

import (
	_ "embed"
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx kernels.cu
//go:embed kernels.ptx
var ptx string

// gpustep.py has the same.
const (
	width, hiddenLayers, classes = 4096, 3, 1024
	batch                        = 1024 // on each rank
	learningRate                 = 0.1
	checkedSteps                 = 5 // after which the loss is printed, to show that both sides train alike
)

// timeSteps trains a new perceptron at each precision.
func (r *rank) timeSteps() error {
	for _, precision := range []matrix.Precision{0, matrix.TF32, matrix.BF16} {
		p := r.newPerceptron(precision)
		if r.err != nil {
			return r.err
		}
		for range checkedSteps {
			p.step()
		}
		loss := p.loss()
		took := r.median(11, 10, p.step)
		r.check(p.sync.Close())
		r.printf("step, %-5v %9.3f ms  loss %.4f\n", precision, took.Seconds()*1e3, loss)
	}
	return r.err
}

// layer computes outputs = inputs·weights + bias.
type layer struct {
	weights, bias, weightGrad, biasGrad tensor
	inputs, outputs, errors             tensor
}

// perceptron trains by plain gradient descent on one batch.
type perceptron struct {
	*rank
	precision                              matrix.Precision
	biasRectify, rectifyGrad, crossEntropy *cuda.Kernel

	layers       []layer
	ones, losses tensor // a row with an element for each sample
	sync         *trainer.Synchronizer[float32]
}

// newPerceptron's result is usable unless r has an error.
func (r *rank) newPerceptron(precision matrix.Precision) *perceptron {
	module, err := r.device.LoadPTX(ptx)
	r.check(err)
	kernel := func(name string) *cuda.Kernel {
		k, err := module.Kernel(name)
		r.check(err)
		return k
	}
	p := &perceptron{
		rank: r, precision: precision,
		biasRectify: kernel("bias_rectify"), rectifyGrad: kernel("rectify_grad"), crossEntropy: kernel("cross_entropy"),
	}
	p.ones, p.losses = p.newTensor(1, batch, slices.Repeat([]float32{1}, batch)), p.newTensor(1, batch, nil)
	inputs := p.newTensor(batch, width, noise(batch*width, 10+p.comm.Rank(), math.Sqrt(12)))
	var grads []*matrix.Dense[float32]
	for i, out := range append(slices.Repeat([]int{width}, hiddenLayers), classes) {
		l := layer{
			weights: p.newTensor(width, out, noise(width*out, i, math.Sqrt(24.0/width))), bias: p.newTensor(1, out, nil),
			weightGrad: p.newTensor(width, out, nil), biasGrad: p.newTensor(1, out, nil),
			inputs: inputs, outputs: p.newTensor(batch, out, nil),
		}
		l.errors = l.outputs // the logits turn into their gradient in place
		if i < hiddenLayers {
			l.errors = p.newTensor(batch, out, nil)
		}
		p.layers, inputs = append(p.layers, l), l.outputs
		grads = append(grads, l.weightGrad.Dense, l.biasGrad.Dense)
	}
	if r.err == nil {
		p.sync, r.err = trainer.NewSynchronizer(p.ctx, p.comm, grads, trainer.SyncConfig{InPlace: true})
	}
	return p
}

func (p *perceptron) step() {
	p.passes()
	p.update()
}

// passes leaves the gradients, averaged over the ranks.
func (p *perceptron) passes() {
	activations := cuda.Geometry{Grid: cuda.Dim{X: width / 4 / 256, Y: batch}, Block: cuda.Dim{X: 256}}
	for i, l := range p.layers {
		p.multiply(blas.NoTrans, blas.NoTrans, l.inputs, l.weights, l.outputs)
		if i < hiddenLayers {
			p.check(p.biasRectify.Launch(p.stream, activations, l.outputs.elements, l.bias.elements))
			continue
		}
		p.check(matrix.AddScaled(l.outputs.Dense, l.outputs.Dense, 1, l.bias.Dense))
		rows := cuda.Geometry{Grid: cuda.Dim{X: batch}, Block: cuda.Dim{X: 32}}
		p.check(p.crossEntropy.Launch(p.stream, rows, l.outputs.elements, cuda.Scalar(int32(classes)), p.losses.elements))
	}

	_, err := p.sync.Begin(p.ctx, batch)
	p.check(err)
	for i, l := range slices.Backward(p.layers) {
		p.check(matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, p.ones.Dense, l.errors.Dense, 0, l.biasGrad.Dense))
		p.check(p.sync.Ready(l.biasGrad.Dense))
		p.multiply(blas.Trans, blas.NoTrans, l.inputs, l.errors, l.weightGrad)
		p.check(p.sync.Ready(l.weightGrad.Dense))
		if i > 0 {
			below := p.layers[i-1]
			p.multiply(blas.NoTrans, blas.Trans, l.errors, l.weights, below.errors)
			p.check(p.rectifyGrad.Launch(p.stream, activations, below.errors.elements, below.outputs.elements))
		}
	}
	p.check(p.sync.Wait())
}

func (p *perceptron) update() {
	for _, l := range p.layers {
		p.check(matrix.AddScaled(l.weights.Dense, l.weights.Dense, -learningRate, l.weightGrad.Dense))
		p.check(matrix.AddScaled(l.bias.Dense, l.bias.Dense, -learningRate, l.biasGrad.Dense))
	}
}

func (p *perceptron) multiply(tA, tB blas.Transpose, a, b, c tensor) {
	p.check(matrix.LocalGemm(tA, tB, 1, a.Dense, b.Dense, 0, c.Dense, p.precision))
}

// loss returns the last step's mean loss on this rank.
func (p *perceptron) loss() (mean float64) {
	losses := make([]float32, batch)
	p.check(cuda.Download(losses, p.losses.elements, p.stream))
	for _, loss := range losses {
		mean += float64(loss) / batch
	}
	return mean
}
