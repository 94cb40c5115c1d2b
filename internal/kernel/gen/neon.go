package main

import (
	"fmt"
	"math/bits"
	"strings"
)

// neon emits for arm64. A tile kernel keeps these in registers, with steps in bytes:
//
//	R0 to R5      the current element of each row of A
//	R6, R7, R8    the start of A, its row step and its column step
//	R9, R10, R11  the start of B's strip, its current row, and its row step
//	R12, R13      the tile of C, and its row step
//	R14, R15      the depth and the tiles that are left
//	V24 to V27    a row of B
type neon struct {
	*file
	float
}

func newNEON(out *file, f float) target { return neon{out, f} }

const neonBytes = 16

func (n neon) reg(number int) string { return fmt.Sprintf("V%d.%s", number, n.pick("S4", "D2")) }

// list names count registers from first on, as the loads and stores take them.
func (n neon) list(first, count int) string {
	var names []string
	for i := range count {
		names = append(names, n.reg(first+i))
	}
	return "[" + strings.Join(names, ", ") + "]"
}

func (n neon) loadStep(arg, reg string) {
	n.op("MOVD %s, %s", arg, reg)
	n.op("LSL $%d, %s", bits.TrailingZeros(uint(n.size)), reg)
}

func (n neon) loadArguments(shape) {
	n.op("MOVD %s, R6", argA)
	n.op("MOVD %s, R9", argB)
	n.op("MOVD %s, R12", argC)
	n.op("MOVD %s, R15", argTiles)
	n.loadStep(argARowStep, "R7")
	n.loadStep(argAColStep, "R8")
	n.loadStep(argBRowStep, "R11")
	n.loadStep(argCRowStep, "R13")
}

func (n neon) startTile(s shape) {
	for i := range s.rows * s.vectors {
		n.op("VMOVI $0, V%d.B16", i)
	}
	n.op("MOVD R6, R0")
	for row := 1; row < s.rows; row++ {
		n.op("ADD R7, R%d, R%d", row-1, row)
	}
	n.op("MOVD R9, R10")
	n.op("MOVD %s, R14", argDepth)
}

func (n neon) repeat(label string, count int, body func()) {
	n.op("SUBS $%d, R14", count)
	n.op("BLT %s_done", label)
	n.label(label)
	body()
	n.op("SUBS $%d, R14", count)
	n.op("BGE %s", label)
	n.label(label + "_done")
	if count > 1 {
		n.op("ADD $%d, R14", count)
	}
}

func (n neon) step(s shape) {
	n.op("VLD1.P (R10)(R11), %s", n.list(24, s.vectors))
	for row := range s.rows {
		a := 28 + row%4
		n.op("VLD1R.P (R%d)(R8), %s", row, n.list(a, 1))
		for v := range s.vectors {
			n.op("VFMLA %s, %s, %s", n.reg(24+v), n.reg(a), n.reg(s.sum(row, v)))
		}
	}
}

// broadcast fills V28 with a scalar argument, whose bits it leaves in R1.
func (n neon) broadcast(arg string) {
	n.op("%s %s, R1", n.pick("MOVWU", "MOVD"), arg)
	n.op("VDUP R1, %s", n.reg(28))
}

func (n neon) finishTile(s shape) {
	n.broadcast(n.argAlpha())
	for i := range s.rows * s.vectors {
		// Go's assembler lacks the vector FMUL.
		n.op("WORD $%#x // FMUL %s, %s, %[3]s", 0x6e20dc00|n.size/8<<22|28<<16|i<<5|i, n.reg(28), n.reg(i))
	}
	n.broadcast(n.argBeta())
	n.op("%s $1, R1", n.pick("LSLW", "LSL")) // zero if beta is ±0
	n.op("MOVD %s, R2", argLanes)

	// NEON has no masks, so each number of columns in the last vector has its own code.
	lanes := neonBytes / n.size
	for used := lanes; used > 0; used-- {
		if used > 1 {
			n.op("CMP $%d, R2", used)
			n.op("BLT lanes%d", used-1)
		}
		n.updateC(s, used)
		if used > 1 {
			n.op("B stored")
			n.label(fmt.Sprint("lanes", used-1))
		}
	}
	n.label("stored")
}

// updateC adds beta times C to the sums unless beta is ±0, and stores them.
func (n neon) updateC(s shape, lastLanes int) {
	whole, singles := s.vectors, 0
	if lastLanes < neonBytes/n.size {
		whole, singles = s.vectors-1, lastLanes
	}
	eachRow := func(emit func(row int)) {
		n.op("MOVD R12, R3")
		for row := range s.rows {
			n.op("MOVD R3, R0")
			n.op("ADD R13, R3")
			emit(row)
		}
	}
	element := n.pick("S", "D")

	n.op("CBZ R1, store%d", lastLanes)
	eachRow(func(row int) {
		if whole > 0 {
			n.op("VLD1.P %d(R0), %s", whole*neonBytes, n.list(24, whole))
		}
		for lane := range singles {
			n.op("VLD1.P %d(R0), V%d.%s[%d]", n.size, 24+whole, element, lane)
		}
		for v := range s.vectors {
			n.op("VFMLA %s, %s, %s", n.reg(24+v), n.reg(28), n.reg(s.sum(row, v)))
		}
	})
	n.label(fmt.Sprint("store", lastLanes))
	eachRow(func(row int) {
		if whole > 0 {
			n.op("VST1.P %s, %d(R0)", n.list(s.sum(row, 0), whole), whole*neonBytes)
		}
		for lane := range singles {
			n.op("VST1.P V%d.%s[%d], %d(R0)", s.sum(row, whole), element, lane, n.size)
		}
	})
}

func (n neon) nextTile(s shape, label string) {
	n.loadStep(argBNext, "R0")
	n.op("ADD R0, R9")
	n.op("ADD $%d, R12", s.vectors*neonBytes)
	n.op("SUBS $1, R15")
	n.op("BNE %s", label)
	n.op("RET")
}

func (n neon) copyStrips(symbol string, bytes int) {
	n.function(symbol, fmt.Sprintf(copyParams, n.float.name), copyArgBytes)
	n.op("MOVD dst_base+0(FP), R0")
	n.op("MOVD src_base+24(FP), R1")
	n.loadStep("srcStep+48(FP)", "R2")
	n.loadStep("dstNext+56(FP)", "R3")
	n.op("MOVD strips+72(FP), R4")
	n.label("strip")
	n.op("MOVD R0, R5")
	n.op("MOVD R1, R6")
	n.op("MOVD rows+64(FP), R7")
	n.label("row")
	vectors := bytes / neonBytes
	n.op("VLD1 (R6), %s", n.list(0, vectors))
	n.op("VST1.P %s, %d(R5)", n.list(0, vectors), vectors*neonBytes)
	if bytes%neonBytes != 0 {
		n.op("MOVD %d(R6), R8", vectors*neonBytes)
		n.op("MOVD.P R8, 8(R5)")
	}
	n.op("ADD R2, R6")
	n.op("SUBS $1, R7")
	n.op("BNE row")
	n.op("ADD R3, R0")
	n.op("ADD $%d, R1", bytes)
	n.op("SUBS $1, R4")
	n.op("BNE strip")
	n.op("RET")
}

// transposer takes a square of one vector's width at a time.
func (n neon) transposer() (string, int) {
	name, lanes := symbol("neon", n.float, "Transpose"), neonBytes/n.size
	n.function(name, fmt.Sprintf(transposeParams, n.float.name), transposeArgBytes)
	n.op("MOVD dst_base+0(FP), R4")
	n.op("MOVD src_base+24(FP), R0")
	n.loadStep("dstStep+48(FP)", "R5")
	n.loadStep("srcStep+56(FP)", "R6")
	n.op("MOVD cols+64(FP), R7")
	for row := 1; row < lanes; row++ {
		n.op("ADD R6, R%d, R%d", row-1, row)
	}
	n.label("columns")
	for row := range lanes {
		n.op("VLD1.P %d(R%d), %s", neonBytes, row, n.list(row, 1))
	}
	// Interleaving the upper rows with the lower, log₂(lanes) times, transposes them.
	first := 0
	for range bits.TrailingZeros(uint(lanes)) {
		for i := range lanes {
			n.op("VZIP%d %s, %s, %s", 1+i%2, n.reg(first+i/2+lanes/2), n.reg(first+i/2), n.reg(first+lanes+i))
		}
		first += lanes
	}
	for column := range lanes {
		n.op("VST1.P %s, (R4)(R5)", n.list(first+column, 1))
	}
	n.op("SUBS $%d, R7", lanes)
	n.op("BGT columns")
	n.op("RET")
	return name, lanes
}
