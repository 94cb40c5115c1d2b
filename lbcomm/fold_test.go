package lbcomm_test

import (
	"math/bits"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func TestAllReduceFuncIsATreeOfLogarithmicDepth(t *testing.T) {
	for _, n := range []int{1, 7, 19} {
		run(t, n, func(r rank) {
			depth, err := lbcomm.AllReduceFunc(r.ctx, r.World(), int64(0), func(a, b int64) int64 { return max(a, b) + 1 })
			require.NoError(r, err)
			assert.EqualValues(r, bits.Len(uint(n-1)), depth)
			op := r.Stats().Ops["allreducefunc"]
			assert.Equal(r, []int64{1, int64(8 * min(n-1, 1)), int64(8 * (n - 1))}, []int64{op.Calls, op.BytesSent, op.BytesReceived})
		})
	}
}

func TestAllReduceFuncReturnsACopy(t *testing.T) {
	run(t, 3, func(r rank) {
		own := []int{r.me}
		first, err := lbcomm.AllReduceFunc(r.ctx, r.World(), own, func(a, _ []int) []int { return a })
		require.NoError(r, err)
		own[0] = -1
		assert.Equal(r, []int{0}, first)
	})
}

func TestAllReduceFuncOfDifferentTypes(t *testing.T) {
	run(t, 3, func(r rank) {
		var err error
		if r.me == 1 {
			_, err = lbcomm.AllReduceFunc(r.ctx, r.World(), 1.5, func(a, _ float64) float64 { return a })
		} else {
			_, err = lbcomm.AllReduceFunc(r.ctx, r.World(), 1, func(a, _ int64) int64 { return a })
		}
		assert.Equal(r, []int{1}, r.blamed(err, engine.ErrMismatch))
		r.meet()
	})
}
