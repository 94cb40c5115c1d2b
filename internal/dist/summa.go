package dist

import (
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// summa is one rank's part in a product. It walks one index in steps. Each step
// multiplies panels of A and B, which have been fetched, into a panel of C, which may
// then have to be added up with other ranks'.
type summa struct {
	*product
	x       *exchanger
	a, b, c panels
	steps   int
}

func (p *product) multiply(ctx context.Context, space device.Space, x *exchanger) (err error) {
	if p.alpha == 0 || slices.Contains(p.extent[:], 0) {
		return device.Gemm(space, device.Product{Beta: p.beta, C: p.c.local.View})
	}
	scheme := p.choose()
	s := summa{product: p, x: x, a: p.newPanels(scheme, p.a, x), b: p.newPanels(scheme, p.b, x), c: p.newPanels(scheme, p.c, x)}

	extent := p.extent[scheme.along]
	width := min(extent, s.a.maxWidth(x.Limits), s.b.maxWidth(x.Limits), s.c.maxWidth(x.Limits))
	s.steps = (extent + width - 1) / width
	for _, each := range []*panels{&s.a, &s.b, &s.c} {
		defer each.free(space, &err)
		if err := each.allocate(space, width, s.steps > 1); err != nil {
			return err
		}
	}
	return s.run(ctx, space)
}

// run computes each step while it communicates for the steps before and after it.
func (s *summa) run(ctx context.Context, space device.Space) error {
	if err := s.fetch(ctx, space, 0); err != nil {
		return err
	}
	if err := s.roundStationary(space); err != nil {
		return err
	}
	for step := range s.steps {
		compute := func(space device.Space) error { return s.compute(space, step) }
		var err error
		if s.steps == 1 {
			err = compute(space)
		} else {
			err = space.Overlap(compute, func(space device.Space) error { return s.communicate(ctx, space, step) })
		}
		if err != nil {
			return err
		}
	}
	return s.addUp(ctx, space, s.steps-1)
}

// roundStationary saves the steps from each rounding the factor that they all multiply.
func (s *summa) roundStationary(space device.Space) (err error) {
	for _, each := range []*panels{&s.a, &s.b} {
		if !each.walked && s.steps > 1 {
			each.rounded, err = device.RoundAhead(space, each.view(0), s.precision)
		}
	}
	return err
}

// communicate does what can be done while a step is computed.
func (s *summa) communicate(ctx context.Context, space device.Space, step int) error {
	if step > 0 {
		if err := s.addUp(ctx, space, step-1); err != nil {
			return err
		}
	}
	if step+1 == s.steps {
		return nil
	}
	return s.fetch(ctx, space, step+1)
}

// fetch brings this rank the panels of A and B that it lacks for a step.
func (s *summa) fetch(ctx context.Context, space device.Space, step int) error {
	return s.x.moveBoth(ctx, space, s.a.fetching(step), s.b.fetching(step))
}

func (s *summa) compute(space device.Space, step int) error {
	keep := s.beta // of what C's panel holds
	switch {
	case !s.c.walked && step > 0:
		keep = 1
	case s.c.routes != nil:
		keep = 0 // beta applies when the terms are added up
	}
	return device.Gemm(space, device.Product{
		TransA: s.a.transpose(), TransB: s.b.transpose(), Alpha: s.alpha, Beta: keep, Precision: s.precision,
		A: s.a.view(step), B: s.b.view(step), C: s.c.view(step), RoundedA: s.a.isRounded(), RoundedB: s.b.isRounded(),
	})
}

// addUp takes the panel of C to its owners, if a step has finished it.
func (s *summa) addUp(ctx context.Context, space device.Space, step int) error {
	if c := &s.c; c.routes != nil && (c.walked || step == s.steps-1) {
		return s.x.move(ctx, space, transfer{c.routes, c.local, c.part(step), c.window(step), elem.Sum, s.beta})
	}
	return nil
}
