package dist

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestAUnionLivesAsLongAsAllItsGrids(t *testing.T) {
	require.NoError(t, comm.RunLocal(testkit.Context(t), 1, config.Config{}, comm.Options{}, func(ctx context.Context, c *comm.Comm) error {
		newGrid := func() *Grid {
			g, err := NewGrid(ctx, c, "grid", []int{0}, 1)
			assert.NoError(t, err)
			return g
		}
		commOf := func(grids ...*Grid) *comm.Comm {
			e, err := newUnion(grids).enter(ctx, call.Spec{Name: RedistributeOp})
			assert.NoError(t, err)
			assert.NoError(t, e.wait())
			return e.comm
		}
		older, kept, newer := newGrid(), newGrid(), newGrid()
		withOlder, withNewer := commOf(older, kept), commOf(kept, newer)
		assert.Same(t, withOlder, commOf(kept, older, kept))
		assert.NotSame(t, withOlder, withNewer)
		for ctx.Err() == nil && (!withOlder.Closed() || !withNewer.Closed()) {
			runtime.GC()
		}

		last := newGrid()
		withLast := commOf(kept, last)
		assert.Len(t, unionCommsOf(kept).byName, 1)
		assert.NoError(t, kept.Close())
		assert.True(t, withLast.Closed())
		runtime.KeepAlive(last)
		return ctx.Err()
	}))
}
