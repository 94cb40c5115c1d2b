package lbcomm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// shrink returns r with the new Manager, or false if r's trainer was dropped.
func (r rank) shrink() (rank, bool) {
	next, err := r.Shrink(r.ctx)
	require.NoError(r, err)
	require.NoError(r, r.Close())
	r.Manager = next
	return r, next != nil
}

func TestShrinkDropsIncompleteTrainers(t *testing.T) {
	t.Parallel()
	run(t, 8, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 2))
		cfg := lbcomm.SubgridConfig{}
		if r.TrainerIndex() == 3 {
			cfg = lbcomm.SubgridConfig{Primary: 1, Async: true}
			require.NoError(r, r.SplitTrainerGrid(r.ctx, cfg))
		}
		require.NoError(r, r.World().Barrier(r.ctx))
		require.Len(r, r.members(r.World()), 8)
		r.meet()
		if r.me == 0 {
			require.NoError(r, r.Close())
			return
		}
		assert.Error(r, r.World().Barrier(r.ctx))

		r, kept := r.shrink()
		require.Equal(r, r.me > 1, kept)
		if !kept {
			return
		}
		defer r.Close()
		s := r.Stats()
		assert.Equal(r, []int64{8, 56, 1}, []int64{s.BytesSent, s.BytesReceived, s.GlobalBarriers})
		assert.Equal(r, span(2, 8), r.members(r.World()))
		assert.Equal(r, span(2, 8), r.members(r.Node()))
		assert.Equal(r, []int{r.me/2 - 1, 3}, []int{r.TrainerIndex(), r.NumTrainers()})
		assert.Equal(r, r.me-2, r.WorldRank(r.TrainerIndex(), r.RankInTrainer()))
		assert.Equal(r, cfg, r.Subgrid())
		if cfg.Primary == 0 {
			assert.Equal(r, 2, r.TrainerGrid().Height())
		}
		require.NoError(r, r.InterTrainer().Barrier(r.ctx))
		assert.EqualValues(r, 1, r.Stats().InterTrainerBarriers)
		r.ResetStats()
		assert.Zero(r, r.Stats().BytesSent+r.Stats().Barriers)
	})
}

func TestShrinkWakesRanksThatWaitOnTheOldCommunicators(t *testing.T) {
	run(t, 2, func(r rank) {
		if r.me == 1 {
			_, err := engine.Recv(r.ctx, r.Trainer(), []int{0}, 0, 0)
			assert.ErrorIs(r, err, engine.ErrAborted)
		}
		next, err := r.Shrink(r.ctx)
		require.NoError(r, err)
		assert.Len(r, r.members(next.World()), 2)
		require.NoError(r, next.Close())
		assert.ErrorIs(r, r.World().Barrier(r.ctx), engine.ErrAborted, "failed, and not closed by the new Manager")
	})
}

func TestShrinkAgainAndAgain(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 1, 0))
		r.meet()
		for gone := range r.me {
			r, _ = r.shrink()
			assert.Equal(r, r.me-gone-1, r.TrainerIndex())
		}
		require.NoError(r, r.Close())
	})
}

func TestShrinkOfTheOnlyTrainerLeavesNothing(t *testing.T) {
	run(t, 3, func(r rank) {
		if r.me == 1 {
			require.NoError(r, r.Close())
			return
		}
		_, kept := r.shrink()
		assert.False(r, kept)
		_, err := r.Shrink(r.ctx)
		assert.ErrorIs(r, err, engine.ErrClosed)
	})
}

// TestShrinkAfterKills kills rank 0 of three trainers of two, and rank 3 while
// the others recover. The pause between the two only varies where that lands.
func TestShrinkAfterKills(t *testing.T) {
	t.Parallel()
	for i, pause := range []time.Duration{0, 2 * time.Millisecond, 6 * time.Millisecond, 20 * time.Millisecond} {
		ctx := testkit.Context(t)
		job := procs.Start(t, procs.Spec{Program: survivor, Size: 6, Args: []string{[]string{"auto", "tcp"}[i%2]}})
		for _, process := range job {
			require.NoError(t, process.Await(ctx, "ready"))
		}
		require.NoError(t, job[0].Process.Kill())
		time.Sleep(pause)
		require.NoError(t, job[3].Process.Kill())
		for me, want := range map[int]string{1: "dropped", 2: "dropped", 4: "trainer 0 of [4 5]", 5: "trainer 0 of [4 5]"} {
			require.NoError(t, job[me].Wait(ctx))
			assert.Contains(t, job[me].Output(), want, "rank %d", me)
		}
	}
}

var survivor = procs.Define("survivor", func(ctx context.Context, args []string) error {
	m, err := lbcomm.Init(ctx, engine.Config{Transport: args[0]})
	if err != nil {
		return err
	}
	me := m.World().Rank()
	if err := m.SplitTrainers(ctx, 2, 0); err != nil {
		return err
	}
	fmt.Println("ready")
	for m != nil {
		living, err := lbcomm.AllGather(ctx, m.World(), me)
		if err == nil && !slices.Contains(living, 0) && !slices.Contains(living, 3) {
			fmt.Println("trainer", m.TrainerIndex(), "of", living)
			return m.Close()
		}
		if err != nil {
			next, err := m.Shrink(ctx)
			if err := errors.Join(err, m.Close()); err != nil {
				return err
			}
			m = next
		}
	}
	fmt.Println("dropped")
	return nil
})
