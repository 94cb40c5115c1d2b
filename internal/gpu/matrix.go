package gpu

import (
	_ "embed"
	"fmt"
	"iter"
	"math/bits"
	"slices"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx matrix.cu
//go:embed matrix.ptx
var matrixPTX string

// MatrixWork is what a kernel of matrix.cu does.
type MatrixWork string

// The kinds of work. Their values begin the kernels' names.
const (
	Applies         MatrixWork = "apply" // a formula
	Copies          MatrixWork = "copy"  // or converts
	Transposes      MatrixWork = "transpose"
	CopiesNest      MatrixWork = "nest"
	CopiesSymmetric MatrixWork = "symmetric"
)

// MatrixKernel identifies a kernel of matrix.cu.
type MatrixKernel struct {
	Work     MatrixWork
	Dst, Src elem.Type
}

// Name returns the kernel's name in the module.
func (k MatrixKernel) Name() string {
	if k.Work == Copies {
		return fmt.Sprintf("copy_%v_from_%v", k.Dst, k.Src)
	}
	return fmt.Sprintf("%s_%v", k.Work, k.Dst)
}

// MatrixKernels lists the kernels of matrix.cu.
func MatrixKernels() iter.Seq[MatrixKernel] {
	var kernels []MatrixKernel
	for _, t := range []elem.Type{elem.Float32, elem.Float64} {
		kernels = append(kernels, MatrixKernel{Applies, t, t}, MatrixKernel{CopiesSymmetric, t, t})
	}
	for dst := elem.Int8; dst < elem.NumTypes; dst++ {
		if dst == copiedAs(dst) {
			kernels = append(kernels, copier(Copies, dst), copier(Transposes, dst), copier(CopiesNest, dst))
		}
		for src := elem.Int8; src < elem.NumTypes; src++ {
			if dst != src && dst.IsFloat() && src.IsFloat() {
				kernels = append(kernels, MatrixKernel{Copies, dst, src})
			}
		}
	}
	return slices.Values(kernels)
}

// copier returns the kernel that does some work on elements of t, which only moves them.
func copier(work MatrixWork, t elem.Type) MatrixKernel {
	return MatrixKernel{work, copiedAs(t), copiedAs(t)}
}

// copiedAs returns the type whose kernel copies elements of t.
func copiedAs(t elem.Type) elem.Type {
	if t.IsComplex() {
		return t
	}
	return elem.Uint8 + elem.Type(bits.TrailingZeros(uint(t.Size())))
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

const maxGridSide = 1<<16 - 1 // the kernels loop beyond

// CopyView queues device.Space's Copy.
func (c *Context) CopyView(dst, src device.View, s driver.Stream) error {
	switch {
	case dst.Type != src.Type:
		return c.launchStrided(MatrixKernel{Copies, dst.Type, src.Type}, device.Formula{}, dst, device.View{}, src, s)
	case dst.Contiguous() && src.Contiguous():
		return c.Copy(driver.Ptr(dst.Addr), driver.Ptr(src.Addr), dst.PackedLen(), s)
	case device.Transposes(dst, src):
		return c.transpose(dst, src, s)
	}
	return c.launchStrided(copier(Copies, dst.Type), device.Formula{}, dst, device.View{}, src, s)
}

func (c *Context) transpose(dst, src device.View, s driver.Stream) error {
	const tileSide = 32 // as in matrix.cu
	tiles := func(n int) int { return min((n+tileSide-1)/tileSide, maxGridSide) }
	m := &Strided{Rows: uint64(dst.Rows), Cols: uint64(dst.Cols), Dst: operandOf(dst), B: operandOf(src)}
	g := driver.Geometry{Grid: [3]int{tiles(dst.Cols), tiles(dst.Rows), 1}, Block: [3]int{tileSide, blockThreads / tileSide, 1}}
	return c.Launch(c.matrix.functions[copier(Transposes, dst.Type)], g, BytesOf(m), s)
}

// CopySymmetric queues device.Space's CopySymmetric.
func (c *Context) CopySymmetric(dst, src device.View, s driver.Stream) error {
	const side = 16 // of a block, so that reading down a column uses whole sectors too
	order := max(dst.Rows, src.Rows)
	operand := func(v device.View) Operand {
		if v.Rows < order {
			v.RowStep = 0
		}
		return operandOf(v)
	}
	m := &Strided{Rows: uint64(order), Cols: uint64(order), Dst: operand(dst), B: operand(src)}
	blocks := min((order+side-1)/side, maxGridSide)
	g := driver.Geometry{Grid: [3]int{blocks, blocks, 1}, Block: [3]int{side, side, 1}}
	return c.Launch(c.matrix.functions[MatrixKernel{CopiesSymmetric, dst.Type, dst.Type}], g, BytesOf(m), s)
}

// Nest is the argument of the kernels that copy a device.Nest. matrix.cu describes it.
type Nest struct {
	Dst, Src, Elements, Depth uint64
	Loops                     [device.MaxLoops]struct{ Count, DstStep, SrcStep uint64 }
}

// CopyNest queues device.Space's CopyNest.
func (c *Context) CopyNest(n *device.Nest, s driver.Stream) error {
	dst, src := n.Spans()
	m := &Nest{Dst: uint64(dst.Addr), Src: uint64(src.Addr), Elements: 1, Depth: uint64(len(n.Loops()))}
	for i, l := range n.Loops() {
		m.Loops[i].Count, m.Loops[i].DstStep, m.Loops[i].SrcStep = uint64(l.Count), uint64(l.DstStep), uint64(l.SrcStep)
		m.Elements *= uint64(l.Count)
	}
	return c.Launch(c.matrix.functions[copier(CopiesNest, dst.Type)], geometry(int(m.Elements), 1), BytesOf(m), s)
}

// Apply queues device.Space's Apply.
func (c *Context) Apply(f device.Formula, dst, a, b device.View, s driver.Stream) error {
	return c.launchStrided(MatrixKernel{Applies, dst.Type, dst.Type}, f, dst, a, b, s)
}

func (c *Context) launchStrided(k MatrixKernel, f device.Formula, dst, a, b device.View, s driver.Stream) error {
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
	width := min(blockThreads, ceilPowerOfTwo(visits))
	height := blockThreads / width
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
