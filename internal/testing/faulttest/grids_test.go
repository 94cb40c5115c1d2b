//go:build linux

package faulttest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestCallOnSeveralGridsNeedsOnlyTheirMembers(t *testing.T) {
	job{size: 4}.onBoth(t, func(r *rank) {
		on := func(ranks ...int) *matrix.Dist[int] {
			g, err := grid.NewSubset(r.ctx, r.world, ranks, 0)
			require.NoError(r, err)
			r.Cleanup(func() { assert.NoError(r, g.Close()) })
			d, err := matrix.NewDist[int](g, 300, 300, matrix.Layout{Rows: matrix.Star, Cols: matrix.VC})
			require.NoError(r, err)
			return d
		}
		src, dst := on(0, 1), on(2)
		if r.meet(); r.me == 3 {
			r.die()
		}
		r.until("the loss", func() bool { return r.world.Err() != nil })
		require.NoError(r, src.Fill(func(i, j int) int { return 1000*i + j }))
		require.NoError(r, matrix.Redistribute(r.ctx, dst, src))
		if r.me == 2 {
			assert.Equal(r, 7009, dst.Local().At(7, 9))
		}

		if r.meet(); r.me == 2 {
			time.Sleep(aWhile / 2) // so that the others are in the call
			r.die()
		}
		r.blames(matrix.Redistribute(r.ctx, dst, src), engine.ErrPeerLost, 2)
	})
}
