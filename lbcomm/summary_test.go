package lbcomm_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/lbcomm"
)

func TestSummaryNamesTheRankThatComesLast(t *testing.T) {
	const delay = 400 * time.Millisecond
	run(t, 3, func(r rank) {
		r.ResetStats()
		r.meet()
		if r.me == 1 {
			time.Sleep(delay)
		}
		_, err := lbcomm.AllGather(r.ctx, r.World(), "four") // made of several calls, whose waits are its own
		require.NoError(r, err)
		before := r.Stats()
		s, err := r.Summary(r.ctx)
		require.NoError(r, err)
		assert.Equal(r, 1, s.Slowest)
		assert.Equal(r, before.Ops, s.Ranks[r.me].Ops)
		assert.Equal(r, before.Ops, r.Stats().Ops, "the summary does not count itself")
		assert.EqualValues(r, 3, s.Total.Ops["allgather"].Calls)
		assert.GreaterOrEqual(r, before.Time, before.Wait)
	})
}
