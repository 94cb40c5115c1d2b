package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Gemm sets c to alpha·op(a)·op(b) + beta·c, where op transposes as tA and tB say.
// As in BLAS, c is not read if beta is 0, nor a and b if alpha is. At most one
// [Precision] may follow.
//
// The matrices may have any layouts, and lie on one grid or on several that were
// made from one communicator; c's grid does the arithmetic. c must not overlap a or
// b. On the host, local products are those of [BLAS], unless the program has installed
// another with blas32.Use or blas64.Use.
func Gemm[T float32 | float64](ctx context.Context, tA, tB blas.Transpose, alpha T, a, b *Dist[T], beta T, c *Dist[T], precision ...Precision) error {
	j := newJob(call.Spec{Verb: call.AllToAllV, Name: "gemm"}, a, b, c)
	if c == a || c == b {
		j.reject(errOverlap)
	}
	if j.bad == nil {
		j.reject(planGemm(j, tA, tB, float64(alpha), float64(beta), precision))
	}
	return j.run(ctx)
}

// LocalGemm is [Gemm] on one rank's local parts, with no communication. They are
// all on the host, or all on one stream.
func LocalGemm[T float32 | float64](tA, tB blas.Transpose, alpha T, a, b Matrix[T], beta T, c Matrix[T], precision ...Precision) error {
	p, space, err := localProduct(tA, tB, a, b, c)
	if err == nil {
		p.precision, err = checkPrecision(elem.TypeOf[T](), precision)
	}
	if err != nil {
		return invalid("gemm", err)
	}
	return failure("gemm", p.multiplyLocally(space, float64(alpha), float64(beta)))
}

// localProduct checks the local parts of A, B and C.
func localProduct[T float32 | float64](tA, tB blas.Transpose, a, b, c Matrix[T]) (product, device.Space, error) {
	var views [3]device.View
	space, err := locateAll(views[:], a, b, c)
	if err != nil {
		return product{}, nil, err
	}
	var operands [3]operand
	for i, v := range views {
		operands[i] = operand{rows: v.Rows, cols: v.Cols, local: part{View: v}}
	}
	p, err := newProduct(tA, tB, operands[:])
	return p, space, err
}

func (p *product) multiplyLocally(s device.Space, alpha, beta float64) error {
	if p.onlyScales(alpha) {
		return scale(s, beta, p.c.local.View)
	}
	return s.Gemm(device.Product{
		TransA: p.a.transpose(), TransB: p.b.transpose(), Alpha: alpha, Beta: beta,
		A: p.a.local.View, B: p.b.local.View, C: p.c.local.View, Precision: p.precision,
	})
}

var errOverlap = errors.New("c overlaps a or b; multiply into another matrix")

// planGemm checks the operands of j, and gives it its work.
func planGemm(j *job, tA, tB blas.Transpose, alpha, beta float64, precision []Precision) error {
	p, err := newProduct(tA, tB, j.operands)
	if err == nil {
		p.precision, err = checkPrecision(j.spec.Type, precision)
	}
	if err != nil {
		return err
	}
	p.n = j.size
	j.spec.Detail = fmt.Sprintf("%v·(%s)%s·(%s)%s + %v·(%s) at %v precision, %s",
		alpha, j.summary(0), p.a.mark(), j.summary(1), p.b.mark(), beta, j.summary(2), p.precision, placeOf(j.space))
	j.work = func(ctx context.Context, x *exchanger) error { return p.multiply(ctx, x, alpha, beta) }
	return nil
}

// newProduct checks the operands A, B and C.
func newProduct(tA, tB blas.Transpose, operands []operand) (product, error) {
	a, errA := newFactor(operands[0], tA, indexI, indexK)
	b, errB := newFactor(operands[1], tB, indexK, indexJ)
	c := factor{operands[2], indexI, indexJ}
	switch {
	case errA != nil || errB != nil:
		return product{}, cmp.Or(errA, errB)
	case a.extent(indexI) != c.rows || b.extent(indexJ) != c.cols || a.extent(indexK) != b.extent(indexK):
		return product{}, fmt.Errorf("(%d×%d)%s·(%d×%d)%s into %d×%d; the shapes must be m×k, k×n and m×n",
			a.rows, a.cols, a.mark(), b.rows, b.cols, b.mark(), c.rows, c.cols)
	case c.local.Overlaps(a.local.View) || c.local.Overlaps(b.local.View):
		return product{}, errOverlap
	}
	return product{a: a, b: b, c: c, extent: [3]int{c.rows, c.cols, a.extent(indexK)}}, nil
}

// onlyScales reports whether A and B add nothing to C.
func (p *product) onlyScales(alpha float64) bool {
	return alpha == 0 || slices.Contains(p.extent[:], 0)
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

// scale multiplies c by beta, and does not read it if beta is 0.
func scale(s device.Space, beta float64, c device.View) error {
	switch {
	case c.Empty() || beta == 1:
		return nil
	case beta == 0:
		return s.Apply(device.Formula{Op: device.Clear}, c, device.View{}, device.View{})
	}
	return s.Apply(device.Formula{Op: device.Scale, Alpha: beta}, c, device.View{}, c)
}
