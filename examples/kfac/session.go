package main

import (
	"context"
	"fmt"
	"time"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

const batchSize = 256

// session is one training of the model, from the same weights and on the same batches.
type session struct {
	m           *lbcomm.Manager
	net         *nn.Net
	train, test fashion.Set
	trains      bool // not on the secondary grid
}

// result is the record of a session, on the ranks that train.
type result struct {
	losses, seconds []float64 // after each step
	test            nn.Score
}

func (r result) String() string {
	n := len(r.seconds)
	return fmt.Sprintf("%d steps of %.2f ms, test accuracy %.4f", n, 1000*r.seconds[n-1]/float64(n), r.test.Accuracy())
}

func newSession(m *lbcomm.Manager, train, test fashion.Set) session {
	return session{m, nn.New(1, 64), train, test, m.GridType() != lbcomm.SecondaryGrid}
}

func (s session) withSGD(ctx context.Context) (result, error) {
	return s.run(ctx, *sgdSteps, *sgdRate, func(batch fashion.Set, _ float64) error { return s.passes(ctx, batch) })
}

func (s session) withKFAC(ctx context.Context) (result, error) {
	// These layers keep their bias in their weights, and its column of ones in their inputs.
	var layers []kfac.Layer[float32]
	for i, name := range []string{"hidden", "output"} {
		layers = append(layers, kfac.Layer[float32]{Name: name, Weights: s.net.Layers[i].Weights, WeightGrad: s.net.Layers[i].Grad})
	}
	p, err := kfac.New(ctx, s.m, layers, kfac.Config{
		InputDamping:    kfac.Damping{Start: *damping},
		ErrorDamping:    kfac.Damping{Start: *damping},
		ComputeInterval: *interval,
		Decay:           0.9,
		MaxStep:         0.3,
	})
	if err != nil {
		return result{}, err
	}
	defer p.Close(ctx)

	r, err := s.run(ctx, *kfacSteps, *kfacRate, func(batch fashion.Set, rate float64) error {
		return p.Step(ctx, rate, func(ctx context.Context) (samples []kfac.Samples[float32], err error) {
			err = s.passes(ctx, batch)
			for _, l := range s.net.Layers {
				samples = append(samples, kfac.Samples[float32]{Inputs: l.Inputs, Errors: l.Errors})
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

// run trains with the gradients that a method leaves in the layers, and tests the result.
func (s session) run(ctx context.Context, steps int, peak float64, gradients func(fashion.Set, float64) error) (r result, err error) {
	side, start := s.m.Trainer(), time.Now()
	for step, batch := range s.train.Batches(steps, max(1, batchSize/side.Size()), side.Rank(), side.Size()) {
		rate := nn.Rate(peak, step, steps)
		if err := gradients(batch, rate); err != nil {
			return r, err
		}
		if !s.trains {
			continue
		}
		s.net.Update(rate)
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
