package gpu

import (
	_ "embed"
	"errors"
	"fmt"
	"iter"
	"math/bits"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx matrix.cu
//go:embed matrix.ptx
var matrixPTX string

// MatrixKernel identifies a kernel of matrix.cu.
type MatrixKernel struct {
	Dst, Src elem.Type
	Apply    bool // it computes a formula; otherwise it copies or converts
}

// Name returns the kernel's name in the module.
func (k MatrixKernel) Name() string {
	if k.Apply {
		return "apply_" + k.Dst.String()
	}
	return fmt.Sprintf("copy_%v_from_%v", k.Dst, k.Src)
}

// MatrixKernels lists the kernels of matrix.cu.
func MatrixKernels() iter.Seq[MatrixKernel] {
	return func(yield func(MatrixKernel) bool) {
		for dst := elem.Int8; dst < elem.NumTypes; dst++ {
			for src := elem.Int8; src < elem.NumTypes; src++ {
				copies, converts := dst == src && dst == copiedAs(dst), dst != src && dst.IsFloat() && src.IsFloat()
				applies := dst == src && (dst == elem.Float32 || dst == elem.Float64)
				if (copies || converts || applies) && !yield(MatrixKernel{dst, src, applies}) {
					return
				}
			}
		}
	}
}

// copiedAs returns the type whose kernel copies elements of t.
func copiedAs(t elem.Type) elem.Type {
	if t.IsComplex() {
		return t
	}
	return elem.Uint8 + elem.Type(bits.TrailingZeros(uint(t.Size())))
}

type matrixKernels struct {
	module    driver.Module
	functions map[MatrixKernel]driver.Function
}

func (m *matrixKernels) load(ctx driver.Context) (err error) {
	if m.module, err = ctx.LoadModule(matrixPTX); err != nil {
		return err
	}
	m.functions = make(map[MatrixKernel]driver.Function)
	for k := range MatrixKernels() {
		if m.functions[k], err = ctx.Function(m.module, k.Name()); err != nil {
			return errors.Join(err, ctx.CloseModule(m.module))
		}
	}
	return nil
}

// Strided is the argument of the matrix kernels. matrix.cu describes it.
type Strided struct {
	Rows, Cols, Vectors uint64
	Dst, A, B           Operand
	Op                  uint64
	Alpha               float64
}

// Operand is a matrix in a Strided. Its steps are in bytes.
type Operand struct{ Addr, RowStep, ColStep uint64 }

// MatrixVectorLen is the elements in a vector of the matrix kernels.
const MatrixVectorLen = 4

// CopyView queues device.Space's Copy.
func (c *Context) CopyView(dst, src device.View, s driver.Stream) error {
	kernel := MatrixKernel{Dst: dst.Type, Src: src.Type}
	if dst.Type == src.Type {
		if dst.Contiguous() && src.Contiguous() {
			return c.Copy(driver.Ptr(dst.Addr), driver.Ptr(src.Addr), dst.PackedLen(), s)
		}
		kernel = MatrixKernel{Dst: copiedAs(dst.Type), Src: copiedAs(dst.Type)}
	}
	return c.launchStrided(kernel, device.Formula{}, dst, device.View{}, src, s)
}

// Apply queues device.Space's Apply.
func (c *Context) Apply(f device.Formula, dst, a, b device.View, s driver.Stream) error {
	return c.launchStrided(MatrixKernel{dst.Type, dst.Type, true}, f, dst, a, b, s)
}

func (c *Context) launchStrided(k MatrixKernel, f device.Formula, dst, a, b device.View, s driver.Stream) error {
	const threads, maxGridSide = 256, 1<<16 - 1 // the kernels loop beyond the grid
	device.JoinRows(&dst, &a, &b)
	vectors := 0
	if hasVectors(dst) && hasVectors(a) && hasVectors(b) {
		vectors = dst.Cols / MatrixVectorLen
	}
	m := &Strided{
		Rows: uint64(dst.Rows), Cols: uint64(dst.Cols), Vectors: uint64(vectors),
		Dst: operandOf(dst), A: operandOf(a), B: operandOf(b), Op: uint64(f.Op), Alpha: f.Alpha,
	}
	// A block takes several rows if they are short.
	visits := dst.Cols - vectors*(MatrixVectorLen-1)
	width := min(threads, 1<<bits.Len(uint(visits-1)))
	height := threads / width
	return c.Launch(c.matrix.functions[k], driver.Geometry{
		Grid:  [3]int{min((visits+width-1)/width, 16*maxGridSide), min((dst.Rows+height-1)/height, maxGridSide), 1},
		Block: [3]int{width, height, 1},
	}, BytesOf(m), s)
}

// hasVectors reports whether every row of v starts with aligned vectors, or v is not used.
func hasVectors(v device.View) bool {
	if v.Empty() {
		return true
	}
	alignment := min(16, MatrixVectorLen*v.Type.Size())
	return v.ColStep == 1 && v.Addr%uintptr(alignment) == 0 && (v.Rows == 1 || v.RowStep*v.Type.Size()%alignment == 0)
}

func operandOf(v device.View) Operand {
	return Operand{uint64(v.Addr), uint64(v.RowStep * v.Type.Size()), uint64(v.ColStep * v.Type.Size())}
}
