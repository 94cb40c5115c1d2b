//go:build !purego

#include "textflag.h"

// func walk(addresses *uintptr, n int)
TEXT ·walk(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ addresses+0(FP), DI
	MOVQ n+8(FP), CX
	MOVQ (TLS), AX
	MOVQ 0(AX), R8 // the goroutine starts with the bounds of its stack, as cgo also assumes
	MOVQ 8(AX), R9
	SUBQ R8, R9
	MOVQ BP, SI

next:
	MOVQ SI, DX
	SUBQ R8, DX
	CMPQ DX, R9
	JAE  end
	MOVQ 8(SI), DX
	MOVQ (SI), SI
	MOVQ DX, (DI)
	ADDQ $8, DI
	DECQ CX
	JNZ  next
	RET

end:
	MOVQ $0, (DI)
	RET
