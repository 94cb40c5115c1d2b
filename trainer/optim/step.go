package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// Result is the outcome of a step. It is the same on all ranks.
type Result struct {
	// Norm is the Euclidean norm of the whole model's gradient, after averaging and before
	// clipping. It is summed in float64, where it overflows beyond 1e154.
	Norm float64
	// Skipped says that Norm is not finite, and that the weights and the state are as they were.
	Skipped bool
	// NonFinite names a parameter whose gradient made the step be skipped.
	NonFinite string
}

// Step is a collective that updates the parameters with a learning rate, which all ranks share.
// This rank's gradients are those of the mean loss over its samples, and count in proportion to
// their number; with none, they are not read. With Config.Averaged, samples is ignored, and Step
// leaves the gradients as they are. Otherwise it may overwrite them.
//
// If the ranks disagree, or an argument is invalid, all get the same error, the weights and the
// state are as they were, and the Optimizer stays usable. Any other error is final.
//
// On a device, Step follows the work on the parameters' stream and waits for it, to learn the
// norm. Later work on the stream sees the new weights.
func (o *Optimizer[F]) Step(ctx context.Context, rate float64, samples int) (Result, error) {
	weight, err := o.begin(ctx, rate, samples)
	if err != nil {
		return Result{}, err
	}
	if err := o.compareValues(ctx); err != nil {
		return Result{}, err
	}
	if o.averages() {
		if err := o.averageGradients(ctx, weight); err != nil {
			return Result{}, o.all.Fail(op, err)
		}
	}
	result, err := o.measureGradients(ctx)
	if err != nil || result.Skipped {
		return result, err
	}
	if err := o.update(ctx, rate, result.Norm); err != nil {
		o.torn = true
		return Result{}, o.all.Fail(op, err)
	}
	return result, nil
}

// averages reports whether a step has gradients to average.
func (o *Optimizer[F]) averages() bool { return !o.averaged && o.data.Size() > 1 }

// begin checks a step's arguments on all ranks. It returns the weight of this rank's gradients,
// where the mean weight is 1.
func (o *Optimizer[F]) begin(ctx context.Context, rate float64, samples int) (weight float64, err error) {
	total := float64(max(0, samples))
	if o.averages() {
		total, err = lbcomm.AllReduce(ctx, o.data, total, engine.Sum)
		if err != nil {
			return 0, o.all.Fail(op, err)
		}
	}
	invalid := checkScalar[F]("the learning rate", rate)
	switch {
	case o.steps < 0:
		invalid = fmt.Errorf("a checkpoint has set the count of steps to %d", o.steps)
	case o.averaged:
	case samples < 0:
		invalid = fmt.Errorf("there are %d samples; the number must not be negative", samples)
	case total == 0:
		invalid = errors.New("no data-parallel rank has any samples")
	}
	for _, p := range o.params {
		invalid = cmp.Or(invalid, p.locate(o.stream))
	}
	err = o.all.Agree(ctx, op, engine.Proposal{Invalid: invalid, Args: []string{fmt.Sprint("a learning rate of ", rate), fmt.Sprint("a state of step ", o.steps)}})
	return float64(samples) * float64(o.data.Size()) / max(1, total), err
}

// update applies the method to this rank's elements, and fetches the others'.
func (o *Optimizer[F]) update(ctx context.Context, rate, norm float64) error {
	scale := 1.0
	if o.maxNorm > 0 {
		scale = math.Min(1, o.maxNorm/(norm+1e-6))
	}
	o.weights = o.weights[:0]
	for _, p := range o.params {
		for r := range p.own.rectangles(p.cols) {
			w := device.Weights{Value: r.of(p.value), Grad: r.of(p.grad), Decay: o.method.decay(rate, p.WeightDecay)}
			for i := range p.state {
				w.State[i] = r.packedIn(p.stateMemory[i], p.value, -p.own.lo).Memory
			}
			o.weights = append(o.weights, w)
		}
	}
	o.steps++
	if err := o.space.UpdateAll(o.method.rule, o.method.coefficients(o.steps, rate, scale), o.weights); err != nil || !o.sharded {
		return err
	}
	if err := o.gatherValues(ctx); err != nil || o.stream == nil {
		return err
	}
	return o.stream.Sync(ctx) // the calls use ctx and the communicator, which the program may now end
}
