package gpu

import (
	_ "embed"
	"iter"
	"math/bits"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx reduce.cu
//go:embed reduce.ptx
var reducePTX string

// ReduceKernel identifies a kernel of reduce.cu.
type ReduceKernel struct {
	Type    elem.Type
	Average bool // it finishes averages; otherwise it makes partial results
}

// Name returns the kernel's name in the module.
func (k ReduceKernel) Name() string {
	if k.Average {
		return "average_" + k.Type.String()
	}
	return "reduce_" + k.Type.String()
}

// ReduceKernels lists the kernels of reduce.cu.
func ReduceKernels() iter.Seq[ReduceKernel] {
	return func(yield func(ReduceKernel) bool) {
		for t := elem.Int8; t < elem.NumTypes; t++ {
			if !yield(ReduceKernel{t, false}) || !yield(ReduceKernel{t, true}) {
				return
			}
		}
	}
}

// Columns is the argument of those kernels. reduce.cu describes it.
type Columns struct {
	Matrix                                    Operand
	Rows, Partials, Lanes, Op, Team, Adjacent uint64
	Identity                                  [16]byte
}

// A ReductionPlan says how threads share the reduction of a matrix's columns.
type ReductionPlan struct {
	// Parts is how many rows of partial results come out, which remain to be reduced. There
	// are several if the columns alone are too few to occupy a GPU.
	Parts int

	columns Columns
	typ     elem.Type
	blocks  int // for each part
}

// PlanReduction plans device.Space's Reduce, for at most so many parts.
func PlanReduction(r device.Reduction, src device.View, maxParts int) ReductionPlan {
	const warp, busyBlocks, leastPerThread = 32, 1024, 8
	_, width := r.Partial()
	lanes := src.Cols * width
	m := Columns{Matrix: operandOf(src), Rows: uint64(src.Rows), Lanes: uint64(lanes), Op: uint64(r.Op), Identity: r.Identity()}
	// The threads of a warp read neighbouring elements, whichever way those run.
	team := min(blockThreads/min(warp, ceilPowerOfTwo(lanes)), ceilPowerOfTwo(src.Rows))
	if src.Cols > 1 && src.ColStep > 1 {
		m.Adjacent, team = 1, min(blockThreads, ceilPowerOfTwo(src.Rows), max(warp, ceilPowerOfTwo(src.Rows/leastPerThread)))
	}
	m.Team = uint64(team)
	blocks := (lanes*team + blockThreads - 1) / blockThreads
	return ReductionPlan{max(1, min(maxParts, busyBlocks/blocks, src.Rows/(team*leastPerThread))), m, r.Type, blocks}
}

func ceilPowerOfTwo(n int) int { return 1 << bits.Len(uint(max(1, n)-1)) }

// Reduce queues a planned reduction.
func (c *Context) Reduce(p ReductionPlan, partials device.Memory, s driver.Stream) error {
	p.columns.Partials = uint64(partials.Addr)
	g := driver.Geometry{Grid: [3]int{p.blocks, p.Parts, 1}, Block: [3]int{blockThreads, 1, 1}}
	return c.Launch(c.reduce.functions[ReduceKernel{Type: p.typ}], g, BytesOf(&p.columns), s)
}

// Average queues device.Space's Average.
func (c *Context) Average(r device.Reduction, dst device.View, sums device.Memory, s driver.Stream) error {
	m := &Columns{Matrix: operandOf(dst), Rows: uint64(r.Len), Partials: uint64(sums.Addr), Lanes: uint64(dst.Cols)}
	g := driver.Geometry{Grid: [3]int{(dst.Cols + blockThreads - 1) / blockThreads, 1, 1}, Block: [3]int{blockThreads, 1, 1}}
	return c.Launch(c.reduce.functions[ReduceKernel{r.Type, true}], g, BytesOf(m), s)
}
