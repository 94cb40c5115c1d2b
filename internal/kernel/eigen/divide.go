package eigen

import (
	"cmp"
	"math"
	"slices"

	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

// mergeRows eigenvectors of a merge are formed at a time, which bounds the memory for their coefficients.
const mergeRows = 264

// divider diagonalizes a tridiagonal matrix by Cuppen's divide and conquer, as LAPACK's
// stedc does. Only the eigenvectors are of type F. All else is in float64.
type divider[F gemm.Float] struct {
	vectors   rows[F] // row i belongs to d[i], in no order
	tolerance float64 // the change to an element that deflation may make

	// The rest serves one merge at a time.
	z            []float64 // by row of vectors
	support      []support // likewise
	order        []int
	kept         []int // the rows that are not deflated, by ascending eigenvalue
	grouped      []int // indices of kept, by support
	secular      secular
	coefficients rows[F]
}

// support says in which halves of a merge's columns an eigenvector is not zero.
type support uint8

const (
	left support = iota
	both
	right
	deflated // it takes no part in the merge
)

// diagonalize sets vectors, and replaces the diagonal d with the eigenvalues. e is beside the
// diagonal, and scratch has room for the vectors.
func (c *divider[F]) diagonalize(d, e []float64, scratch rows[F]) {
	var norm float64
	for _, elements := range [][]float64{d, e} {
		for _, x := range elements {
			norm = max(norm, math.Abs(x))
		}
	}
	c.tolerance = epsilon[F]() * norm
	c.reserve(len(d))
	clear(c.vectors.data)
	c.divide(d, e, c.vectors, scratch)
}

// reserve makes room for the last merge, which is the largest, so that the others need not grow it.
func (c *divider[F]) reserve(n int) {
	c.vectors.reshape(n, n)
	c.coefficients.reshape(min(n, mergeRows), n)
	resize(&c.z, n)
	resize(&c.support, n)
	resize(&c.order, n)
	resize(&c.kept, n)
	resize(&c.grouped, n)
	c.secular.reserve(n)
}

// divide does that for one block on the diagonal, whose vectors start at q. The block is two
// halves plus |β|·uuᵀ, where β is the element that joins them, and u is 1 and ±1 at the joint.
func (c *divider[F]) divide(d, e []float64, q, scratch rows[F]) {
	n, half := len(d), len(d)/2
	if n == 1 {
		q.data[0] = 1
		return
	}
	rho, sign := math.Abs(e[half-1]), math.Copysign(1, e[half-1])
	d[half-1] -= rho
	d[half] -= rho
	c.divide(d[:half], e[:half-1], q, scratch)
	c.divide(d[half:], e[half:], q.from(half, half), scratch)

	// In the halves' eigenvectors, the block is diag(d) + ρzzᵀ.
	z, supports := resize(&c.z, n), resize(&c.support, n)
	for i := range n {
		joint := q.row(i, half-1, half+1)
		z[i], supports[i] = float64(joint[0]), left
		if i >= half {
			z[i], supports[i] = sign*float64(joint[1]), right
		}
	}
	c.deflate(d, rho, q)
	if len(c.kept) > 0 {
		c.merge(d, rho, q, scratch)
	}
}

// deflate sets kept. It leaves out the eigenpairs that ρzzᵀ hardly changes: those with a tiny z,
// and of two close ones the first, after a rotation has moved its z to the second.
func (c *divider[F]) deflate(d []float64, rho float64, q rows[F]) {
	z := c.z
	c.kept = c.kept[:0]
	for _, i := range c.ascending(d) {
		if rho*math.Abs(z[i]) <= c.tolerance {
			c.support[i] = deflated
			continue
		}
		if len(c.kept) == 0 {
			c.kept = append(c.kept, i)
			continue
		}
		last := c.kept[len(c.kept)-1]
		gap, squares := d[i]-d[last], z[i]*z[i]+z[last]*z[last]
		if gap*math.Abs(z[i]*z[last]) > c.tolerance*squares {
			c.kept = append(c.kept, i)
			continue
		}
		length := math.Sqrt(squares)
		cos, sin := z[i]/length, z[last]/length
		rotate(q.row(i, 0, len(d)), q.row(last, 0, len(d)), cos, sin)
		shift := gap * sin * sin
		d[i], d[last] = max(d[i]-shift, d[last]), d[last]+shift // rounding must not disturb kept's order
		z[i] = length
		if c.support[i] != c.support[last] {
			c.support[i] = both
		}
		c.support[last], c.kept[len(c.kept)-1] = deflated, i
	}
}

// ascending returns the indices of d in the order of its values. They last until the next call.
func (c *divider[F]) ascending(d []float64) []int {
	order := resize(&c.order, len(d))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return cmp.Or(cmp.Compare(d[i], d[j]), i-j) })
	return order
}

func rotate[F gemm.Float](x, y []F, cos, sin float64) {
	for j := range x {
		a, b := float64(x[j]), float64(y[j])
		x[j], y[j] = F(cos*a+sin*b), F(cos*b-sin*a)
	}
}

// merge replaces the kept eigenpairs with those of the whole block, which come first in d and q.
func (c *divider[F]) merge(d []float64, rho float64, q, scratch rows[F]) {
	n, half, k := len(d), len(d)/2, len(c.kept)
	c.secular.solve(d, c.z, rho, c.kept)

	// Grouped by support, the old vectors have two blocks of zeros that the products can skip.
	var ends [deflated]int
	c.grouped = c.grouped[:0]
	for s := range deflated {
		for pole, i := range c.kept {
			if c.support[i] == s {
				copy(scratch.row(len(c.grouped), 0, n), q.row(i, 0, n))
				c.grouped = append(c.grouped, pole)
			}
		}
		ends[s] = len(c.grouped)
	}

	// Deflated pairs among the first k move to the later rows that have just been vacated.
	vacant := k
	for i, s := range c.support[:k] {
		if s != deflated {
			continue
		}
		for c.support[vacant] == deflated {
			vacant++
		}
		d[vacant] = d[i]
		copy(q.row(vacant, 0, n), q.row(i, 0, n))
		vacant++
	}

	c.coefficients.reshape(min(k, mergeRows), k)
	for top := 0; top < k; top += mergeRows {
		height := min(mergeRows, k-top)
		for i := range height {
			value, vector, scale := c.secular.eigenpair(top + i)
			d[top+i] = value
			row := c.coefficients.row(i, 0, k)
			for j, pole := range c.grouped {
				row[j] = F(scale * vector[pole])
			}
		}
		u, inLeft, inRight := c.coefficients, ends[both], k-ends[left]
		gemm.Installed(1, u.block(0, 0, height, inLeft), scratch.block(0, 0, inLeft, half), 0, q.block(top, 0, height, half))
		gemm.Installed(1, u.block(0, ends[left], height, inRight), scratch.block(ends[left], half, inRight, n-half),
			0, q.block(top, half, height, n-half))
	}
}
