package lbcomm_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func TestInitAloneIsAWorldOfOne(t *testing.T) {
	ctx := testkit.Context(t)
	m, err := lbcomm.Init(ctx, engine.Config{})
	require.NoError(t, err)
	assert.Equal(t, 1, m.World().Size())
	assert.True(t, m.IsWorldMaster() && m.IsTrainerMaster())
	require.NoError(t, m.Close())
	require.NoError(t, m.Close())
	assert.ErrorIs(t, m.SplitTrainers(ctx, 1, 0), engine.ErrClosed)
}

func TestStartsWithOneTrainer(t *testing.T) {
	run(t, 3, func(r rank) {
		assert.Zero(r, r.Stats().BytesSent+r.Stats().BytesReceived+r.Stats().Barriers)
		assert.NotSame(r, r.World(), r.Trainer())
		assert.Equal(r, span(0, 3), r.members(r.Trainer()))
		assert.Equal(r, []int{r.me}, r.members(r.InterTrainer()))
		assert.Equal(r, []int{0, 1, 3}, []int{r.TrainerIndex(), r.NumTrainers(), r.ProcsPerTrainer()})
		assert.Equal(r, r.me == 0, r.IsWorldMaster())
		r.assertUnsplit()
	})
}

func TestNewLeavesTheWorldToTheCaller(t *testing.T) {
	require.NoError(t, engine.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, world *engine.Comm) error {
		m, err := lbcomm.New(ctx, world)
		if err != nil {
			return err
		}
		assert.NoError(t, world.Barrier(ctx))
		assert.Zero(t, m.Stats().Barriers)
		assert.NoError(t, m.Close())
		return world.Barrier(ctx)
	}))
}

func TestNilArguments(t *testing.T) {
	ctx := testkit.Context(t)
	_, err := lbcomm.New(ctx, nil)
	assert.ErrorIs(t, err, engine.ErrInvalid)
	assert.ErrorIs(t, lbcomm.RunLocal(ctx, 2, engine.Config{}, nil), engine.ErrInvalid)
}

func TestRunLocalReturnsTheFirstErrorAndClosesAll(t *testing.T) {
	boom := errors.New("boom")
	managers := make([]*lbcomm.Manager, 4)
	var ready sync.WaitGroup
	ready.Add(len(managers))
	ctx := testkit.Context(t)
	err := lbcomm.RunLocal(ctx, len(managers), engine.Config{}, func(_ context.Context, m *lbcomm.Manager) error {
		managers[m.World().Rank()] = m
		ready.Done()
		ready.Wait()
		if m.World().Rank() == 2 {
			return boom
		}
		err := m.Trainer().Barrier(ctx)
		assert.ErrorIs(t, err, engine.ErrAborted)
		return err
	})
	assert.ErrorIs(t, err, boom)
	assert.NotErrorIs(t, err, engine.ErrAborted)
	for _, m := range managers {
		assert.ErrorIs(t, m.Node().Barrier(ctx), engine.ErrClosed)
	}
}

func TestNodes(t *testing.T) {
	t.Setenv("OMP_NUM_THREADS", "")
	hosts := []string{"a", "b", "a", "a"}
	runOnHosts(t, hosts, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		want := map[string][]int{"a": {0, 2, 3}, "b": {1}}[hosts[r.me]]
		assert.Equal(r, want, r.members(r.Node()))
		assert.Equal(r, max(1, runtime.NumCPU()/len(want)), r.Threads())
	})
}

func TestThreadsFollowOpenMP(t *testing.T) {
	for setting, want := range map[string]int{"7": 7, "5, 2": 5, "0": runtime.NumCPU(), "many": runtime.NumCPU()} {
		t.Setenv("OMP_NUM_THREADS", setting)
		run(t, 1, func(r rank) { assert.Equal(r, want, r.Threads(), "%q", setting) })
	}
}

func TestBarriersCountByKind(t *testing.T) {
	run(t, 4, func(r rank) {
		superseded := r.Trainer()
		require.NoError(r, superseded.Barrier(r.ctx))
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{}))
		derived, err := r.Trainer().Dup(r.ctx)
		require.NoError(r, err)
		for _, c := range []*engine.Comm{
			r.Trainer(), r.InterTrainer(), r.InterTrainer(), r.World(), r.World(), r.World(),
			r.Node(), r.Combined(), superseded, derived,
		} {
			require.NoError(r, c.Barrier(r.ctx))
		}
		s := r.Stats()
		assert.Equal(r, []int64{2, 2, 3, 11}, []int64{s.TrainerBarriers, s.InterTrainerBarriers, s.GlobalBarriers, s.Barriers})
		assert.Zero(r, s.BytesSent+s.BytesReceived)
	})
}

func TestStatsCoverDerivedAndClosedCommunicators(t *testing.T) {
	run(t, 2, func(r rank) {
		own, err := r.Trainer().Dup(r.ctx)
		require.NoError(r, err)
		for _, c := range []*engine.Comm{r.World(), r.TrainerGrid().Comm(), own} {
			_, err = lbcomm.AllReduce(r.ctx, c, int32(1), engine.Sum)
			require.NoError(r, err)
		}
		require.NoError(r, own.Close())
		assert.EqualValues(r, 12, r.Stats().BytesSent)
		r.ResetStats()
		assert.Zero(r, r.Stats().BytesSent+r.Stats().BytesReceived+r.World().Stats().BytesSent)
	})
}

func TestAbortReachesEveryRank(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		r.meet()
		if r.me == 3 {
			r.Abort(errors.New("out of data"))
		}
		if r.me == 2 {
			assert.ErrorIs(r, r.Trainer().Barrier(r.ctx), engine.ErrAborted)
		}
		err := r.World().Barrier(r.ctx)
		assert.Equal(r, []int{3}, r.blamed(err, engine.ErrAborted))
		assert.ErrorContains(r, err, "out of data")
		r.meet()
	})
}

func TestAbortWakesOtherTrainers(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		if r.me == 0 {
			r.Abort(errors.New("out of data"))
		}
		_, err := engine.Recv(r.ctx, r.Trainer(), []int{0}, engine.AnySource, 0)
		assert.Equal(r, []int{0}, r.blamed(err, engine.ErrAborted))
		assert.ErrorContains(r, err, "out of data")
	})
}

func TestTrainersOutliveTheirWorld(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
		if r.me == 0 {
			r.World().Abort(nil)
		}
		assert.ErrorIs(r, r.World().Barrier(r.ctx), engine.ErrAborted)
		assert.Len(r, r.members(r.Trainer()), 2)
	})
}

func TestNilManagerCloses(t *testing.T) { assert.NoError(t, (*lbcomm.Manager)(nil).Close()) }

func TestCloseClosesEverything(t *testing.T) {
	run(t, 2, func(r rank) {
		old := r.Trainer()
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 2))
		require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{TwoModels: true}))
		packed, err := r.PackedGroup(r.ctx, 1)
		require.NoError(r, err)
		own, err := r.Node().Dup(r.ctx)
		require.NoError(r, err)
		require.NoError(r, r.Close())
		for _, c := range []*engine.Comm{
			r.World(), r.Trainer(), r.InterTrainer(), r.Node(), r.Combined(), r.TrainerGrid().RowComm(), old, packed, own,
		} {
			assert.ErrorIs(r, c.Barrier(r.ctx), engine.ErrClosed)
		}
	})
}

func TestReadsDuringSplits(t *testing.T) {
	run(t, 4, func(r rank) {
		splitting, done := context.WithCancel(r.ctx)
		var reader sync.WaitGroup
		defer reader.Wait()
		defer done()
		reader.Go(func() {
			for splitting.Err() == nil {
				assert.Contains(r, []int{1, 2, 4}, r.Trainer().Size())
				assert.Contains(r, []int{1, 2}, r.NumTrainers())
				assert.LessOrEqual(r, len(r.PrimaryRanks()), 2)
				assert.Zero(r, r.Stats().BytesSent)
				runtime.Gosched()
			}
		})
		for _, procs := range []int{2, 4} {
			require.NoError(r, r.SplitTrainers(r.ctx, procs, 0))
			require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Async: true}))
		}
	})
}

func TestProductsKeepToTheRanksThreads(t *testing.T) {
	t.Setenv("OMP_NUM_THREADS", "1")
	defer cores.SetShare(0)
	cores.SetShare(0)
	run(t, 2, func(r rank) {
		assert.Equal(r, min(runtime.GOMAXPROCS(0), runtime.NumCPU()), cores.Threads(), "goroutine ranks")
	})
	run(t, 1, func(r rank) { assert.Equal(r, 1, cores.Threads()) })
}
