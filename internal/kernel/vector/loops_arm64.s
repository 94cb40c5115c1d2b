//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// Each loop keeps dst in R0, a in R1, the steps left in R2, b in R3 and alpha in V16.
#define START \
	MOVD dst+0(FP), R0 \
	MOVD a+8(FP), R1   \
	MOVD steps+16(FP), R2

#define NEXT \
	SUBS $1, R2 \
	BNE  step   \
	RET

#define LOAD(from) VLD1.P 64(from), [V0.B16, V1.B16, V2.B16, V3.B16]
#define STORE VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(R0)
#define LOAD_SCALED(MUL, from) LOAD(from); MUL(16, 0, 0); MUL(16, 1, 1); MUL(16, 2, 2); MUL(16, 3, 3)

#define ADD_SCALED(MUL, ADD) \
	LOAD_SCALED(MUL, R3)                                   \
	VLD1.P 64(R1), [V4.B16, V5.B16, V6.B16, V7.B16]        \
	ADD(4, 0, 0); ADD(5, 1, 1); ADD(6, 2, 2); ADD(7, 3, 3) \
	STORE

TEXT ·scaleFloat32(SB), NOSPLIT, $0-28
	START
	MOVWU alpha+24(FP), R4
	VDUP  R4, V16.S4
step:
	LOAD_SCALED(FMUL_S, R1)
	STORE
	NEXT

TEXT ·scaleFloat64(SB), NOSPLIT, $0-32
	START
	MOVD alpha+24(FP), R4
	VDUP R4, V16.D2
	LSL  $1, R2
step:
	LOAD_SCALED(FMUL_D, R1)
	STORE
	NEXT

TEXT ·addScaledFloat32(SB), NOSPLIT, $0-40
	START
	MOVWU alpha+24(FP), R4
	VDUP  R4, V16.S4
	MOVD  b+32(FP), R3
step:
	ADD_SCALED(FMUL_S, FADD_S)
	NEXT

TEXT ·addScaledFloat64(SB), NOSPLIT, $0-40
	START
	MOVD alpha+24(FP), R4
	VDUP R4, V16.D2
	MOVD b+32(FP), R3
	LSL  $1, R2
step:
	ADD_SCALED(FMUL_D, FADD_D)
	NEXT

#define BINARY(OP) \
	LOAD(R1)                                           \
	VLD1.P 64(R3), [V4.B16, V5.B16, V6.B16, V7.B16]    \
	OP(4, 0, 0); OP(5, 1, 1); OP(6, 2, 2); OP(7, 3, 3) \
	STORE

TEXT ·multiplyFloat32(SB), NOSPLIT, $0-32
	START
	MOVD b+24(FP), R3
step:
	BINARY(FMUL_S)
	NEXT

TEXT ·multiplyFloat64(SB), NOSPLIT, $0-32
	START
	MOVD b+24(FP), R3
	LSL  $1, R2
step:
	BINARY(FMUL_D)
	NEXT

TEXT ·divideFloat32(SB), NOSPLIT, $0-32
	START
	MOVD b+24(FP), R3
step:
	BINARY(FDIV_S)
	NEXT

TEXT ·divideFloat64(SB), NOSPLIT, $0-32
	START
	MOVD b+24(FP), R3
	LSL  $1, R2
step:
	BINARY(FDIV_D)
	NEXT

// ROUND_TO_UNIT adds to x, which is register n, just under half a unit, and 1 more where the
// unit's bit is set, and clears the bits below the unit. A NaN is only cut short, and stays
// a NaN because a product with 1 has made it quiet.
#define ROUND_TO_UNIT(n, x) \
	VCMTST V17.S4, x.S4, V4.S4    \
	VSUB   V4.S4, V18.S4, V4.S4   \
	FCMEQ_S(n, n, 5)              \
	VAND   V5.B16, V4.B16, V4.B16 \
	VADD   V4.S4, x.S4, x.S4      \
	VAND   V19.B16, x.B16, x.B16

TEXT ·roundFloat32(SB), NOSPLIT, $0-28
	START
	MOVD  $0x3f800000, R4 // 1.0
	VDUP  R4, V16.S4
	MOVWU unit+24(FP), R4
	VDUP  R4, V17.S4
	NEG   R4, R5
	VDUP  R5, V19.S4
	SUB   $1, R4
	LSR   $1, R4
	VDUP  R4, V18.S4
step:
	LOAD_SCALED(FMUL_S, R1)
	ROUND_TO_UNIT(0, V0); ROUND_TO_UNIT(1, V1); ROUND_TO_UNIT(2, V2); ROUND_TO_UNIT(3, V3)
	STORE
	NEXT

TEXT ·narrowToFloat16(SB), NOSPLIT, $0-24
	START
step:
	LOAD(R1)
	FCVTN_H(0, 4); FCVTN2_H(1, 4); FCVTN_H(2, 5); FCVTN2_H(3, 5)
	VST1.P [V4.B16, V5.B16], 32(R0)
	NEXT

TEXT ·widenFloat16(SB), NOSPLIT, $0-24
	START
step:
	VLD1.P 32(R1), [V4.B16, V5.B16]
	FCVTL_H(4, 0); FCVTL2_H(4, 1); FCVTL_H(5, 2); FCVTL2_H(5, 3)
	STORE
	NEXT

TEXT ·widenFloat32(SB), NOSPLIT, $0-24
	START
	LSL $1, R2
step:
	VLD1.P 32(R1), [V4.B16, V5.B16]
	FCVTL(4, 0); FCVTL2(4, 1); FCVTL(5, 2); FCVTL2(5, 3)
	STORE
	NEXT

TEXT ·narrowFloat64(SB), NOSPLIT, $0-24
	START
	LSL $1, R2
step:
	LOAD(R1)
	FCVTN(0, 4); FCVTN2(1, 4); FCVTN(2, 5); FCVTN2(3, 5)
	VST1.P [V4.B16, V5.B16], 32(R0)
	NEXT

// ROUND leaves bfloat16s in the high halves of the lanes of x, which is register n. It
// adds just under half a unit, and the unit's last bit. A NaN is only cut short, and
// stays a NaN because the product has made it quiet.
#define ROUND(n, x) \
	VUSHR $16, x.S4, V4.S4        \
	VAND  V17.B16, V4.B16, V4.B16 \
	VADD  V18.S4, V4.S4, V4.S4    \
	FCMEQ_S(n, n, 5)              \
	VAND  V5.B16, V4.B16, V4.B16  \
	VADD  V4.S4, x.S4, x.S4

TEXT ·narrowFloat32(SB), NOSPLIT, $0-28
	START
	MOVWU alpha+24(FP), R4
	VDUP  R4, V16.S4
	MOVD  $1, R4
	VDUP  R4, V17.S4
	MOVD  $0x7fff, R4
	VDUP  R4, V18.S4
step:
	LOAD_SCALED(FMUL_S, R1)
	ROUND(0, V0); ROUND(1, V1); ROUND(2, V2); ROUND(3, V3)
	VUZP2  V1.H8, V0.H8, V4.H8
	VUZP2  V3.H8, V2.H8, V5.H8
	VST1.P [V4.B16, V5.B16], 32(R0)
	NEXT

TEXT ·widenBFloat16(SB), NOSPLIT, $0-24
	START
	VMOVI $0, V16.B16
step:
	VLD1.P 32(R1), [V4.B16, V5.B16]
	VZIP1  V4.H8, V16.H8, V0.H8
	VZIP2  V4.H8, V16.H8, V1.H8
	VZIP1  V5.H8, V16.H8, V2.H8
	VZIP2  V5.H8, V16.H8, V3.H8
	STORE
	NEXT

// A float32's square is exact in float64, so fusing changes nothing.
#define ADD_SQUARES(n, low, high) \
	FCVTL(n, 4); FCVTL2(n, 5)  \
	VFMLA V4.D2, V4.D2, low.D2 \
	VFMLA V5.D2, V5.D2, high.D2

TEXT ·addSquaresFloat32(SB), NOSPLIT, $0-24
	START
	ADD  $64, R0, R3
	VLD1 (R0), [V16.D2, V17.D2, V18.D2, V19.D2]
	VLD1 (R3), [V20.D2, V21.D2, V22.D2, V23.D2]
step:
	LOAD(R1)
	ADD_SQUARES(0, V16, V17); ADD_SQUARES(1, V18, V19); ADD_SQUARES(2, V20, V21); ADD_SQUARES(3, V22, V23)
	SUBS $1, R2
	BNE  step
	VST1 [V16.D2, V17.D2, V18.D2, V19.D2], (R0)
	VST1 [V20.D2, V21.D2, V22.D2, V23.D2], (R3)
	RET

#define ADD_SQUARE(x, sums) FMUL_D(x, x, x); FADD_D(x, sums, sums)

TEXT ·addSquaresFloat64(SB), NOSPLIT, $0-24
	START
	ADD  $64, R0, R3
	VLD1 (R0), [V16.D2, V17.D2, V18.D2, V19.D2]
	VLD1 (R3), [V20.D2, V21.D2, V22.D2, V23.D2]
step:
	LOAD(R1)
	ADD_SQUARE(0, 16); ADD_SQUARE(1, 17); ADD_SQUARE(2, 18); ADD_SQUARE(3, 19)
	LOAD(R1)
	ADD_SQUARE(0, 20); ADD_SQUARE(1, 21); ADD_SQUARE(2, 22); ADD_SQUARE(3, 23)
	SUBS $1, R2
	BNE  step
	VST1 [V16.D2, V17.D2, V18.D2, V19.D2], (R0)
	VST1 [V20.D2, V21.D2, V22.D2, V23.D2], (R3)
	RET
