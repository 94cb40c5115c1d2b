//go:build mpi && linux

package mpi_test

import (
	"context"
	"errors"
	"testing"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
)

// Rank 0 is in neither grid, and has no part in making their communicator.
var crossesGrids = define("grids", inWorld(func(ctx context.Context, c *engine.Comm) error {
	var ms []*matrix.Dist[int]
	for _, ranks := range [][]int{{3, 1}, {2}} {
		g, err := grid.NewSubset(ctx, c, ranks, 0)
		if err != nil {
			return err
		}
		defer g.Close()
		m, err := matrix.NewDist[int](g, 300, 300, matrix.Layout{Rows: matrix.Star, Cols: matrix.VC})
		if err != nil {
			return err
		}
		ms = append(ms, m)
	}
	src, dst := ms[0], ms[1]
	if err := errors.Join(src.Fill(func(i, j int) int { return 1000*i + j }), matrix.IRedistribute(ctx, dst, src).Wait()); err != nil {
		return err
	}
	return expect(c.Rank() != 2 || dst.Local().At(7, 9) == 7009, "the matrix did not arrive")
}))

func TestCallOnSeveralGrids(t *testing.T) { runWithBothAgreements(t, 4, crossesGrids) }
