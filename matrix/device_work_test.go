package matrix_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/matrix"
)

// counted returns what a call adds to the work of a fake stream, and nothing in other places.
func (r *rank) counted(call func() error) fakeWork {
	s, isFake := r.stream.(*fakeStream)
	if !isFake {
		check(r.sync(call()))
		return fakeWork{}
	}
	s.takeWork()
	check(r.sync(call()))
	return s.takeWork()
}

// The first product converts its panels of A, and the second adds its panels to C, in both cases
// through more loops than two views have.
func TestGemmQueuesNoWorkForEachBlock(t *testing.T) {
	inBlocksOf := func(n int) matrix.Layout { return layout(matrix.MC.Block(n), matrix.MR.Block(n)) }
	everywhereAndOnFakeDriver(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			g := r.gridOf(2)
			for _, test := range []struct{ m, n, k, panel, blockOfC int }{{256, 256, 256, 128, 8}, {2048, 64, 128, 32, 16}} {
				(*dist.Grid)(g).SetLimits(dist.Limits{Round: 1 << 20, Panel: test.panel})
				a, b := dealt(r, g, test.m, test.k, inBlocksOf(8), fine), dealt(r, g, test.k, test.n, inBlocksOf(8), selects(test.k, matrix.BF16))
				c := dealt(r, g, test.m, test.n, inBlocksOf(test.blockOfC), constant[float32](0x1p-20))
				work := r.counted(func() error { return matrix.Gemm(r.ctx, blas.NoTrans, blas.NoTrans, 1, a, b, 2, c, matrix.BF16) })
				assert.Less(t, work.queued, 100, test)
				holdsShare(r, c, func(i, j int) float32 { return withBits(fine(i, j), significantBits[matrix.BF16]) + 0x2p-20 }, test)
			}
		})
	})
}

// A is stationary, and its rows are not aligned, so that no GPU takes it as it is.
func TestGemmRoundsItsStationaryOperandOnce(t *testing.T) {
	const m, n, k = 90, 12, 90
	everywhereAndOnFakeDriver(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			r.limits = dist.Limits{Round: 1 << 20, Panel: 4}
			g := r.gridOf(2)
			for _, p := range []matrix.Precision{matrix.TF32, matrix.BF16} {
				a, b, c := dealt(r, g, m, k, blocks, fine), dealt(r, g, k, n, blocks, selects(k, p)), dealt(r, g, m, n, blocks, fine)
				work := r.counted(func() error { return matrix.Gemm(r.ctx, blas.NoTrans, blas.NoTrans, 1, a, b, 0, c, p) })
				assert.LessOrEqual(t, work.rounded, k/2*n, "only B's panels are left to round at %v", p)
				holdsShare(r, c, func(i, j int) float32 { return withBits(fine(i, j), significantBits[p]) }, p)
				holdsShare(r, a, fine, p)
			}
		})
	})
}
