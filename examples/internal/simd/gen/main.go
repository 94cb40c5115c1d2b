// Command gen writes package simd's AVX2 loops, with their Go declarations, into the
// current directory. This file says what they compute, and emit.go how they are spelled.
package main

import (
	"log"
	"math"
)

// loops are the fields of simd.Loops. A body names the slices that it loads and stores,
// and the results that it reduces into.
var loops = []loop{
	{"Sum", "x", "", "total", func(b *body) { b.sum("total", b.load("x")) }},
	{"Max", "x", "", "top", func(b *body) { b.maximum("top", b.load("x")) }},
	{"Dot", "x, y", "", "total", func(b *body) { b.sum("total", b.mul(b.load("x"), b.load("y"))) }},
	{"SumSquares", "x", "mean", "total", func(b *body) {
		d := b.sub(b.load("x"), b.scalar("mean"))
		b.sum("total", b.mul(d, d))
	}},
	{"Scale", "x", "factor", "", func(b *body) { b.store("x", b.mul(b.load("x"), b.scalar("factor"))) }},
	{"Exp", "x", "shift", "total", func(b *body) {
		e := exp(b, b.sub(b.load("x"), b.scalar("shift")))
		b.store("x", e)
		b.sum("total", e)
	}},
	{"SoftmaxGrad", "p, dp", "mean", "", func(b *body) {
		b.store("p", b.mul(b.load("p"), b.sub(b.load("dp"), b.scalar("mean"))))
	}},
	{"GELU", "y, x", "", "", func(b *body) {
		x := b.load("x")
		b.store("y", b.div(x, inverseGate(b, x, b.mul(x, x))))
	}},
	{"GELUGrad", "dx, x, dy", "", "", func(b *body) {
		x := b.load("x")
		square, one := b.mul(x, x), b.constant(1)
		gate := b.div(one, inverseGate(b, x, square))
		slope := b.mul(x, b.fma(square, b.constant(3*cubic), b.constant(linear)))
		b.store("dx", b.mul(b.load("dy"), b.fma(b.mul(gate, b.sub(one, gate)), slope, gate)))
	}},
	{"Normalize", "y, x, weight, bias", "mean, scale", "", func(b *body) {
		b.store("y", b.fma(standardized(b), b.load("weight"), b.load("bias")))
	}},
	{"NormalizeSums", "dWeight, dBias, x, weight, dy", "mean, scale", "sum, dot", func(b *body) {
		z, dy := standardized(b), b.load("dy")
		dz := b.mul(dy, b.load("weight"))
		b.store("dWeight", b.fma(dy, z, b.load("dWeight")))
		b.store("dBias", b.add(dy, b.load("dBias")))
		b.sum("sum", dz)
		b.sum("dot", b.mul(dz, z))
	}},
	{"NormalizeGrad", "dx, x, weight, dy", "mean, scale, offset, slope", "", func(b *body) {
		fitted := b.fma(standardized(b), b.scalar("slope"), b.scalar("offset"))
		dz := b.mul(b.load("dy"), b.load("weight"))
		b.store("dx", b.mul(b.sub(dz, fitted), b.scalar("scale")))
	}},
}

func standardized(b *body) value {
	return b.mul(b.sub(b.load("x"), b.scalar("mean")), b.scalar("scale"))
}

// The terms in GELU's gate, as in package simd.
const (
	linear = 2 * math.Sqrt2 / math.SqrtPi
	cubic  = 0.044715 * linear
)

func inverseGate(b *body, x, square value) value {
	return b.add(exp(b, b.mul(x, b.fma(square, b.constant(-cubic), b.constant(-linear)))), b.constant(1))
}

// exp returns 2ⁿ·eʳ, where n is the integer nearest to x/ln 2, and eʳ a Taylor polynomial.
// It first clamps x to where the result is a normal number. A NaN stays one.
func exp(b *body, x value) value {
	const (
		limit  = 87
		degree = 7
		// Adding this rounds to an integer, and leaves n's biased exponent in the low bits.
		rounder = 3<<22 + 127
		// The part of ln 2 whose product with n is exact.
		high = 355.0 / 512
	)
	x = b.clamp(x, -limit, limit)
	rounded := b.fma(x, b.constant(math.Log2E), b.constant(rounder))
	n := b.sub(rounded, b.constant(rounder))
	r := b.fma(n, b.constant(high-math.Ln2), b.fma(n, b.constant(-high), x))

	factorial := 1.0
	for k := range degree {
		factorial *= float64(k + 1)
	}
	polynomial := b.constant(1 / factorial)
	for k := degree; k > 0; k-- {
		factorial /= float64(k)
		polynomial = b.fma(polynomial, r, b.constant(1/factorial))
	}
	return b.mul(polynomial, b.shiftLeft(rounded, 23))
}

func main() {
	if err := write("avx2_amd64", loops); err != nil {
		log.Fatal(err)
	}
}
