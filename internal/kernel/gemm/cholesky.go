package gemm

import "math"

// Invert replaces the symmetric matrix in the upper triangle of the row-major m with its
// inverse, in full. It returns 0, or else the order of the first leading block that is
// not positive definite, and then leaves m undefined.
func (mul Product[F]) Invert(m Matrix[F]) (failed int) {
	failed = mul.cholesky(m)
	if failed > 0 || m.Rows == 0 {
		return failed
	}
	// Columns j… of the inverse solve UᵀU·X = I. From row j down they depend only on the
	// part of U from (j, j) on, so they can then take the place of its columns j….
	const panelCols = 64
	w := getWorkspace[F]()
	defer w.release()
	for j := 0; j < m.Rows; j += panelCols {
		rows, cols := m.Rows-j, min(panelCols, m.Rows-j)
		x, u := RowMajor(w.a.take(rows*cols), rows, cols, cols), m.slice(j, j, rows, rows)
		clear(x.Data)
		for i := range cols {
			x.row(i)[i] = 1
		}
		mul.Solve(Lower, false, u.T(), x)
		mul.Solve(Upper, false, u, x)
		Copy(m.slice(j, j, rows, cols), x)
	}
	Mirror(Lower, m)
	return 0
}

// cholesky replaces the upper triangle of m with U, where m = UᵀU. Its result is Invert's.
func (mul Product[F]) cholesky(m Matrix[F]) (failed int) {
	n := m.Rows
	if n <= 16 {
		return unblockedCholesky(m)
	}
	h := half(n)
	corner, side, rest := m.slice(0, 0, h, h), m.slice(0, h, h, n-h), m.slice(h, h, n-h, n-h)
	failed = mul.cholesky(corner)
	if failed > 0 {
		return failed
	}
	mul.Solve(Lower, false, corner.T(), side)
	mul.Syrk(Upper, -1, side.T(), 1, rest)
	failed = mul.cholesky(rest)
	if failed > 0 {
		return h + failed
	}
	return 0
}

func unblockedCholesky[F Float](m Matrix[F]) (failed int) {
	for i := range m.Rows {
		row := m.row(i)[i:]
		pivot := float64(row[0])
		if !(pivot > 0) || math.IsInf(pivot, 0) {
			return i + 1
		}
		root := F(math.Sqrt(pivot))
		for j := range row {
			row[j] /= root
		}
		for r := 1; r < len(row); r++ {
			below := m.row(i + r)[i+r:]
			for j, x := range row[r:] {
				below[j] -= F(row[r] * x) //nolint:unconvert // it keeps arm64 from fusing them
			}
		}
	}
	return 0
}
