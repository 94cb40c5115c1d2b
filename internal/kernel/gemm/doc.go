// Package gemm is the host's matrix product, and the level-3 routines built on it.
//
// The product follows Goto's and BLIS's design. A block of B is packed into strips
// that stay in the second-level cache. Six rows of A then pass along them, while a
// kernel keeps one tile of C in vector registers. The kernels read A by broadcasts,
// so A is packed only if it is transposed.
//
// # Bits
//
// The inner dimension is cut into equal blocks, whose depth depends on its length
// alone. For each block and element of C, s starts at zero and takes
// s = fma(a, b, s) in order; then c = fma(β, c, α·s), where β is 1 after the first
// block, and the sum is left out if it is 0. Every kernel does just that, so strides,
// transposes, threads and the processor do not change a result, except for which
// NaN it is. The exception is float64 on an amd64 processor without the FMA
// instruction, which rounds each product.
package gemm

//go:generate go run ../gen
