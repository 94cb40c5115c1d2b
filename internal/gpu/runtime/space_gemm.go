package runtime

import (
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

func (sp space) Gemm(p device.Product) (err error) {
	handle, err := handleOf(sp.stream, (*gpu.Context).BLAS)
	if err != nil {
		return err
	}
	tensorCores := handle.TensorCores()
	// A row-major matrix is its column-major transpose, and (AB)ᵀ is BᵀAᵀ.
	g := driver.Gemm{
		Operands: p.C.Type, TF32: tensorCores && p.Precision == device.TF32,
		TransA: p.TransB == blas.Trans, TransB: p.TransA == blas.Trans,
		M: p.C.Cols, N: p.C.Rows, K: p.A.Cols, Alpha: p.Alpha, Beta: p.Beta,
	}
	if p.TransA == blas.Trans {
		g.K = p.A.Rows
	}
	if tensorCores && p.Precision == device.BF16 {
		g.Operands = elem.BFloat16
	}
	for i, v := range []*device.View{&p.A, &p.B} {
		rounded := [...]bool{p.RoundedA, p.RoundedB}[i] || v.Type == elem.BFloat16
		if p.Precision == device.Full || v.Aligned() && v.Type == g.Operands && (rounded || roundsItself(g)) {
			continue
		}
		if *v, err = device.Rounded(sp, *v, p.Precision, g.Operands); err != nil {
			return err
		}
		defer device.Free(sp, v.Memory, &err)
	}
	g.A, g.LDA = driver.Ptr(p.B.Addr), p.B.RowStep
	g.B, g.LDB = driver.Ptr(p.A.Addr), p.A.RowStep
	g.C, g.LDC = driver.Ptr(p.C.Addr), p.C.RowStep
	return sp.submit(func(_ *gpu.Context, s driver.Stream) error { return handle.Gemm(g, s) }, p.A, p.B, p.C)
}

// handleOf returns the handle that s has of a library.
func handleOf[H any](s *Stream, get func(*gpu.Context, driver.Stream) (H, error)) (handle H, err error) {
	on, err := s.usable()
	if err != nil {
		return handle, err
	}
	err = s.device.use(func() error {
		handle, err = get(on, s.handle)
		return err
	})
	return handle, err
}

// roundsItself reports whether to leave it to cuBLAS to round g's operands to TF32, which saves
// a copy of each. NVIDIA promises neither that it rounds nor how. On Hopper, tests find that it
// rounds to nearest, with ties to even, but not in products smaller or thinner than these.
func roundsItself(g driver.Gemm) bool {
	const minSide, minVolume = 64, 1 << 28
	return g.TF32 && min(g.M, g.N, g.K) >= minSide && float64(g.M)*float64(g.N)*float64(g.K) >= minVolume
}
