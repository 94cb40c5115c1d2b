package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/dist"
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
	p := device.Product{TransA: tA, TransB: tB, Alpha: float64(alpha), Beta: float64(beta)}
	ms, space, err := distributed(make([]dist.Matrix, 0, 3), a, b, c)
	if c == a || c == b {
		err = cmp.Or(err, errOverlap)
	}
	if err == nil {
		err = checkProduct(&p, precision, ms[0], ms[1], ms[2])
	}
	if err != nil {
		return dist.Refusal(dist.GemmOp, err, ms...).Run(ctx)
	}
	return dist.Gemm(ctx, space, p, ms[0], ms[1], ms[2])
}

// LocalGemm is [Gemm] on one rank's local parts, with no communication. They are
// all on the host, or all on one stream.
func LocalGemm[T float32 | float64](tA, tB blas.Transpose, alpha T, a, b Matrix[T], beta T, c Matrix[T], precision ...Precision) error {
	p := device.Product{TransA: tA, TransB: tB, Alpha: float64(alpha), Beta: float64(beta)}
	space, err := localProduct(&p, precision, a, b, c)
	if err != nil {
		return invalid(dist.GemmOp, err)
	}
	return failure(dist.GemmOp, device.Gemm(space, p))
}

// localProduct is checkProduct for the local parts of A, B and C.
func localProduct[T float32 | float64](p *device.Product, precision []Precision, a, b, c Matrix[T]) (device.Space, error) {
	var views [3]device.View
	space, err := locateAll(views[:], a, b, c)
	if err != nil {
		return nil, err
	}
	whole := func(v device.View) dist.Matrix { return dist.Matrix{Rows: v.Rows, Cols: v.Cols, Local: v} }
	return space, checkProduct(p, precision, whole(views[0]), whole(views[1]), whole(views[2]))
}

var errOverlap = errors.New("c overlaps a or b; multiply into another matrix")

// checkProduct checks the arguments of a product, and completes p with them.
func checkProduct(p *device.Product, precision []Precision, a, b, c dist.Matrix) (err error) {
	m, k, errA := opDims(&p.TransA, a)
	inner, n, errB := opDims(&p.TransB, b)
	switch {
	case errA != nil || errB != nil:
		return cmp.Or(errA, errB)
	case m != c.Rows || n != c.Cols || k != inner:
		return fmt.Errorf("(%d×%d)%s·(%d×%d)%s into %d×%d; the shapes must be m×k, k×n and m×n",
			a.Rows, a.Cols, dist.Mark(p.TransA), b.Rows, b.Cols, dist.Mark(p.TransB), c.Rows, c.Cols)
	case c.Local.Overlaps(a.Local) || c.Local.Overlaps(b.Local):
		return errOverlap
	}
	p.A, p.B, p.C = a.Local, b.Local, c.Local
	p.Precision, err = checkPrecision(c.Local.Type, precision)
	return err
}

// opDims returns the dimensions of op(m). It replaces ConjTrans, which is Trans for real numbers.
func opDims(t *blas.Transpose, m dist.Matrix) (rows, cols int, err error) {
	switch *t {
	case blas.NoTrans:
		return m.Rows, m.Cols, nil
	case blas.Trans, blas.ConjTrans:
		*t = blas.Trans
		return m.Cols, m.Rows, nil
	}
	return 0, 0, fmt.Errorf("transpose %q; pass blas.NoTrans, blas.Trans or blas.ConjTrans", byte(*t))
}
