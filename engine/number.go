package engine

import "github.com/lbcomm/lbcomm/internal/elem"

// Number is the element type of a collective.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 |
		~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr |
		~float32 | ~float64 | ~complex64 | ~complex128 |
		Float16 | BFloat16
}

// Op is a reduction operator.
type Op uint8

// The operators. Integers wrap as in Go, but their Avg does not overflow, and
// truncates toward zero. Min and Max treat NaN and ±0 as Go's built-ins do, and
// do not take complex numbers. And, Or and Xor take only integers.
const (
	Sum  = Op(elem.Sum)
	Prod = Op(elem.Prod)
	Min  = Op(elem.Min)
	Max  = Op(elem.Max)
	Avg  = Op(elem.Avg)
	And  = Op(elem.And)
	Or   = Op(elem.Or)
	Xor  = Op(elem.Xor)
)

func (op Op) String() string { return elem.Op(op).String() }
