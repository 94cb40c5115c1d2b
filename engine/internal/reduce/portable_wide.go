package reduce

import (
	"math/bits"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// This file has the loops whose partial results are wider than their elements.

// operand is an argument of Combine, which holds either plain elements of type
// T or partial results of type P. The other slice is nil.
type operand[T, P any] struct {
	plain   []T
	partial []P
}

func newOperand[T, P any](b []byte, partial Form) operand[T, P] {
	if partial != 0 {
		return operand[T, P]{partial: elem.Slice[P](b)}
	}
	return operand[T, P]{plain: elem.Slice[T](b)}
}

func operands[T, P any](out, a, b []byte, form Form) (z, x, y operand[T, P]) {
	return newOperand[T, P](out, form&PartialOut), newOperand[T, P](a, form&PartialA), newOperand[T, P](b, form&PartialB)
}

func (o *operand[T, P]) len() int { return len(o.plain) + len(o.partial) }

// averageIn64 serves integers of up to 32 bits, whose sum over fewer than 2³¹
// ranks fits an int64.
func averageIn64[T integer](out, a, b []byte, form Form, ranks int) {
	z, x, y := operands[T, int64](out, a, b, form)
	for i := range z.partial {
		z.partial[i] = load64(&x, i) + load64(&y, i)
	}
	for i := range z.plain {
		z.plain[i] = T((load64(&x, i) + load64(&y, i)) / int64(ranks))
	}
}

func load64[T integer](o *operand[T, int64], i int) int64 {
	if o.partial != nil {
		return o.partial[i]
	}
	return int64(o.plain[i])
}

func averageIn128[T int64 | uint64](out, a, b []byte, form Form, ranks int) {
	z, x, y := operands[T, int128](out, a, b, form)
	for i := range z.partial {
		z.partial[i] = load128(&x, i).add(load128(&y, i))
	}
	for i := range z.plain {
		z.plain[i] = T(load128(&x, i).add(load128(&y, i)).divide(uint64(ranks)))
	}
}

func load128[T int64 | uint64](o *operand[T, int128], i int) int128 {
	if o.partial != nil {
		return o.partial[i]
	}
	x := int128{lo: uint64(o.plain[i])}
	if o.plain[i] < 0 {
		x.hi = ^uint64(0)
	}
	return x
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

// halfKernel is an operator on float16 or bfloat16.
type halfKernel struct {
	op     elem.Op
	bfloat bool
}

func halfLoops(bfloat bool) (loops [elem.NumOps]loop) {
	for op := range elem.NumOps {
		loops[op] = halfKernel{op, bfloat}.combine
	}
	return loops
}

func (k halfKernel) combine(out, a, b []byte, form Form, ranks int) {
	if k.op == elem.Min || k.op == elem.Max {
		form = 0 // they never round, so their partial results are plain elements
	}
	z, x, y := operands[uint16, float32](out, a, b, form)
	for i := range z.len() {
		v, w := k.load(&x, i), k.load(&y, i)
		switch k.op {
		case elem.Prod:
			v *= w
		case elem.Min:
			v = min(v, w)
		case elem.Max:
			v = max(v, w)
		default:
			v += w
		}
		if z.partial != nil {
			z.partial[i] = v
			continue
		}
		if k.op == elem.Avg {
			v /= float32(ranks)
		}
		z.plain[i] = k.round(v)
	}
}

func (k halfKernel) load(o *operand[uint16, float32], i int) float32 {
	switch {
	case o.partial != nil:
		return o.partial[i]
	case k.bfloat:
		return elem.BFloat16Bits(o.plain[i]).Float32()
	default:
		return elem.Float16Bits(o.plain[i]).Float32()
	}
}

func (k halfKernel) round(x float32) uint16 {
	if k.bfloat {
		return uint16(elem.ToBFloat16(x))
	}
	return uint16(elem.ToFloat16(x))
}
