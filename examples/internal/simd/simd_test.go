package simd

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// call runs a field of loops on the first n elements of copies of data, a row for each
// argument. It returns the results, followed by all of the slices.
func call[F Float](loops *Loops[F], field int, data [][]float32, n int) (outputs []float64) {
	f := reflect.ValueOf(*loops).Field(field)
	var args []reflect.Value
	var buffers [][]F
	for i := range f.Type().NumIn() {
		var row []F
		for _, v := range data[i] {
			row = append(row, F(v))
		}
		if f.Type().In(i).Kind() == reflect.Slice {
			args, buffers = append(args, reflect.ValueOf(row[1:1+n])), append(buffers, row)
		} else {
			args = append(args, reflect.ValueOf(row[0]))
		}
	}
	for _, result := range f.Call(args) {
		outputs = append(outputs, result.Float())
	}
	for _, v := range slices.Concat(buffers...) {
		outputs = append(outputs, float64(v))
	}
	return outputs
}

// The slices are misaligned, and the elements around them must stay as they are.
func TestFloat32LoopsMatchFloat64(t *testing.T) {
	const longest = 35
	random := rand.New(rand.NewPCG(1, 2))
	fields := reflect.TypeFor[Loops[float32]]()
	for n := 1; n <= longest; n++ {
		data := make([][]float32, 8)
		for i := range data {
			for range longest + 9 {
				data[i] = append(data[i], 4*random.Float32()-3)
			}
		}
		for field := range fields.NumField() {
			want := call(For[float64](), field, data, n)
			for _, loops := range []*Loops[float32]{For[float32](), portable[float32]()} {
				for i, got := range call(loops, field, data, n) {
					if !(math.Abs(got-want[i]) <= 1e-4+1e-5*math.Abs(want[i])) {
						require.Equal(t, want[i], got, "%s of %d elements, output %d", fields.Field(field).Name, n, i)
					}
				}
			}
		}
	}
}

func TestExpIsAccurateOverItsRange(t *testing.T) {
	var x []float32
	for v := float32(0); v > -87; v -= 0.003 {
		x = append(x, v)
	}
	y := slices.Clone(x)
	For[float32]().Exp(y, 0)
	worst := 0.0
	for i, v := range x {
		worst = max(worst, math.Abs(float64(y[i])/math.Exp(float64(v))-1))
	}
	assert.Less(t, worst, 0x1p-22)
}

func TestExtremeValues(t *testing.T) {
	loops, nan := For[float32](), float32(math.NaN())
	x := []float32{-1e4, float32(math.Inf(-1)), 0, nan}
	assert.True(t, math.IsNaN(float64(loops.Exp(x, 0))))
	assert.InDeltaSlice(t, []float32{0, 0, 1, nan}, x, 1e-37)

	x, y := []float32{-1e6, -30, 0, 30, 1e6, nan}, make([]float32, 6)
	loops.GELU(y, x)
	assert.InDeltaSlice(t, []float32{0, 0, 0, 30, 1e6, nan}, y, 1e-15)
	loops.GELUGrad(y, x, slices.Repeat([]float32{1}, 6))
	assert.InDeltaSlice(t, []float32{0, 0, 0.5, 1, 1, nan}, y, 1e-15)
}
