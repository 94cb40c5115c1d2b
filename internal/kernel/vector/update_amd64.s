//go:build !purego

#include "textflag.h"

// Each loop keeps the offset of its vector in AX, the operands here, and the Coefficients in Y8 to Y15.
#define P (DI)(AX*1)
#define G (SI)(AX*1)
#define M (R8)(AX*1)
#define V (R9)(AX*1)

#define SCALE Y8
#define DECAY Y9
#define RATE Y10
#define BETA Y11
#define GAIN1 Y12
#define GAIN2 Y13
#define UNBIAS Y14
#define EPS Y15

#define START(BROADCAST, size) \
	MOVQ      at+0(FP), AX       \
	MOVQ      (AX), DI           \
	MOVQ      8(AX), SI          \
	MOVQ      16(AX), R8         \
	MOVQ      24(AX), R9         \
	MOVQ      bytes+8(FP), CX    \
	MOVQ      k+16(FP), AX       \
	BROADCAST (AX), SCALE        \
	BROADCAST size(AX), DECAY    \
	BROADCAST 2*size(AX), RATE   \
	BROADCAST 3*size(AX), BETA   \
	BROADCAST 4*size(AX), GAIN1  \
	BROADCAST 5*size(AX), GAIN2  \
	BROADCAST 6*size(AX), UNBIAS \
	BROADCAST 7*size(AX), EPS    \
	XORL      AX, AX

#define NEXT \
	ADDQ $32, AX \
	CMPQ AX, CX  \
	JLT  vector  \
	VZEROUPPER   \
	RET

// DECAYED_GRADIENT leaves p in Y0, and Scale·g + Decay·p in Y1.
#define DECAYED_GRADIENT(MUL, ADD) \
	VMOVUPS P, Y0         \
	MUL     G, SCALE, Y1  \
	MUL     Y0, DECAY, Y2 \
	ADD     Y2, Y1, Y1

// ACCUMULATE adds Y1 to Beta·m, and leaves the new m there.
#define ACCUMULATE(MUL, ADD) \
	MUL     M, BETA, Y2 \
	ADD     Y2, Y1, Y1  \
	VMOVUPS Y1, M

// DESCEND sets p to Y0 − Rate·Y1.
#define DESCEND(MUL, SUB) \
	MUL     Y1, RATE, Y1 \
	SUB     Y1, Y0, Y0   \
	VMOVUPS Y0, P

// ADAMW has g in Y0, m in Y1 and v in Y3.
#define ADAMW(MUL, ADD, SUB, DIV, SQRT) \
	MUL     G, SCALE, Y0   \
	VMOVUPS M, Y1          \
	SUB     Y1, Y0, Y2     \
	MUL     Y2, GAIN1, Y2  \
	ADD     Y2, Y1, Y1     \
	MUL     Y0, GAIN2, Y2  \
	MUL     Y0, Y2, Y2     \
	MUL     V, BETA, Y3    \
	ADD     Y2, Y3, Y3     \
	MUL     P, DECAY, Y0   \
	VMOVUPS Y1, M          \
	VMOVUPS Y3, V          \
	SQRT    Y3, Y3         \
	MUL     Y3, UNBIAS, Y3 \
	ADD     Y3, EPS, Y3    \
	MUL     Y1, RATE, Y1   \
	DIV     Y3, Y1, Y1     \
	SUB     Y1, Y0, Y0     \
	VMOVUPS Y0, P

TEXT ·sgdFloat32(SB), NOSPLIT, $0-24
	START(VBROADCASTSS, 4)
vector:
	DECAYED_GRADIENT(VMULPS, VADDPS)
	DESCEND(VMULPS, VSUBPS)
	NEXT

TEXT ·sgdFloat64(SB), NOSPLIT, $0-24
	START(VBROADCASTSD, 8)
vector:
	DECAYED_GRADIENT(VMULPD, VADDPD)
	DESCEND(VMULPD, VSUBPD)
	NEXT

TEXT ·momentumFloat32(SB), NOSPLIT, $0-24
	START(VBROADCASTSS, 4)
vector:
	DECAYED_GRADIENT(VMULPS, VADDPS)
	ACCUMULATE(VMULPS, VADDPS)
	DESCEND(VMULPS, VSUBPS)
	NEXT

TEXT ·momentumFloat64(SB), NOSPLIT, $0-24
	START(VBROADCASTSD, 8)
vector:
	DECAYED_GRADIENT(VMULPD, VADDPD)
	ACCUMULATE(VMULPD, VADDPD)
	DESCEND(VMULPD, VSUBPD)
	NEXT

TEXT ·adamWFloat32(SB), NOSPLIT, $0-24
	START(VBROADCASTSS, 4)
vector:
	ADAMW(VMULPS, VADDPS, VSUBPS, VDIVPS, VSQRTPS)
	NEXT

TEXT ·adamWFloat64(SB), NOSPLIT, $0-24
	START(VBROADCASTSD, 8)
vector:
	ADAMW(VMULPD, VADDPD, VSUBPD, VDIVPD, VSQRTPD)
	NEXT
