package kfac

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/matrix"
)

// Passes runs the forward and backward pass on this rank's share of a step's
// mini-batch, divided among the ranks of Manager.Trainer, and returns the Samples
// of each layer. Its collectives should use ctx, which ends when another rank has
// failed, and so will not join them. It also ends when the function returns.
type Passes[T float32 | float64] func(ctx context.Context) ([]Samples[T], error)

// Step is one training step up to the update of the weights, which the caller
// then makes, on all ranks but the secondary ones, at the given learning rate.
//
// On the ranks that train, Step always calls passes, which must leave in the layers
// the gradients of the whole mini-batch's mean loss. Step then preconditions those
// in place. On secondary ranks it calls passes only with TwoModels and when the
// factors need samples, after it has overwritten the weights with the primary's;
// gradients are not needed there.
func (p *Preconditioner[T]) Step(ctx context.Context, rate float64, passes Passes[T]) error {
	switch {
	case p.err != nil:
		return p.err
	case rate < 0 || !finite(rate):
		return p.fail(invalid("the learning rate is %v; want a finite number of 0 or more", rate))
	case ctx == nil || passes == nil:
		return p.fail(invalid("the context or passes is nil; both are needed"))
	}
	var err error
	switch plan := p.schedule.next(); {
	case p.transfers == nil:
		err = p.stepUnsplit(ctx, plan, passes)
	case p.transfers.onPrimary:
		err = p.stepPrimary(ctx, plan, passes)
	default:
		err = p.stepSecondary(ctx, plan, passes)
	}
	if err == nil && p.applier != nil {
		err = p.applier.apply(ctx, rate)
	}
	return p.fail(err)
}

// run calls passes with a context that a failure on any rank ends.
func (p *Preconditioner[T]) run(ctx context.Context, passes Passes[T]) ([]Samples[T], error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.all.Context(), cancel)()
	return passes(ctx)
}

func (p *Preconditioner[T]) stepUnsplit(ctx context.Context, plan plan, passes Passes[T]) error {
	samples, err := p.run(ctx, passes)
	if err != nil || !plan.invert {
		return err
	}
	if plan.refresh {
		if err := p.record(samples); err != nil {
			return err
		}
	}
	if err := p.invert(ctx, plan); err != nil {
		return err
	}
	return p.install()
}

// stepPrimary fetches the last compute step's inverses and sends new work: before the
// passes if the work is weights, and after them if it is their samples.
func (p *Preconditioner[T]) stepPrimary(ctx context.Context, plan plan, passes Passes[T]) (err error) {
	var samples []Samples[T]
	if !plan.compute || !p.twoModels {
		if samples, err = p.run(ctx, passes); err != nil || !plan.compute {
			return err
		}
	}
	if err := p.collect(ctx); err != nil {
		return err
	}
	if plan.refresh {
		if err := p.sendWork(ctx, samples); err != nil {
			return err
		}
	}
	p.expectInverses(ctx, plan)
	if p.twoModels {
		_, err = p.run(ctx, passes)
	}
	return err
}

func (p *Preconditioner[T]) stepSecondary(ctx context.Context, plan plan, passes Passes[T]) error {
	if !plan.compute {
		return nil
	}
	if err := p.collect(ctx); err != nil || !plan.invert {
		return err
	}
	if plan.refresh {
		if err := p.receiveWork(ctx, passes); err != nil {
			return err
		}
	}
	if err := p.invert(ctx, plan); err != nil {
		return err
	}
	p.expectInverses(ctx, plan)
	return nil
}

func (p *Preconditioner[T]) sendWork(ctx context.Context, samples []Samples[T]) error {
	if p.twoModels {
		p.weights = pack(p.weights[:0], p.model.weights())
		return p.transfers.moveWeights(ctx, p.weights)
	}
	if err := p.record(samples); err != nil {
		return err
	}
	return p.transfers.sendRecords(ctx, p.records, p.model.recordLen())
}

// receiveWork answers sendWork, and ends with this rank's records.
func (p *Preconditioner[T]) receiveWork(ctx context.Context, passes Passes[T]) (err error) {
	if !p.twoModels {
		p.records, err = p.transfers.receiveRecords(ctx, p.records, p.model.recordLen())
		return err
	}
	if p.weights == nil {
		p.weights = pack(nil, p.model.weights()) // for its length
	}
	if err := p.transfers.moveWeights(ctx, p.weights); err != nil {
		return err
	}
	unpack(p.model.weights(), p.weights)
	samples, err := p.run(ctx, passes)
	if err != nil {
		return err
	}
	return p.record(samples)
}

func (p *Preconditioner[T]) record(samples []Samples[T]) (err error) {
	p.records, err = p.model.appendRecords(p.records[:0], samples)
	return err
}

// invert computes new inverses, from new records if the plan has them.
func (p *Preconditioner[T]) invert(ctx context.Context, plan plan) error {
	if plan.refresh {
		n := p.model.recordLen()
		if err := p.inverter.refresh(ctx, matrix.NewDense(len(p.records)/n, n, p.records)); err != nil {
			return err
		}
	}
	return p.inverter.invert(ctx, &p.inverses, plan.damping)
}

// expectInverses notes that this compute step makes inverses. With Async they
// cross over as soon as they exist, and otherwise when they are collected.
func (p *Preconditioner[T]) expectInverses(ctx context.Context, plan plan) {
	p.due = plan.invert
	if p.due && p.transfers.async {
		p.transfers.startInverses(ctx, p.inverses.data)
	}
}

// collect finishes the last compute step's transfers, on either side, and installs its inverses.
func (p *Preconditioner[T]) collect(ctx context.Context) error {
	if !p.due {
		return nil
	}
	p.due = false
	if !p.transfers.async {
		p.transfers.startInverses(ctx, p.inverses.data)
	}
	if err := p.transfers.finish(ctx); err != nil {
		return err
	}
	// Only now does the primary grid know which layers need float64.
	if p.transfers.onPrimary {
		p.inverses.placeDoubles()
	}
	if err := p.transfers.moveDoubles(ctx, p.inverses.doubles); err != nil {
		return err
	}
	return p.install()
}

// install checks the inverses, and puts them to use if this rank trains.
func (p *Preconditioner[T]) install() error {
	for i := range p.model {
		for f, name := range []string{inputFactor: "input", errorFactor: "error"} {
			if p.inverses.failed(i, f) {
				return fmt.Errorf("%s: the %s factor is %w: its samples are not finite, or its damping is too small",
					p.model.label(i), name, ErrNotPositiveDefinite)
			}
		}
	}
	if p.applier != nil {
		p.applier.install(&p.inverses)
	}
	return nil
}
