package reduce

import (
	"math/bits"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// averageIn64 serves integers of up to 32 bits, whose sum over fewer than 2³¹
// ranks fits an int64.
func averageIn64[T integer](out []byte, a, b unsafe.Pointer, form Form, ranks int) {
	if form&PartialOut != 0 {
		z := elem.Slice[int64](out)
		for i := range z {
			z[i] = load64[T](a, i, form&PartialA) + load64[T](b, i, form&PartialB)
		}
		return
	}
	z := elem.Slice[T](out)
	for i := range z {
		z[i] = T((load64[T](a, i, form&PartialA) + load64[T](b, i, form&PartialB)) / int64(ranks))
	}
}

func averageIn128[T int64 | uint64](out []byte, a, b unsafe.Pointer, form Form, ranks int) {
	if form&PartialOut != 0 {
		z := elem.Slice[int128](out)
		for i := range z {
			z[i] = load128[T](a, i, form&PartialA).add(load128[T](b, i, form&PartialB))
		}
		return
	}
	z := elem.Slice[T](out)
	for i := range z {
		z[i] = T(load128[T](a, i, form&PartialA).add(load128[T](b, i, form&PartialB)).divide(uint64(ranks)))
	}
}

func at[T any](array unsafe.Pointer, i int) T {
	return *(*T)(unsafe.Add(array, i*int(unsafe.Sizeof(*new(T)))))
}

func load64[T integer](operand unsafe.Pointer, i int, partial Form) int64 {
	if partial != 0 {
		return at[int64](operand, i)
	}
	return int64(at[T](operand, i))
}

func load128[T int64 | uint64](operand unsafe.Pointer, i int, partial Form) int128 {
	if partial != 0 {
		return at[int128](operand, i)
	}
	x := at[T](operand, i)
	if x < 0 {
		return int128{uint64(x), ^uint64(0)}
	}
	return int128{lo: uint64(x)}
}

// int128 is a two's complement integer.
type int128 struct{ lo, hi uint64 }

func (x int128) add(y int128) int128 {
	lo, carry := bits.Add64(x.lo, y.lo, 0)
	hi, _ := bits.Add64(x.hi, y.hi, carry)
	return int128{lo, hi}
}

// divide returns the low half of x/n, truncated toward zero.
func (x int128) divide(n uint64) uint64 {
	negative := int64(x.hi) < 0
	if negative {
		x = int128{^x.lo, ^x.hi}.add(int128{lo: 1})
	}
	if x.hi >= n {
		// No sum of n elements is this large, but a peer's bytes must not
		// make Div64 panic.
		x.hi %= n
	}
	quotient, _ := bits.Div64(x.hi, x.lo, n)
	if negative {
		return -quotient
	}
	return quotient
}
