// Package elem describes element types and reduction operators at run time, so
// that the engine moves bytes and only the kernels are written per type.
package elem

import (
	"fmt"
	"math/bits"
	"reflect"
)

// Type is an element's representation. Its values cross the wire.
type Type uint8

// The element types. Go's int, uint and uintptr map to the type of their width.
const (
	Invalid Type = iota
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	Complex64
	Complex128
	NumTypes
)

var types = [NumTypes]struct {
	name string
	size int
}{
	Invalid: {"invalid", 0},
	Int8:    {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Uint8: {"uint8", 1}, Uint16: {"uint16", 2}, Uint32: {"uint32", 4}, Uint64: {"uint64", 8},
	Float16: {"float16", 2}, BFloat16: {"bfloat16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8},
	Complex64: {"complex64", 8}, Complex128: {"complex128", 16},
}

// Valid reports whether t is one of the element types.
func (t Type) Valid() bool { return t > Invalid && t < NumTypes }

// Size returns the bytes in one element.
func (t Type) Size() int { return types[t].size }

// IsInteger reports whether t is a signed or unsigned integer type.
func (t Type) IsInteger() bool { return t >= Int8 && t <= Uint64 }

// IsFloat reports whether t is one of the four real floating-point types.
func (t Type) IsFloat() bool { return t >= Float16 && t <= Float64 }

// IsComplex reports whether t is a complex type.
func (t Type) IsComplex() bool { return t == Complex64 || t == Complex128 }

func (t Type) String() string {
	if t >= NumTypes {
		return fmt.Sprintf("Type(%d)", uint8(t))
	}
	return types[t].name
}

// Float16Bits is the only field of engine.Float16, by which TypeOf knows it.
type Float16Bits uint16

// BFloat16Bits is the only field of engine.BFloat16, by which TypeOf knows it.
type BFloat16Bits uint16

const wordIs64 = Type(bits.UintSize / 64)

var byKind = [reflect.UnsafePointer + 1]Type{
	reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
	reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
	reflect.Int: Int32 + wordIs64, reflect.Uint: Uint32 + wordIs64, reflect.Uintptr: Uint32 + wordIs64,
	reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Complex64: Complex64, reflect.Complex128: Complex128,
}

// TypeOf returns T's representation, or Invalid if T is no engine.Number.
func TypeOf[T any]() Type {
	switch any((*T)(nil)).(type) { // reflection would be a twentieth of a small call
	case *float32:
		return Float32
	case *float64:
		return Float64
	default:
		return FromReflect(reflect.TypeFor[T]())
	}
}

// FromReflect is TypeOf for a type known only at run time.
func FromReflect(t reflect.Type) Type {
	kind := t.Kind()
	if kind == reflect.Struct && t.NumField() == 1 {
		switch t.Field(0).Type {
		case reflect.TypeFor[Float16Bits]():
			return Float16
		case reflect.TypeFor[BFloat16Bits]():
			return BFloat16
		}
	}
	return byKind[kind]
}
