package matrix

import (
	"errors"
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/kernel/eigen"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

// LocalSyrk is the symmetric rank-k update of one rank's local parts: it sets the
// symmetric c to alpha·op(a)·op(a)ᵀ + beta·c. So blas.Trans gives aᵀa. Its rules and its
// result are those of [LocalGemm], and on the host it takes half the time.
func LocalSyrk[F float32 | float64](t blas.Transpose, alpha F, a Matrix[F], beta F, c Matrix[F]) error {
	const name = "syrk"
	other := blas.NoTrans
	if t == blas.NoTrans {
		other = blas.Trans
	}
	p := device.Product{TransA: t, TransB: other, Alpha: float64(alpha), Beta: float64(beta)}
	space, err := localProduct(&p, nil, a, a, c)
	if err != nil {
		return invalid(name, err)
	}
	if space != device.Host {
		return failure(name, device.Gemm(space, p))
	}
	result := device.OnHost[F](p.C)
	gemm.Product[F](gemm.Installed[F]).Syrk(gemm.Upper, alpha, device.OnHost[F](p.A).Op(t), beta, result)
	gemm.Mirror(gemm.Upper, result)
	return nil
}

// ErrNotPositiveDefinite is wrapped by the error for a matrix that has no Cholesky factorisation.
var ErrNotPositiveDefinite = errors.New("not positive definite")

// CholeskyInverse replaces a symmetric positive definite matrix in host memory with its
// inverse. It reads only the upper triangle, and writes both. After
// [ErrNotPositiveDefinite] the content of m is undefined.
func CholeskyInverse[F float32 | float64](m *Dense[F]) error {
	const name = "cholesky inverse"
	local, err := locate(m)
	switch {
	case err != nil:
		return invalid(name, err)
	case local.space != device.Host:
		return invalid(name, errors.New("the matrix is on a device; Copy it to the host"))
	case local.Rows != local.Cols:
		return invalid(name, fmt.Errorf("a %d×%d matrix; it must be square", local.Rows, local.Cols))
	}
	if order := gemm.Product[F](gemm.Installed[F]).Invert(device.OnHost[F](local.View)); order > 0 {
		return failure(name, fmt.Errorf("the leading %d×%[1]d block is %w", order, ErrNotPositiveDefinite))
	}
	return nil
}

// SymmetricEigen finds the eigenvalues and eigenvectors of a symmetric n×n matrix in host
// memory, of which it reads only the upper triangle. It sets the 1×n values to the eigenvalues
// in ascending order, and replaces m with orthonormal eigenvectors, one in each column.
//
// The errors in the eigenvalues are relative to the largest magnitude among them, so a singular
// matrix may get slightly negative ones. Strides and threads do not change the result's bits.
//
// An element that is not finite is [engine.ErrInvalid], and leaves m and values as they were.
// An eigenvalue that overflows F is [engine.ErrInvalid] too, and leaves them undefined.
func SymmetricEigen[F float32 | float64](m, values *Dense[F]) error {
	const name = "symmetric eigen"
	var views [2]device.View
	space, err := locateAll[F](views[:], m, values)
	a, v := views[0], views[1]
	switch {
	case err != nil:
	case space != device.Host:
		err = errors.New("the matrices are on a device; Copy them to the host")
	case a.Rows != a.Cols:
		err = fmt.Errorf("a %d×%d matrix; it must be square", a.Rows, a.Cols)
	case v.Rows != 1 || v.Cols != a.Rows:
		err = fmt.Errorf("%d×%d values for a matrix of order %d; they must be 1×%[3]d", v.Rows, v.Cols, a.Rows)
	case a.Overlaps(v):
		err = errors.New("the values overlap the matrix")
	default:
		err = eigen.Symmetric(device.OnHost[F](a), device.OnHost[F](v).Data)
	}
	if err != nil {
		return invalid(name, err)
	}
	return nil
}
