package main

import "fmt"

// The fields of the argument of a tile kernel, a gemm.tileRow.
const (
	argA        = "t_a_base+0(FP)"
	argB        = "t_b_base+24(FP)"
	argC        = "t_c_base+48(FP)"
	argARowStep = "t_aRowStep+72(FP)"
	argAColStep = "t_aColStep+80(FP)"
	argBRowStep = "t_bRowStep+88(FP)"
	argBNext    = "t_bNext+96(FP)"
	argCRowStep = "t_cRowStep+104(FP)"
	argDepth    = "t_depth+112(FP)"
	argTiles    = "t_tiles+120(FP)"
	argLanes    = "t_lastLanes+128(FP)"
	scalarsAt   = 136
)

func (f float) argAlpha() string { return fmt.Sprintf("t_alpha+%d(FP)", scalarsAt) }
func (f float) argBeta() string  { return fmt.Sprintf("t_beta+%d(FP)", scalarsAt+f.size) }

// The parameters of a gemm.stripCopier and a gemm.transposer.
const (
	copyParams        = "dst, src []%s, srcStep, dstNext, rows, strips int"
	copyArgBytes      = 80
	transposeParams   = "dst, src []%s, dstStep, srcStep, cols int"
	transposeArgBytes = 72
)

// shape is a tile of C, all of which is held in vector registers.
type shape struct {
	rows, vectors int
	full          bool // the largest, which does nearly all the work
}

// sum returns the number of the register that accumulates a vector of the tile.
func (s shape) sum(row, vector int) int { return row*s.vectors + vector }

// tileEmitter spells the parts of a tile kernel.
type tileEmitter interface {
	loadArguments(s shape)
	// startTile clears the sums, and points at the first column of A and row of B.
	startTile(s shape)
	// repeat runs body while at least n steps of the depth are left, and takes n off.
	repeat(label string, n int, body func())
	// step adds the outer product of a column of A and a row of B to the sums.
	step(s shape)
	// finishTile sets the tile of C to alpha times the sums plus beta times itself.
	finishTile(s shape)
	// nextTile moves right, and jumps to label unless that was the last tile.
	nextTile(s shape, label string)
}

func emitTile(out *file, e tileEmitter, symbol string, f float, s shape) {
	const unroll = 4
	out.function(symbol, fmt.Sprintf("t tileRow[%s]", f.name), scalarsAt+2*f.size)
	e.loadArguments(s)
	out.label("tile")
	e.startTile(s)
	if s.full {
		e.repeat("unrolled", unroll, func() {
			for range unroll {
				e.step(s)
			}
		})
	}
	e.repeat("step", 1, func() { e.step(s) })
	e.finishTile(s)
	e.nextTile(s, "tile")
}
