package eigen

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

const (
	kernelRows = 4
	kernelCols = 8 // whole vectors, for both types and all instruction sets
)

// multiplyRows multiplies by the first kernelRows rows A of a from both sides, while it reads
// them once: y += Aᵀ·weights, and then sums += A·x. The length of x and y is a positive multiple
// of kernelCols. They lie apart from each other and from A, but sums may be part of y.
//
// The race detector is not told, since the operands all belong to one call's workspace.
func multiplyRows[F gemm.Float](a rows[F], weights *[kernelRows]F, y, x []F, sums *[kernelRows]F) {
	if !hasAssembly {
		portableRows(a, weights, y, x, sums)
		return
	}
	_, _ = a.data[(kernelRows-1)*a.stride+len(x)-1], y[len(x)-1]
	size := sizeOf[F]()
	pa, pw, py, px, ps := unsafe.Pointer(&a.data[0]), unsafe.Pointer(weights), unsafe.Pointer(&y[0]), unsafe.Pointer(&x[0]), unsafe.Pointer(sums)
	if size == 4 {
		rowsFloat32(pa, pw, py, px, ps, a.stride*size, len(x)*size)
	} else {
		rowsFloat64(pa, pw, py, px, ps, a.stride*size, len(x)*size)
	}
}

// portableRows specifies what the assembly does, except for the order of the sums.
func portableRows[F gemm.Float](a rows[F], weights *[kernelRows]F, y, x []F, sums *[kernelRows]F) {
	n := len(x)
	a0, a1, a2, a3 := a.row(0, 0, n), a.row(1, 0, n), a.row(2, 0, n), a.row(3, 0, n)
	var s0, s1, s2, s3 F
	for j, v := range x {
		y[j] += weights[0]*a0[j] + weights[1]*a1[j] + weights[2]*a2[j] + weights[3]*a3[j]
		s0, s1, s2, s3 = s0+a0[j]*v, s1+a1[j]*v, s2+a2[j]*v, s3+a3[j]*v
	}
	*sums = [kernelRows]F{sums[0] + s0, sums[1] + s1, sums[2] + s2, sums[3] + s3}
}
