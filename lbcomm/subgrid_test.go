package lbcomm_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func (r rank) assertUnsplit() {
	assert.Equal(r, lbcomm.NoGrid, r.GridType())
	assert.Zero(r, r.Subgrid())
	assert.Nil(r, r.Combined())
	assert.Nil(r, r.SecondaryGrid())
	assert.Nil(r, r.SubsetGrid())
	assert.Empty(r, r.PrimaryRanks())
	assert.Empty(r, r.SecondaryRanks())
	assert.Same(r, r.Trainer(), r.KFAC())
	assert.Equal(r, r.ProcsPerTrainer(), r.Trainer().Size())
	assert.Equal(r, r.ProcsPerTrainer(), r.TrainerGrid().Comm().Size())
}

// assertColumn checks that g is one column of the given ranks of the trainer.
func (r rank) assertColumn(g *grid.Grid, ranks []int) {
	row := slices.Index(ranks, r.RankInTrainer())
	assert.Equal(r, []int{len(ranks), 1, row}, []int{g.Height(), g.Width(), g.Row()})
	assert.Equal(r, row >= 0, g.Member())
}

func TestSubgridLayouts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		procs, asked               int
		topologyAware              bool
		primary, secondary, subset []int
	}{
		{8, 0, false, span(0, 4), span(4, 8), span(4, 8)},
		{8, 0, true, []int{0, 2, 4, 6}, []int{1, 3, 5, 7}, []int{1, 3, 5, 7}},
		{8, 2, false, span(0, 2), span(2, 8), []int{2, 3}},
		{8, 2, true, []int{0, 2}, []int{1, 3, 4, 5, 6, 7}, []int{1, 3}},
		{8, 3, false, span(0, 3), span(3, 8), span(3, 6)},
		{8, 3, true, []int{0, 2, 4}, []int{1, 3, 5, 6, 7}, []int{1, 3, 5}},
		{8, 6, false, span(0, 6), span(6, 8), []int{0, 1}},
		{8, 6, true, []int{0, 2, 4, 5, 6, 7}, []int{1, 3}, []int{0, 2}},
		{5, 0, false, span(0, 2), span(2, 5), []int{2, 3}},
		{5, 0, true, []int{0, 2}, []int{1, 3, 4}, []int{1, 3}},
		{5, 3, false, span(0, 3), span(3, 5), []int{0, 1}},
		{5, 3, true, []int{0, 2, 4}, []int{1, 3}, []int{0, 2}},
	} {
		t.Run(fmt.Sprint(c.procs, c.asked, c.topologyAware), func(t *testing.T) {
			run(t, c.procs, func(r rank) {
				whole, inter := r.Trainer(), r.InterTrainer()
				side, mine := lbcomm.PrimaryGrid, c.primary
				if slices.Contains(c.secondary, r.me) {
					side, mine = lbcomm.SecondaryGrid, c.secondary
				}
				for mode := range 4 { // each split replaces the last
					cfg := lbcomm.SubgridConfig{Primary: c.asked, TwoModels: mode&2 != 0, Async: mode&1 == 0, TopologyAware: c.topologyAware}
					require.NoError(r, r.SplitTrainerGrid(r.ctx, cfg))
					cfg.Primary = len(c.primary)
					assert.Equal(r, cfg, r.Subgrid())
					assert.Equal(r, side, r.GridType())
					assert.Equal(r, c.primary, r.PrimaryRanks())
					assert.Equal(r, c.secondary, r.SecondaryRanks())
					assert.Equal(r, mine, r.members(r.Trainer()))
					assert.Equal(r, r.me == mine[0], r.IsTrainerMaster())
					assert.Same(r, r.Trainer(), r.KFAC())
					assert.Same(r, whole, r.Combined())
					assert.Same(r, inter, r.InterTrainer())

					if cfg.TwoModels {
						assert.Equal(r, 1, r.TrainerGrid().Height())
						assert.Equal(r, mine, r.members(r.TrainerGrid().RowComm()))
						assert.Nil(r, r.SecondaryGrid())
					} else {
						r.assertColumn(r.TrainerGrid(), c.primary)
						r.assertColumn(r.SecondaryGrid(), c.secondary)
					}
					if cfg.Async {
						r.assertColumn(r.SubsetGrid(), c.subset)
					} else {
						assert.Nil(r, r.SubsetGrid())
					}
				}
			})
		})
	}
}

func TestRankMapsCountInTheWholeTrainer(t *testing.T) {
	run(t, 16, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 8, 0))
		require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Primary: 2}))
		trainer, place := r.Locate(9)
		assert.Equal(r, []int{1, 1, 9}, []int{trainer, place, r.WorldRank(1, 1)})
		assert.Equal(r, []int{r.me / 8, 2}, []int{r.TrainerIndex(), r.NumTrainers()})
		r.PrimaryRanks()[0] = 99
		assert.Equal(r, []int{0, 1}, r.PrimaryRanks())
	})
}

func TestAllPrimaryUndoesTheSplit(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 4, 4))
		require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{TwoModels: true}))
		require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Primary: 4, TwoModels: true, Async: true}))
		r.assertUnsplit()
		assert.Equal(r, 4, r.TrainerGrid().Height())
		require.NoError(r, r.Trainer().Barrier(r.ctx))
		assert.EqualValues(r, 1, r.Stats().TrainerBarriers)
	})
}

func TestOneTrainerSplitsAlone(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		if r.TrainerIndex() == 1 {
			require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{}))
		}
		assert.Equal(r, []string{"none", "none", "primary", "secondary"}[r.me], r.GridType().String())
	})
}

func TestRefusedSubgridChangesNothing(t *testing.T) {
	run(t, 3, func(r rank) {
		before := lbcomm.SubgridConfig{Primary: 2, Async: true}
		require.NoError(r, r.SplitTrainerGrid(r.ctx, before))
		for _, primary := range []int{-1, 4} {
			r.refused(r.Combined(), r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Primary: primary}), "allowed are 1 to 3")
		}
		err := r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{TwoModels: r.me == 1})
		assert.Equal(r, []int{1}, r.refused(r.Combined(), err, "TwoModels:true"))
		assert.Equal(r, before, r.Subgrid())

		require.NoError(r, r.SplitTrainers(r.ctx, 1, 0))
		r.refused(r.Trainer(), r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{}), "needs at least 2 ranks")
	})
}

func TestAllTrainersRefuseASubgridAlike(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		r.refused(r.World(), r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Primary: 3}), "3 primary ranks")
	})
}
