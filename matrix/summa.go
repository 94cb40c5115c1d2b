package matrix

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/device"
)

// multiply is one rank's part in the product.
func (p *product) multiply(ctx context.Context, x *exchanger, alpha, beta float64) (err error) {
	if p.onlyScales(alpha) {
		return scale(x.space, beta, p.c.local.View)
	}

	s := p.choose()
	a, b, c := p.newPanel(s, p.a, x), p.newPanel(s, p.b, x), p.newPanel(s, p.c, x)
	extent, width := p.extent[s.along], x.sizes().panel
	if a.routes == nil && b.routes == nil && c.routes == nil {
		width = extent
	}
	for _, each := range []*panel{&a, &b, &c} {
		defer func() { free(x.space, each.buffer, &err) }()
		if err := each.allocate(x.space, width); err != nil {
			return err
		}
	}

	for lo := 0; lo < extent; lo += width {
		walked := interval{lo, min(lo+width, extent)}
		for _, each := range []*panel{&a, &b} {
			if each.advance(walked) && each.routes != nil {
				if err := x.move(ctx, each.routes, each.part, each.local, each.window, 0); err != nil {
					return err
				}
			}
		}
		keep := 1.0 // of what c's panel holds
		if c.advance(walked) {
			keep = beta
			if c.routes != nil {
				keep = 0 // beta applies when the terms are added up
			}
		}
		if into := c.view(); !into.Empty() {
			if err := x.space.Gemm(a.transpose(), b.transpose(), alpha, a.view(), b.view(), keep, into); err != nil {
				return err
			}
		}
		if c.routes != nil && (c.has(s.along) || walked.hi == extent) {
			if err := x.move(ctx, c.routes, c.local, c.part, c.window, beta); err != nil {
				return err
			}
		}
	}
	return nil
}

// panel is the window of a factor that is being multiplied, dealt as the scheme
// needs it. That of the stationary factor is the whole matrix.
type panel struct {
	factor
	along index
	mine  share

	// routes lead from A or B to buffer, or from buffer to C. They are nil if the
	// factor's own memory serves.
	routes []route
	buffer device.Memory

	window window
	part   part
}

func (p *product) newPanel(s scheme, f factor, x *exchanger) panel {
	need := p.need(s, f)
	result := panel{factor: f, along: s.along, mine: need.shareOf(x.rank), part: f.local}
	switch isC := !f.has(indexK); {
	case isC && !p.accumulatesInC(s):
		result.routes = newRoutes(f.distribution, need, true, x.rank, x.size)
	case !isC && !p.inPlace(s, f):
		result.routes = newRoutes(need, f.distribution, false, x.rank, x.size)
	}
	return result
}

// windowAt returns the part of the factor that has the given values of the walked index.
func (p *panel) windowAt(walked interval) window {
	w := whole(p.rows, p.cols)
	if p.rowIndex == p.along {
		w.rows.lo, w.rows.hi = walked.lo, min(walked.hi, p.rows)
	}
	if p.colIndex == p.along {
		w.cols.lo, w.cols.hi = walked.lo, min(walked.hi, p.cols)
	}
	return w
}

func (p *panel) allocate(s device.Space, width int) (err error) {
	if p.routes != nil {
		rows, cols := p.mine.within(p.windowAt(interval{0, width}))
		p.buffer, err = alloc(s, rows.Count*cols.Count*p.local.Type.Size())
	}
	return err
}

// advance moves the window, and reports whether that changed it.
func (p *panel) advance(walked interval) bool {
	w := p.windowAt(walked)
	if w == p.window {
		return false
	}
	p.window = w
	if p.routes != nil {
		rows, cols := p.mine.within(w)
		p.part = part{
			device.Packed(p.buffer, p.local.Type, rows.Count, cols.Count),
			share{cycle{rows.First, rows.Step}, cycle{cols.First, cols.Step}},
		}
	}
	return true
}

func (p *panel) view() device.View { return p.part.pick(p.mine, p.window) }
