package kfac

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/lbcomm/lbcomm/matrix"
)

// Symmetric matrices are stored and sent as triangles: the rows of the upper
// triangle, one after another.

type float interface{ float32 | float64 }

type shape struct{ rows, cols int }

func (s shape) String() string { return fmt.Sprintf("%d×%d", s.rows, s.cols) }

// shapeOf takes nil for empty.
func shapeOf[T float](m *matrix.Dense[T]) (s shape) {
	if m != nil {
		s.rows, s.cols = m.Dims()
	}
	return s
}

func row[T float](m *matrix.Dense[T], i int) []T {
	data, stride := m.Raw()
	return data[i*stride:][:shapeOf(m).cols]
}

// pack appends the rows of the parts to dst.
func pack[T float](dst []T, parts []*matrix.Dense[T]) []T {
	for _, m := range parts {
		for i := range shapeOf(m).rows {
			dst = append(dst, row(m, i)...)
		}
	}
	return dst
}

// unpack undoes pack.
func unpack[T float](parts []*matrix.Dense[T], src []T) {
	for _, m := range parts {
		for i := range shapeOf(m).rows {
			src = src[copy(row(m, i), src):]
		}
	}
}

func triangleLen(order int) int { return order * (order + 1) / 2 }

// gram sets the triangle dst to xᵀx. It multiplies panels, because gonum's Gemm
// is vectorised and parallel, and its Syrk is neither.
func gram[T float](dst []T, x *matrix.Dense[T]) error {
	const height = 64
	rows, order := x.Dims()
	scratch := matrix.NewDense[T](min(height, order), order, nil)
	for top := 0; top < order; top += height {
		bottom := min(top+height, order)
		panel := scratch.Slice(0, bottom-top, top, order)
		err := matrix.LocalGemm(blas.Trans, blas.NoTrans, 1, x.Slice(0, rows, top, bottom), x.Slice(0, rows, top, order), 0, panel)
		if err != nil {
			return err
		}
		for i := range bottom - top {
			dst = dst[copy(dst, row(panel, i)[i:]):]
		}
	}
	return nil
}

// expand sets the square matrix dst from a triangle.
func expand[T float](dst *matrix.Dense[T], triangle []T) {
	data, stride := dst.Raw()
	order := shapeOf(dst).rows
	for i := range order {
		for j, v := range triangle[:order-i] {
			data[i*stride+i+j], data[(i+j)*stride+i] = v, v
		}
		triangle = triangle[order-i:]
	}
}

func meanDiagonal(triangle []float64, order int) (mean float64) {
	for i := range order {
		mean += triangle[0] / float64(order)
		triangle = triangle[order-i:]
	}
	return mean
}

// invert sets the triangle dst to the inverse of the triangle src plus damping
// times the identity, and reports whether that matrix is positive definite.
// scratch has room for it in full.
func invert[T float](dst []T, src []float64, order int, damping float64, scratch []float64) bool {
	if !finite(meanDiagonal(src, order)) {
		return false
	}
	for i := range order {
		upper := scratch[i*order+i : (i+1)*order]
		src = src[copy(upper, src):]
		upper[0] += damping
	}
	root, ok := lapack64.Potrf(blas64.Symmetric{Uplo: blas.Upper, N: order, Stride: order, Data: scratch})
	if ok {
		_, ok = lapack64.Potri(root)
	}
	for i := 0; ok && i < order; i++ {
		for j, v := range scratch[i*order+i : (i+1)*order] {
			dst[j] = T(v)
		}
		ok = finite(float64(dst[0])) // it may overflow T
		dst = dst[order-i:]
	}
	return ok
}

func norm[T float](x []T) float64 {
	var sum float64
	for _, v := range x {
		sum += float64(v) * float64(v)
	}
	return math.Sqrt(sum)
}
