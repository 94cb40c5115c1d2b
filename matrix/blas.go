package matrix

import (
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

// BLAS is gonum's BLAS with this package's matrix product, which is many times as fast.
// Installing it speeds up a program's own gonum code, and gonum's LAPACK:
//
//	blas64.Use(matrix.BLAS{})
//	blas32.Use(matrix.BLAS{})
//
// It replaces the general product, the symmetric rank-k update, and the triangular solve
// from the left. Like gonum's, its methods panic on bad arguments.
type BLAS struct{ gonum.Implementation }

// Each method leaves what it does not take, bad arguments included, to gonum's.

// Sgemm sets c to alpha·op(a)·op(b) + beta·c.
func (g BLAS) Sgemm(tA, tB blas.Transpose, m, n, k int, alpha float32, a []float32, lda int, b []float32, ldb int, beta float32, c []float32, ldc int) {
	if !tryGemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc) {
		g.Implementation.Sgemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
	}
}

// Dgemm sets c to alpha·op(a)·op(b) + beta·c.
func (g BLAS) Dgemm(tA, tB blas.Transpose, m, n, k int, alpha float64, a []float64, lda int, b []float64, ldb int, beta float64, c []float64, ldc int) {
	if !tryGemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc) {
		g.Implementation.Dgemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
	}
}

// Ssyrk sets a triangle of c to that of alpha·op(a)·op(a)ᵀ + beta·c.
func (g BLAS) Ssyrk(ul blas.Uplo, tA blas.Transpose, n, k int, alpha float32, a []float32, lda int, beta float32, c []float32, ldc int) {
	if !trySyrk(ul, tA, n, k, alpha, a, lda, beta, c, ldc) {
		g.Implementation.Ssyrk(ul, tA, n, k, alpha, a, lda, beta, c, ldc)
	}
}

// Dsyrk sets a triangle of c to that of alpha·op(a)·op(a)ᵀ + beta·c.
func (g BLAS) Dsyrk(ul blas.Uplo, tA blas.Transpose, n, k int, alpha float64, a []float64, lda int, beta float64, c []float64, ldc int) {
	if !trySyrk(ul, tA, n, k, alpha, a, lda, beta, c, ldc) {
		g.Implementation.Dsyrk(ul, tA, n, k, alpha, a, lda, beta, c, ldc)
	}
}

// Strsm replaces b with the x that solves op(a)·x = alpha·b, or x·op(a) = alpha·b.
func (g BLAS) Strsm(s blas.Side, ul blas.Uplo, tA blas.Transpose, d blas.Diag, m, n int, alpha float32, a []float32, lda int, b []float32, ldb int) {
	if !tryTrsm(s, ul, tA, d, m, n, alpha, a, lda, b, ldb) {
		g.Implementation.Strsm(s, ul, tA, d, m, n, alpha, a, lda, b, ldb)
	}
}

// Dtrsm replaces b with the x that solves op(a)·x = alpha·b, or x·op(a) = alpha·b.
func (g BLAS) Dtrsm(s blas.Side, ul blas.Uplo, tA blas.Transpose, d blas.Diag, m, n int, alpha float64, a []float64, lda int, b []float64, ldb int) {
	if !tryTrsm(s, ul, tA, d, m, n, alpha, a, lda, b, ldb) {
		g.Implementation.Dtrsm(s, ul, tA, d, m, n, alpha, a, lda, b, ldb)
	}
}

// blasOperand returns op of a BLAS argument, which is to be rows×cols, and whether it is valid.
func blasOperand[F gemm.Float](t blas.Transpose, rows, cols int, data []F, stride int) (gemm.Matrix[F], bool) {
	if t != blas.NoTrans {
		rows, cols = cols, rows
	}
	valid := (t == blas.NoTrans || t == blas.Trans || t == blas.ConjTrans) && min(rows, cols) >= 0 && stride >= max(1, cols) &&
		(rows == 0 || cols == 0 || cols <= len(data) && rows-1 <= (len(data)-cols)/stride)
	return gemm.RowMajor(data, rows, cols, stride).Op(t), valid
}

func tryGemm[F gemm.Float](tA, tB blas.Transpose, m, n, k int, alpha F, a []F, lda int, b []F, ldb int, beta F, c []F, ldc int) bool {
	left, okA := blasOperand(tA, m, k, a, lda)
	right, okB := blasOperand(tB, k, n, b, ldb)
	result, okC := blasOperand(blas.NoTrans, m, n, c, ldc)
	if !okA || !okB || !okC {
		return false
	}
	gemm.Multiply(alpha, left, right, beta, result)
	return true
}

func trySyrk[F gemm.Float](ul blas.Uplo, tA blas.Transpose, n, k int, alpha F, a []F, lda int, beta F, c []F, ldc int) bool {
	factor, okA := blasOperand(tA, n, k, a, lda)
	result, okC := blasOperand(blas.NoTrans, n, n, c, ldc)
	if !okA || !okC || ul != blas.Upper && ul != blas.Lower {
		return false
	}
	gemm.Product[F](gemm.Multiply[F]).Syrk(ul == blas.Upper, alpha, factor, beta, result)
	return true
}

func tryTrsm[F gemm.Float](s blas.Side, ul blas.Uplo, tA blas.Transpose, d blas.Diag, m, n int, alpha F, a []F, lda int, b []F, ldb int) bool {
	triangle, okA := blasOperand(tA, m, m, a, lda)
	x, okB := blasOperand(blas.NoTrans, m, n, b, ldb)
	if !okA || !okB || s != blas.Left || alpha == 0 || ul != blas.Upper && ul != blas.Lower || d != blas.Unit && d != blas.NonUnit {
		return false
	}
	gemm.Scale(alpha, x)
	gemm.Product[F](gemm.Multiply[F]).Solve((ul == blas.Upper) == (tA == blas.NoTrans), d == blas.Unit, triangle, x)
	return true
}
