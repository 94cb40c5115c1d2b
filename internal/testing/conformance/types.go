package conformance

import (
	"context"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// numberType is one of engine's element types, with its serial reference. It
// works on bytes, so that the rest of the suite is written once.
type numberType struct {
	name        string
	kind        elem.Type
	size, align int

	// fill writes a rank's contribution to a reduction.
	fill func(row []byte, s source)
	// fold reduces the ranks' rows from the first to the last.
	fold  func(op engine.Op, rows [][]byte) []byte
	isNaN func(element []byte) bool

	run   func(context.Context, *engine.Comm, *Arguments) error
	start func(context.Context, *engine.Comm, *Arguments) *async.Request
}

func (t *numberType) String() string { return t.name }

// source draws one rank's inputs.
type source struct {
	*rand.Rand
	op   engine.Op
	rank int
	// rough asks for floats whose sum or product depends on the order. Otherwise
	// every order is exact until the final rounding.
	rough bool
}

type (
	label       uint16
	identifier  int64
	probability float32
	amplitude   complex128
)

var (
	uint8Type     = integerType[uint8]()
	float32Type   = floatType[float32]()
	float64Type   = floatType[float64]()
	complex64Type = complexType[complex64]()
	bfloat16Type  = halfType(engine.ToBFloat16, engine.BFloat16.Float32)

	numberTypes = []*numberType{
		float32Type, float64Type, bfloat16Type, halfType(engine.ToFloat16, engine.Float16.Float32),
		integerType[int8](), integerType[int16](), integerType[int32](), integerType[int64](), integerType[int](),
		uint8Type, integerType[uint16](), integerType[uint32](), integerType[uint64](), integerType[uint](), integerType[uintptr](),
		complex64Type, complexType[complex128](),
		integerType[label](), integerType[identifier](), floatType[probability](), complexType[amplitude](),
	}
)

// operators returns those that t allows.
func (t *numberType) operators() []engine.Op {
	all := []engine.Op{engine.Sum, engine.Avg, engine.Prod, engine.Min, engine.Max, engine.And, engine.Or, engine.Xor}
	switch {
	case t.kind.IsInteger():
		return all
	case t.kind.IsComplex():
		return all[:3]
	default:
		return all[:5]
	}
}

func newType[T engine.Number](draw func(source) T, fold func(engine.Op, []T) T, isNaN func(T) bool) *numberType {
	goType := reflect.TypeFor[T]()
	return &numberType{
		name: goType.Name(), kind: elem.TypeOf[T](), size: int(goType.Size()), align: goType.Align(),
		fill: func(row []byte, s source) {
			values := elem.Slice[T](row)
			for i := range values {
				values[i] = draw(s)
			}
		},
		fold: func(op engine.Op, rows [][]byte) []byte {
			out, column := make([]T, len(elem.Slice[T](rows[0]))), make([]T, len(rows))
			for i := range out {
				for rank, row := range rows {
					column[rank] = elem.Slice[T](row)[i]
				}
				out[i] = fold(op, column)
			}
			return elem.Bytes(out)
		},
		isNaN: func(element []byte) bool { return isNaN(elem.Slice[T](element)[0]) },
		run:   Call[T],
		start: Start[T],
	}
}

type integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

func integerType[T integer]() *numberType {
	// Uniform bits would make most long products, Ands and Ors alike.
	draw := func(s source) T {
		x := s.Uint64()
		switch s.op {
		case engine.Prod:
			x |= 1
		case engine.And:
			x |= s.Uint64() | s.Uint64()
		case engine.Or:
			x &= s.Uint64() & s.Uint64()
		}
		return T(x)
	}
	return newType(draw, foldIntegers[T], func(T) bool { return false })
}

func foldIntegers[T integer](op engine.Op, values []T) T {
	if op == engine.Avg {
		return meanOfIntegers(values)
	}
	result := values[0]
	for _, x := range values[1:] {
		switch op {
		case engine.And:
			result &= x
		case engine.Or:
			result |= x
		case engine.Xor:
			result ^= x
		default:
			result = combine(op, result, x)
		}
	}
	return result
}

func meanOfIntegers[T integer](values []T) T {
	var sum, term big.Int
	for _, x := range values {
		if x < 0 {
			sum.Add(&sum, term.SetInt64(int64(x)))
		} else {
			sum.Add(&sum, term.SetUint64(uint64(x)))
		}
	}
	if sum.Quo(&sum, term.SetInt64(int64(len(values)))).Sign() < 0 {
		return T(sum.Int64())
	}
	return T(sum.Uint64())
}

func combine[T integer | float](op engine.Op, x, y T) T {
	switch op {
	case engine.Prod:
		return x * y
	case engine.Min:
		return min(x, y)
	case engine.Max:
		return max(x, y)
	default:
		return x + y
	}
}

type float interface{ ~float32 | ~float64 }

// exactFactors is how many ranks can contribute more than a sign to a product
// that float32 holds exactly.
const exactFactors = 8

func (s source) sign() float64 { return float64(1 - 2*s.IntN(2)) }

func (s source) float() float64 {
	switch {
	case s.op == engine.Min || s.op == engine.Max:
		if s.IntN(32) == 0 {
			return math.NaN()
		}
		return s.sign() * [...]float64{0, 0, 0, math.Inf(1), s.Float64(), s.Float64()}[s.IntN(6)]
	case s.rough:
		return s.NormFloat64() * float64(int(1)<<s.IntN(8)) / 8
	case s.op != engine.Prod:
		return float64(s.IntN(4096) - 2048)
	case s.rank < exactFactors:
		return s.sign() * float64(1+s.IntN(7)) / 4
	default:
		return s.sign()
	}
}

func floatType[T float]() *numberType {
	return newType(func(s source) T { return T(s.float()) }, foldFloats[T], func(x T) bool { return math.IsNaN(float64(x)) })
}

func foldFloats[T float](op engine.Op, values []T) T {
	result := values[0]
	for _, x := range values[1:] {
		result = combine(op, result, x)
	}
	if op == engine.Avg {
		result /= T(len(values))
	}
	return result
}

func halfType[T engine.Float16 | engine.BFloat16](round func(float32) T, widen func(T) float32) *numberType {
	fold := func(op engine.Op, values []T) T {
		wide := make([]float32, 0, 16)
		for _, x := range values {
			wide = append(wide, widen(x))
		}
		return round(foldFloats(op, wide))
	}
	return newType(func(s source) T { return round(float32(s.float())) }, fold, func(x T) bool { return math.IsNaN(float64(widen(x))) })
}

func (s source) complex() complex128 {
	switch {
	case s.rough || s.op != engine.Prod:
		return complex(s.float(), s.float())
	case s.rank < exactFactors:
		// No product of these has a part that is zero, whose sign would depend on the order.
		return [...]complex128{2 + 1i, -1 + 2i, -2 - 1i, 3 + 2i, 2 - 3i}[s.IntN(5)]
	default:
		return complex(s.sign(), 0)
	}
}

func complexType[T ~complex64 | ~complex128]() *numberType {
	return newType(func(s source) T { return T(s.complex()) }, foldComplex[T], func(T) bool { return false })
}

func foldComplex[T ~complex64 | ~complex128](op engine.Op, values []T) T {
	result := values[0]
	for _, value := range values[1:] {
		if op != engine.Prod {
			result += value
			continue
		}
		// Go's product, kept from being fused.
		x, y := complex128(result), complex128(value)
		result = T(complex(float64(real(x)*real(y))-float64(imag(x)*imag(y)), float64(real(x)*imag(y))+float64(imag(x)*real(y))))
	}
	if sum, n := complex128(result), float64(len(values)); op == engine.Avg {
		return T(complex(real(sum)/n, imag(sum)/n))
	}
	return result
}
