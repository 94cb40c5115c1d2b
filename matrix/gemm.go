package matrix

import (
	"context"
	"errors"
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/device"
)

// Gemm sets c to alpha·op(a)·op(b) + beta·c, where op transposes as tA and tB say.
// As in BLAS, c is not read if beta is 0, nor a and b if alpha is.
//
// The matrices may have any layouts, and lie on one grid or on several that were
// made from one communicator; c's grid does the arithmetic. c must not overlap a or
// b. On the host, local products go to the BLAS that gonum's blas32 and blas64 use.
func Gemm[T float32 | float64](ctx context.Context, tA, tB blas.Transpose, alpha T, a, b *Dist[T], beta T, c *Dist[T]) error {
	j := newJob(call.Spec{Verb: call.AllToAllV, Name: "gemm"}, a, b, c)
	if c == a || c == b {
		j.reject(errOverlap)
	}
	if j.bad == nil {
		j.reject(planGemm(j, tA, tB, float64(alpha), float64(beta)))
	}
	return j.run(ctx)
}

var errOverlap = errors.New("c overlaps a or b; multiply into another matrix")

// planGemm checks the operands of j, and gives it its work.
func planGemm(j *job, tA, tB blas.Transpose, alpha, beta float64) error {
	a, errA := newFactor(j.operands[0], tA, indexI, indexK)
	b, errB := newFactor(j.operands[1], tB, indexK, indexJ)
	if errA != nil || errB != nil {
		return errors.Join(errA, errB)
	}
	c := factor{j.operands[2], indexI, indexJ}
	terms := fmt.Sprintf("(%s)%s · (%s)%s", j.summary(0), a.mark(), j.summary(1), b.mark())
	if a.extent(indexI) != c.rows || b.extent(indexJ) != c.cols || a.extent(indexK) != b.extent(indexK) {
		return fmt.Errorf("%s into %s; the shapes must be m×k, k×n and m×n", terms, j.summary(2))
	}
	if c.local.Overlaps(a.local.View) || c.local.Overlaps(b.local.View) {
		return errOverlap
	}
	j.spec.Detail = fmt.Sprintf("%v · %s + %v · (%s), %s", alpha, terms, beta, j.summary(2), placeOf(j.space))
	p := &product{a: a, b: b, c: c, extent: [3]int{c.rows, c.cols, a.extent(indexK)}, n: j.size}
	j.work = func(ctx context.Context, x *exchanger) error { return p.multiply(ctx, x, alpha, beta) }
	return nil
}

// newFactor returns the factor whose op has the given indices.
func newFactor(o operand, t blas.Transpose, rowIndex, colIndex index) (factor, error) {
	switch t {
	case blas.NoTrans:
		return factor{o, rowIndex, colIndex}, nil
	case blas.Trans, blas.ConjTrans:
		return factor{o, colIndex, rowIndex}, nil
	}
	return factor{}, fmt.Errorf("transpose %q; pass blas.NoTrans, blas.Trans or blas.ConjTrans", byte(t))
}

func (f factor) extent(x index) int {
	if f.rowIndex == x {
		return f.rows
	}
	return f.cols
}

// transpose returns the op of A or B.
func (f factor) transpose() blas.Transpose {
	if f.rowIndex == indexI || f.colIndex == indexJ {
		return blas.NoTrans
	}
	return blas.Trans
}

func (f factor) mark() string {
	if f.transpose() == blas.Trans {
		return "ᵀ"
	}
	return ""
}

func (p *product) multiply(ctx context.Context, x *exchanger, alpha, beta float64) (err error) {
	if c := p.c.local.View; alpha == 0 || p.extent[indexK] == 0 || p.c.rows == 0 || p.c.cols == 0 {
		if c.Empty() {
			return nil
		}
		var none device.Memory
		return x.space.Gemm(blas.NoTrans, blas.NoTrans, 0, device.Packed(none, c.Type, c.Rows, 0), device.Packed(none, c.Type, 0, c.Cols), beta, c)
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
