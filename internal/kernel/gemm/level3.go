package gemm

import "github.com/lbcomm/lbcomm/internal/kernel/vector"

// Product is [Multiply], or another library's. Its methods halve their problem until
// nearly all the work lies in products.
type Product[F Float] func(alpha F, a, b Matrix[F], beta F, c Matrix[F])

// Triangle is the half of a square matrix, with its diagonal, that a routine uses.
type Triangle bool

// The triangles.
const (
	Upper Triangle = true
	Lower Triangle = false
)

// columns returns those of row i that lie in the triangle.
func (t Triangle) columns(i, order int) (from, to int) {
	if t == Upper {
		return i, order
	}
	return 0, i + 1
}

// half splits n > 1 near its middle, so that the first part is whole vectors or whole tiles.
func half(n int) int {
	unit := 64
	for unit >= n {
		unit /= 2
	}
	return roundUp(n/2, unit)
}

// Syrk sets a triangle of the row-major c to that of alpha·a·aᵀ + beta·c, and leaves the
// rest alone. The result is what the product itself would give.
func (mul Product[F]) Syrk(t Triangle, alpha F, a Matrix[F], beta F, c Matrix[F]) {
	const diagonalBlock = 32 // which is multiplied in full
	n, k := a.Rows, a.Cols
	if n > diagonalBlock {
		h := half(n)
		top, bottom := a.slice(0, 0, h, k), a.slice(h, 0, n-h, k)
		mul.Syrk(t, alpha, top, beta, c.slice(0, 0, h, h))
		if t == Upper {
			mul(alpha, top, bottom.T(), beta, c.slice(0, h, h, n-h))
		} else {
			mul(alpha, bottom, top.T(), beta, c.slice(h, 0, n-h, h))
		}
		mul.Syrk(t, alpha, bottom, beta, c.slice(h, h, n-h, n-h))
		return
	}
	if n == 0 {
		return
	}
	w := getWorkspace[F]()
	defer w.release()
	square := RowMajor(w.a.take(n*n), n, n, n)
	clear(square.Data)
	if beta != 0 {
		copyTriangle(t, square, c)
	}
	mul(alpha, a, a.T(), beta, square)
	copyTriangle(t, c, square)
}

func copyTriangle[F Float](t Triangle, dst, src Matrix[F]) {
	for i := range src.Rows {
		from, to := t.columns(i, src.Cols)
		copy(dst.row(i)[from:to], src.row(i)[from:to])
	}
}

// Mirror makes the row-major m symmetric, by copying triangle t to the other.
func Mirror[F Float](t Triangle, m Matrix[F]) {
	n := m.Rows
	if n > 8 {
		h := half(n)
		from, to := m.slice(0, h, h, n-h), m.slice(h, 0, n-h, h)
		if t == Lower {
			from, to = to, from
		}
		Mirror(t, m.slice(0, 0, h, h))
		Copy(to, from.T())
		Mirror(t, m.slice(h, h, n-h, n-h))
		return
	}
	for i := range n {
		from, to := t.columns(i, n)
		for j := from; j < to; j++ {
			m.Data[j*m.RowStep+i] = m.at(i, j)
		}
	}
}

// Solve replaces the row-major b with a⁻¹·b, where a is triangular, by substitution. With
// unit set, a's diagonal is taken for ones.
func (mul Product[F]) Solve(t Triangle, unit bool, a, b Matrix[F]) {
	n := a.Rows
	switch {
	case n == 0 || b.Cols == 0:
		return
	case n == 1:
		if !unit {
			vector.Scale(b.row(0), 1/a.Data[0], b.row(0))
		}
		return
	}
	h := half(n)
	top, bottom := b.slice(0, 0, h, b.Cols), b.slice(h, 0, n-h, b.Cols)
	if t == Lower {
		mul.Solve(t, unit, a.slice(0, 0, h, h), top)
		mul(-1, a.slice(h, 0, n-h, h), top, 1, bottom)
		mul.Solve(t, unit, a.slice(h, h, n-h, n-h), bottom)
	} else {
		mul.Solve(t, unit, a.slice(h, h, n-h, n-h), bottom)
		mul(-1, a.slice(0, h, h, n-h), bottom, 1, top)
		mul.Solve(t, unit, a.slice(0, 0, h, h), top)
	}
}
