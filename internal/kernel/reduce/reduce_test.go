package reduce

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// fold reduces one row for each rank, from the first to the last, as a chain of
// partial results.
func fold[T any](t elem.Type, op elem.Op, rows ...[]T) []T {
	k := For(t, op)
	out := make([]T, len(rows[0]))
	partial := make([]byte, len(out)*k.PartialSize)
	running, form := elem.Bytes(rows[0]), Form(0)
	for _, row := range rows[1 : len(rows)-1] {
		k.Combine(partial, running, elem.Bytes(row), form|PartialOut, len(rows))
		running, form = partial, PartialA
	}
	k.Combine(elem.Bytes(out), running, elem.Bytes(rows[len(rows)-1]), form, len(rows))
	return out
}

// foldValues is fold for one value a rank. It repeats them so that both the
// vector loop and the portable tail compute the result.
func foldValues[T any](t *testing.T, typ elem.Type, op elem.Op, values ...T) T {
	t.Helper()
	const length = 131
	rows := make([][]T, len(values))
	for rank, v := range values {
		for range length {
			rows[rank] = append(rows[rank], v)
		}
	}
	out := fold(typ, op, rows...)
	require.Equal(t, elem.Bytes(out[:1]), elem.Bytes(out[length-1:]), "%v of %v", op, values)
	return out[0]
}

func TestFor(t *testing.T) {
	for typ := range elem.NumTypes + 1 {
		for op := range elem.NumOps + 1 {
			assert.Equal(t, typ.Valid() && typ.Allows(op), For(typ, op) != nil, "%v of %v", op, typ)
		}
	}
	assert.Equal(t, 1, For(elem.Int8, elem.Sum).PartialSize)
	assert.Equal(t, 8, For(elem.Int8, elem.Avg).PartialSize)
	assert.Equal(t, 8, For(elem.Uint32, elem.Avg).PartialSize)
	assert.Equal(t, 16, For(elem.Int64, elem.Avg).PartialSize)
	assert.Equal(t, 4, For(elem.BFloat16, elem.Prod).PartialSize)
	assert.Equal(t, 2, For(elem.Float16, elem.Max).PartialSize)
	assert.Equal(t, 16, For(elem.Complex128, elem.Avg).PartialSize)
}

func TestIntegers(t *testing.T) {
	t.Run("int8", testIntegers[int8])
	t.Run("int16", testIntegers[int16])
	t.Run("int32", testIntegers[int32])
	t.Run("int64", testIntegers[int64])
	t.Run("uint8", testIntegers[uint8])
	t.Run("uint16", testIntegers[uint16])
	t.Run("uint32", testIntegers[uint32])
	t.Run("uint64", testIntegers[uint64])
}

func testIntegers[T integer](t *testing.T) {
	typ := elem.TypeOf[T]()
	top := T(1) << (8*typ.Size() - 1)
	edges := []T{0, 1, ^T(0), top, top - 1}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		values := make([]T, 2+rng.IntN(6))
		for i := range values {
			values[i] = edges[rng.IntN(len(edges))]
			if rng.IntN(3) == 0 {
				values[i] = T(rng.Uint64())
			}
		}
		for op, f := range map[elem.Op]func(x, y T) T{
			elem.Sum:  func(x, y T) T { return x + y },
			elem.Prod: func(x, y T) T { return x * y },
			elem.Min:  func(x, y T) T { return min(x, y) },
			elem.Max:  func(x, y T) T { return max(x, y) },
			elem.And:  func(x, y T) T { return x & y },
			elem.Or:   func(x, y T) T { return x | y },
			elem.Xor:  func(x, y T) T { return x ^ y },
		} {
			want := values[0]
			for _, v := range values[1:] {
				want = f(want, v)
			}
			require.Equal(t, want, foldValues(t, typ, op, values...), "%v of %v", op, values)
		}

		mean := new(big.Int)
		for _, v := range values {
			mean.Add(mean, toBig(v))
		}
		mean.Quo(mean, big.NewInt(int64(len(values))))
		require.Equal(t, mean.String(), toBig(foldValues(t, typ, elem.Avg, values...)).String(), "Avg of %v", values)
	}
}

func toBig[T integer](x T) *big.Int {
	if x < 0 {
		return big.NewInt(int64(x))
	}
	return new(big.Int).SetUint64(uint64(x))
}

func TestFloats(t *testing.T) {
	t.Run("float32", testFloats[float32])
	t.Run("float64", testFloats[float64])
}

func testFloats[T float](t *testing.T) {
	typ := elem.TypeOf[T]()
	rng := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		x, y, z := T(rng.NormFloat64()), T(rng.NormFloat64()), T(rng.NormFloat64())
		require.Equal(t, x+y+z, foldValues(t, typ, elem.Sum, x, y, z))
		require.Equal(t, x*y*z, foldValues(t, typ, elem.Prod, x, y, z))
		require.Equal(t, (x+y)/2, foldValues(t, typ, elem.Avg, x, y))
		require.Equal(t, (x+y+z)/3, foldValues(t, typ, elem.Avg, x, y, z))
		require.Equal(t, min(x, y, z), foldValues(t, typ, elem.Min, x, y, z))
		require.Equal(t, max(x, y, z), foldValues(t, typ, elem.Max, x, y, z))
	}
}

func TestMinMaxOfSpecialValues(t *testing.T) {
	testMinMax(t, elem.Float64, func(x float32) float64 { return float64(x) }, func(x float64) float32 { return float32(x) })
	testMinMax(t, elem.Float32, func(x float32) float32 { return x }, func(x float32) float32 { return x })
	testMinMax(t, elem.Float16, elem.ToFloat16, elem.Float16Bits.Float32)
	testMinMax(t, elem.BFloat16, elem.ToBFloat16, elem.BFloat16Bits.Float32)
}

func testMinMax[T any](t *testing.T, typ elem.Type, to func(float32) T, from func(T) float32) {
	specials := []float32{float32(math.NaN()), float32(math.Inf(-1)), -1, float32(math.Copysign(0, -1)), 0, 1, float32(math.Inf(1))}
	for _, x := range specials {
		for _, y := range specials {
			a, b := make([]T, 67), make([]T, 67)
			for i := range a {
				a[i], b[i] = to(x), to(y)
			}
			for op, want := range map[elem.Op]float32{elem.Min: min(x, y), elem.Max: max(x, y)} {
				for _, got := range fold(typ, op, a, b) {
					bothNaN := math.IsNaN(float64(want)) && math.IsNaN(float64(from(got)))
					require.True(t, bothNaN || math.Float32bits(want) == math.Float32bits(from(got)),
						"%v %v(%v, %v) = %v", typ, op, x, y, from(got))
				}
			}
		}
	}
}

func TestHalvesRoundOnce(t *testing.T) {
	b, h := elem.ToBFloat16, elem.ToFloat16
	assert.Equal(t, b(260), foldValues(t, elem.BFloat16, elem.Sum, b(256), b(1), b(1), b(1), b(1)))
	assert.Equal(t, b(52), foldValues(t, elem.BFloat16, elem.Avg, b(256), b(1), b(1), b(1), b(1)))
	assert.Equal(t, h(2050), foldValues(t, elem.Float16, elem.Sum, h(2048), h(1), h(1)))
	assert.Equal(t, h(65504), foldValues(t, elem.Float16, elem.Avg, h(65504), h(65504)))
	assert.Equal(t, h(1024), foldValues(t, elem.Float16, elem.Prod, h(1024), h(1024), h(1.0/1024)))
}

func TestComplex(t *testing.T) {
	assert.Equal(t, complex64(4-2i), foldValues[complex64](t, elem.Complex64, elem.Sum, 1+2i, 3-4i))
	assert.Equal(t, complex64(11+2i), foldValues[complex64](t, elem.Complex64, elem.Prod, 1+2i, 3-4i))
	assert.Equal(t, -2+11i, foldValues(t, elem.Complex128, elem.Prod, 1+2i, 3-4i, 1i))
	assert.Equal(t, complex(4.0/3, -1.0/3), foldValues(t, elem.Complex128, elem.Avg, 1+2i, 3-4i, 1i))

	// A fused product would keep the rounding error of one square.
	x := complex(1+0x1p-30, 1+0x1p-30)
	assert.Zero(t, real(foldValues(t, elem.Complex128, elem.Prod, x, x)))
	// Products rounded to float32 would cancel altogether.
	y, z := complex64(complex(1+0x1p-13, 1)), complex64(complex(1-0x1p-13, 1))
	assert.Equal(t, y*z, foldValues(t, elem.Complex64, elem.Prod, y, z))
	assert.Equal(t, float32(-0x1p-26), real(y*z))
}
