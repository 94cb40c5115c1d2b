package main

import (
	"context"
	"math"
	"time"

	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// gpustep.py has the same.
const (
	computeInterval = 10
	kfacBatches     = 23 // taken in turn, so that most steps meet samples that the factors have not
)

// timeKFAC trains a new perceptron with each of K-FAC's methods.
func (r *rank) timeKFAC(m *lbcomm.Manager) error {
	var batches []tensor
	for i := range kfacBatches {
		batches = append(batches, r.newTensor(batch, width, noise(batch*width, 10+i, math.Sqrt(12))))
	}
	for i, method := range []kfac.Method[float32]{nil, kfac.Eigen[float32]()} {
		p := r.newPerceptron(0)
		var layers []kfac.Layer[float32]
		for _, l := range p.layers {
			layers = append(layers, kfac.Layer[float32]{
				Weights: l.weights.Dense, WeightGrad: l.weightGrad.Dense, Bias: l.bias.Dense, BiasGrad: l.biasGrad.Dense, Method: method,
			})
		}
		if r.err != nil {
			return r.err
		}
		preconditioner, err := kfac.New(r.ctx, m, layers, kfac.Config{ComputeInterval: computeInterval})
		if err != nil {
			return err
		}
		step := func() {
			p.layers[0].inputs = batches[preconditioner.Steps()%kfacBatches]
			r.check(preconditioner.Step(r.ctx, learningRate, p.passesForKFAC))
			p.update()
		}
		for range 3 * computeInterval {
			step()
		}
		loss := p.loss()
		took := r.median(5, computeInterval, step)
		stats := preconditioner.Stats()
		mean := func(total time.Duration) float64 { return total.Seconds() * 1e3 / float64(preconditioner.Steps()) }
		r.check(preconditioner.Close(r.ctx))
		r.check(p.sync.Close())
		r.printf("K-FAC step, %-8s %9.3f ms  loss %.4f\n", []string{"Cholesky", "Eigen"}[i], took.Seconds()*1e3, loss)
		r.printf("# means, with the first step: passes %.1f, factors %.1f, decompose %.1f, precondition %.1f\n",
			mean(stats.Passes), mean(stats.Factors), mean(stats.Decompose), mean(stats.Precondition))
	}
	return r.err
}

func (p *perceptron) passesForKFAC(context.Context) (samples []kfac.Samples[float32], _ error) {
	p.passes()
	for _, l := range p.layers {
		samples = append(samples, kfac.Samples[float32]{Inputs: l.inputs.Dense, Errors: l.errors.Dense})
	}
	return samples, p.err
}
