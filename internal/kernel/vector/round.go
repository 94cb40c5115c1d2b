package vector

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Round sets dst to src with the last dropped bits of each significand rounded away, to
// nearest with ties to even. dropped is 1 to 22.
func Round(dst, src []float32, dropped int) {
	const quiet = 1 << 22
	src = src[:len(dst)]
	unit := uint32(1) << dropped
	for i := run(round32, dst, src, src, float64(unit)); i < len(dst); i++ {
		bits := math.Float32bits(src[i])
		if math.IsNaN(float64(src[i])) {
			bits |= quiet // so that it is still a NaN without its last bits
		} else {
			bits += unit/2 - 1 + bits>>dropped&1
		}
		dst[i] = math.Float32frombits(bits & -unit)
	}
}

// RoundToOdd sets dst to src, truncated, with the last bit set where that was inexact.
// Rounding the result to a 16-bit float then equals rounding src to it directly.
func RoundToOdd(dst []float32, src []float64) {
	Convert(dst, src)
	for i, nearest := range dst {
		bits, got, want := math.Float32bits(nearest), math.Abs(float64(nearest)), math.Abs(src[i])
		if got > want {
			dst[i] = math.Float32frombits((bits - 1) | 1)
		} else if got < want {
			dst[i] = math.Float32frombits(bits | 1)
		}
	}
}

// ToFloat16 sets dst to src, rounded as by elem.ToFloat16.
func ToFloat16(dst []elem.Float16Bits, src []float32) {
	src = src[:len(dst)]
	for i := run(float32To16, dst, src, src, 0); i < len(dst); i++ {
		dst[i] = elem.ToFloat16(src[i])
	}
}

// FromFloat16 sets dst to src, which is exact.
func FromFloat16(dst []float32, src []elem.Float16Bits) {
	src = src[:len(dst)]
	for i := run(float16To32, dst, src, src, 0); i < len(dst); i++ {
		dst[i] = src[i].Float32()
	}
}
