package main

import (
	"context"
	"fmt"
	"time"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/gpu"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

const batchSize = 256

// session is one training of the model, from the same weights and on the same batches.
type session struct {
	m           *lbcomm.Manager
	net         *nn.Net
	train, test fashion.Set
	trains      bool // not on the secondary grid
}

// recipe says how a session updates the weights.
type recipe struct {
	name   string
	update optim.Method
	steps  int
	peak   float64 // of the learning rate
}

// result is the record of a session, on the ranks that train.
type result struct {
	name            string
	losses, seconds []float64 // after each step
	test            nn.Score
}

func (r result) String() string {
	n := len(r.seconds)
	return fmt.Sprintf("%d steps of %.2f ms, test accuracy %.4f", n, 1000*r.seconds[n-1]/float64(n), r.test.Accuracy())
}

// train runs one session, with or without K-FAC.
func train(ctx context.Context, m *lbcomm.Manager, trainSet, testSet fashion.Set,
	run func(session, context.Context, recipe) (result, error), how recipe,
) (result, error) {
	s := session{m, nn.NewConv(*seed, *model, 64), trainSet, testSet, m.GridType() != lbcomm.SecondaryGrid}
	if *useGPU && (s.trains || !*onCPU) { // the calls that follow are the same for device matrices
		device, err := gpu.Move(ctx, s.net, m.World())
		if err != nil {
			return result{}, err
		}
		defer device.Close()
	}
	return run(s, ctx, how)
}

func layerName(i int) string {
	if i < len(*model) {
		return fmt.Sprint("conv", i+1)
	}
	return fmt.Sprint("dense", i+1-len(*model))
}

func (s session) withoutKFAC(ctx context.Context, how recipe) (result, error) {
	return s.run(ctx, how, func(batch fashion.Set, _ float64) error { return s.passes(ctx, batch) })
}

func (s session) withKFAC(ctx context.Context, how recipe) (result, error) {
	// These layers keep their bias in their weights, and its column of ones in their inputs.
	var layers []kfac.Layer[float32]
	for i, l := range s.net.Layers {
		layers = append(layers, kfac.Layer[float32]{Name: layerName(i), Weights: l.Weights, WeightGrad: l.Grad, Method: *method})
	}
	p, err := kfac.New(ctx, s.m, layers, kfac.Config{
		InputDamping:    kfac.Damping{Start: *damping},
		ErrorDamping:    kfac.Damping{Start: *damping},
		ComputeInterval: *interval,
		Decay:           0.9,
		MaxStep:         0.3,
		KLClip:          *klClip,
	})
	if err != nil {
		return result{}, err
	}
	defer p.Close(ctx)

	r, err := s.run(ctx, how, func(batch fashion.Set, rate float64) error {
		return p.Step(ctx, rate, func(ctx context.Context) (samples []kfac.Samples[float32], err error) {
			err = s.passes(ctx, batch)
			for _, l := range s.net.Layers {
				samples = append(samples, kfac.Samples[float32]{Inputs: l.Inputs, Errors: l.Errors, Positions: l.Positions})
			}
			return samples, err
		})
	})
	if err != nil {
		return result{}, err
	}
	return r, p.Close(ctx)
}

// passes computes the gradients, and averages them where they are wanted.
func (s session) passes(ctx context.Context, batch fashion.Set) error {
	s.net.Forward(batch)
	var requests []*async.Request
	for layer := range s.net.Backward() {
		if s.trains {
			requests = append(requests, matrix.IAllReduce(ctx, s.m.Trainer(), layer.Grad, engine.Avg))
		}
	}
	return async.WaitAll(requests...)
}

// newOptimizer is a collective on the ranks that train.
func (s session) newOptimizer(ctx context.Context, update optim.Method) (*optim.Optimizer[float32], error) {
	var params []optim.Param[float32]
	for i, l := range s.net.Layers {
		params = append(params, optim.Param[float32]{Name: layerName(i), Value: l.Weights, Grad: l.Grad, WeightDecay: nn.WeightDecay})
	}
	return optim.New(ctx, s.m.Trainer(), params, optim.Config{Method: update, Data: s.m.Trainer(), Averaged: true})
}

// run trains with the gradients that a function leaves in the layers, averaged over the ranks, and tests the result.
func (s session) run(ctx context.Context, how recipe, gradients func(batch fashion.Set, rate float64) error) (r result, err error) {
	var optimizer *optim.Optimizer[float32]
	if s.trains {
		optimizer, err = s.newOptimizer(ctx, how.update)
		if err != nil {
			return r, err
		}
		defer optimizer.Close()
	}
	r.name = how.name
	side, start := s.m.Trainer(), time.Now()
	for step, batch := range s.train.Batches(how.steps, max(1, batchSize/side.Size()), side.Rank(), side.Size()) {
		rate := nn.Rate(how.peak, step, how.steps)
		if err := gradients(batch, rate); err != nil {
			return r, err
		}
		if !s.trains {
			continue
		}
		update, err := optimizer.Step(ctx, rate, batch.Len())
		if err != nil {
			return r, err
		}
		if update.Skipped {
			return r, fmt.Errorf("%s has diverged at step %d; lower its learning rate", how.name, step+1)
		}
		score, err := s.net.Score(ctx)
		if err != nil {
			return r, err
		}
		r.losses, r.seconds = append(r.losses, score.Loss()), append(r.seconds, time.Since(start).Seconds())
	}
	if !s.trains {
		return r, nil
	}
	if err := engine.AllReduce(ctx, side, r.losses, r.losses, engine.Avg); err != nil {
		return r, err
	}
	score, err := s.net.Evaluate(ctx, s.test.Part(side.Rank(), side.Size()))
	if err != nil {
		return r, err
	}
	r.test, err = report.Total(ctx, side, score)
	return r, err
}
