package vector

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// awkward returns values of any bits, ties of bfloat16, and plain numbers.
func awkward[F Float](random *rand.Rand, n int) []F {
	special := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), math.MaxFloat32, 1e300, 1e-44}
	values := make([]F, n)
	for i := range values {
		values[i] = []F{
			F(math.Float32frombits(random.Uint32())), F(math.Float32frombits(random.Uint32()<<16 | 0x8000)),
			F(special[random.IntN(len(special))]), F(random.NormFloat64()), F(random.NormFloat64()),
		}[random.IntN(5)]
	}
	return values
}

// fills checks that f sets an unaligned slice of n elements to want's values, and no others.
func fills[D Float | elem.BFloat16Bits](t *testing.T, name string, n int, f func(dst []D), want func(i int) D) {
	t.Helper()
	bits := func(x D) uint64 {
		value := float64(x)
		if half, ok := any(x).(elem.BFloat16Bits); ok {
			value = float64(half.Float32())
		}
		if math.IsNaN(value) {
			value = math.NaN()
		}
		return math.Float64bits(value)
	}
	guards := []D{7, 7, 7}
	memory := slices.Concat(guards, make([]D, n), guards)
	f(memory[3 : 3+n])
	require.Equal(t, [][]D{guards, guards}, [][]D{memory[:3], memory[3+n:]}, name)
	for i, got := range memory[3 : 3+n] {
		if bits(got) != bits(want(i)) {
			t.Fatalf("%s: element %d of %d is %v, not %v", name, i, n, got, want(i))
		}
	}
}

func testLoops[F Float](t *testing.T) {
	random := rand.New(rand.NewPCG(13, 0))
	for i := range 50 {
		n := []int{i, i + viaFloat32*2, i + maxSteps*stepLen}[max(0, i-47)]
		a, b, alpha := awkward[F](random, n+1)[1:], awkward[F](random, n), []F{1, -0.3}[i%2]
		halves := make([]elem.BFloat16Bits, n)
		for i := range halves {
			halves[i] = elem.BFloat16Bits(random.Uint32())
		}
		sum := func(i int) F { return a[i] + F(alpha*b[i]) } //nolint:unconvert // it keeps arm64 from fusing them
		fills(t, "Scale", n, func(dst []F) { Scale(dst, alpha, a) }, func(i int) F { return alpha * a[i] })
		fills(t, "AddScaled", n, func(dst []F) { AddScaled(dst, a, alpha, b) }, sum)
		fills(t, "AddScaled in place", n, func(dst []F) { copy(dst, b); AddScaled(dst, a, alpha, dst) }, sum)
		fills(t, "Multiply", n, func(dst []F) { Multiply(dst, a, b) }, func(i int) F { return a[i] * b[i] })
		fills(t, "Divide", n, func(dst []F) { Divide(dst, a, b) }, func(i int) F { return a[i] / b[i] })
		fills(t, "to float32", n, func(dst []float32) { Convert(dst, a) }, func(i int) float32 { return float32(a[i]) })
		fills(t, "to float64", n, func(dst []float64) { Convert(dst, a) }, func(i int) float64 { return float64(a[i]) })
		fills(t, "FromBFloat16", n, func(dst []F) { FromBFloat16(dst, halves) }, func(i int) F { return F(halves[i].Float32()) })
		fills(t, "ToBFloat16", n, func(dst []elem.BFloat16Bits) { ToBFloat16(dst, alpha, a) },
			func(i int) elem.BFloat16Bits { return elem.ToBFloat16(float32(alpha * a[i])) })
	}
}

func TestLoopsMatchPlainGo(t *testing.T) {
	t.Run("float32", testLoops[float32])
	t.Run("float64", testLoops[float64])
}

func TestRoundingOfFloat32(t *testing.T) {
	const n = 4001
	random := rand.New(rand.NewPCG(13, 0))
	a, halves := awkward[float32](random, n), make([]elem.Float16Bits, n)
	a[0], a[n-1] = math.Float32frombits(0x7f800001), math.Float32frombits(0xff800001) // NaNs only by their last bit
	for i := 1; i < n; i += 3 {
		a[i] = float32(2*random.IntN(4096)+1) / 4096 // half of them are ties with 11 bits
	}
	withElevenBits := func(i int) float32 {
		_, exponent := math.Frexp(float64(a[i]))
		exponent = max(exponent, -125) - 11
		return float32(math.Ldexp(math.RoundToEven(math.Ldexp(float64(a[i]), -exponent)), exponent))
	}
	fills(t, "Round to TF32", n, func(dst []float32) { Round(dst, a, 13) }, withElevenBits)
	fills(t, "Round to bfloat16", n, func(dst []float32) { Round(dst, a, 16) }, func(i int) float32 { return elem.ToBFloat16(a[i]).Float32() })
	fills(t, "through float16", n, func(dst []float32) { ToFloat16(halves, a); FromFloat16(dst, halves) },
		func(i int) float32 { return elem.ToFloat16(a[i]).Float32() })
}

func TestSumOfSquaresHasTheSameBitsInBothTypes(t *testing.T) {
	assert.Equal(t, 25.0, SumOfSquares([]float32{3, -4}))
	random := rand.New(rand.NewPCG(13, 0))
	for _, n := range []int{0, 15, 16, 17, 100, maxSteps*stepLen + 35} {
		single, double, plain := make([]float32, n), make([]float64, n), 0.0
		for i := range single {
			single[i] = float32(1e25 * random.NormFloat64())
			double[i] = float64(single[i])
			plain += double[i] * double[i]
		}
		assert.Equal(t, SumOfSquares(double), SumOfSquares(single))
		assert.InDelta(t, plain, SumOfSquares(single), 1e-12*plain)
	}
}

func TestCopyStrided(t *testing.T) {
	for n := 1; n < 14; n++ {
		for steps := range 12 {
			dstStep, srcStep := 1+steps%3, steps/3
			src, got := make([]uint16, (n-1)*srcStep+1), make([]uint16, (n-1)*dstStep+1)
			want := slices.Clone(got)
			for i := range src {
				src[i] = uint16(1 + i)
			}
			for i := range n {
				want[i*dstStep] = src[i*srcStep]
			}
			CopyStrided(got, dstStep, src, srcStep, n)
			require.Equal(t, want, got)
			assert.Panics(t, func() { CopyStrided(got, dstStep, src, srcStep, n+1) })
		}
	}
}

// BenchmarkCopyStrided counts all the memory that the strided side spans, so that step 1,
// a plain copy, is the speed of memory.
func BenchmarkCopyStrided(b *testing.B) {
	const span = 16 << 20
	wide, packed := slices.Repeat([]uint32{1}, span), slices.Repeat([]uint32{1}, span)
	for _, step := range []int{1, 2, 4} {
		for name, f := range map[string]func(){
			"pack":   func() { CopyStrided(packed, 1, wide, step, span/step) },
			"unpack": func() { CopyStrided(wide, step, packed, 1, span/step) },
		} {
			b.Run(fmt.Sprint(name, "/step=", step), func(b *testing.B) {
				b.SetBytes(4 * span)
				for b.Loop() {
					f()
				}
			})
		}
	}
}
