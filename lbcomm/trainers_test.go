package lbcomm_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func TestTwelveRanksInTrainersOfSix(t *testing.T) {
	run(t, 12, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 6, 0))
		trainer, place := r.me/6, r.me%6
		assert.Equal(r, []int{trainer, place, 2, 6}, []int{r.TrainerIndex(), r.RankInTrainer(), r.NumTrainers(), r.ProcsPerTrainer()})
		assert.Equal(r, span(6*trainer, 6*trainer+6), r.members(r.Trainer()))
		assert.Equal(r, []int{place, 6 + place}, r.members(r.InterTrainer()))
		assert.Equal(r, place == 0, r.IsTrainerMaster())
		assert.Equal(r, r.me, r.WorldRank(r.Locate(r.me)))
		if g := r.TrainerGrid(); r.me == 9 {
			assert.Equal(r, []int{2, 3, 1, 1}, []int{g.Height(), g.Width(), g.Row(), g.Col()})
		}
	})
}

func TestGridHeights(t *testing.T) {
	run(t, 6, func(r rank) {
		assert.Equal(r, 2, r.TrainerGrid().Height())
		require.NoError(r, r.SplitTrainers(r.ctx, 0, 3))
		assert.Equal(r, []int{3, 2}, []int{r.TrainerGrid().Height(), r.TrainerGrid().Width()})
		require.NoError(r, r.SplitTrainers(r.ctx, -1, -1))
		assert.Equal(r, []int{2, 3}, []int{r.TrainerGrid().Height(), r.TrainerGrid().Width()})
	})
}

func TestSplittingAgainKeepsTheOldAndStartsFresh(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{TwoModels: true, Async: true}))
		side, sideGrid := r.Trainer(), r.TrainerGrid()
		require.NoError(r, r.SplitTrainers(r.ctx, 1, 0))
		r.assertUnsplit()
		assert.Equal(r, span(0, 4), r.members(r.InterTrainer()))
		assert.Equal(r, span(r.me&2, r.me&2+2), r.members(side))
		assert.Equal(r, span(r.me&2, r.me&2+2), r.members(sideGrid.RowComm()))
	})
}

func TestRefusedSplitChangesNothing(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		trainer, g := r.Trainer(), r.TrainerGrid()
		r.refused(r.World(), r.SplitTrainers(r.ctx, 3, 0), "3 ranks a trainer do not divide the world of 4; allowed are 1, 2, 4")
		r.refused(r.World(), r.SplitTrainers(r.ctx, 8, 0), "8 ranks a trainer")
		r.refused(r.World(), r.SplitTrainers(r.ctx, 2, 4), "height of 4 does not divide a trainer of 2; allowed are 1, 2")

		for _, odd := range []int{1, 3} { // valid, and not
			err := r.SplitTrainers(r.ctx, []int{odd, 4, 4, 0}[r.me], 0)
			assert.Equal(r, []int{0}, r.refused(r.World(), err, "rank 1 passed trainers of 4"))
		}
		assert.Same(r, trainer, r.Trainer())
		assert.Same(r, g, r.TrainerGrid())
		assert.Len(r, r.members(trainer), 2)
	})
}

func TestMessagesByTrainerAndRank(t *testing.T) {
	run(t, 6, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 3, 0))
		require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Primary: 1}))
		peer := r.WorldRank(1-r.TrainerIndex(), r.RankInTrainer())
		got := make([]int, 1)
		status, err := engine.SendRecv(r.ctx, r.World(), got, []int{r.me}, engine.AnySource, 0, peer, 0)
		require.NoError(r, err)
		assert.Equal(r, (r.me+3)%6, got[0])
		trainer, place := r.Locate(status.Source)
		assert.Equal(r, []int{1 - r.me/3, r.me % 3}, []int{trainer, place})
	})
}

func TestAddressOutOfRangeIsNoRank(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		for _, address := range [][2]int{{0, 2}, {2, 0}, {0, -1}, {-1, 1}} {
			assert.Equal(r, lbcomm.NoRank, r.WorldRank(address[0], address[1]))
		}
		trainer, place := r.Locate(4)
		assert.Equal(r, []int{lbcomm.NoRank, lbcomm.NoRank}, []int{trainer, place})
		_, err := engine.Recv(r.ctx, r.World(), []int{0}, lbcomm.NoRank, 0)
		assert.ErrorIs(r, err, engine.ErrInvalid)
	})
}

func TestPackedGroups(t *testing.T) {
	run(t, 8, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		for _, size := range []int{0, -2, 3, 16} {
			_, err := r.PackedGroup(r.ctx, size)
			r.refused(r.World(), err, "allowed are 1, 2, 4, 8")
		}
		_, err := r.PackedGroup(r.ctx, 2+2*(r.me/7))
		assert.Equal(r, []int{7}, r.refused(r.World(), err, "rank 7 passed 4, rank 0 passed 2"))

		for _, size := range []int{2, 4} {
			group, err := r.PackedGroup(r.ctx, size)
			require.NoError(r, err)
			first := r.me / size * size
			assert.Equal(r, span(first, first+size), r.members(group))
			if r.me == 5 { // only the first call is a collective
				again, err := r.PackedGroup(r.ctx, size)
				require.NoError(r, err)
				assert.Same(r, group, again)
			}
		}
	})
}

func TestAnAbortDoesNotUndoTheSplitBeforeIt(t *testing.T) {
	for _, split := range []func(rank) error{
		func(rank) error { return nil }, // that of the constructor
		func(r rank) error { return r.SplitTrainers(r.ctx, 1, 0) },
		func(r rank) error { return r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Primary: 1}) },
		func(r rank) error { _, err := r.PackedGroup(r.ctx, 2); return err },
	} {
		run(t, 8, func(r rank) {
			assert.NoError(r, split(r))
			if r.me == 0 {
				r.Abort(nil)
			}
			assert.Equal(r, []int{0}, r.blamed(r.World().Barrier(r.ctx), engine.ErrAborted))
		})
	}
}
