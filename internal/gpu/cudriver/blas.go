package cudriver

import (
	"fmt"
	"math"
	"sync"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

// cublas is the library's functions. loadBLAS writes it once.
var cublas struct {
	create, destroy, setStream, sgemm, dgemm, getStatusString dynlib.Func

	statusString func(status int32) string
}

var loadBLAS = sync.OnceValue(func() error {
	library, err := dynlib.Open("libcublas.so.13", "libcublas.so.12", "libcublas.so.11")
	if err == nil {
		err = library.Resolve(map[string]*dynlib.Func{
			"cublasCreate_v2": &cublas.create, "cublasDestroy_v2": &cublas.destroy, "cublasSetStream_v2": &cublas.setStream,
			"cublasSgemm_v2": &cublas.sgemm, "cublasDgemm_v2": &cublas.dgemm, "cublasGetStatusString": &cublas.getStatusString,
		})
	}
	if err != nil {
		return fmt.Errorf("%w: no cuBLAS 11, 12 or 13; add its folder to LD_LIBRARY_PATH: %w", driver.ErrUnavailable, err)
	}
	cublas.statusString = dynlib.Bind[func(int32) string](cublas.getStatusString)
	return nil
})

func checkBLAS(function string, status int32) error {
	const allocFailed = 3
	switch status {
	case 0:
		return nil
	case allocFailed:
		return fmt.Errorf("%s: %w", function, driver.ErrOutOfMemory)
	default:
		return fmt.Errorf("%s: %s", function, cublas.statusString(status))
	}
}

func (c *context) LoadBLAS() error {
	if err := loadBLAS(); err != nil {
		return err
	}
	c.blasMu.Lock()
	defer c.blasMu.Unlock()
	if c.blas != 0 {
		return nil
	}
	return c.Do(func() error { return checkBLAS("cublasCreate", cublas.create.Call(uintptr(unsafe.Pointer(&c.blas)))) })
}

func (c *context) closeBLAS() error {
	if c.blas == 0 {
		return nil
	}
	return c.Do(func() error { return checkBLAS("cublasDestroy", cublas.destroy.Call(c.blas)) })
}

// Gemm computes at the type's full precision, which is cuBLAS's default.
func (c *context) Gemm(g driver.Gemm, s driver.Stream) error {
	if largest := max(g.M, g.N, g.K, g.LDA, g.LDB, g.LDC); largest > math.MaxInt32 {
		return fmt.Errorf("a dimension or stride of %d is more than cuBLAS takes, %d", largest, math.MaxInt32)
	}
	gemm, alpha, beta := cublas.dgemm, unsafe.Pointer(&g.Alpha), unsafe.Pointer(&g.Beta)
	if !g.Double {
		gemm, alpha, beta = cublas.sgemm, unsafe.Pointer(new(float32(g.Alpha))), unsafe.Pointer(new(float32(g.Beta)))
	}
	c.blasMu.Lock()
	defer c.blasMu.Unlock()
	return c.Do(func() error {
		if err := checkBLAS("cublasSetStream", cublas.setStream.Call(c.blas, uintptr(s))); err != nil {
			return err
		}
		return checkBLAS("cublasGemm", gemm.Call(c.blas, operation(g.TransA), operation(g.TransB), uintptr(g.M), uintptr(g.N), uintptr(g.K),
			uintptr(alpha), uintptr(g.A), uintptr(g.LDA), uintptr(g.B), uintptr(g.LDB), uintptr(beta), uintptr(g.C), uintptr(g.LDC)))
	})
}

// operation returns a cublasOperation_t.
func operation(transposed bool) uintptr {
	if transposed {
		return 1
	}
	return 0
}
