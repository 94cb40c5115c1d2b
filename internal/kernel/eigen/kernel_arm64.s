//go:build !purego

#include "textflag.h"

// Go's assembler lacks these. They set Vd to the sums of neighbouring lanes, first Vn's and
// then Vm's, for float32 (S) or float64 (D).
#define FADDP_S(m, n, d) WORD $(0x6e20d400 | (m<<16) | (n<<5) | d)
#define FADDP_D(m, n, d) WORD $(0x6e60d400 | (m<<16) | (n<<5) | d)

// ROW adds two vectors of one row to its sums, times x in V20 and V21, and to y in V22 and
// V23, times its weight.
#define ROW(T, row, sum0, sum1, weight) \
	VLD1.P 32(row), [V24.T, V25.T] \
	VFMLA  V24.T, V20.T, sum0.T    \
	VFMLA  V25.T, V21.T, sum1.T    \
	VFMLA  V24.T, weight.T, V22.T  \
	VFMLA  V25.T, weight.T, V23.T

#define ZERO(a, b) \
	VEOR a.B16, a.B16, a.B16 \
	VEOR b.B16, b.B16, b.B16

// ROWS updates y. It leaves the rows' sums, lane by lane, in V0 to V3, and sums in R7.
#define ROWS(T, FADDP) \
	MOVD   a+0(FP), R0                        \
	MOVD   weights+8(FP), R4                  \
	MOVD   y+16(FP), R5                       \
	MOVD   x+24(FP), R6                       \
	MOVD   sums+32(FP), R7                    \
	MOVD   stride+40(FP), R8                  \
	MOVD   length+48(FP), R9                  \
	ADD    R8, R0, R1                         \
	ADD    R8, R1, R2                         \
	ADD    R8, R2, R3                         \
	VLD4R  (R4), [V16.T, V17.T, V18.T, V19.T] \
	ZERO(V0, V4)                              \
	ZERO(V1, V5)                              \
	ZERO(V2, V6)                              \
	ZERO(V3, V7)                              \
vectors:                                      \
	VLD1.P 32(R6), [V20.T, V21.T]             \
	VLD1   (R5), [V22.T, V23.T]               \
	ROW(T, R0, V0, V4, V16)                   \
	ROW(T, R1, V1, V5, V17)                   \
	ROW(T, R2, V2, V6, V18)                   \
	ROW(T, R3, V3, V7, V19)                   \
	VST1.P [V22.T, V23.T], 32(R5)             \
	SUBS   $32, R9                            \
	BNE    vectors                            \
	FADDP(4, 0, 0)                            \
	FADDP(5, 1, 1)                            \
	FADDP(6, 2, 2)                            \
	FADDP(7, 3, 3)

// Both add to sums by a product with ones.

TEXT ·rowsFloat32(SB), NOSPLIT, $0-56
	ROWS(S4, FADDP_S)
	FADDP_S(1, 0, 0)
	FADDP_S(3, 2, 2)
	FADDP_S(2, 0, 0)
	FMOVS $1.0, F4
	VDUP  V4.S[0], V4.S4
	VLD1  (R7), [V6.S4]
	VFMLA V4.S4, V0.S4, V6.S4
	VST1  [V6.S4], (R7)
	RET

TEXT ·rowsFloat64(SB), NOSPLIT, $0-56
	ROWS(D2, FADDP_D)
	FADDP_D(1, 0, 0)
	FADDP_D(3, 2, 2)
	FMOVD $1.0, F4
	VDUP  V4.D[0], V4.D2
	VLD1  (R7), [V6.D2, V7.D2]
	VFMLA V4.D2, V0.D2, V6.D2
	VFMLA V4.D2, V2.D2, V7.D2
	VST1  [V6.D2, V7.D2], (R7)
	RET
