package cudriver

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"sync"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

// cublas is a cuBLAS handle. It implements driver.BLAS.
type cublas struct {
	library                          *dynlib.Library
	create, destroy, setStream, gemm dynlib.Func
	statusString                     func(status int32) string

	context     *context
	tensorCores bool

	mu     sync.Mutex // guards the stream that handle is set to
	handle uintptr
}

// platform is what decides which releases of cuBLAS work.
type platform struct {
	driver     int // the newest CUDA that it runs, as 1000·major + 10·minor
	capability int // of the GPU, as 10·major + minor
}

// blasLibraries returns the libraries that work on p, newest first. One that is newer than
// the driver loads, and fails at its first call. CUDA 13 has no code for GPUs before Turing.
func (p platform) blasLibraries() (names []string) {
	const turing = 75
	newest := min(13, p.driver/1000)
	if p.capability < turing {
		newest = min(12, newest)
	}
	for major := max(11, newest); major >= 11; major-- {
		names = append(names, fmt.Sprint("libcublas.so.", major))
	}
	return names
}

func (c *context) platform() (platform, error) {
	const capabilityMajor, capabilityMinor = 75, 76
	var version, major, minor int32
	err := cmp.Or(
		check("cuDriverGetVersion", cu.driverGetVersion.Call(uintptr(unsafe.Pointer(&version)))),
		check("cuDeviceGetAttribute", cu.deviceGetAttribute.Call(uintptr(unsafe.Pointer(&major)), capabilityMajor, uintptr(c.device))),
		check("cuDeviceGetAttribute", cu.deviceGetAttribute.Call(uintptr(unsafe.Pointer(&minor)), capabilityMinor, uintptr(c.device))))
	return platform{int(version), int(10*major + minor)}, err
}

// openBLAS loads the newest cuBLAS that is installed and works on p.
func openBLAS(p platform) (*cublas, error) {
	const ampere = 80
	b, names := &cublas{tensorCores: p.capability >= ampere}, p.blasLibraries()
	var statusString dynlib.Func
	library, err := dynlib.Open(names...)
	if err == nil {
		err = library.Resolve(map[string]*dynlib.Func{
			"cublasCreate_v2": &b.create, "cublasDestroy_v2": &b.destroy, "cublasSetStream_v2": &b.setStream,
			"cublasGemmEx": &b.gemm, "cublasGetStatusString": &statusString,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("%w: no cuBLAS for this driver and GPU; add the folder of %s to LD_LIBRARY_PATH: %w",
			driver.ErrUnavailable, strings.Join(names, " or "), err)
	}
	b.library, b.statusString = library, dynlib.Bind[func(int32) string](statusString)
	return b, nil
}

func (b *cublas) check(function string, status int32) error {
	const allocFailed = 3
	switch status {
	case 0:
		return nil
	case allocFailed:
		return fmt.Errorf("%s: %w", function, driver.ErrOutOfMemory)
	default:
		return fmt.Errorf("%s: %s", function, b.statusString(status))
	}
}

func (c *context) NewBLAS() (driver.BLAS, error) {
	p, err := c.platform()
	if err != nil {
		return nil, err
	}
	b, err := c.newBLAS(p)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (c *context) newBLAS(p platform) (*cublas, error) {
	b, err := openBLAS(p)
	if err != nil {
		return nil, err
	}
	b.context = c
	if err := c.Do(func() error { return b.check("cublasCreate", b.create.Call(uintptr(unsafe.Pointer(&b.handle)))) }); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *cublas) TensorCores() bool { return b.tensorCores }

func (b *cublas) Close() error {
	return b.context.Do(func() error { return b.check("cublasDestroy", b.destroy.Call(b.handle)) })
}

// The values of cudaDataType_t, cublasComputeType_t and cublasGemmAlgo_t.
const (
	real32F, real64F, real16BF                 = 0, 1, 14
	compute32F, compute64F, compute32FFastTF32 = 68, 70, 77
	defaultAlgorithm                           = ^uintptr(0) // -1
)

func (b *cublas) Gemm(g driver.Gemm, s driver.Stream) error {
	if largest := max(g.M, g.N, g.K, g.LDA, g.LDB, g.LDC); largest > math.MaxInt32 {
		return fmt.Errorf("a dimension or stride of %d is more than cuBLAS takes, %d", largest, math.MaxInt32)
	}
	var operands, result, compute uintptr = real32F, real32F, compute32F
	alpha, beta := scalar(g.Operands, g.Alpha), scalar(g.Operands, g.Beta)
	switch {
	case g.Operands == elem.Float64:
		operands, result, compute = real64F, real64F, compute64F
	case g.Operands == elem.BFloat16:
		operands = real16BF
	case g.TF32:
		compute = compute32FFastTF32
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.context.Do(func() error {
		if err := b.check("cublasSetStream", b.setStream.Call(b.handle, uintptr(s))); err != nil {
			return err
		}
		return b.check("cublasGemmEx", b.gemm.Call(b.handle, operation(g.TransA), operation(g.TransB), uintptr(g.M), uintptr(g.N), uintptr(g.K),
			uintptr(alpha), uintptr(g.A), operands, uintptr(g.LDA), uintptr(g.B), operands, uintptr(g.LDB),
			uintptr(beta), uintptr(g.C), result, uintptr(g.LDC), compute, defaultAlgorithm))
	})
}

// scalar returns x as a routine on operands of type t takes it.
func scalar(t elem.Type, x float64) unsafe.Pointer {
	if t == elem.Float64 {
		return unsafe.Pointer(&x)
	}
	return unsafe.Pointer(new(float32(x)))
}

// operation returns a cublasOperation_t.
func operation(transposed bool) uintptr {
	if transposed {
		return 1
	}
	return 0
}
