//go:build linux

package faulttest

import (
	"context"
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

func TestFailedCallOnSeveralGridsSparesTheSoundOne(t *testing.T) {
	t.Parallel()
	job{size: 3}.run(t, func(r *rank) {
		on := func(ranks ...int) *matrix.Dist[int] {
			g, err := grid.NewSubset(r.ctx, r.world, ranks, 0)
			require.NoError(r, err)
			r.Cleanup(func() { assert.NoError(r, g.Close()) })
			d, err := matrix.NewDist[int](g, 4, 4, matrix.Layout{Rows: matrix.Star, Cols: matrix.VC})
			require.NoError(r, err)
			return d
		}
		sound, whole := on(0, 1), on(0, 1, 2)
		r.meet()
		if r.me == 2 {
			r.die()
		}
		r.until("the loss", func() bool { return whole.Grid().Comm().Err() != nil })
		if r.me == 1 {
			r.await("cancelled")
		}
		ctx, cancel := context.WithCancel(r.ctx)
		r.blames(matrix.Redistribute(ctx, whole, sound), engine.ErrPeerLost, 2)
		cancel()
		if r.me == 0 {
			time.Sleep(aWhile / 2) // so that the cancellation would be noticed
			r.post("cancelled", "")
		}
		other, err := matrix.NewDist[int](sound.Grid(), 4, 4, matrix.Layout{Rows: matrix.VC, Cols: matrix.Star})
		require.NoError(r, err)
		assert.NoError(r, matrix.Redistribute(r.ctx, other, sound))
	})
}
