package matrix

import (
	"cmp"
	"errors"
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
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
	device.SyrkOnHost(&p)
	return nil
}

// PackUpper sets dst, which is one row of n(n+1)/2 elements, to the upper triangle of the
// n×n src, row by row.
func PackUpper[F float32 | float64](dst, src *Dense[F]) error {
	var v [2]device.View
	space, err := locateAll[F](v[:], dst, src)
	return copySymmetric("pack upper", space, v, cmp.Or(err, checkPacked(v[0], v[1])))
}

// UnpackUpper undoes [PackUpper], and makes dst symmetric.
func UnpackUpper[F float32 | float64](dst, src *Dense[F]) error {
	var v [2]device.View
	space, err := locateAll[F](v[:], dst, src)
	return copySymmetric("unpack upper", space, v, cmp.Or(err, checkPacked(v[1], v[0])))
}

func copySymmetric(name string, space device.Space, v [2]device.View, bad error) error {
	switch {
	case bad != nil:
		return invalid(name, bad)
	case v[0].Empty():
		return nil
	}
	return failure(name, space.CopySymmetric(v[0], v[1]))
}

func checkPacked(packed, square device.View) error {
	n := square.Rows
	return cmp.Or(checkSquare(square), checkRow(packed, "packed elements", n*(n+1)/2, square))
}

func checkSquare(m device.View) error {
	if m.Rows != m.Cols {
		return fmt.Errorf("a %d×%d matrix; it must be square", m.Rows, m.Cols)
	}
	return nil
}

// checkRow checks a row of n elements that goes with a square matrix.
func checkRow(row device.View, name string, n int, square device.View) error {
	switch {
	case row.Rows != 1 || row.Cols != n:
		return fmt.Errorf("%d×%d %s for a matrix of order %d; they must be 1×%d", row.Rows, row.Cols, name, square.Rows, n)
	case row.Overlaps(square):
		return fmt.Errorf("the %s overlap the matrix", name)
	}
	return nil
}

// ErrNotPositiveDefinite is wrapped by the error for a matrix that has no Cholesky factorisation.
var ErrNotPositiveDefinite = errors.New("not positive definite")

// CholeskyInverse replaces a symmetric positive definite matrix with its inverse. It reads only
// the upper triangle, and writes both. After [ErrNotPositiveDefinite] the content of m is
// undefined. On a device it needs cuSOLVER, and waits for the stream.
func CholeskyInverse[F float32 | float64](m *Dense[F]) error {
	const name = "cholesky inverse"
	local, err := locate(m)
	if bad := cmp.Or(err, checkSquare(local.View)); bad != nil {
		return invalid(name, bad)
	}
	if local.Empty() {
		return nil
	}
	order, err := local.space.Invert(local.View)
	if err == nil && order > 0 {
		err = fmt.Errorf("the leading %d×%[1]d block is %w", order, ErrNotPositiveDefinite)
	}
	return failure(name, err)
}

// SymmetricEigen finds the eigenvalues and eigenvectors of a symmetric n×n matrix, of which it
// reads only the upper triangle. It sets the 1×n values to the eigenvalues in ascending order, and
// replaces m with orthonormal eigenvectors, one in each column. On a device it needs cuSOLVER,
// and waits for the stream.
//
// The errors in the eigenvalues are relative to the largest magnitude among them, so a singular
// matrix may get slightly negative ones. Strides and threads do not change the result's bits.
//
// An element that is not finite is [engine.ErrInvalid], and leaves m and values as they were.
// An eigenvalue that overflows F is [engine.ErrInvalid] too, and leaves them undefined.
func SymmetricEigen[F float32 | float64](m, values *Dense[F]) error {
	const name = "symmetric eigen"
	var v [2]device.View
	space, err := locateAll[F](v[:], m, values)
	if bad := cmp.Or(err, checkSquare(v[0]), checkRow(v[1], "values", v[0].Rows, v[0])); bad != nil {
		return invalid(name, bad)
	}
	if v[0].Empty() {
		return nil
	}
	return failure(name, space.Eigen(v[0], v[1]))
}
