//go:build !purego

#include "textflag.h"

// ROW adds a vector of one row to its sum, times x in Y8, and to y in Y9, times its weight.
#define ROW(FMA, row, sum, weight) \
	VMOVUPS (row)(AX*1), Y10 \
	FMA     Y10, Y8, sum     \
	FMA     Y10, weight, Y9

// ROWS updates y. It leaves the rows' sums, lane by lane, in Y0 to Y3, and sums in DX.
#define ROWS(BROADCAST, FMA, size) \
	MOVQ      a+0(FP), R8        \
	MOVQ      weights+8(FP), BX  \
	MOVQ      y+16(FP), DI       \
	MOVQ      x+24(FP), SI       \
	MOVQ      sums+32(FP), DX    \
	MOVQ      stride+40(FP), AX  \
	MOVQ      length+48(FP), CX  \
	LEAQ      (R8)(AX*1), R9     \
	LEAQ      (R8)(AX*2), R10    \
	LEAQ      (R9)(AX*2), R11    \
	BROADCAST (BX), Y4           \
	BROADCAST size(BX), Y5       \
	BROADCAST (2*size)(BX), Y6   \
	BROADCAST (3*size)(BX), Y7   \
	VXORPS    Y0, Y0, Y0         \
	VXORPS    Y1, Y1, Y1         \
	VXORPS    Y2, Y2, Y2         \
	VXORPS    Y3, Y3, Y3         \
	XORQ      AX, AX             \
vector:                          \
	VMOVUPS   (SI)(AX*1), Y8     \
	VMOVUPS   (DI)(AX*1), Y9     \
	ROW(FMA, R8, Y0, Y4)         \
	ROW(FMA, R9, Y1, Y5)         \
	ROW(FMA, R10, Y2, Y6)        \
	ROW(FMA, R11, Y3, Y7)        \
	VMOVUPS   Y9, (DI)(AX*1)     \
	ADDQ      $32, AX            \
	CMPQ      AX, CX             \
	JLT       vector

TEXT ·rowsFloat32(SB), NOSPLIT, $0-56
	ROWS(VBROADCASTSS, VFMADD231PS, 4)
	VHADDPS      Y1, Y0, Y0
	VHADDPS      Y3, Y2, Y2
	VHADDPS      Y2, Y0, Y0 // each half has a part of all four sums
	VEXTRACTF128 $1, Y0, X1
	VADDPS       X1, X0, X0
	VADDPS       (DX), X0, X0
	VMOVUPS      X0, (DX)
	VZEROUPPER
	RET

TEXT ·rowsFloat64(SB), NOSPLIT, $0-56
	ROWS(VBROADCASTSD, VFMADD231PD, 8)
	VHADDPD    Y1, Y0, Y0
	VHADDPD    Y3, Y2, Y2
	VPERM2F128 $0x20, Y2, Y0, Y1 // the lower halves
	VPERM2F128 $0x31, Y2, Y0, Y3 // the upper halves
	VADDPD     Y3, Y1, Y0
	VADDPD     (DX), Y0, Y0
	VMOVUPD    Y0, (DX)
	VZEROUPPER
	RET
