//go:build !purego

#include "textflag.h"

// func walk(addresses *uintptr, n int)
TEXT ·walk(SB), NOSPLIT|NOFRAME, $0-16
	MOVD addresses+0(FP), R0
	MOVD n+8(FP), R1
	LDP  (g), (R2, R3) // the goroutine starts with the bounds of its stack, as cgo also assumes
	SUB  R2, R3
	MOVD R29, R4

next:
	SUB    R2, R4, R5
	CMP    R3, R5
	BHS    end
	MOVD   8(R4), R5
	MOVD   (R4), R4
	MOVD.P R5, 8(R0)
	SUB    $1, R1
	CBNZ   R1, next
	RET

end:
	MOVD ZR, (R0)
	RET
