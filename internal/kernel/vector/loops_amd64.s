//go:build !purego

#include "textflag.h"

// Each loop keeps dst in DI, a in SI, b in DX, the steps left in CX and alpha in Y15.
#define START \
	MOVQ dst+0(FP), DI   \
	MOVQ a+8(FP), SI     \
	MOVQ steps+16(FP), CX

// NEXT ends a step that wrote and read so many bytes, and returns after the last.
#define NEXT(wrote, read) \
	ADDQ $wrote, DI \
	ADDQ $read, SI  \
	DECQ CX         \
	JNE  step       \
	VZEROUPPER      \
	RET

#define SCALE(MUL, at) \
	MUL     at(SI), Y15, Y0     \
	MUL     at+32(SI), Y15, Y1  \
	VMOVUPS Y0, at(DI)          \
	VMOVUPS Y1, at+32(DI)

#define ADD_SCALED(MUL, ADD, at) \
	MUL     at(DX), Y15, Y0     \
	MUL     at+32(DX), Y15, Y1  \
	ADD     at(SI), Y0, Y0      \
	ADD     at+32(SI), Y1, Y1   \
	VMOVUPS Y0, at(DI)          \
	VMOVUPS Y1, at+32(DI)

TEXT ·scaleFloat32(SB), NOSPLIT, $0-28
	START
	VBROADCASTSS alpha+24(FP), Y15
step:
	SCALE(VMULPS, 0)
	NEXT(64, 64)

TEXT ·scaleFloat64(SB), NOSPLIT, $0-32
	START
	VBROADCASTSD alpha+24(FP), Y15
step:
	SCALE(VMULPD, 0)
	SCALE(VMULPD, 64)
	NEXT(128, 128)

TEXT ·addScaledFloat32(SB), NOSPLIT, $0-40
	START
	VBROADCASTSS alpha+24(FP), Y15
	MOVQ         b+32(FP), DX
step:
	ADD_SCALED(VMULPS, VADDPS, 0)
	ADDQ $64, DX
	NEXT(64, 64)

TEXT ·addScaledFloat64(SB), NOSPLIT, $0-40
	START
	VBROADCASTSD alpha+24(FP), Y15
	MOVQ         b+32(FP), DX
step:
	ADD_SCALED(VMULPD, VADDPD, 0)
	ADD_SCALED(VMULPD, VADDPD, 64)
	ADDQ $128, DX
	NEXT(128, 128)

#define BINARY(OP, at) \
	VMOVUPS at(SI), Y0        \
	VMOVUPS at+32(SI), Y1     \
	OP      at(DX), Y0, Y0    \
	OP      at+32(DX), Y1, Y1 \
	VMOVUPS Y0, at(DI)        \
	VMOVUPS Y1, at+32(DI)

TEXT ·multiplyFloat32(SB), NOSPLIT, $0-32
	START
	MOVQ b+24(FP), DX
step:
	BINARY(VMULPS, 0)
	ADDQ $64, DX
	NEXT(64, 64)

TEXT ·multiplyFloat64(SB), NOSPLIT, $0-32
	START
	MOVQ b+24(FP), DX
step:
	BINARY(VMULPD, 0)
	BINARY(VMULPD, 64)
	ADDQ $128, DX
	NEXT(128, 128)

TEXT ·divideFloat32(SB), NOSPLIT, $0-32
	START
	MOVQ b+24(FP), DX
step:
	BINARY(VDIVPS, 0)
	ADDQ $64, DX
	NEXT(64, 64)

TEXT ·divideFloat64(SB), NOSPLIT, $0-32
	START
	MOVQ b+24(FP), DX
step:
	BINARY(VDIVPD, 0)
	BINARY(VDIVPD, 64)
	ADDQ $128, DX
	NEXT(128, 128)

// ROUND_TO_UNIT adds just under half a unit, and 1 more where the unit's bit is set, and
// clears the bits below the unit. A NaN is only made quiet, by a product with 1, and cut short.
#define ROUND_TO_UNIT(at) \
	VMULPS   at(SI), Y15, Y0 \
	VPAND    Y12, Y0, Y1     \
	VPCMPEQD Y12, Y1, Y1     \
	VPSUBD   Y1, Y13, Y1     \
	VCMPPS   $7, Y0, Y0, Y2  \
	VPAND    Y2, Y1, Y1      \
	VPADDD   Y1, Y0, Y0      \
	VPANDN   Y0, Y14, Y0     \
	VMOVDQU  Y0, at(DI)

TEXT ·roundFloat32(SB), NOSPLIT, $0-28
	START
	MOVL         unit+24(FP), AX
	VMOVD        AX, X12
	VPBROADCASTD X12, Y12
	VPCMPEQD     Y0, Y0, Y0
	VPADDD       Y0, Y12, Y14 // unit - 1
	VPSRLD       $1, Y14, Y13 // unit/2 - 1
	VPSRLD       $31, Y0, Y15
	VCVTDQ2PS    Y15, Y15     // 1.0
step:
	ROUND_TO_UNIT(0)
	ROUND_TO_UNIT(32)
	NEXT(64, 64)

TEXT ·narrowToFloat16(SB), NOSPLIT, $0-24
	START
step:
	VMOVUPS   (SI), Y0
	VMOVUPS   32(SI), Y1
	VCVTPS2PH $0, Y0, (DI) // to nearest
	VCVTPS2PH $0, Y1, 16(DI)
	NEXT(32, 64)

TEXT ·widenFloat16(SB), NOSPLIT, $0-24
	START
step:
	VCVTPH2PS (SI), Y0
	VCVTPH2PS 16(SI), Y1
	VMOVUPS   Y0, (DI)
	VMOVUPS   Y1, 32(DI)
	NEXT(64, 32)

#define WIDEN(i) \
	VCVTPS2PD 16*i(SI), Y0 \
	VMOVUPD   Y0, 32*i(DI)

TEXT ·widenFloat32(SB), NOSPLIT, $0-24
	START
step:
	WIDEN(0)
	WIDEN(1)
	WIDEN(2)
	WIDEN(3)
	NEXT(128, 64)

#define NARROW(i) \
	VCVTPD2PSY 32*i(SI), X0 \
	VMOVUPS    X0, 16*i(DI)

TEXT ·narrowFloat64(SB), NOSPLIT, $0-24
	START
step:
	NARROW(0)
	NARROW(1)
	NARROW(2)
	NARROW(3)
	NEXT(64, 128)

// ROUND leaves a scaled vector as bfloat16s in the low halves of x's lanes. It adds
// just under half a unit, and the unit's last bit. A NaN is only cut short, and stays a
// NaN because the product has made it quiet.
#define ROUND(at, x) \
	VMULPS at(SI), Y15, x \
	VPSRLD $16, x, Y2     \
	VPAND  Y13, Y2, Y2    \
	VPADDD Y14, Y2, Y2    \
	VCMPPS $7, x, x, Y3   \
	VPAND  Y3, Y2, Y2     \
	VPADDD Y2, x, x       \
	VPSRLD $16, x, x

TEXT ·narrowFloat32(SB), NOSPLIT, $0-28
	START
	VBROADCASTSS alpha+24(FP), Y15
	VPCMPEQD     Y0, Y0, Y0
	VPSRLD       $31, Y0, Y13 // 1
	VPSRLD       $17, Y0, Y14 // 0x7fff
step:
	ROUND(0, Y0)
	ROUND(32, Y1)
	VPACKUSDW Y1, Y0, Y0
	VPERMQ    $0xd8, Y0, Y0 // packing interleaves the vectors' halves
	VMOVDQU   Y0, (DI)
	NEXT(32, 64)

TEXT ·widenBFloat16(SB), NOSPLIT, $0-24
	START
step:
	VPMOVZXWD (SI), Y0
	VPMOVZXWD 16(SI), Y1
	VPSLLD    $16, Y0, Y0
	VPSLLD    $16, Y1, Y1
	VMOVDQU   Y0, (DI)
	VMOVDQU   Y1, 32(DI)
	NEXT(64, 32)

#define ADD_SQUARES(LOAD, at, sums) \
	LOAD   at(SI), Y4     \
	VMULPD Y4, Y4, Y4     \
	VADDPD Y4, sums, sums

// SUM_SQUARES takes the instruction that loads four float64s from so many bytes.
#define SUM_SQUARES(LOAD, bytes) \
	VMOVUPD (DI), Y0               \
	VMOVUPD 32(DI), Y1             \
	VMOVUPD 64(DI), Y2             \
	VMOVUPD 96(DI), Y3             \
step:                              \
	ADD_SQUARES(LOAD, 0, Y0)       \
	ADD_SQUARES(LOAD, bytes, Y1)   \
	ADD_SQUARES(LOAD, 2*bytes, Y2) \
	ADD_SQUARES(LOAD, 3*bytes, Y3) \
	ADDQ    $(4*bytes), SI         \
	DECQ    CX                     \
	JNE     step                   \
	VMOVUPD Y0, (DI)               \
	VMOVUPD Y1, 32(DI)             \
	VMOVUPD Y2, 64(DI)             \
	VMOVUPD Y3, 96(DI)             \
	VZEROUPPER                     \
	RET

TEXT ·addSquaresFloat32(SB), NOSPLIT, $0-24
	START
	SUM_SQUARES(VCVTPS2PD, 16)

TEXT ·addSquaresFloat64(SB), NOSPLIT, $0-24
	START
	SUM_SQUARES(VMOVUPD, 32)
