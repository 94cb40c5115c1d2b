package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// product computes with distributed matrices on s, or with nil on the host.
func product(r *gputest.Rank, g *grid.Grid, s matrix.Stream) []float64 {
	filled := func(rows, cols int, l matrix.Layout) *matrix.Dist[float64] {
		d, err := matrix.NewDistOn[float64](s, g, rows, cols, l)
		require.NoError(r, err)
		require.NoError(r, d.Fill(func(i, j int) float64 { return float64(3*i - j) }))
		return d
	}
	a := filled(7, 5, matrix.Layout{Rows: matrix.VC, Cols: matrix.Star})
	b := filled(7, 6, matrix.Layout{Rows: matrix.MR, Cols: matrix.MC})
	c := filled(5, 6, matrix.Layout{Rows: matrix.MC, Cols: matrix.MR})
	whole := filled(5, 6, matrix.Layout{Rows: matrix.Star, Cols: matrix.Star})
	require.NoError(r, matrix.Gemm(r.Ctx, blas.Trans, blas.NoTrans, 2, a, b, 3, c))
	require.NoError(r, matrix.Redistribute(r.Ctx, whole, c))
	view := whole.Local().Slice(1, 4, 2, 5)
	require.NoError(r, matrix.IAllReduce(r.Ctx, r.Comm, view, engine.Sum).Wait())
	if rank := r.Comm.Rank(); rank%2 == 0 {
		require.NoError(r, matrix.Send(r.Ctx, r.Comm, view, rank+1, 0))
	} else {
		require.NoError(r, errorOf(matrix.Recv(r.Ctx, r.Comm, whole.Local().Slice(0, 3, 0, 3), rank-1, 0)))
	}
	result := make([]float64, 5*6)
	require.NoError(r, matrix.Copy(r.Ctx, matrix.NewDense(5, 6, result), whole.Local()))
	require.NoError(r, errors.Join(a.Free(), b.Free())) // the others go with the Device
	return result
}

func compareProducts(r *gputest.Rank) {
	g, err := grid.New(r.Ctx, r.Comm, 0)
	require.NoError(r, err)
	defer g.Close()
	assert.Equal(r, product(r, g, nil), product(r, g, r.Stream))
	(*dist.Grid)(g).SetLimits(smallPanels)
	for _, p := range []matrix.Precision{0, matrix.TF32, matrix.BF16} {
		assert.Equal(r, roundedProduct(r, g, nil, p), roundedProduct(r, g, r.Stream, p), p)
	}

	part, err := grid.NewSubset(r.Ctx, r.Comm, []int{3, 1}, 0)
	require.NoError(r, err)
	defer part.Close()
	src, dst := blockMatrix(r, part, r.Stream, func(i, j int) float32 { return float32(100*i + j) }), blockMatrix(r, g, r.Stream, one)
	require.NoError(r, matrix.IRedistribute(r.Ctx, dst, src).Wait())
	moved, err := matrix.Collect(r.Ctx, dst)
	require.NoError(r, err)
	assert.Equal(r, []float64{709, 2827}, []float64{moved.At(7, 9), moved.At(28, 27)})
}

// smallPanels makes small products take several steps, whose communication is overlapped.
var smallPanels = dist.Limits{Round: 1 << 20, Panel: 8}

func one(int, int) float32 { return 1 }

func blockMatrix(r *gputest.Rank, g *grid.Grid, s matrix.Stream, f func(i, j int) float32) *matrix.Dist[float32] {
	d, err := matrix.NewDistOn[float32](s, g, 29, 29, matrix.Layout{Rows: matrix.MC, Cols: matrix.MR})
	require.NoError(r, err)
	require.NoError(r, d.Fill(f))
	return d
}

// roundedProduct has sums that are exact in any order, of elements that have 14 bits.
func roundedProduct(r *gputest.Rank, g *grid.Grid, s matrix.Stream, p matrix.Precision) *mat.Dense {
	a := blockMatrix(r, g, s, func(i, j int) float32 { return float32(8192 + 613*(i+3*j)%8192) })
	b := blockMatrix(r, g, s, func(i, j int) float32 { return float32((i+2*j)%5 - 2) })
	c := blockMatrix(r, g, s, func(i, j int) float32 { return float32(i - j) })
	require.NoError(r, matrix.Gemm(r.Ctx, blas.NoTrans, blas.NoTrans, 1, a, b, 2, c, p))
	require.NoError(r, matrix.AddScaled(c, c, 1, b))
	result, err := matrix.Collect(r.Ctx, c)
	require.NoError(r, err)
	return result
}

func TestMatricesMultiplyAgainAfterAFailedProduct(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
		var grids [2]*grid.Grid
		for i := range grids {
			g, err := grid.New(r.Ctx, r.Comm, 0)
			require.NoError(r, err)
			defer g.Close()
			(*dist.Grid)(g).SetLimits(smallPanels)
			grids[i] = g
		}
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		a, c := blockMatrix(r, grids[0], r.Stream, one), blockMatrix(r, grids[0], r.Stream, one)
		err := matrix.Gemm(r.Ctx, blas.NoTrans, blas.NoTrans, float32(1+r.Comm.Rank()), a, a, 0, c)
		assert.ErrorIs(r, errors.Join(err, r.Stream.Sync(r.Ctx)), engine.ErrMismatch)
		assert.Equal(r, roundedProduct(r, grids[1], nil, 0), roundedProduct(r, grids[1], r.Stream, 0))
	})
}

// copyBetweenStreams copies a matrix that a broadcast has yet to fill, and that is changed
// afterwards. The root starts only once Copy has returned on the other rank.
func copyBetweenStreams(r *gputest.Rank) {
	other, err := r.Device.NewStream()
	require.NoError(r, err)
	aside, err := r.Comm.Dup(r.Ctx)
	require.NoError(r, err)
	defer aside.Close()
	src, err := matrix.NewDenseOn[float32](r.Stream, 2, 3)
	require.NoError(r, err)
	dst, err := matrix.NewDenseOn[float32](other, 2, 3)
	require.NoError(r, err)

	want, got := []float32{1, 2, 3, 4, 5, 6}, make([]float32, 6)
	if r.Comm.Rank() == 0 {
		require.NoError(r, errors.Join(matrix.Copy(r.Ctx, src, matrix.NewDense(2, 3, want)), aside.Barrier(r.Ctx)))
	}
	require.NoError(r, errors.Join(matrix.Broadcast(r.Ctx, r.Comm, src, 0), matrix.Copy(r.Ctx, dst, src), matrix.Scale(src, 0, src)))
	if r.Comm.Rank() == 1 {
		require.NoError(r, aside.Barrier(r.Ctx))
	}
	require.NoError(r, matrix.Copy(r.Ctx, matrix.NewDense(2, 3, got), dst))
	assert.Equal(r, want, got)

	ptr, stride := src.Ptr()
	alias, err := matrix.WrapDense[float32](other, ptr, 2, 3, stride)
	require.NoError(r, err)
	assert.ErrorContains(r, matrix.Copy(r.Ctx, alias, src), "overlap")
}

func TestMatricesCopyBetweenStreamsOfTheFake(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 0), copyBetweenStreams)
}

func TestMatricesCopyBetweenStreamsOfTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 0), copyBetweenStreams)
}

func TestMatricesOnTheFake(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1, 2, secondGPU), compareProducts)
}

var matrices = gputest.Program("matrices", compareProducts)

func TestMatricesOfProcessesOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	require.NoError(t, gputest.Processes(t, matrices, []int{0, 0, 0, 1}, reproducibleEnv).Wait(testkit.Context(t)))
}

func TestMatricesGiveWayWhenMemoryRunsOut(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		m, err := matrix.NewDenseOn[byte](r.Stream, 3, fakegpu.Capacity/4)
		require.NoError(r, err)
		require.NoError(r, m.Free()) // which the stream keeps for later
		assert.NoError(r, errorOf(cuda.Alloc[byte](r.Device, fakegpu.Capacity/2)))
	})
}

func TestOpenStreamsHaveBLASHandlesOfTheirOwn(t *testing.T) {
	machine := gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		multiply := func(s *cuda.Stream, wantHandles int) {
			m, err := matrix.NewDenseOn[float32](s, 2, 1)
			require.NoError(r, err)
			a, c := m.Slice(0, 1, 0, 1), m.Slice(1, 2, 0, 1)
			require.NoError(r, matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, a, a, 0, c))
			assert.Equal(r, wantHandles, machine.Counts().BLASHandles)
		}
		second := r.NewStream()
		multiply(r.Stream, 1)
		multiply(second, 2)
		multiply(r.Stream, 2)
		require.NoError(r, second.Close())
		multiply(r.NewStream(), 2)
	})
}
