package matrix

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/device"
)

// summa is one rank's part in a product. It walks one index in steps. Each step
// multiplies panels of A and B, which have been fetched, into a panel of C, which may
// then have to be added up with other ranks'.
type summa struct {
	x           *exchanger
	a, b, c     panels
	alpha, beta float64
	precision   device.Precision
	steps       int
}

func (p *product) multiply(ctx context.Context, x *exchanger, alpha, beta float64) (err error) {
	if p.onlyScales(alpha) {
		return scale(x.space, beta, p.c.local.View)
	}
	scheme := p.choose()
	s := summa{x: x, alpha: alpha, beta: beta, precision: p.precision, a: p.newPanels(scheme, p.a, x), b: p.newPanels(scheme, p.b, x), c: p.newPanels(scheme, p.c, x)}

	extent, width := p.extent[scheme.along], x.sizes().panel
	if !s.a.travels() && !s.b.travels() && !s.c.travels() {
		width = extent
	}
	s.steps = (extent + width - 1) / width
	// A stream runs one thing at a time, so only the host gains from overlap.
	overlap := x.space == device.Host && s.steps > 1
	for _, each := range []*panels{&s.a, &s.b, &s.c} {
		defer each.free(x.space, &err)
		if err := each.allocate(x.space, width, overlap); err != nil {
			return err
		}
	}
	if overlap {
		return s.runOverlapped(ctx)
	}
	return s.runInOrder(ctx)
}

func (s *summa) runInOrder(ctx context.Context) error {
	for step := range s.steps {
		if err := s.fetch(ctx, step); err != nil {
			return err
		}
		if err := s.compute(step); err != nil {
			return err
		}
		if err := s.addUp(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// runOverlapped communicates for the steps before and after the one that it computes.
// The caller's goroutine does that, and so goes first where there is only one thread.
func (s *summa) runOverlapped(ctx context.Context) error {
	if err := s.fetch(ctx, 0); err != nil {
		return err
	}
	for step := range s.steps {
		computing := async.Go(func() error { return s.compute(step) })
		var err error
		if step > 0 {
			err = s.addUp(ctx, step-1)
		}
		if step+1 < s.steps && err == nil {
			err = s.fetch(ctx, step+1)
		}
		if err := cmp.Or(err, computing.Wait()); err != nil {
			return err
		}
	}
	return s.addUp(ctx, s.steps-1)
}

// fetch brings this rank the panels of A and B that it lacks for a step.
func (s *summa) fetch(ctx context.Context, step int) error {
	for _, p := range []*panels{&s.a, &s.b} {
		if p.routes != nil && (p.walked || step == 0) {
			if err := s.x.move(ctx, p.routes, p.part(step), p.local, p.window(step), 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *summa) compute(step int) error {
	keep := s.beta // of what C's panel holds
	switch {
	case !s.c.walked && step > 0:
		keep = 1
	case s.c.routes != nil:
		keep = 0 // beta applies when the terms are added up
	}
	into := s.c.view(step)
	a, b := s.a.view(step), s.b.view(step)
	if a.Empty() || b.Empty() {
		return scale(s.x.space, keep, into)
	}
	return s.x.space.Gemm(device.Product{
		TransA: s.a.transpose(), TransB: s.b.transpose(), Alpha: s.alpha, Beta: keep, A: a, B: b, C: into, Precision: s.precision,
	})
}

// addUp takes the panel of C to its owners, if a step has finished it.
func (s *summa) addUp(ctx context.Context, step int) error {
	if c := &s.c; c.routes != nil && (c.walked || step == s.steps-1) {
		return s.x.move(ctx, c.routes, c.local, c.part(step), c.window(step), s.beta)
	}
	return nil
}
