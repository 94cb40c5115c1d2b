package reduce

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
)

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

type float interface{ float32 | float64 }

type ordered interface{ integer | float }

var portableLoops = [elem.NumTypes][elem.NumOps]loop{
	elem.Int8:       integerLoops[int8](averageIn64[int8]),
	elem.Int16:      integerLoops[int16](averageIn64[int16]),
	elem.Int32:      integerLoops[int32](averageIn64[int32]),
	elem.Int64:      integerLoops[int64](averageIn128[int64]),
	elem.Uint8:      integerLoops[uint8](averageIn64[uint8]),
	elem.Uint16:     integerLoops[uint16](averageIn64[uint16]),
	elem.Uint32:     integerLoops[uint32](averageIn64[uint32]),
	elem.Uint64:     integerLoops[uint64](averageIn128[uint64]),
	elem.Float16:    halfLoops(elem.Float16),
	elem.BFloat16:   halfLoops(elem.BFloat16),
	elem.Float32:    floatLoops[float32](),
	elem.Float64:    floatLoops[float64](),
	elem.Complex64:  complexLoops[float32](),
	elem.Complex128: complexLoops[float64](),
}

func integerLoops[T integer](average loop) [elem.NumOps]loop {
	return [elem.NumOps]loop{
		elem.Sum: sum[T], elem.Prod: product[T], elem.Min: minimum[T], elem.Max: maximum[T], elem.Avg: average,
		elem.And: and[T], elem.Or: or[T], elem.Xor: xor[T],
	}
}

func floatLoops[T float]() [elem.NumOps]loop {
	return [elem.NumOps]loop{
		elem.Sum: sum[T], elem.Prod: product[T], elem.Min: minimum[T], elem.Max: maximum[T], elem.Avg: floatAverage[T],
	}
}

// complexLoops treats complex numbers as pairs of T.
func complexLoops[T float]() [elem.NumOps]loop {
	return [elem.NumOps]loop{elem.Sum: sum[T], elem.Prod: complexProduct[T], elem.Avg: floatAverage[T]}
}

// views returns its arguments as elements, all of out's length.
func views[T ordered](out []byte, a, b unsafe.Pointer) (z, x, y []T) {
	z = elem.Slice[T](out)
	return z, unsafe.Slice((*T)(a), len(z)), unsafe.Slice((*T)(b), len(z))
}

func sum[T ordered](out []byte, a, b unsafe.Pointer, _ Form, _ int) {
	z, x, y := views[T](out, a, b)
	for i := range z {
		z[i] = x[i] + y[i]
	}
}

func product[T ordered](out []byte, a, b unsafe.Pointer, _ Form, _ int) {
	z, x, y := views[T](out, a, b)
	for i := range z {
		z[i] = x[i] * y[i]
	}
}

func minimum[T ordered](out []byte, a, b unsafe.Pointer, _ Form, _ int) {
	z, x, y := views[T](out, a, b)
	for i := range z {
		z[i] = min(x[i], y[i])
	}
}

func maximum[T ordered](out []byte, a, b unsafe.Pointer, _ Form, _ int) {
	z, x, y := views[T](out, a, b)
	for i := range z {
		z[i] = max(x[i], y[i])
	}
}

func and[T integer](out []byte, a, b unsafe.Pointer, _ Form, _ int) {
	z, x, y := views[T](out, a, b)
	for i := range z {
		z[i] = x[i] & y[i]
	}
}

func or[T integer](out []byte, a, b unsafe.Pointer, _ Form, _ int) {
	z, x, y := views[T](out, a, b)
	for i := range z {
		z[i] = x[i] | y[i]
	}
}

func xor[T integer](out []byte, a, b unsafe.Pointer, _ Form, _ int) {
	z, x, y := views[T](out, a, b)
	for i := range z {
		z[i] = x[i] ^ y[i]
	}
}

func floatAverage[T float](out []byte, a, b unsafe.Pointer, form Form, ranks int) {
	if form&PartialOut != 0 {
		sum[T](out, a, b, form, ranks)
		return
	}
	z, x, y := views[T](out, a, b)
	for i := range z {
		z[i] = (x[i] + y[i]) / T(ranks)
	}
}

// complexProduct computes in float64 for both widths, as Go does. The
// conversions around the products forbid the compiler to fuse them.
func complexProduct[T float](out []byte, a, b unsafe.Pointer, _ Form, _ int) {
	z, x, y := views[T](out, a, b)
	for i := 0; i+1 < len(z); i += 2 {
		xr, xi, yr, yi := float64(x[i]), float64(x[i+1]), float64(y[i]), float64(y[i+1])
		z[i] = T(float64(xr*yr) - float64(xi*yi))
		z[i+1] = T(float64(xr*yi) + float64(xi*yr))
	}
}
