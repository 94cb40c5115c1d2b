// Package simd has the inner loops of a transformer's elementwise arithmetic. In float32 they
// use AVX2 where the processor has it; everywhere else they are the Go code of this file.
package simd

//go:generate go run ./gen

import (
	"math"
	"slices"
)

// Float is an element type.
type Float interface{ float32 | float64 }

// Loops work on slices that are equally long, and not empty.
type Loops[F Float] struct {
	Sum, Max func(x []F) F
	Dot      func(x, y []F) F
	// SumSquares returns the sum of (x − mean)².
	SumSquares func(x []F, mean F) F
	// Scale multiplies x by factor.
	Scale func(x []F, factor F)

	// Exp sets x to exp(x − shift), and returns the sum of that. shift is at least x's maximum.
	Exp func(x []F, shift F) F
	// SoftmaxGrad sets p to p·(dp − mean).
	SoftmaxGrad func(p, dp []F, mean F)

	// GELU is in its tanh form.
	GELU     func(y, x []F)
	GELUGrad func(dx, x, dy []F)

	// Normalize sets y to z·weight + bias, where z is (x − mean)·scale.
	Normalize func(y, x, weight, bias []F, mean, scale F)
	// NormalizeSums adds dy·z to dWeight and dy to dBias. It returns the sums of
	// dz, which is dy·weight, and of dz·z.
	NormalizeSums func(dWeight, dBias, x, weight, dy []F, mean, scale F) (sum, dot F)
	// NormalizeGrad sets dx to (dz − offset − slope·z)·scale.
	NormalizeGrad func(dx, x, weight, dy []F, mean, scale, offset, slope F)
}

// For returns the fastest loops for F on this processor.
func For[F Float]() *Loops[F] {
	if loops, ok := any(vectorLoops()).(*Loops[F]); ok && loops != nil {
		return loops
	}
	return portable[F]()
}

func portable[F Float]() *Loops[F] {
	return &Loops[F]{
		Sum: sum[F], Max: slices.Max[[]F], Dot: dot[F], SumSquares: sumSquares[F], Scale: scale[F],
		Exp: exp[F], SoftmaxGrad: softmaxGrad[F], GELU: gelu[F], GELUGrad: geluGrad[F],
		Normalize: normalize[F], NormalizeSums: normalizeSums[F], NormalizeGrad: normalizeGrad[F],
	}
}

func sum[F Float](x []F) (total F) {
	for _, v := range x {
		total += v
	}
	return total
}

func dot[F Float](x, y []F) (total F) {
	for i, v := range x {
		total += v * y[i]
	}
	return total
}

func sumSquares[F Float](x []F, mean F) (total F) {
	for _, v := range x {
		total += (v - mean) * (v - mean)
	}
	return total
}

func scale[F Float](x []F, factor F) {
	for i := range x {
		x[i] *= factor
	}
}

func exp[F Float](x []F, shift F) (total F) {
	for i, v := range x {
		x[i] = F(math.Exp(float64(v - shift)))
		total += x[i]
	}
	return total
}

func softmaxGrad[F Float](p, dp []F, mean F) {
	for i := range p {
		p[i] *= dp[i] - mean
	}
}

// As (1 + tanh u)/2 is the logistic function of 2u, GELU is x·gate(x), with these terms in 2u.
const (
	linear = 2 * math.Sqrt2 / math.SqrtPi
	cubic  = 0.044715 * linear
)

func gate[F Float](x F) F { return 1 / (1 + F(math.Exp(float64(-x*(linear+cubic*x*x))))) }

func gelu[F Float](y, x []F) {
	for i, v := range x {
		y[i] = v * gate(v)
	}
}

func geluGrad[F Float](dx, x, dy []F) {
	for i, v := range x {
		g := gate(v)
		dx[i] = dy[i] * (g + v*g*(1-g)*(linear+3*cubic*v*v))
	}
}

func normalize[F Float](y, x, weight, bias []F, mean, scale F) {
	for i, v := range x {
		y[i] = (v-mean)*scale*weight[i] + bias[i]
	}
}

func normalizeSums[F Float](dWeight, dBias, x, weight, dy []F, mean, scale F) (sum, dot F) {
	for i, v := range x {
		z, dz := (v-mean)*scale, dy[i]*weight[i]
		dWeight[i] += dy[i] * z
		dBias[i] += dy[i]
		sum += dz
		dot += dz * z
	}
	return sum, dot
}

func normalizeGrad[F Float](dx, x, weight, dy []F, mean, scale, offset, slope F) {
	for i, v := range x {
		dx[i] = (dy[i]*weight[i] - offset - slope*(v-mean)*scale) * scale
	}
}
