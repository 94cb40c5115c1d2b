package lbcomm_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func errorOf[T any](_ T, err error) error { return err }

// Each call gets odd = 1 on rank 1, and 0 on the others.
func TestEveryDisagreementBlamesTheMinorityOrAllOnATie(t *testing.T) {
	transport := func(odd int) engine.CommOption { return engine.WithTransport([]string{"shm", "tcp"}[odd]) }
	for name, disagree := range map[string]func(r rank, odd int) error{
		"allreduce": func(r rank, odd int) error {
			return errorOf(lbcomm.AllReduce(r.ctx, r.World(), 1, []engine.Op{engine.Sum, engine.Max}[odd]))
		},
		"dup":            func(r rank, odd int) error { return errorOf(r.World().Dup(r.ctx, transport(odd))) },
		"shrink":         func(r rank, odd int) error { return errorOf(r.World().Shrink(r.ctx, transport(odd))) },
		"grid":           func(r rank, odd int) error { return errorOf(grid.New(r.ctx, r.World(), odd)) },
		"split trainers": func(r rank, odd int) error { return r.SplitTrainers(r.ctx, odd, 0) },
		"packed group":   func(r rank, odd int) error { return errorOf(r.PackedGroup(r.ctx, 1+odd)) },
		"sub-grid":       func(r rank, odd int) error { return r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Async: odd == 1}) },
	} {
		for size, want := range map[int][]int{2: {0, 1}, 3: {1}} {
			run(t, size, func(r rank) {
				r.meet()
				var failure *engine.OpError
				if assert.ErrorAs(r, disagree(r, r.me%2), &failure, name) {
					assert.Equal(r, want, failure.Ranks, "%s: %v", name, failure)
				}
				r.meet()
			})
		}
	}
}

func TestBlamedTrainersAfterShrink(t *testing.T) {
	t.Parallel()
	run(t, 6, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		r.meet()
		if r.me == 0 {
			require.NoError(r, r.Close())
			r.meet()
			return
		}
		first := r.World().Barrier(r.ctx)
		assert.Equal(r, []int{0}, r.BlamedTrainers(&engine.OpError{Ranks: []int{0, 1}}))
		assert.Nil(r, r.BlamedTrainers(nil))
		r, kept := r.shrink()
		if r.meet(); !kept {
			return
		}
		if r.me == 3 {
			r.World().Abort(nil)
		}
		err := r.World().Barrier(r.ctx)
		assert.Equal(r, []int{3}, r.blamed(err, engine.ErrAborted))
		assert.Equal(r, []int{0}, r.BlamedTrainers(fmt.Errorf("wrapped: %w", err)))
		assert.Empty(r, r.BlamedTrainers(first))
	})
}

func TestNoRankIsNeverAWildcard(t *testing.T) {
	run(t, 2, func(r rank) {
		world := r.World()
		g, err := grid.NewSubset(r.ctx, world, []int{0}, 1)
		require.NoError(r, err)
		if r.me == 0 {
			return
		}
		require.NoError(r, engine.Send(r.ctx, world, []int{1}, 1, 0))
		for _, nobody := range []int{world.WorldRank(2), r.WorldRank(1, 0), g.Comm().Rank(), g.Row(), g.Col()} {
			r.blamed(errorOf(world.Probe(r.ctx, nobody, 0)), engine.ErrInvalid)
			r.blamed(errorOf(engine.Recv(r.ctx, world, []int{0}, nobody, 0)), engine.ErrInvalid)
		}
		assert.NoError(r, errorOf(engine.Recv(r.ctx, world, []int{0}, engine.AnySource, 0)))
	})
}
