package checkpoint

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/matrix"
)

// All that two ranks allocate, garbage included, is far less than the matrix, even if that is one row.
func TestMemoryIsBounded(t *testing.T) {
	const n = 6 << 20
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		g := r.grid(0)
		saved, err := matrix.NewDist[float64](g, 1, n, byCols)
		require.NoError(r, err)
		loaded, err := matrix.NewDist[float32](g, 1, n, byRows)
		require.NoError(r, err)
		saved.Local().Set(0, n/2-1, float64(1+r.me))

		var before, after runtime.MemStats
		r.alone(func() { runtime.ReadMemStats(&before) })
		require.NoError(r, save(r.ctx, r.comm, dir, State{"w": saved}, unsynced{}, chunkBytes))
		require.NoError(r, Load(r.ctx, r.comm, dir, State{"w": loaded}))
		r.alone(func() {
			runtime.ReadMemStats(&after)
			assert.Less(r, after.TotalAlloc-before.TotalAlloc, uint64(16<<20))
			assert.Equal(r, []float32{0, 1, 2}, []float32{loaded.Local().At(0, n-3), loaded.Local().At(0, n-2), loaded.Local().At(0, n-1)})
		})
	})
}
