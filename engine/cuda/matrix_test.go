package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/grid"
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
