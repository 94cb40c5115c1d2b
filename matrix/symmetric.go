package matrix

import (
	"errors"
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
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
