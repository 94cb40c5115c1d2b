package kfac

import "context"

// sendSamples is the primary grid's compute step with one model.
func (p *Preconditioner[T]) sendSamples(ctx context.Context, plan plan, passes Passes[T]) error {
	r, err := p.observe(ctx, plan, passes, keep)
	if err != nil {
		return err
	}
	p.announce(ctx, plan, r)
	if r.flaw != 0 {
		return p.model.refuse(r.flaw)
	}
	if err := p.collect(ctx); err != nil {
		return err
	}
	if plan.refresh {
		if err := p.transfers.sendRecords(ctx, &p.records, r); err != nil {
			return err
		}
	}
	return p.expect(ctx, plan)
}

// receiveSamples answers sendSamples.
func (p *Preconditioner[T]) receiveSamples(ctx context.Context, plan plan, r report) error {
	if r.flaw != 0 {
		return p.model.refuse(r.flaw)
	}
	if err := p.collect(ctx); err != nil || !plan.invert {
		return err
	}
	if plan.refresh {
		if err := p.transfers.receiveRecords(ctx, &p.records, r); err != nil {
			return err
		}
	}
	if err := p.compute(ctx, plan, r.positions); err != nil {
		return err
	}
	return p.expect(ctx, plan)
}

// sendWeights is the primary grid's compute step with two models. The weights leave before the
// passes, so that both grids run theirs at once, and the report on the batch follows.
func (p *Preconditioner[T]) sendWeights(ctx context.Context, plan plan, passes Passes[T]) error {
	p.announce(ctx, plan, p.emptyReport(p.side.Size()))
	if err := p.collect(ctx); err != nil {
		return err
	}
	if plan.refresh {
		if err := p.gather(ctx, (*DistLayer[T]).weights); err != nil {
			return err
		}
		if err := pack(p.weights, p.model.weights()); err != nil {
			return err
		}
		if err := p.transfers.moveWeights(ctx, p.weights); err != nil {
			return err
		}
	}
	r, err := p.observe(ctx, plan, passes, inspect)
	if err != nil {
		return err
	}
	p.announce(ctx, plan, r)
	if r.flaw != 0 {
		return p.model.refuse(r.flaw)
	}
	return p.expect(ctx, plan)
}

// receiveWeights answers sendWeights.
func (p *Preconditioner[T]) receiveWeights(ctx context.Context, plan plan, passes Passes[T]) (err error) {
	if err := p.collect(ctx); err != nil {
		return err
	}
	var own report
	if plan.refresh {
		if own, err = p.runSecondModel(ctx, plan, passes); err != nil {
			return err
		}
	}
	_, primary, err := p.listen(ctx)
	switch {
	case err != nil:
		return err
	case primary.flaw != 0:
		return p.model.refuse(primary.flaw)
	case own.flaw != 0: // the primary grid has gone on, and learns of it from the outcome
		p.next.reset(own.flaw)
	case plan.invert:
		if err := p.compute(ctx, plan, own.positions); err != nil {
			return err
		}
	}
	return p.expect(ctx, plan)
}

func (p *Preconditioner[T]) runSecondModel(ctx context.Context, plan plan, passes Passes[T]) (report, error) {
	if err := p.transfers.moveWeights(ctx, p.weights); err != nil {
		return report{}, err
	}
	if err := unpack(p.model.weights(), p.weights); err != nil {
		return report{}, err
	}
	if err := p.scatter(ctx, (*DistLayer[T]).weights); err != nil {
		return report{}, err
	}
	if err := p.run(ctx, passes, keep); err != nil {
		return report{}, err
	}
	return p.survey(ctx, plan, 0)
}
