//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// Each loop keeps p, g, m and v in R0 to R3, the bytes left in R4, and the Coefficients in
// these vector registers.
#define SCALE 16
#define DECAY 17
#define RATE 18
#define BETA 19
#define GAIN1 20
#define GAIN2 21
#define UNBIAS 22
#define EPS 23

#define START(T, bytesOfFour) \
	MOVD    at+0(FP), R4                                  \
	LDP     (R4), (R0, R1)                                \
	LDP     16(R4), (R2, R3)                              \
	MOVD    bytes+8(FP), R4                               \
	MOVD    k+16(FP), R5                                  \
	VLD4R.P bytesOfFour(R5), [V16.T, V17.T, V18.T, V19.T] \
	VLD4R   (R5), [V20.T, V21.T, V22.T, V23.T]

#define NEXT \
	SUBS $16, R4 \
	BNE  vector  \
	RET

// DECAYED_GRADIENT leaves p in V0, and Scale·g + Decay·p in V1.
#define DECAYED_GRADIENT(MUL, ADD) \
	VLD1   (R0), [V0.B16]   \
	VLD1.P 16(R1), [V1.B16] \
	MUL(SCALE, 1, 1)        \
	MUL(DECAY, 0, 2)        \
	ADD(2, 1, 1)

// ACCUMULATE adds V1 to Beta·m, and leaves the new m there.
#define ACCUMULATE(MUL, ADD) \
	VLD1   (R2), [V2.B16] \
	MUL(BETA, 2, 2)       \
	ADD(2, 1, 1)          \
	VST1.P [V1.B16], 16(R2)

// DESCEND sets p to V0 − Rate·V1.
#define DESCEND(MUL, SUB) \
	MUL(RATE, 1, 1) \
	SUB(1, 0, 0)    \
	VST1.P [V0.B16], 16(R0)

// ADAMW has g in V0, m in V1, v in V3 and p in V4.
#define ADAMW(MUL, ADD, SUB, DIV, SQRT) \
	VLD1.P 16(R1), [V0.B16] \
	VLD1   (R2), [V1.B16]   \
	VLD1   (R3), [V3.B16]   \
	VLD1   (R0), [V4.B16]   \
	MUL(SCALE, 0, 0)        \
	SUB(1, 0, 2)            \
	MUL(GAIN1, 2, 2)        \
	ADD(2, 1, 1)            \
	MUL(GAIN2, 0, 2)        \
	MUL(0, 2, 2)            \
	MUL(BETA, 3, 3)         \
	ADD(2, 3, 3)            \
	MUL(DECAY, 4, 4)        \
	VST1.P [V1.B16], 16(R2) \
	VST1.P [V3.B16], 16(R3) \
	SQRT(3, 3)              \
	MUL(UNBIAS, 3, 3)       \
	ADD(EPS, 3, 3)          \
	MUL(RATE, 1, 1)         \
	DIV(3, 1, 1)            \
	SUB(1, 4, 4)            \
	VST1.P [V4.B16], 16(R0)

TEXT ·sgdFloat32(SB), NOSPLIT, $0-24
	START(S4, 16)
vector:
	DECAYED_GRADIENT(FMUL_S, FADD_S)
	DESCEND(FMUL_S, FSUB_S)
	NEXT

TEXT ·sgdFloat64(SB), NOSPLIT, $0-24
	START(D2, 32)
vector:
	DECAYED_GRADIENT(FMUL_D, FADD_D)
	DESCEND(FMUL_D, FSUB_D)
	NEXT

TEXT ·momentumFloat32(SB), NOSPLIT, $0-24
	START(S4, 16)
vector:
	DECAYED_GRADIENT(FMUL_S, FADD_S)
	ACCUMULATE(FMUL_S, FADD_S)
	DESCEND(FMUL_S, FSUB_S)
	NEXT

TEXT ·momentumFloat64(SB), NOSPLIT, $0-24
	START(D2, 32)
vector:
	DECAYED_GRADIENT(FMUL_D, FADD_D)
	ACCUMULATE(FMUL_D, FADD_D)
	DESCEND(FMUL_D, FSUB_D)
	NEXT

TEXT ·adamWFloat32(SB), NOSPLIT, $0-24
	START(S4, 16)
vector:
	ADAMW(FMUL_S, FADD_S, FSUB_S, FDIV_S, FSQRT_S)
	NEXT

TEXT ·adamWFloat64(SB), NOSPLIT, $0-24
	START(D2, 32)
vector:
	ADAMW(FMUL_D, FADD_D, FSUB_D, FDIV_D, FSQRT_D)
	NEXT
