package device

import (
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// OnHost returns the elements of a host view, whose type is F.
func OnHost[F gemm.Float](v View) gemm.Matrix[F] {
	return gemm.Matrix[F]{Data: elem.Slice[F](v.Bytes), Rows: v.Rows, Cols: v.Cols, RowStep: v.RowStep, ColStep: v.ColStep}
}

func (host) Gemm(tA, tB blas.Transpose, alpha float64, a, b View, beta float64, c View) error {
	if c.Type == elem.Float32 {
		multiply(tA, tB, float32(alpha), a, b, float32(beta), c)
	} else {
		multiply(tA, tB, alpha, a, b, beta, c)
	}
	return nil
}

func multiply[F gemm.Float](tA, tB blas.Transpose, alpha F, a, b View, beta F, c View) {
	gemm.Installed(alpha, OnHost[F](a).Op(tA), OnHost[F](b).Op(tB), beta, OnHost[F](c))
}

// joinRows makes one row of each view if all their rows lie end to end, so that narrow
// matrices get long loops.
func joinRows(views ...*View) {
	for _, v := range views {
		if v.RowStep != v.Cols*v.ColStep {
			return
		}
	}
	for _, v := range views {
		v.Rows, v.Cols = min(1, v.Rows), v.Rows*v.Cols
	}
}

func (host) Copy(dst, src View) error {
	joinRows(&dst, &src)
	switch dst.Type.Size() {
	case 1:
		copyElements[[1]byte](dst, src)
	case 2:
		copyElements[[2]byte](dst, src)
	case 4:
		copyElements[[4]byte](dst, src)
	case 8:
		copyElements[[8]byte](dst, src)
	default:
		copyElements[[16]byte](dst, src)
	}
	return nil
}

func copyElements[E any](dst, src View) {
	to, from := elem.Slice[E](dst.Bytes), elem.Slice[E](src.Bytes)
	for i := range dst.Rows {
		vector.CopyStrided(to[i*dst.RowStep:], dst.ColStep, from[i*src.RowStep:], src.ColStep, dst.Cols)
	}
}

func (host) AddScaled(dst, a View, alpha float64, b View) error {
	joinRows(&dst, &a, &b)
	if dst.Type == elem.Float32 {
		addScaled(dst, a, float32(alpha), b)
	} else {
		addScaled(dst, a, alpha, b)
	}
	return nil
}

func addScaled[F gemm.Float](dst, a View, alpha F, b View) {
	for i := range dst.Rows {
		to, x, y := elem.Slice[F](dst.Bytes)[i*dst.RowStep:], elem.Slice[F](a.Bytes)[i*a.RowStep:], elem.Slice[F](b.Bytes)[i*b.RowStep:]
		switch adjacent := dst.ColStep == 1 && b.ColStep == 1; {
		case adjacent && a.Empty():
			vector.Scale(to[:dst.Cols], alpha, y)
		case adjacent && a.ColStep == 1:
			vector.AddScaled(to[:dst.Cols], x, alpha, y)
		default:
			for j := range dst.Cols {
				sum := F(alpha * y[j*b.ColStep]) //nolint:unconvert // it keeps arm64 from fusing it with the sum
				if len(x) > 0 {
					sum += x[j*a.ColStep]
				}
				to[j*dst.ColStep] = sum
			}
		}
	}
}
