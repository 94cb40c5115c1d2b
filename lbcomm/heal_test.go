package lbcomm_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// healer heals after every failure. In each world it checks Replaced, prints the ranks' processes, and waits.
var healer = procs.Define("healer", func(ctx context.Context, _ []string) error {
	type view struct {
		PID      int
		Replaced []int
	}
	m, err := lbcomm.Init(ctx, engine.Config{})
	for hasState := err == nil && m.Replaced() == nil; err == nil; m, err = m.Heal(ctx) {
		if !hasState && !slices.Contains(m.Replaced(), m.World().Rank()) {
			return fmt.Errorf("this rank has no state, but Replaced is %v", m.Replaced())
		}
		views, err := lbcomm.AllGather(ctx, m.World(), view{os.Getpid(), m.Replaced()})
		if err != nil {
			continue
		}
		hasState = true
		var pids []int
		for _, v := range views {
			if !slices.Equal(v.Replaced, m.Replaced()) {
				return fmt.Errorf("the ranks differ in Replaced: %v", views)
			}
			pids = append(pids, v.PID)
		}
		fmt.Printf("running %v replaced %v\n", pids, m.Replaced())
		_, _ = engine.Recv(ctx, m.World(), make([]byte, 1), engine.AnySource, 0) // only a failure ends it
	}
	return err
})

// awaitRunning waits until the job's present processes form a world, and say what follows.
func awaitRunning(t *testing.T, job procs.Job, then string) {
	t.Helper()
	var pids []int
	for _, r := range job {
		pids = append(pids, r.Process.Pid)
	}
	for _, r := range job {
		require.NoError(t, r.Await(testkit.Context(t), fmt.Sprintf("running %v %s", pids, then)))
	}
}

func replace(t *testing.T, job procs.Job, ranks ...int) {
	t.Helper()
	for _, rank := range ranks {
		require.NoError(t, job[rank].Process.Kill())
	}
	for _, rank := range ranks {
		require.Error(t, job[rank].Wait(testkit.Context(t)))
	}
	for _, rank := range ranks {
		job.Restart(t, rank)
	}
}

func TestHealReplacesAnyRanks(t *testing.T) {
	t.Parallel()
	l, err := socket.TCP(socket.Loopback, 0).Listen()
	require.NoError(t, err)
	require.NoError(t, l.Close())
	for name, env := range map[string]func(int) []string{
		"one node at a file": nil,
		"two nodes at a port": func(rank int) []string {
			return []string{"LBCOMM_ADDR=" + l.Addr().String(), fmt.Sprint("LBCOMM_HOST_ID=", rank/2), "LBCOMM_TLS=on"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			job := procs.Start(t, procs.Spec{Program: healer, Size: 4, Env: env})
			awaitRunning(t, job, "replaced []")
			for _, victims := range [][]int{{2}, {0}, {0, 1, 3}} {
				replace(t, job, victims...)
				awaitRunning(t, job, fmt.Sprint("replaced ", victims))
			}
		})
	}
}

func TestHealOutlastsASecondDeath(t *testing.T) {
	t.Parallel()
	job := procs.Start(t, procs.Spec{Program: healer, Size: 3})
	awaitRunning(t, job, "")
	start := time.Now()
	replace(t, job, 0)
	awaitRunning(t, job, "")
	oneHeal := time.Since(start)
	random := rand.New(rand.NewPCG(1, 2))
	for range slices.Max(testkit.Cases([]int{4}, 40)) {
		replace(t, job, random.IntN(len(job)))
		time.Sleep(time.Duration(random.Float64() * float64(oneHeal))) // the moment of the second death
		replace(t, job, random.IntN(len(job)))
		awaitRunning(t, job, "")
	}
}

// pairs has rank 0 crash, while rank 3 waits for rank 2 in their own trainer. Rank 2 heals.
var pairs = procs.Define("pairs", func(ctx context.Context, _ []string) error {
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	if err := m.SplitTrainers(ctx, 2, 0); err != nil {
		return err
	}
	fmt.Println("split")
	waitsOn := m.World()
	if m.World().Rank() == 3 {
		waitsOn = m.Trainer()
	}
	_, err = engine.Recv(ctx, waitsOn, make([]byte, 1), engine.AnySource, 0)
	fmt.Println("aborted", errors.Is(err, engine.ErrAborted), "lost", errors.Is(err, engine.ErrPeerLost), m.BlamedTrainers(err))
	_, err = m.Heal(ctx)
	return err
})

func TestHealTellsOtherTrainersOfTheLoss(t *testing.T) {
	t.Parallel()
	ctx, job := testkit.Context(t), procs.Start(t, procs.Spec{Program: pairs, Size: 4})
	for _, r := range job {
		require.NoError(t, r.Await(ctx, "split"))
	}
	require.NoError(t, job[0].Process.Kill())
	require.NoError(t, job[3].Await(ctx, "aborted"))
	assert.Contains(t, job[3].Output(), "aborted true lost true [0]")
}

// deserted has rank 2 end well. Rank 1 heals, with no time to wait, once rank 0 is lost.
var deserted = procs.Define("deserted", func(ctx context.Context, _ []string) error {
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil || m.World().Rank() == 2 {
		return errors.Join(err, m.Close())
	}
	_, _ = engine.Recv(ctx, m.World(), make([]byte, 1), 1-m.World().Rank(), 0) // only a failure ends it
	expired, cancel := context.WithTimeout(ctx, 0)
	defer cancel()
	_, err = m.Heal(expired)
	if failure, ok := errors.AsType[*engine.OpError](err); ok && errors.Is(err, context.DeadlineExceeded) {
		fmt.Println("missing", failure.Ranks)
	}
	return err
})

func TestHealWithoutRankZeroNamesAllThatHaveGone(t *testing.T) {
	t.Parallel()
	ctx, job := testkit.Context(t), procs.Start(t, procs.Spec{Program: deserted, Size: 3})
	require.NoError(t, job[2].Wait(ctx))
	require.NoError(t, job[0].Process.Kill())
	err := job[1].Wait(ctx)
	assert.ErrorContains(t, err, "missing [0 2]")
	assert.ErrorContains(t, err, "the job had lost rank 0; rank 2 had closed, and so may have finished")
}

func TestHealGoesOnInTheTrace(t *testing.T) {
	t.Parallel()
	for _, name := range testkit.Cases([]string{"trace.json"}, "trace-%r.json") {
		dir := t.TempDir()
		job := procs.Start(t, procs.Spec{Program: healer, Size: 2, Env: func(int) []string { return []string{"LBCOMM_TRACE=" + filepath.Join(dir, name)} }})
		awaitRunning(t, job, "")
		replace(t, job, 0)
		awaitRunning(t, job, "")
		replace(t, job, 0) // rank 1 has written its second world's calls when it is in the third
		awaitRunning(t, job, "")
		files, err := filepath.Glob(filepath.Join(dir, "trace*"))
		require.NoError(t, err)
		read, err := trace.ReadFiles(files...)
		require.NoError(t, err)
		assert.Equal(t, []int{3, 3}, []int{read.Ranks[0].Joined, read.Ranks[1].Joined})
		var worlds []uint64 // in the order of time, in which none may recur
		for _, c := range read.Ranks[1].Calls {
			if c.Comm.Name == "world" {
				worlds = slices.Compact(append(worlds, c.Comm.ID))
			}
		}
		assert.GreaterOrEqual(t, len(worlds), 2)
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(worlds))), len(worlds))
	}
}

// A healingJob is a job whose ranks join by Init in this process, and die by closing.
type healingJob struct {
	t        *testing.T
	ctx      context.Context
	addr     string
	managers []*lbcomm.Manager
	logger   *zap.Logger
	logs     *observer.ObservedLogs
}

func startHealingJob(t *testing.T, size int) *healingJob {
	core, logs := observer.New(zap.DebugLevel)
	j := &healingJob{t, testkit.Context(t), "file:" + filepath.Join(t.TempDir(), "rendezvous"), make([]*lbcomm.Manager, size), zap.New(core), logs}
	t.Cleanup(func() { j.kill(span(0, size)...) })
	j.heal(nil)
	return j
}

func (j *healingJob) config(rank int) engine.Config {
	return engine.Config{Rank: rank, Size: len(j.managers), Addr: j.addr, Token: "test", Logger: j.logger}
}

func (j *healingJob) each(body func(rank int, m *lbcomm.Manager)) {
	var ranks sync.WaitGroup
	for rank, m := range j.managers {
		ranks.Go(func() { body(rank, m) })
	}
	ranks.Wait()
}

func (j *healingJob) kill(ranks ...int) {
	for _, rank := range ranks {
		assert.NoError(j.t, j.managers[rank].Close())
		j.managers[rank] = nil
	}
}

// heal restarts the dead ranks, and checks Replaced.
func (j *healingJob) heal(replaced []int) {
	j.t.Helper()
	errs := make([]error, len(j.managers))
	j.each(func(rank int, m *lbcomm.Manager) {
		if m == nil {
			j.managers[rank], errs[rank] = lbcomm.Init(j.ctx, j.config(rank))
		} else {
			j.managers[rank], errs[rank] = m.Heal(j.ctx)
		}
	})
	require.NoError(j.t, errors.Join(errs...))
	for rank, m := range j.managers {
		assert.Equal(j.t, replaced, m.Replaced())
		assert.Equal(j.t, []int{rank, len(j.managers), 1}, []int{m.World().Rank(), m.World().Size(), m.NumTrainers()})
	}
}

func (j *healingJob) barrier() {
	j.each(func(_ int, m *lbcomm.Manager) { assert.NoError(j.t, m.World().Barrier(j.ctx)) })
}

func blamedBy(t *testing.T, err, sentinel error) []int {
	failure, ok := errors.AsType[*engine.OpError](err)
	if !assert.ErrorIs(t, err, sentinel) || !assert.True(t, ok) {
		return nil
	}
	return failure.Ranks
}

func TestRankIsNewUntilItHasCompletedACall(t *testing.T) {
	j := startHealingJob(t, 3)
	j.barrier()
	old := j.managers[0]
	j.kill(1)
	j.heal([]int{1})
	j.kill(2)
	j.heal([]int{1, 2})
	j.barrier()
	assert.EqualValues(t, 2, j.managers[0].Stats().GlobalBarriers)
	j.managers[1].ResetStats()
	j.heal([]int{})
	_, err := old.Heal(j.ctx)
	assert.ErrorIs(t, err, engine.ErrClosed)
	assert.ErrorIs(t, old.World().Err(), engine.ErrClosed)
	j.kill(0, 1, 2)
	j.heal(nil)
}

func TestHealOfOneRank(t *testing.T) { startHealingJob(t, 1).heal([]int{}) }

func TestHealWithoutAReplacementLeavesShrinkAndALaterHeal(t *testing.T) {
	t.Parallel()
	for _, dead := range [][]int{{2}, {0}} {
		j := startHealingJob(t, 4)
		j.each(func(_ int, m *lbcomm.Manager) { assert.NoError(t, m.SplitTrainers(j.ctx, 1, 0)) })
		j.kill(dead...)
		brief, pass := testkit.DeadlineOnDemand()
		j.logs.TakeAll()
		go func() {
			defer pass()
			allWait := func() bool { return dead[0] == 0 || j.logs.FilterMessage("registered").Len() == 3 }
			assert.Eventually(t, allWait, testkit.Deadline, time.Millisecond)
		}()
		j.each(func(rank int, m *lbcomm.Manager) {
			if m == nil {
				return
			}
			defer m.Close()
			_, err := m.Heal(brief)
			assert.Equal(t, dead, blamedBy(t, err, context.DeadlineExceeded))
			j.managers[rank], err = m.Shrink(j.ctx)
			if assert.NoError(t, err) {
				assert.Equal(t, 4-len(dead), j.managers[rank].World().Size())
			}
		})
		j.heal(dead)
	}
}

func TestHealRefusesARankWithOtherSettings(t *testing.T) {
	j := startHealingJob(t, 3)
	j.kill(1)
	j.each(func(rank int, m *lbcomm.Manager) {
		var err error
		if m == nil {
			cfg := j.config(rank)
			cfg.Reproducible = true
			_, err = lbcomm.Init(j.ctx, cfg)
		} else {
			_, err = m.Heal(j.ctx)
		}
		assert.Equal(t, []int{1}, blamedBy(t, err, engine.ErrMismatch))
	})
	j.heal([]int{1})
}

func TestReplacedProcessNeitherJoinsNorGoesOnAlone(t *testing.T) {
	for hung := range 2 {
		j := startHealingJob(t, 3)
		late := j.managers[hung]
		j.managers[hung] = nil
		j.heal([]int{hung})

		_, err := late.Heal(j.ctx)
		assert.Equal(t, []int{hung}, blamedBy(t, err, engine.ErrInvalid))
		assert.ErrorContains(t, err, "is of generation 0, and the job has gone on")
		_, err = late.Shrink(j.ctx)
		assert.Equal(t, []int{hung}, blamedBy(t, err, engine.ErrInvalid))
		assert.NoError(t, late.Close())
		j.barrier()
	}
}

func TestOnlyAManagerFromInitHeals(t *testing.T) {
	run(t, 2, func(r rank) {
		fromNew, err := lbcomm.New(r.ctx, r.World())
		require.NoError(r, err)
		for _, m := range []*lbcomm.Manager{r.Manager, fromNew} {
			_, err := m.Heal(r.ctx)
			assert.ErrorIs(r, err, engine.ErrInvalid)
			assert.Nil(r, m.Replaced())
			assert.NoError(r, m.World().Barrier(r.ctx))
		}
	})
}
