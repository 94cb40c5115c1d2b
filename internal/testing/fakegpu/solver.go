package fakegpu

import (
	"math"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

type solver struct{ context *context }

func (c *context) NewSolver() (driver.Solver, error) {
	defer c.lock()()
	c.changingMemory()
	c.create()
	return solver{c}, nil
}

func (s solver) Close() error { return s.context.destroy() }

func (solver) Workspace(d driver.Decomposition) (int, error) { return d.N * d.N, nil }

// Decompose reads each column-major matrix as its row-major transpose.
func (s solver) Decompose(d driver.Decomposition, stream driver.Stream) error {
	c := s.context
	view := func(p driver.Ptr, rows, stride int) device.View {
		memory := device.HostMemory(c.bytes(p, ((rows-1)*stride+d.N)*d.Type.Size()))
		return device.View{Memory: memory, Type: d.Type, Rows: rows, Cols: d.N, RowStep: stride, ColStep: 1}
	}
	return c.queueFunc(stream, func() {
		a, work, info := view(d.A, d.N, d.LDA), view(d.Work, d.N, d.N), elem.Slice[int32](c.bytes(d.Info, 4))
		_ = device.Host.CopySymmetric(work, a) // the host's copies never fail
		if d.Eigen {
			info[0] = 0
			if device.Host.Eigen(work, view(d.B, 1, d.N)) != nil { // an eigenvalue overflows
				_ = device.Host.Apply(device.Formula{Op: device.Fill, Alpha: math.Inf(1)}, view(d.B, 1, d.N), device.View{}, device.View{})
			}
			_ = device.Host.Copy(a, work.Transposed())
			return
		}
		failedOrder, _ := device.Host.Invert(work)
		info[0] = int32(failedOrder)
		// B should be the identity, so a wrong one spoils the result.
		_ = device.Host.Gemm(device.Product{TransA: blas.NoTrans, TransB: blas.NoTrans, Alpha: 1, A: work, B: view(d.B, d.N, d.N), C: a})
	})
}
