// Package eigen is the host's symmetric eigensolver. It has the three stages of LAPACK's
// syevd: Householder reflections reduce the matrix to a tridiagonal one, divide and conquer
// finds that one's eigenvectors, and the reflections carry them back. Eigenvectors are kept
// as rows until the end, so that moving one is a plain copy.
//
// # Bits
//
// The order of all operations follows from the matrix's values, so strides, addresses and
// threads do not change a result. The instruction set may, through the order of the sums in
// multiplyRows and through the products that a compiler fuses.
package eigen

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

// Symmetric sets values to the eigenvalues, in ascending order, of the symmetric matrix in
// the upper triangle of the row-major m, and m's columns to its orthonormal eigenvectors.
// It fails, and changes nothing, if an element is not finite. It also fails if F cannot
// hold an eigenvalue.
func Symmetric[F gemm.Float](m gemm.Matrix[F], values []F) error {
	n, result := m.Rows, rows[F]{m.Data, m.RowStep}
	largest, err := largestElement(result, n)
	if err != nil || n == 0 {
		return err
	}
	pool := &workspaces[sizeOf[F]()/8]
	w, ok := pool.Get().(*workspace[F])
	if !ok {
		w = new(workspace[F])
	}
	defer pool.Put(w)

	// With the largest element just under 1, no square overflows, and whatever underflows is negligible.
	_, exponent := math.Frexp(largest)
	w.load(result, n, -exponent)
	w.tridiagonalize()
	w.diagonalize(w.d, w.e, result) // m serves as scratch
	w.transformBack(w.vectors)

	sorted := w.a // whose reflectors are no longer needed
	for i, from := range w.ascending(w.d) {
		copy(sorted.row(i, 0, n), w.vectors.row(from, 0, n))
		values[i] = F(math.Ldexp(w.d[from], exponent))
	}
	gemm.Copy(m, sorted.block(0, 0, n, n).T())
	if math.IsInf(float64(values[0]), 0) || math.IsInf(float64(values[n-1]), 0) {
		return errOverflow
	}
	return nil
}

var errOverflow = errors.New("an eigenvalue overflows the element type; scale the matrix down")

// workspace is the memory of one call. It grows, and never shrinks.
type workspace[F gemm.Float] struct {
	reduction[F]
	divider[F]
}

var workspaces [2]sync.Pool // for float32 and float64

// largestElement returns the greatest magnitude in the upper triangle.
func largestElement[F gemm.Float](m rows[F], n int) (largest float64, err error) {
	for i := range n {
		for j, x := range m.row(i, i, n) {
			size := math.Abs(float64(x))
			if size <= largest {
				continue
			}
			if math.IsNaN(size) || math.IsInf(size, 0) {
				return 0, fmt.Errorf("element (%d, %d) is %v; all must be finite", i, i+j, x)
			}
			largest = size
		}
	}
	return largest, nil
}

// epsilon returns the distance from 1 to the next F.
func epsilon[F gemm.Float]() float64 {
	if sizeOf[F]() == 4 {
		return 0x1p-23
	}
	return 0x1p-52
}
