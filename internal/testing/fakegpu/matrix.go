package fakegpu

import (
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

func matrixKernels() map[string]Kernel {
	kernels := make(map[string]Kernel)
	for k := range gpu.MatrixKernels() {
		kernels[k.Name()] = Kernel{Run: func(memory Memory, _ driver.Geometry, params []byte) {
			if k.Work == gpu.CopiesNest {
				copyNest(memory, k.Dst.Size(), &elem.Slice[gpu.Nest](params)[0])
				return
			}
			m := &elem.Slice[gpu.Strided](params)[0]
			if k.Work == gpu.CopiesSymmetric {
				_ = device.Host.CopySymmetric(symmetricOf(memory, m, m.Dst, k.Dst), symmetricOf(memory, m, m.B, k.Src)) // never fails
				return
			}
			dst, a, b := viewOf(memory, m, m.Dst, k.Dst), viewOf(memory, m, m.A, k.Src), viewOf(memory, m, m.B, k.Src)
			if k.Work == gpu.Applies {
				_ = device.Host.Apply(device.Formula{Op: device.Op(m.Op), Alpha: m.Alpha}, dst, a, b) // never fails
			} else {
				_ = device.Host.Copy(dst, b)
			}
		}}
	}
	return kernels
}

func copyNest(memory Memory, size int, n *gpu.Nest) {
	for i := range n.Elements {
		var to, from uint64
		for _, l := range n.Loops[:n.Depth] {
			to, from = to+i%l.Count*l.DstStep, from+i%l.Count*l.SrcStep
			i /= l.Count
		}
		copy(memory(driver.Ptr(n.Dst+to*uint64(size)), size), memory(driver.Ptr(n.Src+from*uint64(size)), size))
	}
}

func viewOf(memory Memory, m *gpu.Strided, o gpu.Operand, t elem.Type) device.View {
	if o.Addr == 0 {
		return device.View{}
	}
	size := uint64(t.Size())
	span := (m.Rows-1)*o.RowStep + (m.Cols-1)*o.ColStep + size
	alignment := min(16, gpu.MatrixVectorLen*size)
	if m.Vectors > 0 && (o.ColStep != size || o.Addr%alignment != 0 || m.Rows > 1 && o.RowStep%alignment != 0) {
		o.Addr = 0 // a misaligned vector
	}
	return device.View{
		Memory: device.HostMemory(memory(driver.Ptr(o.Addr), int(span))), Type: t,
		Rows: int(m.Rows), Cols: int(m.Cols), RowStep: int(o.RowStep / size), ColStep: int(o.ColStep / size),
	}
}

func symmetricOf(memory Memory, m *gpu.Strided, o gpu.Operand, t elem.Type) device.View {
	if o.RowStep == 0 {
		m = &gpu.Strided{Rows: 1, Cols: m.Rows * (m.Rows + 1) / 2}
	}
	return viewOf(memory, m, o, t)
}

type blasHandle struct{ context *context }

func (c *context) NewBLAS() (driver.BLAS, error) {
	defer c.lock()()
	c.changingMemory()
	c.create()
	c.counts.BLASHandles++
	return &blasHandle{context: c}, nil
}

// TensorCores is true of every GPU but the second.
func (b *blasHandle) TensorCores() bool { return b.context.gpu != 1 }

func (b *blasHandle) Close() error { return b.context.destroy() }

// Gemm reads each column-major matrix as its row-major transpose. It never rounds to TF32,
// as cuBLAS need not for products as small as those of tests.
func (b *blasHandle) Gemm(g driver.Gemm, s driver.Stream) error {
	c := b.context
	operand := func(t elem.Type, p driver.Ptr, rows, cols, stride int, transposed bool) (blas.Transpose, device.View) {
		op := blas.NoTrans
		if transposed {
			op, rows, cols = blas.Trans, cols, rows
		}
		memory := device.HostMemory(c.bytes(p, ((cols-1)*stride+rows)*t.Size()))
		return op, device.View{Memory: memory, Type: t, Rows: cols, Cols: rows, RowStep: stride, ColStep: 1}
	}
	return c.queueFunc(s, func() {
		p, result := device.Product{Alpha: g.Alpha, Beta: g.Beta}, g.Operands
		if g.Operands == elem.BFloat16 {
			p.Precision, result = device.BF16, elem.Float32
		}
		p.TransB, p.B = operand(g.Operands, g.A, g.M, g.K, g.LDA, g.TransA)
		p.TransA, p.A = operand(g.Operands, g.B, g.K, g.N, g.LDB, g.TransB)
		_, p.C = operand(result, g.C, g.M, g.N, g.LDC, false)
		_ = device.Host.Gemm(p) // never fails
	})
}
