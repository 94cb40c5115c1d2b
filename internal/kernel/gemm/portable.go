package gemm

import (
	"math"
	"runtime"

	"golang.org/x/sys/cpu"
)

const portableCols = 4

// portable returns the kernels in Go. They specify what the assembly does.
func portable[F Float]() *kernels[F] {
	k := &kernels[F]{
		lanes: portableCols, tileCols: portableCols, blockBytes: 128 << 10,
		copyA: portableCopier[F](tileRows), copyB: portableCopier[F](portableCols),
		transpose: portableTranspose[F], transposeRows: 1,
	}
	for i := range k.tiles {
		k.tiles[i] = []tileKernel[F]{func(t tileRow[F]) { portableTiles(t, i+1) }}
	}
	return k
}

func portableTiles[F Float](t tileRow[F], rows int) {
	for tile := range t.tiles {
		for i := range rows {
			sums := portableSums(t.a[i*t.aRowStep:], t.aColStep, t.b[tile*t.bNext:], t.bRowStep, t.depth)
			c := t.c[i*t.cRowStep+tile*portableCols:][:t.lastLanes]
			for j := range c {
				result := t.alpha * sums[j]
				if t.beta != 0 {
					result = fma(t.beta, c[j], result)
				}
				c[j] = result
			}
		}
	}
}

// portableSums returns the products of a row of A with a strip of B.
func portableSums[F Float](a []F, aStep int, b []F, bStep, depth int) (sums [portableCols]F) {
	if sizeOf[F]() == 8 && !lacksFMA {
		for k := range depth {
			x := float64(a[k*aStep])
			for j, y := range (*[portableCols]F)(b[k*bStep:]) {
				sums[j] = F(math.FMA(x, float64(y), float64(sums[j])))
			}
		}
		return sums
	}
	for k := 0; k < depth; k++ {
		k = quickSums(&sums, a, aStep, b, bStep, k, depth)
		for j := 0; j < portableCols && k < depth; j++ {
			sums[j] = fma(a[k*aStep], b[k*bStep+j], sums[j])
		}
	}
	return sums
}

// quickSums takes the steps from k on for which plain float64 arithmetic gives what fma
// does, and returns the first that it left. Without a call, its loop stays in registers.
func quickSums[F Float](sums *[portableCols]F, a []F, aStep int, b []F, bStep, k, depth int) int {
	single := sizeOf[F]() == 4
	s0, s1, s2, s3 := sums[0], sums[1], sums[2], sums[3]
	for ; k < depth; k++ {
		x, y := float64(a[k*aStep]), (*[portableCols]F)(b[k*bStep:])
		t0, t1 := x*float64(y[0])+float64(s0), x*float64(y[1])+float64(s1)
		t2, t3 := x*float64(y[2])+float64(s2), x*float64(y[3])+float64(s3)
		if single && (mayBeATie(t0) || mayBeATie(t1) || mayBeATie(t2) || mayBeATie(t3)) {
			break
		}
		s0, s1, s2, s3 = F(t0), F(t1), F(t2), F(t3)
	}
	*sums = [portableCols]F{s0, s1, s2, s3}
	return k
}

// mayBeATie reports whether x lies midway between two float32s, or among the subnormal
// ones. Only there can a sum that was rounded to float64 first end in the wrong float32.
func mayBeATie(x float64) bool {
	const leastNormal = (1023 - 126) << 53 // without the sign bit
	bits := math.Float64bits(x)
	return bits<<35 == 1<<63 || bits<<1-1 < leastNormal
}

// lacksFMA marks processors on which math.FMA would make a product 50 times slower.
var lacksFMA = runtime.GOARCH == "amd64" && !cpu.X86.HasFMA

// fma returns x·y + z, rounded once but for the exception that the package names.
func fma[F Float](x, y, z F) F {
	switch {
	case sizeOf[F]() == 8 && lacksFMA:
		return x*y + z
	case sizeOf[F]() == 8:
		return F(math.FMA(float64(x), float64(y), float64(z)))
	}
	// The product is exact in float64. The sum is rounded to odd, after which a second
	// rounding to float32 gives what a single one would (Boldo and Melquiond).
	product, addend := float64(x)*float64(y), float64(z)
	sum := product + addend
	share := sum - product
	lost := (product - (sum - share)) + (addend - share) // NaN if the sum is not finite
	bits := math.Float64bits(sum)
	if math.Abs(lost) > 0 {
		if (lost < 0) != (sum < 0) {
			bits--
		}
		bits |= 1
	}
	return F(math.Float64frombits(bits))
}

func portableCopier[F Float](width int) stripCopier[F] {
	return func(dst, src []F, srcStep, dstNext, rows, strips int) {
		for strip := range strips {
			for i := range rows {
				copy(dst[strip*dstNext+i*width:][:width], src[i*srcStep+strip*width:])
			}
		}
	}
}

func portableTranspose[F Float](dst, src []F, dstStep, _, cols int) {
	for j, x := range src[:cols] {
		dst[j*dstStep] = x
	}
}
