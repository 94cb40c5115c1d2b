package main

import "fmt"

func (x x86) copyStrips(symbol string, bytes int) {
	x.function(symbol, fmt.Sprintf(copyParams, x.float.name), copyArgBytes)
	x.op("MOVQ dst_base+0(FP), DI")
	x.op("MOVQ src_base+24(FP), SI")
	x.loadStep("srcStep+48(FP)", "R8")
	x.loadStep("dstNext+56(FP)", "R9")
	x.op("MOVQ rows+64(FP), R10")
	x.op("MOVQ strips+72(FP), DX")
	x.op("MOVQ R10, R11")
	x.op("IMULQ R8, R11") // to the rows of the next call
	x.label("strip")
	x.op("MOVQ SI, AX")
	x.op("MOVQ DI, BX")
	x.op("MOVQ R10, CX")
	x.label("row")
	for offset := 0; offset+cacheLine <= bytes; offset += cacheLine { // narrower strips would ask for each line again
		x.op("PREFETCHT1 %d(AX)(R11*1)", offset)
	}
	offset := 0
	for _, move := range []struct {
		bytes   int
		op, reg string
	}{{x.vectorBytes(), "VMOVUPS", x.reg(0)}, {32, "VMOVUPS", "Y0"}, {16, "VMOVUPS", "X0"}, {8, "MOVQ", "R12"}} {
		for ; offset+move.bytes <= bytes; offset += move.bytes {
			x.op("%s %d(AX), %s", move.op, offset, move.reg)
			x.op("%s %s, %d(BX)", move.op, move.reg, offset)
		}
	}
	x.op("ADDQ R8, AX")
	x.op("ADDQ $%d, BX", bytes)
	x.op("DECQ CX")
	x.op("JNE row")
	x.op("ADDQ $%d, SI", bytes)
	x.op("ADDQ R9, DI")
	x.op("DECQ DX")
	x.op("JNE strip")
	x.ret()
}

// transposer takes 16 bytes from each of 32 bytes' worth of rows at a time. Loading
// the lower rows into the registers' upper halves leaves only shuffles within halves.
// Memory limits it, so AVX-512 uses AVX2's.
func (x x86) transposer() (string, int) {
	name, half := symbol("avx2", x.float, "Transpose"), 16/x.size
	if x.avx512 {
		return name, 2 * half
	}
	x.function(name, fmt.Sprintf(transposeParams, x.float.name), transposeArgBytes)
	x.op("MOVQ dst_base+0(FP), DI")
	x.op("MOVQ src_base+24(FP), SI")
	x.loadStep("dstStep+48(FP)", "DX")
	x.loadStep("srcStep+56(FP)", "R9")
	x.op("MOVQ cols+64(FP), CX")
	x.op("LEAQ (R9)(R9*2), R10")
	x.op("LEAQ (SI)(R9*%d), BX", half)
	x.op("LEAQ (SI)(R9*%d), AX", 2*half) // the rows of the next call
	x.op("XORL R8, R8")
	x.label("columns")
	// Each pass prefetches as many bytes of those rows as it reads of these.
	x.op("MOVQ R8, R11")
	x.op("ANDQ $3, R11")
	x.op("IMULQ R9, R11")
	x.op("ADDQ AX, R11")
	x.op("PREFETCHT1 (R11)")
	if x.size == 4 {
		x.op("PREFETCHT1 (R11)(R9*4)")
	}
	for row := range half {
		x.op("VMOVUPS %s, X%d", rowOfA("SI", row), row)
		x.op("VINSERTF128 $1, %s, Y%d, Y%[2]d", rowOfA("BX", row), row)
	}
	columns := []int{2, 3}
	if x.size == 4 {
		x.op("VUNPCKLPS Y1, Y0, Y4")
		x.op("VUNPCKHPS Y1, Y0, Y5")
		x.op("VUNPCKLPS Y3, Y2, Y6")
		x.op("VUNPCKHPS Y3, Y2, Y7")
		x.op("VSHUFPS $0x44, Y6, Y4, Y0")
		x.op("VSHUFPS $0xee, Y6, Y4, Y1")
		x.op("VSHUFPS $0x44, Y7, Y5, Y2")
		x.op("VSHUFPS $0xee, Y7, Y5, Y3")
		columns = []int{0, 1, 2, 3}
	} else {
		x.op("VUNPCKLPD Y1, Y0, Y2")
		x.op("VUNPCKHPD Y1, Y0, Y3")
	}
	for _, column := range columns {
		x.op("VMOVUPS Y%d, (DI)", column)
		x.op("ADDQ DX, DI")
	}
	for _, pointer := range []string{"SI", "BX", "AX"} {
		x.op("ADDQ $16, %s", pointer)
	}
	x.op("INCQ R8")
	x.op("SUBQ $%d, CX", half)
	x.op("JGT columns")
	x.ret()
	return name, 2 * half
}
