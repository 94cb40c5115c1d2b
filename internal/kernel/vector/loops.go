//go:build (amd64 || arm64) && !purego

package vector

import "unsafe"

// call takes a positive number of steps. Its prologue is where a long loop can be preempted.
//
//go:noinline
func (l loop) call(dst, a, b unsafe.Pointer, steps int, alpha float64) {
	switch l {
	case scale32:
		scaleFloat32(dst, a, steps, float32(alpha))
	case scale64:
		scaleFloat64(dst, a, steps, alpha)
	case addScaled32:
		addScaledFloat32(dst, a, steps, float32(alpha), b)
	case addScaled64:
		addScaledFloat64(dst, a, steps, alpha, b)
	case multiply32:
		multiplyFloat32(dst, a, steps, b)
	case multiply64:
		multiplyFloat64(dst, a, steps, b)
	case divide32:
		divideFloat32(dst, a, steps, b)
	case divide64:
		divideFloat64(dst, a, steps, b)
	case round32:
		roundFloat32(dst, a, steps, uint32(alpha))
	case float32To16:
		narrowToFloat16(dst, a, steps)
	case float16To32:
		widenFloat16(dst, a, steps)
	case float32To64:
		widenFloat32(dst, a, steps)
	case float64To32:
		narrowFloat64(dst, a, steps)
	case float32ToBFloat16:
		narrowFloat32(dst, a, steps, float32(alpha))
	case bfloat16To32:
		widenBFloat16(dst, a, steps)
	case addSquares32:
		addSquaresFloat32(dst, a, steps)
	case addSquares64:
		addSquaresFloat64(dst, a, steps)
	}
}

//go:noescape
func scaleFloat32(dst, a unsafe.Pointer, steps int, alpha float32)

//go:noescape
func scaleFloat64(dst, a unsafe.Pointer, steps int, alpha float64)

//go:noescape
func addScaledFloat32(dst, a unsafe.Pointer, steps int, alpha float32, b unsafe.Pointer)

//go:noescape
func addScaledFloat64(dst, a unsafe.Pointer, steps int, alpha float64, b unsafe.Pointer)

//go:noescape
func multiplyFloat32(dst, a unsafe.Pointer, steps int, b unsafe.Pointer)

//go:noescape
func multiplyFloat64(dst, a unsafe.Pointer, steps int, b unsafe.Pointer)

//go:noescape
func divideFloat32(dst, a unsafe.Pointer, steps int, b unsafe.Pointer)

//go:noescape
func divideFloat64(dst, a unsafe.Pointer, steps int, b unsafe.Pointer)

//go:noescape
func roundFloat32(dst, a unsafe.Pointer, steps int, unit uint32)

//go:noescape
func narrowToFloat16(dst, a unsafe.Pointer, steps int)

//go:noescape
func widenFloat16(dst, a unsafe.Pointer, steps int)

//go:noescape
func widenFloat32(dst, a unsafe.Pointer, steps int)

//go:noescape
func narrowFloat64(dst, a unsafe.Pointer, steps int)

//go:noescape
func narrowFloat32(dst, a unsafe.Pointer, steps int, alpha float32)

//go:noescape
func widenBFloat16(dst, a unsafe.Pointer, steps int)

//go:noescape
func addSquaresFloat32(dst, a unsafe.Pointer, steps int)

//go:noescape
func addSquaresFloat64(dst, a unsafe.Pointer, steps int)
