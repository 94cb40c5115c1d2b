package cudriver

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

// cusolver is a cuSOLVER handle, with a cuBLAS handle of its own. It implements driver.Solver.
type cusolver struct {
	create, destroy, setStream dynlib.Func
	single, double             routines

	blas   *cublas // whose mutex guards the stream of both handles
	handle uintptr
}

// routines are LAPACK's and BLAS's for one element type.
type routines struct {
	potrfWorkspace, potrf, syevdWorkspace, syevd dynlib.Func
	trsm, syrk                                   dynlib.Func
}

// solverLibraries returns the libraries that work on p, newest first. The version in their
// names is 12 in CUDA 13, and 11 before.
func (p platform) solverLibraries() []string {
	if slices.Contains(p.blasLibraries(), "libcublas.so.13") {
		return []string{"libcusolver.so.12", "libcusolver.so.11"}
	}
	return []string{"libcusolver.so.11"}
}

// openSolver loads the newest cuSOLVER that is installed and works on p.
func openSolver(p platform) (*cusolver, error) {
	s, names := new(cusolver), p.solverLibraries()
	funcs := map[string]*dynlib.Func{"cusolverDnCreate": &s.create, "cusolverDnDestroy": &s.destroy, "cusolverDnSetStream": &s.setStream}
	for prefix, r := range map[string]*routines{"cusolverDnS": &s.single, "cusolverDnD": &s.double} {
		funcs[prefix+"potrf_bufferSize"], funcs[prefix+"potrf"] = &r.potrfWorkspace, &r.potrf
		funcs[prefix+"syevd_bufferSize"], funcs[prefix+"syevd"] = &r.syevdWorkspace, &r.syevd
	}
	library, err := dynlib.Open(names...)
	if err == nil {
		err = library.Resolve(funcs)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: no cuSOLVER for this driver and GPU; add the folder of %s to LD_LIBRARY_PATH: %w",
			driver.ErrUnavailable, strings.Join(names, " or "), err)
	}
	return s, nil
}

func (c *context) NewSolver() (driver.Solver, error) {
	p, err := c.platform()
	if err != nil {
		return nil, err
	}
	s, err := openSolver(p)
	if err != nil {
		return nil, err
	}
	if s.blas, err = c.newBLAS(p); err != nil {
		return nil, err
	}
	err = s.blas.library.Resolve(map[string]*dynlib.Func{
		"cublasStrsm_v2": &s.single.trsm, "cublasSsyrk_v2": &s.single.syrk, "cublasDtrsm_v2": &s.double.trsm, "cublasDsyrk_v2": &s.double.syrk,
	})
	if err == nil {
		err = c.Do(func() error {
			return checkSolver("cusolverDnCreate", s.create.Call(uintptr(unsafe.Pointer(&s.handle))))
		})
	}
	if err != nil {
		return nil, errors.Join(err, s.blas.Close())
	}
	return s, nil
}

func checkSolver(function string, status int32) error {
	const allocFailed = 2
	switch status {
	case 0:
		return nil
	case allocFailed:
		return fmt.Errorf("%s: %w", function, driver.ErrOutOfMemory)
	default:
		return fmt.Errorf("%s: cusolverStatus_t %d", function, status)
	}
}

func (s *cusolver) Close() error {
	err := s.blas.context.Do(func() error { return checkSolver("cusolverDnDestroy", s.destroy.Call(s.handle)) })
	return errors.Join(err, s.blas.Close())
}

// The values of cublasFillMode_t, cublasSideMode_t, cublasDiagType_t and cusolverEigMode_t.
const lower, leftSide, nonUnit, withVectors = 0, 0, 0, 1

func (s *cusolver) routines(t elem.Type) *routines {
	if t == elem.Float32 {
		return &s.single
	}
	return &s.double
}

func (s *cusolver) Workspace(d driver.Decomposition) (int, error) {
	if d.LDA > math.MaxInt32 {
		return 0, fmt.Errorf("a stride of %d is more than cuSOLVER takes, %d", d.LDA, math.MaxInt32)
	}
	var elements int32
	r, n, lda := s.routines(d.Type), uintptr(d.N), uintptr(d.LDA)
	err := s.blas.context.Do(func() error {
		if d.Eigen {
			return checkSolver("syevd_bufferSize",
				r.syevdWorkspace.Call(s.handle, withVectors, lower, n, uintptr(d.A), lda, uintptr(d.B), uintptr(unsafe.Pointer(&elements))))
		}
		return checkSolver("potrf_bufferSize", r.potrfWorkspace.Call(s.handle, lower, n, uintptr(d.A), lda, uintptr(unsafe.Pointer(&elements))))
	})
	return int(elements), err
}

func (s *cusolver) Decompose(d driver.Decomposition, stream driver.Stream) error {
	b := s.blas
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.context.Do(func() error {
		err := cmp.Or(
			checkSolver("cusolverDnSetStream", s.setStream.Call(s.handle, uintptr(stream))),
			b.check("cublasSetStream", b.setStream.Call(b.handle, uintptr(stream))))
		switch {
		case err != nil:
			return err
		case d.Eigen:
			return checkSolver("syevd", s.routines(d.Type).syevd.Call(s.handle, withVectors, lower,
				uintptr(d.N), uintptr(d.A), uintptr(d.LDA), uintptr(d.B), uintptr(d.Work), uintptr(d.WorkLen), uintptr(d.Info)))
		}
		return s.invert(d)
	})
}

// invert factorises A = LLᵀ, and forms L⁻ᵀL⁻¹. At order 4,096 on an H100, LAPACK's way
// with potri takes twice as long.
func (s *cusolver) invert(d driver.Decomposition) error {
	r, blas := s.routines(d.Type), s.blas
	n, a, lda, b := uintptr(d.N), uintptr(d.A), uintptr(d.LDA), uintptr(d.B)
	one, zero := scalar(d.Type, 1), scalar(d.Type, 0)
	if err := checkSolver("potrf", r.potrf.Call(s.handle, lower, n, a, lda, uintptr(d.Work), uintptr(d.WorkLen), uintptr(d.Info))); err != nil {
		return err
	}
	if err := blas.check("trsm", r.trsm.Call(blas.handle, leftSide, lower, operation(false), nonUnit, n, n, uintptr(one), a, lda, b, n)); err != nil {
		return err
	}
	return blas.check("syrk", r.syrk.Call(blas.handle, lower, operation(true), n, n, uintptr(one), b, n, uintptr(zero), a, lda))
}
