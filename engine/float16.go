package engine

import (
	"strconv"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Float16 is an IEEE 754 half-precision number, with 5 bits of exponent and 10
// of fraction. It is a struct so that + does not compile: compute on
// [Float16.Float32]. Reductions accumulate in float32 and round once. The
// operator == compares bits, so it tells −0 from +0.
type Float16 struct{ bits elem.Float16Bits }

// ToFloat16 rounds x to the nearest Float16, ties to even. Magnitudes from
// 65520 on become infinite, and NaN stays NaN.
func ToFloat16(x float32) Float16 { return Float16{elem.ToFloat16(x)} }

// Float32 returns h's value, which is exact.
func (h Float16) Float32() float32 { return h.bits.Float32() }

// String formats h as fmt formats its float32 value.
func (h Float16) String() string { return formatFloat32(h.Float32()) }

// BFloat16 is the upper half of a float32, with 8 bits of exponent and 7 of
// fraction. In all else it is like [Float16].
type BFloat16 struct{ bits elem.BFloat16Bits }

// ToBFloat16 rounds x to the nearest BFloat16, ties to even. NaN stays NaN.
func ToBFloat16(x float32) BFloat16 { return BFloat16{elem.ToBFloat16(x)} }

// Float32 returns h's value, which is exact.
func (h BFloat16) Float32() float32 { return h.bits.Float32() }

// String formats h as fmt formats its float32 value.
func (h BFloat16) String() string { return formatFloat32(h.Float32()) }

func formatFloat32(x float32) string { return strconv.FormatFloat(float64(x), 'g', -1, 32) }
