package elem

import (
	"math"

	"github.com/x448/float16"
)

// ToFloat16 rounds x to the nearest IEEE 754 binary16 value, ties to even.
func ToFloat16(x float32) Float16Bits { return Float16Bits(float16.Fromfloat32(x)) }

// Float32 returns h's value, which is exact.
func (h Float16Bits) Float32() float32 { return float16.Float16(h).Float32() }

// ToBFloat16 rounds x to the nearest bfloat16 value, ties to even.
func ToBFloat16(x float32) BFloat16Bits {
	const sign, infinity, quiet = 1 << 31, 0x7f800000, 0x40
	u := math.Float32bits(x)
	if u&^sign > infinity {
		// Rounding could turn a NaN's payload into an infinity or a zero.
		return BFloat16Bits(u>>16 | quiet)
	}
	return BFloat16Bits((u + 0x7fff + u>>16&1) >> 16)
}

// Float32 returns h's value, which is exact.
func (h BFloat16Bits) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }
