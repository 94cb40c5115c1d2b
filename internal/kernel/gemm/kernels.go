package gemm

// tileRows is the height of a full tile of C.
const tileRows = 6

// kernels is what one instruction set brings to the product.
type kernels[F Float] struct {
	lanes      int // elements in a vector
	tileCols   int // of a full tile, and so of a strip of B
	blockBytes int // of B that stay in the second-level cache

	tiles [tileRows][]tileKernel[F] // by rows and by vectors in a row, each less one

	copyA, copyB  stripCopier[F] // for strips of tileRows and of tileCols elements
	transpose     transposer[F]
	transposeRows int
}

// tileKernel updates a row of tiles by the package's rule on bits.
type tileKernel[F Float] func(t tileRow[F])

// tileRow is the argument of a tileKernel. The generator knows its layout.
type tileRow[F Float] struct {
	a, b, c            []F
	aRowStep, aColStep int
	bRowStep           int // whole vectors of each row of b are read
	bNext              int // from one tile's strip of b to the next one's
	cRowStep           int
	depth, tiles       int // both positive
	lastLanes          int // columns in the last vector of a tile
	alpha, beta        F
}

// stripCopier cuts rows of src into strips, and stores each without padding, dstNext
// elements after the one before. rows and strips are positive.
type stripCopier[F Float] func(dst, src []F, srcStep, dstNext, rows, strips int)

// transposer writes kernels.transposeRows rows of src as columns of dst. cols is a
// positive multiple of transposeCols.
type transposer[F Float] func(dst, src []F, dstStep, srcStep, cols int)

const transposeCols = 4

// instructionSet is the kernels for both element types.
type instructionSet struct {
	name   string
	single *kernels[float32]
	double *kernels[float64]
}

// supported lists the sets that this processor runs, the fastest first.
var supported = append(vectorSets(), instructionSet{"none", portable[float32](), portable[float64]()})

// Instructions names the vector instructions that the product uses on this processor.
func Instructions() string { return supported[0].name }

func kernelsOf[F Float](s instructionSet) *kernels[F] {
	if k, ok := any(s.single).(*kernels[F]); ok {
		return k
	}
	return any(s.double).(*kernels[F])
}
