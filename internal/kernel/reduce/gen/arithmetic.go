package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type (
	vector   = reg.VecVirtual
	mnemonic = func(...Op)
	// binary emits x op y.
	binary func(x, y vector) vector
	// arithmetic emits the constants that its binary needs, ahead of the loop.
	arithmetic func() binary
)

// apply emits x op y, in Intel's order of operands, into a new register. avo
// gives an instruction a fixed or a variadic signature, as its forms require.
func apply[M mnemonic | func(y, x, z Op)](op M, x vector, y Op) vector {
	z := YMM()
	switch op := any(op).(type) {
	case mnemonic:
		op(y, x, z)
	case func(y, x, z Op):
		op(y, x, z)
	}
	return z
}

func unary[M mnemonic | func(x, z Op)](op M, x Op) vector {
	z := YMM()
	switch op := any(op).(type) {
	case mnemonic:
		op(x, z)
	case func(x, z Op):
		op(x, z)
	}
	return z
}

func instruction[M mnemonic | func(y, x, z Op)](op M) arithmetic {
	return func() binary { return func(x, y vector) vector { return apply(op, x, y) } }
}

// splat returns a vector with bits in every 64-bit lane.
func splat(bits uint64) vector {
	scalar, low := GP64(), XMM()
	MOVQ(U64(bits), scalar)
	VMOVQ(scalar, low)
	return unary(VPBROADCASTQ, low)
}

// multiplyBytes multiplies the even and the odd bytes as words.
func multiplyBytes() binary {
	evenBytes := splat(0x00ff00ff_00ff00ff)
	return func(x, y vector) vector {
		even := apply(VPAND, apply(VPMULLW, x, y), evenBytes)
		odd := apply(VPMULLW, apply(VPSRLW, x, U8(8)), apply(VPANDN, evenBytes, y))
		return apply(VPOR, even, odd)
	}
}

// multiplyQuads builds the low 64 bits from three products of 32-bit halves.
func multiplyQuads() binary {
	return func(x, y vector) vector {
		cross := apply(VPADDQ,
			apply(VPMULUDQ, apply(VPSRLQ, x, U8(32)), y),
			apply(VPMULUDQ, x, apply(VPSRLQ, y, U8(32))))
		return apply(VPADDQ, apply(VPMULUDQ, x, y), apply(VPSLLQ, cross, U8(32)))
	}
}

var greaterSigned = instruction(VPCMPGTQ)

func greaterUnsigned() binary {
	sign := splat(1 << 63)
	return func(x, y vector) vector { return apply(VPCMPGTQ, apply(VPXOR, x, sign), apply(VPXOR, y, sign)) }
}

func smaller(greater arithmetic) arithmetic {
	return func() binary {
		exceeds := greater()
		return func(x, y vector) vector { return choose(exceeds(x, y), y, x) }
	}
}

func larger(greater arithmetic) arithmetic {
	return func() binary {
		exceeds := greater()
		return func(x, y vector) vector { return choose(exceeds(x, y), x, y) }
	}
}

func choose(mask, ifSet, ifClear vector) vector {
	z := YMM()
	VBLENDVPD(mask, ifSet, ifClear, z)
	return z
}

// precision holds the instructions for float32 or for float64.
type precision struct {
	add, mul, div, min, max, cmp, broadcast mnemonic
	fromInteger                             func(n, x, z Op)
}

var (
	single = &precision{VADDPS, VMULPS, VDIVPS, VMINPS, VMAXPS, VCMPPS, VBROADCASTSS, VCVTSI2SSQ}
	double = &precision{VADDPD, VMULPD, VDIVPD, VMINPD, VMAXPD, VCMPPD, VBROADCASTSD, VCVTSI2SDQ}
)

// Predicates of VCMPPS and VCMPPD.
const (
	unordered = U8(3)
	ordered   = U8(7)
)

func (p *precision) compare(predicate U8, x, y vector) vector {
	mask := YMM()
	p.cmp(predicate, y, x, mask)
	return mask
}

func (p *precision) splatInteger(n reg.Register) vector {
	low := XMM()
	VXORPS(low, low, low)
	p.fromInteger(n, low, low)
	return unary(p.broadcast, low)
}

// minimum is Go's min. Given a NaN or two zeros, the instruction returns its
// second operand, so both orders together yield x|y, which is NaN or −0 if
// either is.
func (p *precision) minimum() binary {
	return func(x, y vector) vector { return apply(VORPS, apply(p.min, x, y), apply(p.min, y, x)) }
}

// maximum is Go's max. Here x&y prefers +0, and the comparison's mask is a NaN.
func (p *precision) maximum() binary {
	return func(x, y vector) vector {
		return apply(VORPS, apply(VANDPS, apply(p.max, x, y), apply(p.max, y, x)), p.compare(unordered, x, y))
	}
}

// multiplyComplex128 computes (xr·yr − xi·yi, xr·yi + xi·yr).
func multiplyComplex128() binary {
	const realTwice, imaginaryTwice, swapped = U8(0b0000), U8(0b1111), U8(0b0101)
	return func(x, y vector) vector {
		return apply(VADDSUBPD,
			apply(VMULPD, apply(VPERMILPD, x, realTwice), y),
			apply(VMULPD, apply(VPERMILPD, x, imaginaryTwice), apply(VPERMILPD, y, swapped)))
	}
}

// multiplyComplex64 computes in float64, as Go does.
func multiplyComplex64() binary {
	multiply := multiplyComplex128()
	half := func(x, y Op) vector {
		z := YMM()
		VCVTPD2PSY(multiply(unary(VCVTPS2PD, x), unary(VCVTPS2PD, y)), z.AsX())
		return z
	}
	upper := func(x vector) vector {
		z := XMM()
		VEXTRACTF128(U8(1), x, z)
		return z
	}
	return func(x, y vector) vector {
		z := half(x.AsX(), y.AsX())
		VINSERTF128(U8(1), half(upper(x), upper(y)).AsX(), z, z)
		return z
	}
}
