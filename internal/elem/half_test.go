package elem

import (
	"math"
	"testing"
)

func TestHalfConversions(t *testing.T) {
	t.Run("float16", func(t *testing.T) { testHalf(t, 10, ToFloat16, Float16Bits.Float32) })
	t.Run("bfloat16", func(t *testing.T) { testHalf(t, 7, ToBFloat16, BFloat16Bits.Float32) })
}

// testHalf checks every value of a format against IEEE 754's definition, and
// the rounding on both sides of every tie.
func testHalf[H ~uint16](t *testing.T, fractionBits int, round func(float32) H, widen func(H) float32) {
	const sign = 0x8000
	infinity := H(sign - 1<<fractionBits)
	bias := int(infinity) >> fractionBits / 2
	value := func(h H) float64 {
		exponent, fraction := int(h)>>fractionBits, int(h)%(1<<fractionBits)
		if exponent > 0 {
			fraction += 1 << fractionBits
		}
		return math.Ldexp(float64(fraction), max(exponent, 1)-bias-fractionBits)
	}
	expect := func(x float32, want H) {
		if round(x) != want || round(-x) != want|sign {
			t.Fatalf("±%g rounds to %#x and %#x, want ±%#x", x, round(x), round(-x), want)
		}
	}

	for h := range infinity {
		if float64(widen(h)) != value(h) || math.Float32bits(widen(h|sign)) != math.Float32bits(-widen(h)) {
			t.Fatalf("±%#x widens to %g and %g, want ±%g", h, widen(h), widen(h|sign), value(h))
		}
		tie := float32((value(h) + value(h+1)) / 2)
		expect(widen(h), h)
		expect(math.Nextafter32(tie, 0), h)
		expect(tie, h+h%2)
		expect(math.Nextafter32(tie, math.MaxFloat32), h+1)
	}
	expect(widen(infinity), infinity)
	expect(math.MaxFloat32, infinity)

	for h := infinity + 1; h < sign; h++ {
		if !math.IsNaN(float64(widen(h))) {
			t.Fatalf("%#x widens to %g, want NaN", h, widen(h))
		}
	}
	for _, nan := range []uint32{0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff} {
		if h := round(math.Float32frombits(nan)); h&^sign <= infinity {
			t.Fatalf("the NaN %#x rounds to %#x", nan, h)
		}
	}
}
