package main

import (
	"fmt"
	"math/bits"
)

// x86 emits AVX2 or AVX-512. A tile kernel keeps these in registers, with steps in bytes:
//
//	R8, AX       the start of A, and its current column
//	R9, R10, R11 one, three and five times A's row step
//	R12          A's column step
//	R15          where the next six rows of A are being prefetched
//	SI, BX, R13  the start of B's strip, its current row, and its row step
//	DI, DX       the tile of C, and its row step
//	CX, R14      the depth and the tiles that are left
type x86 struct {
	*file
	float
	avx512 bool
}

func newAVX2(out *file, f float) target   { return x86{out, f, false} }
func newAVX512(out *file, f float) target { return x86{out, f, true} }

const cacheLine = 64

func (x x86) vectorBytes() int {
	if x.avx512 {
		return 64
	}
	return 32
}

func (x x86) reg(n int) string {
	if x.avx512 {
		return fmt.Sprint("Z", n)
	}
	return fmt.Sprint("Y", n)
}

// spare returns one of the registers above those of the sums.
func (x x86) spare(n int) string {
	if x.avx512 {
		return x.reg(24 + n)
	}
	return x.reg(12 + n)
}

func (x x86) shift() int { return bits.TrailingZeros(uint(x.size)) }

// packed and scalar return an instruction's forms for the element type.
func (x x86) packed(name string) string { return name + x.pick("PS", "PD") }
func (x x86) scalar(name string) string { return name + x.pick("SS", "SD") }

func (x x86) loadStep(arg, reg string) {
	x.op("MOVQ %s, %s", arg, reg)
	x.op("SHLQ $%d, %s", x.shift(), reg)
}

// rowOfA addresses a row of the column of A that base points at.
func rowOfA(base string, row int) string {
	return "(" + base + ")" + [tileRows]string{"", "(R9*1)", "(R9*2)", "(R10*1)", "(R9*4)", "(R11*1)"}[row]
}

func (x x86) loadArguments(s shape) {
	x.op("MOVQ %s, R8", argA)
	x.op("MOVQ %s, SI", argB)
	x.op("MOVQ %s, DI", argC)
	x.op("MOVQ %s, R14", argTiles)
	x.loadStep(argARowStep, "R9")
	x.loadStep(argAColStep, "R12")
	x.loadStep(argBRowStep, "R13")
	x.loadStep(argCRowStep, "DX")
	x.op("LEAQ (R9)(R9*2), R10")
	x.op("LEAQ (R9)(R9*4), R11")
	if s.full {
		x.op("LEAQ (R8)(R10*2), R15")
	}
	if x.avx512 { // K1 selects the columns of the last vector
		x.op("MOVQ %s, CX", argLanes)
		x.op("MOVL $1, AX")
		x.op("SHLL CX, AX")
		x.op("DECL AX")
		x.op("KMOVW AX, K1")
	}
}

// eachRowOfC calls emit for each row of the tile, with AX pointing at it.
func (x x86) eachRowOfC(s shape, emit func(row int)) {
	x.op("MOVQ DI, AX")
	for row := range s.rows {
		if row > 0 {
			x.op("ADDQ DX, AX")
		}
		emit(row)
	}
}

func (x x86) startTile(s shape) {
	if s.full {
		width := s.vectors * x.vectorBytes()
		x.eachRowOfC(s, func(row int) {
			for offset := cacheLine; offset <= width; offset += cacheLine {
				x.op("PREFETCHT0 %d(AX)", offset-1) // the line before is the last tile's
			}
			for offset := 0; offset < width; offset += cacheLine {
				x.op("PREFETCHT1 %d%s", offset, rowOfA("R15", row))
			}
		})
		x.op("ADDQ $%d, R15", width)
	}
	for n := range s.rows * s.vectors {
		if x.avx512 {
			x.op("VPXORD Z%d, Z%[1]d, Z%[1]d", n)
		} else {
			x.op("VXORPS X%d, X%[1]d, X%[1]d", n)
		}
	}
	x.op("MOVQ R8, AX")
	x.op("MOVQ SI, BX")
	x.op("MOVQ %s, CX", argDepth)
}

func (x x86) repeat(label string, n int, body func()) {
	x.op("SUBQ $%d, CX", n)
	x.op("JLT %s_done", label)
	x.op("PCALIGN $32")
	x.label(label)
	body()
	x.op("SUBQ $%d, CX", n)
	x.op("JGE %s", label)
	x.label(label + "_done")
	if n > 1 {
		x.op("ADDQ $%d, CX", n)
	}
}

func (x x86) step(s shape) {
	for v := range s.vectors {
		x.op("%s %d(BX), %s", x.packed("VMOVU"), v*x.vectorBytes(), x.spare(v))
	}
	for row := range s.rows {
		a := x.spare(s.vectors + row%2)
		x.op("%s %s, %s", x.scalar("VBROADCAST"), rowOfA("AX", row), a)
		for v := range s.vectors {
			x.op("%s %s, %s, %s", x.packed("VFMADD231"), x.spare(v), a, x.reg(s.sum(row, v)))
		}
		if s.full && row < s.vectors*x.vectorBytes()/cacheLine { // B streams from the second-level cache
			x.op("PREFETCHT0 %d(BX)(R13*8)", row*cacheLine)
		}
	}
	x.op("ADDQ R12, AX")
	x.op("ADDQ R13, BX")
}

func (x x86) finishTile(s shape) {
	factor, mask := x.spare(0), x.spare(1)
	x.op("%s %s, %s", x.scalar("VBROADCAST"), x.argAlpha(), factor)
	for n := range s.rows * s.vectors {
		x.op("%s %s, %s, %[3]s", x.packed("VMUL"), factor, x.reg(n))
	}
	x.op("%s %s, %s", x.scalar("VBROADCAST"), x.argBeta(), factor)
	if x.avx512 {
		x.updateC(s, "store", "K1")
		return
	}
	// AVX2's masked stores are slow, so whole vectors avoid them.
	x.op("MOVQ %s, CX", argLanes)
	x.op("CMPQ CX, $%d", x.vectorBytes()/x.size)
	x.op("JLT masked")
	x.updateC(s, "store", "")
	x.op("JMP stored")
	x.label("masked")
	x.op("SHLQ $3, CX")
	x.op("MOVL $1, AX")
	x.op("SHLQ CX, AX")
	x.op("DECQ AX")
	x.op("VMOVQ AX, X%s", mask[1:])
	x.op("%s X%s, %s", x.pick("VPMOVSXBD", "VPMOVSXBQ"), mask[1:], mask)
	x.updateC(s, "masked_store", mask)
	x.label("stored")
}

// updateC adds beta times C to the sums unless beta is ±0, and stores them. mask,
// if there is one, applies to the last vector of each row.
func (x x86) updateC(s shape, label, mask string) {
	beta, loaded := x.spare(0), x.spare(2)
	eachVector := func(whole, masked func(at, sum string)) {
		x.eachRowOfC(s, func(row int) {
			for v := range s.vectors {
				emit := whole
				if v == s.vectors-1 && mask != "" {
					emit = masked
				}
				emit(fmt.Sprintf("%d(AX)", v*x.vectorBytes()), x.reg(s.sum(row, v)))
			}
		})
	}
	add := func(c, sum string) { x.op("%s %s, %s, %s", x.packed("VFMADD231"), c, beta, sum) }

	x.op("%s %s, CX", x.pick("MOVL", "MOVQ"), x.argBeta())
	x.op("%s CX, CX", x.pick("ADDL", "ADDQ"))
	x.op("JEQ %s", label)
	eachVector(add, func(at, sum string) {
		if x.avx512 {
			x.op("%s %s, %s, %s, %s", x.packed("VFMADD231"), at, beta, mask, sum)
			return
		}
		x.op("%s %s, %s, %s", x.packed("VMASKMOV"), at, mask, loaded)
		add(loaded, sum)
	})
	x.label(label)
	maskedStore := x.packed("VMASKMOV")
	if x.avx512 {
		maskedStore = x.packed("VMOVU")
	}
	eachVector(
		func(at, sum string) { x.op("%s %s, %s", x.packed("VMOVU"), sum, at) },
		func(at, sum string) { x.op("%s %s, %s, %s", maskedStore, sum, mask, at) })
}

func (x x86) nextTile(s shape, label string) {
	x.op("MOVQ %s, AX", argBNext)
	x.op("LEAQ (SI)(AX*%d), SI", x.size)
	x.op("ADDQ $%d, DI", s.vectors*x.vectorBytes())
	x.op("DECQ R14")
	x.op("JNE %s", label)
	x.ret()
}

func (x x86) ret() {
	x.op("VZEROUPPER")
	x.op("RET")
}
