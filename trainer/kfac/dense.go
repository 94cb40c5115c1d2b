package kfac

import (
	"fmt"
	"math"
	"slices"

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

// compact sets a triangle from the square matrix m.
func compact[T float](triangle []T, m *matrix.Dense[T]) {
	for i := range shapeOf(m).rows {
		triangle = triangle[copy(triangle, row(m, i)[i:]):]
	}
}

// expandUpper undoes compact, and leaves the lower triangle of m alone.
func expandUpper[T float](m *matrix.Dense[T], triangle []T) {
	for i := range shapeOf(m).rows {
		triangle = triangle[copy(row(m, i)[i:], triangle):]
	}
}

// expand sets all of m from a triangle.
func expand[T float](m *matrix.Dense[T], triangle []T) {
	expandUpper(m, triangle)
	must(matrix.MirrorUpper(m))
}

// resized returns n elements of undefined content, in s if that has room.
func resized[T float](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// scratch returns a matrix of undefined content in room, which grows if it must.
func scratch[T float](room *[]T, s shape) *matrix.Dense[T] {
	*room = resized(*room, s.rows*s.cols)
	return matrix.NewDense(s.rows, s.cols, *room)
}

func trace(triangle []float64, order int) (sum float64) {
	for i := range order {
		sum += triangle[0]
		triangle = triangle[order-i:]
	}
	return sum
}

// dot returns the sum of the products of corresponding elements.
func dot[T float](a, b *matrix.Dense[T]) (sum float64) {
	for i := range shapeOf(a).rows {
		y := row(b, i)
		for j, x := range row(a, i) {
			sum += float64(x) * float64(y[j])
		}
	}
	return sum
}

// convert sets dst to src, which has its length.
func convert[D, S float](dst []D, src []S) { must(matrix.Convert(asRow(dst), asRow(src))) }

// frobenius returns the Frobenius norm of a symmetric matrix.
func frobenius[T float](triangle []T, order int) float64 {
	upper := norm(asRow(triangle))
	sum := 2 * upper * upper // which counts the diagonal twice
	for n := order; n > 0; n-- {
		sum -= float64(triangle[0]) * float64(triangle[0])
		triangle = triangle[n:]
	}
	return math.Sqrt(sum)
}

// asRow returns a matrix of one row that shares s's memory.
func asRow[T float](s []T) *matrix.Dense[T] { return matrix.NewDense(1, len(s), s) }

func norm[T float](m *matrix.Dense[T]) float64 {
	n, err := matrix.LocalNorm(m)
	must(err)
	return n
}

// must is for elementwise calls on host matrices whose shapes this package has chosen or
// checked. Their failure would be a bug here.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
