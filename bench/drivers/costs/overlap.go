//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

// The model whose gradients are hidden.
const layers, layerElements = 64, mib / 4

// computed keeps the compiler from dropping the work of compute.
var computed float64

// compute keeps a core busy for a few nanoseconds a step. It neither blocks, allocates nor yields.
func compute(steps int) {
	x := computed
	for range steps {
		x = x*0.999 + 1
	}
	computed = x
}

// medianSeconds returns the median over some runs of the slowest rank's time for f.
func (r rank) medianSeconds(ctx context.Context, runs int, f func() error) (float64, error) {
	seconds := make([]float64, runs)
	for i := range seconds {
		if err := r.Barrier(ctx); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := f(); err != nil {
			return 0, err
		}
		seconds[i] = time.Since(start).Seconds()
	}
	err := engine.AllReduce(ctx, r.Comm, seconds, seconds, engine.Max)
	return harness.Median(seconds), err
}

// progress returns the time that an IAllReduce takes while its caller computes, over that of
// an AllReduce. The caller only looks at the request's channel, which does not advance it.
func progress(ctx context.Context, r rank) (float64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	blocking, err := r.medianSeconds(ctx, 15, func() error { return engine.AllReduce(ctx, r.Comm, r.dst, r.dst, engine.Sum) })
	if err != nil {
		return 0, err
	}
	overlapped, err := r.medianSeconds(ctx, 5, func() error {
		request := engine.IAllReduce(ctx, r.Comm, r.dst, r.dst, engine.Sum)
		done := request.Done()
		for {
			select {
			case <-done:
				return request.Wait()
			default:
				compute(10_000)
			}
		}
	})
	return overlapped / blocking, err
}

// hidden returns the percentage of a Synchronizer's time that a backward pass of equal
// length hides: the two alone, less both together, over the Synchronizer alone.
func hidden(ctx context.Context, r rank) (float64, error) {
	const runs, trialSteps = 3, 1 << 22
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var grads []*matrix.Dense[float32]
	for layer := range slices.Chunk(r.dst, layerElements) {
		grads = append(grads, matrix.NewDense(1, len(layer), layer))
	}
	s, err := trainer.NewSynchronizer(ctx, r.Comm, grads, trainer.SyncConfig{})
	if err != nil {
		return 0, err
	}
	defer s.Close()
	step := func(stepsPerLayer int) error {
		if _, err := s.Begin(ctx, 1); err != nil {
			return err
		}
		for _, grad := range slices.Backward(grads) {
			compute(stepsPerLayer)
			if err := s.Ready(grad); err != nil {
				return err
			}
		}
		return s.Wait()
	}
	computing := func(steps int) (float64, error) {
		return r.medianSeconds(ctx, runs, func() error { compute(steps); return nil })
	}

	traffic, trafficErr := r.medianSeconds(ctx, runs, func() error { return step(0) })
	trial, trialErr := computing(trialSteps)
	if err := errors.Join(trafficErr, trialErr); err != nil {
		return 0, err
	}
	stepsPerLayer := int(trialSteps * traffic / trial / layers)
	backward, backwardErr := computing(stepsPerLayer * layers)
	both, bothErr := r.medianSeconds(ctx, runs, func() error { return step(stepsPerLayer) })
	return 100 * (traffic + backward - both) / traffic, errors.Join(backwardErr, bothErr)
}
