package eigen

import (
	"cmp"
	"math"

	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

const (
	// panelSteps reflections are gathered before they update the rest of the matrix. More make
	// that product faster, and each step slower.
	panelSteps = 16
	// stripRows rows of the triangle are updated by one product.
	stripRows = 96
	// blockSteps reflections are applied to the eigenvectors at a time.
	blockSteps = 64
)

// reduction turns a symmetric A into the tridiagonal QᵀAQ, where Q = H₀H₁… and Hᵢ = I − τᵢvᵢvᵢᵀ.
type reduction[F gemm.Float] struct {
	n, padded int // the order, and the next multiple of kernelCols

	// a has A's elements above the diagonal, until step i replaces row i with vᵢ. It is zero
	// everywhere else, in the padding too, so the kernel needs no code for edges.
	a        rows[F]
	diagonal []F
	tau      []F

	// Step i subtracts vwᵀ + wvᵀ from A. Until that is done, panel holds v and w as a pair
	// of rows and swapped holds w and v, so that the matrix is A − panelᵀ·swapped.
	panel, swapped rows[F]

	d, e []float64 // the result's diagonal, and the elements beside it

	gram, solved, projections rows[F] // for transformBack
}

// load makes A the upper triangle of m, times 2^exponent.
func (r *reduction[F]) load(m rows[F], n, exponent int) {
	r.n, r.padded = n, roundUp(n, kernelCols)
	r.a.reshape(r.padded, r.padded)
	clear(r.a.data)
	clear(resize(&r.diagonal, r.padded))
	for i := range n {
		scaleByPowerOfTwo(r.a.row(i, i, n), m.row(i, i, n), exponent)
		r.moveDiagonal(i, i)
	}
}

// scaleByPowerOfTwo sets dst to src·2^exponent. It takes two steps, since F may not hold that power.
func scaleByPowerOfTwo[F gemm.Float](dst, src []F, exponent int) {
	vector.Scale(dst, F(math.Ldexp(1, exponent/2)), src)
	vector.Scale(dst, F(math.Ldexp(1, exponent-exponent/2)), dst)
}

// moveDiagonal adds a's element (i, i) to the diagonal, and restores row i's zeros from a column on.
func (r *reduction[F]) moveDiagonal(i, from int) {
	row := r.a.row(i, from, i+1)
	r.diagonal[i] += row[i-from]
	clear(row)
}

// tridiagonalize sets d, e and the reflectors, as LAPACK's sytrd does.
func (r *reduction[F]) tridiagonalize() {
	resize(&r.d, r.n)
	resize(&r.e, r.n-1)
	resize(&r.tau, r.n-1)
	r.panel.reshape(2*panelSteps, r.padded)
	r.swapped.reshape(2*panelSteps, r.padded)
	for first := 0; first < r.n; first += panelSteps {
		clear(r.panel.data)
		clear(r.swapped.data)
		for i := first; i < min(first+panelSteps, r.n); i++ {
			r.step(i, 2*(i-first))
		}
		for top := first + panelSteps; top < r.n; top += stripRows {
			height, width := min(stripRows, r.n-top), r.n-top
			gemm.Installed(-1, r.panel.block(0, top, 2*panelSteps, height).T(), r.swapped.block(0, top, 2*panelSteps, width),
				1, r.a.block(top, top, height, width))
			for i := top; i < top+height; i++ {
				r.moveDiagonal(i, top)
			}
		}
	}
}

// step reduces row i, and adds a pair to the rows that the panel has filled.
func (r *reduction[F]) step(i, filled int) {
	from := roundDown(i, kernelCols)
	v := r.a.row(i, from, r.padded)
	r.updateRow(i, from, filled)
	r.d[i] = float64(r.diagonal[i])
	if i == r.n-1 {
		return
	}
	r.e[i], r.tau[i] = householder(r.a.row(i, i+1, r.n))
	if r.tau[i] == 0 {
		return
	}

	// w = p − (τ/2)(pᵀv)·v, where p = τ·(A − panelᵀ·swapped)·v. It is formed outside the
	// panel, since the kernel reads beyond the filled rows, where it must find zeros.
	w := r.swapped.row(filled, from, r.padded)
	r.multiply(w, v, from, i%2 == 0)
	for k := 0; k < filled; k += kernelRows {
		var zeros, sums, unused [kernelRows]F
		multiplyRows(r.panel.from(k, from), &zeros, w, v, &sums)
		multiplyRows(r.panel.from(k, from), &[kernelRows]F{-sums[1], -sums[0], -sums[3], -sums[2]}, w, v, &unused)
	}
	clear(w[:i+1-from])
	vector.Scale(w, r.tau[i], w)
	var dot float64
	for j, x := range v {
		dot += float64(x) * float64(w[j])
	}
	vector.AddScaled(w, w, F(-0.5*float64(r.tau[i])*dot), v)
	copy(r.panel.row(filled, from, r.padded), v)
	copy(r.panel.row(filled+1, from, r.padded), w)
	copy(r.swapped.row(filled+1, from, r.padded), v)
}

// updateRow subtracts row i of panelᵀ·swapped from that of A, from a column on.
func (r *reduction[F]) updateRow(i, from, filled int) {
	for k := 0; k < filled; k += kernelRows {
		var weights, unused [kernelRows]F
		for j := range weights {
			weights[j] = -r.swapped.from(k+j, i).data[0]
		}
		multiplyRows(r.panel.from(k, from), &weights, r.a.row(i, from, r.padded), r.diagonal[from:], &unused) // any x would do
	}
	r.moveDiagonal(i, from)
}

// multiply sets y to the product of x with A from row and column from on. Rows that already
// hold reflectors meet zeros in x, and leave junk in their own elements of y. Steps go down
// and up in turn, so that each starts with the rows that the last left in the cache.
func (r *reduction[F]) multiply(y, x []F, from int, down bool) {
	vector.Multiply(y, r.diagonal[from:], x)
	for k := 0; k < len(x); k += kernelRows {
		i := k
		if !down {
			i = len(x) - kernelRows - k
		}
		j := roundDown(i, kernelCols)
		multiplyRows(r.a.from(from+i, from+j), (*[kernelRows]F)(x[i:]), y[j:], x[j:], (*[kernelRows]F)(y[i:]))
	}
}

// householder replaces x with the v for which (I − τvvᵀ)·x = (β, 0, …). If the rest of x is far
// below the rounding errors of a matrix whose norm is about 1, then τ and v are zero. That
// also keeps the squares clear of underflow.
func householder[F gemm.Float](x []F) (beta float64, tau F) {
	negligible := epsilon[F]() * epsilon[F]()
	alpha, squares := float64(x[0]), vector.SumOfSquares(x[1:])
	if squares <= negligible*negligible {
		clear(x)
		return alpha, 0
	}
	beta = -math.Copysign(math.Sqrt(alpha*alpha+squares), alpha)
	vector.Scale(x, F(1/(alpha-beta)), x)
	x[0] = 1
	return beta, F((beta - alpha) / beta)
}

// transformBack multiplies z, whose rows are the tridiagonal matrix's eigenvectors, by Qᵀ.
//
// A block of reflections is I − VᵀTV, where V has their vectors as rows. The inverse of T is
// the upper triangle of VVᵀ with 1/τ on its diagonal (Puglisi's form), so TᵀV takes one solve.
func (r *reduction[F]) transformBack(z rows[F]) {
	mul := gemm.Product[F](gemm.Installed[F])
	r.gram.reshape(blockSteps, blockSteps)
	r.solved.reshape(blockSteps, r.n)
	r.projections.reshape(r.n, blockSteps)
	for end := r.n - 1; end > 0; {
		first := roundDown(end-1, blockSteps)
		steps, width := end-first, r.n-first
		v, gram, solved := r.a.block(first, first, steps, width), r.gram.block(0, 0, steps, steps), r.solved.block(0, 0, steps, width)
		mul.Syrk(gemm.Lower, 1, v, 0, gram)
		for i, tau := range r.tau[first:end] {
			r.gram.row(i, i, steps)[0] = 1 / cmp.Or(tau, 1) // if τ is zero then so is v, and any number serves
		}
		gemm.Copy(solved, v)
		mul.Solve(gemm.Lower, false, gram, solved)

		part, projections := z.block(0, first, r.n, width), r.projections.block(0, 0, r.n, steps)
		mul(1, part, v.T(), 0, projections)
		mul(-1, projections, solved, 1, part)
		end = first
	}
}
