// Package vector has the host's elementwise loops: arithmetic, rounding and conversion of
// floats, and copying between strides. The assembly gives the bits of the Go loops,
// except that it may pick another NaN; no product is fused with a sum.
//
// Operands are at least as long as dst, which may be exactly one of them.
package vector

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/race"
)

// Float is an element type that computes.
type Float interface{ float32 | float64 }

func isDouble[F Float]() bool { return unsafe.Sizeof(F(0)) == 8 }

// loop is one of the assembly functions.
type loop int

const (
	scale32 loop = iota
	scale64
	addScaled32
	addScaled64
	multiply32
	multiply64
	divide32
	divide64
	round32 // alpha is the unit in the last place that is kept
	float32To16
	float16To32
	float32To64
	float64To32
	float32ToBFloat16
	bfloat16To32
	addSquares32 // to the stepLen float64s at dst
	addSquares64
)

const (
	stepLen = 16 // elements in one step of a loop
	// maxSteps bounds a stay in assembly, which the scheduler and the collector cannot
	// interrupt, to some microseconds.
	maxSteps = 1024
)

// run applies l to all whole steps, and returns how many elements that was.
func run[D, S any](l loop, dst []D, a, b []S, alpha float64) int {
	if !hasLoops || len(dst) < stepLen {
		return 0
	}
	n := len(dst) - len(dst)%stepLen
	race.Read(a[:n])
	race.Read(b[:n])
	race.Write(dst[:n])
	for i := 0; i < n; i += maxSteps * stepLen {
		l.call(unsafe.Pointer(&dst[i]), unsafe.Pointer(&a[i]), unsafe.Pointer(&b[i]), min(maxSteps, (n-i)/stepLen), alpha)
	}
	return n
}

func forType[F Float](single, double loop) loop {
	if isDouble[F]() {
		return double
	}
	return single
}

// Scale sets dst to alpha·src.
func Scale[F Float](dst []F, alpha F, src []F) {
	src = src[:len(dst)]
	for i := run(forType[F](scale32, scale64), dst, src, src, float64(alpha)); i < len(dst); i++ {
		dst[i] = alpha * src[i]
	}
}

// AddScaled sets dst to a + alpha·b.
func AddScaled[F Float](dst, a []F, alpha F, b []F) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := run(forType[F](addScaled32, addScaled64), dst, a, b, float64(alpha)); i < len(dst); i++ {
		dst[i] = a[i] + F(alpha*b[i]) //nolint:unconvert // it keeps arm64 from fusing them
	}
}

// Multiply sets dst to a·b.
func Multiply[F Float](dst, a, b []F) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := run(forType[F](multiply32, multiply64), dst, a, b, 0); i < len(dst); i++ {
		dst[i] = a[i] * b[i]
	}
}

// Divide sets dst to a/b.
func Divide[F Float](dst, a, b []F) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := run(forType[F](divide32, divide64), dst, a, b, 0); i < len(dst); i++ {
		dst[i] = a[i] / b[i]
	}
}

// Convert sets dst to src, rounded to nearest.
func Convert[D, S Float](dst []D, src []S) {
	src = src[:len(dst)]
	if isDouble[D]() == isDouble[S]() {
		copy(elem.Bytes(dst), elem.Bytes(src))
		return
	}
	for i := run(forType[D](float64To32, float32To64), dst, src, src, 0); i < len(dst); i++ {
		dst[i] = D(src[i])
	}
}

// SumOfSquares returns the sum of x's squares in float64. It keeps stepLen running sums,
// and adds them up in order.
func SumOfSquares[F Float](x []F) (total float64) {
	var sums [stepLen]float64
	race.Read(x)
	for hasLoops && len(x) >= stepLen {
		steps := min(maxSteps, len(x)/stepLen)
		forType[F](addSquares32, addSquares64).call(unsafe.Pointer(&sums), unsafe.Pointer(&x[0]), nil, steps, 0)
		x = x[steps*stepLen:]
	}
	for i, v := range x {
		sums[uint(i)%stepLen] += float64(float64(v) * float64(v)) // the conversion keeps arm64 from fusing them
	}
	for _, sum := range sums {
		total += sum
	}
	return total
}

// viaFloat32 is how many float64s pass through float32 at a time, on their way to or from bfloat16.
const viaFloat32 = 512

// ToBFloat16 sets dst to alpha·src, rounded to float32 and then as by elem.ToBFloat16.
func ToBFloat16[F Float](dst []elem.BFloat16Bits, alpha F, src []F) {
	src = src[:len(dst)]
	if !isDouble[F]() {
		for i := run(float32ToBFloat16, dst, src, src, float64(alpha)); i < len(dst); i++ {
			dst[i] = elem.ToBFloat16(float32(alpha * src[i]))
		}
		return
	}
	var scaled [viaFloat32]F
	var single [viaFloat32]float32
	for i := 0; i < len(dst); i += viaFloat32 {
		n := min(viaFloat32, len(dst)-i)
		Scale(scaled[:n], alpha, src[i:])
		Convert(single[:n], scaled[:])
		ToBFloat16(dst[i:i+n], 1, single[:])
	}
}

// FromBFloat16 sets dst to src, which is exact.
func FromBFloat16[F Float](dst []F, src []elem.BFloat16Bits) {
	src = src[:len(dst)]
	if !isDouble[F]() {
		for i := run(bfloat16To32, dst, src, src, 0); i < len(dst); i++ {
			dst[i] = F(src[i].Float32())
		}
		return
	}
	var single [viaFloat32]float32
	for i := 0; i < len(dst); i += viaFloat32 {
		n := min(viaFloat32, len(dst)-i)
		FromBFloat16(single[:n], src[i:])
		Convert(dst[i:i+n], single[:])
	}
}
