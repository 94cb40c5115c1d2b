package kfac

import (
	"cmp"
	"fmt"

	"github.com/lbcomm/lbcomm/matrix"
)

// All arithmetic goes through package matrix, and so runs on the host or on a device. What is
// sent or saved lies in long rows. There a symmetric matrix is a triangle, as from matrix.PackUpper.

type float interface{ float32 | float64 }

type shape struct{ rows, cols int }

func (s shape) String() string { return fmt.Sprintf("%d×%d", s.rows, s.cols) }

func (s shape) len() int { return s.rows * s.cols }

// shapeOf takes nil for empty.
func shapeOf[F float](m *matrix.Dense[F]) (s shape) {
	if m != nil {
		s.rows, s.cols = m.Dims()
	}
	return s
}

func lenOf[F float](parts ...*matrix.Dense[F]) (n int) {
	for _, m := range parts {
		n += shapeOf(m).len()
	}
	return n
}

func triangleLen(order int) int { return order * (order + 1) / 2 }

// asRow returns a host matrix of one row that shares s's memory.
func asRow[F float](s []F) *matrix.Dense[F] { return matrix.NewDense(1, len(s), s) }

// part returns the matrix that starts at an element of a long row.
func part[F float](row *matrix.Dense[F], start int, s shape) *matrix.Dense[F] {
	return row.Slice(0, 1, start, start+s.len()).Reshape(s.rows, s.cols)
}

func rowsOf[F float](m *matrix.Dense[F], from, to int) *matrix.Dense[F] {
	return m.Slice(from, to, 0, shapeOf(m).cols)
}

func colsOf[F float](m *matrix.Dense[F], from, to int) *matrix.Dense[F] {
	return m.Slice(0, shapeOf(m).rows, from, to)
}

// pack lays the parts end to end in a row.
func pack[F float](row *matrix.Dense[F], parts []*matrix.Dense[F]) (err error) {
	start := 0
	for _, m := range parts {
		err, start = cmp.Or(err, matrix.Convert(part(row, start, shapeOf(m)), m)), start+lenOf(m)
	}
	return err
}

// unpack undoes pack.
func unpack[F float](parts []*matrix.Dense[F], row *matrix.Dense[F]) (err error) {
	start := 0
	for _, m := range parts {
		err, start = cmp.Or(err, matrix.Convert(m, part(row, start, shapeOf(m)))), start+lenOf(m)
	}
	return err
}
