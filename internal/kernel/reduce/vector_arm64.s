//go:build !purego

#include "textflag.h"

// Go's assembler lacks the vector FADD and FDIV. These encode Vd = Vd op Vm for
// four float32 (S) or two float64 (D).
#define FADD_S(m, d) WORD $(0x4e20d400 | (m<<16) | (d<<5) | d)
#define FADD_D(m, d) WORD $(0x4e60d400 | (m<<16) | (d<<5) | d)
#define FDIV_S(m, d) WORD $(0x6e20fc00 | (m<<16) | (d<<5) | d)
#define FDIV_D(m, d) WORD $(0x6e60fc00 | (m<<16) | (d<<5) | d)
#define KEEP(m, d)

// SUM is the body of a vectorLoop. It takes an odd step first and then two at a
// time, and applies FINISH with V8 to each sum.
#define SUM(ADD, FINISH) \
	MOVD   out+0(FP), R0                            \
	MOVD   a+8(FP), R1                              \
	MOVD   b+16(FP), R2                             \
	MOVD   steps+24(FP), R3                         \
	TBZ    $0, R3, pairs                            \
	VLD1.P 32(R1), [V0.B16, V1.B16]                 \
	VLD1.P 32(R2), [V4.B16, V5.B16]                 \
	ADD(4, 0); ADD(5, 1)                            \
	FINISH(8, 0); FINISH(8, 1)                      \
	VST1.P [V0.B16, V1.B16], 32(R0)                 \
pairs:                                              \
	LSR    $1, R3                                   \
	CBZ    R3, done                                 \
loop:                                               \
	VLD1.P 64(R1), [V0.B16, V1.B16, V2.B16, V3.B16] \
	VLD1.P 64(R2), [V4.B16, V5.B16, V6.B16, V7.B16] \
	ADD(4, 0); ADD(5, 1); ADD(6, 2); ADD(7, 3)      \
	FINISH(8, 0); FINISH(8, 1)                      \
	FINISH(8, 2); FINISH(8, 3)                      \
	VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(R0) \
	SUB    $1, R3                                   \
	CBNZ   R3, loop                                 \
done:                                               \
	RET

// func sumFloat32(out, a, b *byte, steps, ranks int)
TEXT ·sumFloat32(SB), NOSPLIT, $0-40
	SUM(FADD_S, KEEP)

// func sumFloat64(out, a, b *byte, steps, ranks int)
TEXT ·sumFloat64(SB), NOSPLIT, $0-40
	SUM(FADD_D, KEEP)

// func avgFloat32(out, a, b *byte, steps, ranks int)
TEXT ·avgFloat32(SB), NOSPLIT, $0-40
	MOVD   ranks+32(FP), R4
	SCVTFS R4, F8
	VDUP   V8.S[0], V8.S4
	SUM(FADD_S, FDIV_S)

// func avgFloat64(out, a, b *byte, steps, ranks int)
TEXT ·avgFloat64(SB), NOSPLIT, $0-40
	MOVD   ranks+32(FP), R4
	SCVTFD R4, F8
	VDUP   V8.D[0], V8.D2
	SUM(FADD_D, FDIV_D)
