package kfac

import (
	"cmp"
	"context"
	"time"
)

// Passes runs the forward and backward pass on this rank's share of a step's
// mini-batch, divided among the ranks of Manager.Trainer, and returns the Samples
// of each layer, or hands them to [Preconditioner.Add] one micro-batch at a time. Its
// collectives should use ctx, which ends when another rank has failed, and so will not
// join them. It also ends when the function has returned, and the layers' stream has done its work.
type Passes[T float32 | float64] func(ctx context.Context) ([]Samples[T], error)

// Step is one training step up to the update of the weights, which the caller
// then makes, on all ranks but the secondary ones, at the given learning rate.
//
// On the ranks that train, every Step that counts calls passes, which must leave in the layers
// the gradients of the whole mini-batch's mean loss. Step then preconditions those
// in place. On secondary ranks it calls passes only with TwoModels and when the
// factors need samples, after it has overwritten the weights with the primary's;
// gradients are not needed there.
//
// A compute step whose batch is not finite returns [ErrNotFinite] on all ranks, and does
// not count: the next Step takes its place. Between compute steps only the ranks that
// train can know of such a batch, and the step counts.
func (p *Preconditioner[T]) Step(ctx context.Context, rate float64, passes Passes[T]) (err error) {
	p.resume()
	switch {
	case p.err != nil:
		return p.err
	case rate < 0 || !finite(rate):
		return p.fail(invalid("the learning rate is %v; want a finite number of 0 or more", rate))
	case ctx == nil || passes == nil:
		return p.fail(invalid("the context or passes is nil; both are needed"))
	}
	p.snapshot = nil
	err = errPanicked // unless step returns. The program may recover, and the other ranks must not wait.
	defer func() {
		err = p.fail(err)
		if p.failure != nil {
			// The stream would skip all further work, and report this failure again. The calls on it
			// that this step has queued end now, since their contexts or communicators have.
			_ = p.mem.wait(context.WithoutCancel(ctx))
		}
	}()
	return p.step(ctx, rate, passes)
}

func (p *Preconditioner[T]) step(ctx context.Context, rate float64, passes Passes[T]) error {
	if p.applier == nil {
		return p.stepSecondary(ctx, passes)
	}
	if err := p.stepTraining(ctx, passes); err != nil {
		return err
	}
	defer measure(p.side, "kfac precondition", &p.stats.Precondition)()
	if err := p.applier.apply(ctx, rate); err != nil {
		return err
	}
	return p.scatter(ctx, (*DistLayer[T]).grads)
}

// stepTraining ends with finite gradients, and the outcome that applies to them installed.
func (p *Preconditioner[T]) stepTraining(ctx context.Context, passes Passes[T]) error {
	if !p.schedule.computes() {
		gradients, err := p.train(ctx, passes, ignore)
		p.schedule.step++
		return cmp.Or(err, p.model.refuse(gradients))
	}
	plan, err := p.schedule.plan()
	switch {
	case err != nil:
	case p.transfers == nil:
		err = p.computeUnsplit(ctx, plan, passes)
	case p.twoModels:
		err = p.sendWeights(ctx, plan, passes)
	default:
		err = p.sendSamples(ctx, plan, passes)
	}
	if err == nil {
		p.schedule.commit(plan)
	}
	return err
}

func (p *Preconditioner[T]) stepSecondary(ctx context.Context, passes Passes[T]) error {
	if !p.schedule.computes() {
		p.schedule.step++
		return nil
	}
	plan, r, err := p.follow(ctx)
	switch {
	case err != nil:
	case p.twoModels:
		err = p.receiveWeights(ctx, plan, passes)
	default:
		err = p.receiveSamples(ctx, plan, r)
	}
	if err == nil {
		p.schedule.commit(plan)
	}
	return err
}

// guard calls f with a context that a failure on any rank ends.
func (p *Preconditioner[T]) guard(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.all.Context(), func() {
		// The peers must hear of the cause before they see a collective of f cancelled.
		_ = p.peers.Fail(op, p.all.Err())
		cancel()
	})()
	defer context.AfterFunc(p.peers.Context(), cancel)()
	err := f(ctx)
	if err == nil {
		err = p.mem.wait(ctx)
	}
	if err != nil {
		return cmp.Or(p.peers.Err(), err) // another trainer's failure has not reached p.all
	}
	return nil
}

// run calls passes, and records its samples.
func (p *Preconditioner[T]) run(ctx context.Context, passes Passes[T], u use) error {
	defer measure(p.side, "kfac passes", &p.stats.Passes)()
	p.records.begin(u)
	defer func() { p.records.use = outsidePasses }()
	return p.guard(ctx, func(ctx context.Context) error {
		samples, err := passes(ctx)
		if err != nil || len(samples) == 0 && p.records.added {
			return err
		}
		return p.Add(ctx, samples)
	})
}

// train runs the passes on the ranks that train, and returns the flaw in their gradients.
func (p *Preconditioner[T]) train(ctx context.Context, passes Passes[T], u use) (flaw, error) {
	if err := p.run(ctx, passes, u); err != nil {
		return 0, err
	}
	defer measure(p.side, "kfac precondition", &p.stats.Precondition)()
	if err := p.gather(ctx, (*DistLayer[T]).grads); err != nil {
		return 0, err
	}
	return p.applier.take()
}

// observe runs a compute step's passes on the ranks that train, and reports on their batch.
func (p *Preconditioner[T]) observe(ctx context.Context, plan plan, passes Passes[T], u use) (report, error) {
	if !plan.refresh {
		u = ignore
	}
	gradients, err := p.train(ctx, passes, u)
	if err != nil {
		return report{}, err
	}
	return p.survey(ctx, plan, gradients)
}

func (p *Preconditioner[T]) computeUnsplit(ctx context.Context, plan plan, passes Passes[T]) error {
	r, err := p.observe(ctx, plan, passes, keep)
	if err != nil || r.flaw != 0 {
		return cmp.Or(err, p.model.refuse(r.flaw))
	}
	if !plan.invert {
		return p.collect(ctx) // what a checkpoint from sub-grids had under way
	}
	if err := p.compute(ctx, plan, r.positions); err != nil {
		return err
	}
	p.due = true
	return p.collect(ctx)
}

// compute makes the next outcome, from new records if the plan has them.
func (p *Preconditioner[T]) compute(ctx context.Context, plan plan, positions []int) (err error) {
	var b batch[T]
	if plan.refresh {
		err = p.phase(ctx, "kfac factors", &p.stats.Factors, func() error {
			b, err = p.refresh(ctx, positions)
			return err
		})
		if err != nil {
			return err
		}
	}
	err = p.phase(ctx, "kfac decompose", &p.stats.Decompose, func() error { return p.inverter.decompose(ctx, p.next, plan.damping) })
	if err != nil || lenOf(p.inverter.moments) == 0 || !p.next.usable() {
		return err
	}
	return p.phase(ctx, "kfac factors", &p.stats.Factors, func() error { return p.inverter.addMoments(ctx, p.next, b) })
}

func (p *Preconditioner[T]) refresh(ctx context.Context, positions []int) (batch[T], error) {
	records, err := p.records.all(positions)
	if err != nil {
		return batch[T]{}, err
	}
	columns, err := p.model.columns(ctx, records, positions)
	if err != nil {
		return batch[T]{}, err
	}
	return p.inverter.refresh(ctx, columns)
}

// phase runs work, waits for what that has left on the stream, and adds the time to total.
func (p *Preconditioner[T]) phase(ctx context.Context, name string, total *time.Duration, work func() error) error {
	defer measure(p.side, name, total)()
	if err := work(); err != nil {
		return err
	}
	return p.mem.wait(ctx)
}

// expect notes whether this compute step makes an outcome. With Async that crosses
// over as soon as it exists, and otherwise when it is collected.
func (p *Preconditioner[T]) expect(ctx context.Context, plan plan) error {
	p.due, p.started = plan.invert, plan.invert && p.transfers.async
	if !p.started {
		return nil
	}
	return p.transfers.startOutcome(ctx, p.next)
}

// collect finishes all transfers, on either side, and puts the outcome that is due to use.
func (p *Preconditioner[T]) collect(ctx context.Context) error {
	due, started := p.due, p.started
	p.due, p.started = false, false
	if t := p.transfers; t != nil {
		if due && !started {
			if err := t.startOutcome(ctx, p.next); err != nil {
				return err
			}
		}
		if err := t.finish(ctx); err != nil || !due {
			return err
		}
		if err := t.moveDoubles(ctx, p.next); err != nil {
			return err
		}
	}
	if !due {
		return nil
	}
	if err := p.next.err(); err != nil || p.applier == nil || !p.next.usable() {
		return err
	}
	defer measure(p.side, "kfac precondition", &p.stats.Precondition)()
	p.current, p.next = p.next, p.current
	return p.applier.install(p.current)
}
