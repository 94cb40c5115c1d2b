package pipeline_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

var errDisk = errors.New("the disk is full")

// A fault takes the place of a pass, and may cancel the run's context.
type fault struct {
	strike   func(cancel func()) error
	sentinel error
	text     string
	panics   bool
}

var faults = []fault{
	{strike: func(func()) error { return errDisk }, sentinel: engine.ErrAborted, text: errDisk.Error()},
	{strike: func(func()) error { return engine.ErrInvalid }, sentinel: engine.ErrInvalid, text: "pass of micro-batch"},
	{strike: func(func()) error { panic("boom") }, sentinel: engine.ErrAborted, text: "a pass panicked: boom", panics: true},
	{strike: func(func()) error { runtime.Goexit(); return nil }, sentinel: engine.ErrAborted, text: "ended its goroutine"},
	{strike: func(cancel func()) error { cancel(); return nil }, sentinel: context.Canceled, text: "cancel"},
}

// Two stages have two tensor-parallel ranks each, so a fault finds the other ranks in transfers,
// in the passes' collectives, and at the end of the run.
func TestAFaultAnywhereReachesAllRanks(t *testing.T) {
	const microBatches = 3
	rounds := slices.Max(testkit.Cases([]int{20}, 200))
	everywhere(t, 4, func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) error {
		stages, err := along(ctx, c, 1)
		if err != nil {
			return err
		}
		defer stages.Close()
		random := rand.New(rand.NewPCG(3, 4))
		for round := range rounds {
			f, culprit, at := faults[round%len(faults)], random.IntN(c.Size()), random.IntN(2*microBatches)
			cols := []int{1, wide}[random.IntN(2)]
			cfg := pipeline.Config{Schedule: schedules[random.IntN(2)], InputCols: cols, OutputCols: cols, Stream: s, Stages: stages}
			tensor, err := along(ctx, c, 0)
			if err != nil {
				return err
			}
			err = with(ctx, c, cfg, func(p *pipeline.Pipeline[float64]) error {
				runCtx, cancel := context.WithCancel(ctx)
				defer cancel()
				passes := 0
				pass := func(ctx context.Context, b microBatch) error {
					passes++
					if c.Rank() == culprit && passes-1 == at {
						return f.strike(cancel)
					}
					return matrix.AllReduce(ctx, tensor, cmp.Or(b.Input, b.Output), engine.Max)
				}
				var caller sync.WaitGroup
				caller.Go(func() {
					defer func() { assert.Equal(t, f.panics && c.Rank() == culprit, recover() == "boom") }()
					assertFailure(t, p.Train(runCtx, slices.Repeat([]int{1}, microBatches), pass, pass), f.sentinel, f.text, culprit)
				})
				caller.Wait()
				assertFailure(t, p.Forward(ctx, nil, idle), f.sentinel, f.text, culprit)
				if s != nil {
					_ = s.Sync(ctx) // which reports the allreduces that were cancelled, if any were
				}
				return nil
			})
			if err := errors.Join(err, tensor.Close()); err != nil {
				return err
			}
		}
		return nil
	})
}

// The other stages have no more use for the first when its last pass fails.
func TestErrorInTheLastPassReachesAllRanks(t *testing.T) {
	onHost(t, 3, func(ctx context.Context, t *testing.T, c *engine.Comm, _ matrix.Stream) error {
		return with(ctx, c, pipeline.Config{}, func(p *pipeline.Pipeline[float64]) error {
			err := p.Train(ctx, []int{1, 1}, idle, func(_ context.Context, b microBatch) error {
				if c.Rank() == 0 && b.Last {
					return errDisk
				}
				return nil
			})
			assertFailure(t, err, engine.ErrAborted, "on rank 0: the backward pass of micro-batch 1: the disk is full", 0)
			assert.Equal(t, c.Rank() == 0, errors.Is(err, errDisk))
			return nil
		})
	})
}

// Only stage 0 has a deadline.
func TestDeadlineBlamesTheAwaitedStage(t *testing.T) {
	limited, expire := testkit.DeadlineOnDemand()
	onHost(t, 3, func(ctx context.Context, t *testing.T, c *engine.Comm, _ matrix.Stream) error {
		return with(ctx, c, pipeline.Config{InputCols: wide, OutputCols: wide}, func(p *pipeline.Pipeline[float64]) error {
			err := p.Train([]context.Context{limited, ctx, ctx}[c.Rank()], []int{1}, idle, func(ctx context.Context, _ microBatch) error {
				if c.Rank() == 1 {
					expire()
					<-ctx.Done()
				}
				return nil
			})
			assertFailure(t, err, context.DeadlineExceeded, "waiting for rank 1", 1)
			return nil
		})
	})
}

// One rank has a deadline, and is no neighbour of the one that is stuck.
func TestDeadlineBlamesTheStuckStage(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	const stages, microBatches = 4, 6
	type scene struct {
		name             string
		schedule         pipeline.Schedule
		trains           bool
		hasty, stuck, at int // ranks, and the stuck one's pass
	}
	scenes := []scene{
		{"in receives", pipeline.OneForwardOneBackward, true, 0, 3, 1},
		{"upstream", pipeline.OneForwardOneBackward, true, 3, 0, 2},
		{"at the turn", pipeline.GPipe, true, 0, 3, microBatches - 1},
		{"at the end", pipeline.GPipe, true, 3, 1, microBatches},
		{"in sends", pipeline.GPipe, false, 0, 3, 0},
	}
	stage := func(sc scene) rankFunc {
		limited, expire := testkit.DeadlineOnDemand()
		return func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) error {
			return with(ctx, c, pipeline.Config{Schedule: sc.schedule, InputCols: wide, OutputCols: wide, Stream: s}, func(p *pipeline.Pipeline[float64]) (err error) {
				passes, runCtx := 0, ctx
				pass := func(ctx context.Context, _ microBatch) error {
					if c.Rank() == sc.stuck && passes == sc.at {
						time.AfterFunc(1500*time.Millisecond, expire) // after several stall checks
						<-ctx.Done()
					}
					passes++
					return nil
				}
				if c.Rank() == sc.hasty {
					runCtx = limited
				}
				if rows := slices.Repeat([]int{1}, microBatches); sc.trains {
					err = p.Train(runCtx, rows, pass, pass)
				} else {
					err = p.Forward(runCtx, rows, pass)
				}
				assertFailure(t, err, context.DeadlineExceeded, "", sc.stuck)
				if s != nil {
					_ = s.Sync(ctx) // which may repeat the failure
				}
				return nil
			})
		}
	}
	sideBySide := func(t *testing.T, on func(*testing.T, int, rankFunc)) {
		var jobs sync.WaitGroup
		for _, sc := range scenes {
			jobs.Go(func() { t.Run(sc.name, func(t *testing.T) { on(t, stages, stage(sc)) }) })
		}
		jobs.Wait()
	}
	t.Run("host", func(t *testing.T) { sideBySide(t, onHost) })
	t.Run("fake", func(t *testing.T) {
		gputest.UseFake(t)
		sideBySide(t, onDevice)
	})
}

func TestFailureOfQueuedWorkReachesAllRanks(t *testing.T) {
	gputest.UseFake(t)
	onDevice(t, 4, func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) error {
		tensor, errTensor := along(ctx, c, 0)
		stages, errStages := along(ctx, c, 1)
		if err := errors.Join(errTensor, errStages); err != nil {
			return err
		}
		defer tensor.Close()
		defer stages.Close()
		return with(ctx, c, pipeline.Config{InputCols: 2, OutputCols: 2, Stream: s, Stages: stages}, func(p *pipeline.Pipeline[float64]) error {
			err := p.Train(ctx, []int{1}, idle, func(ctx context.Context, b microBatch) error {
				if stages.Rank() > 0 {
					return nil
				}
				return matrix.AllReduce(ctx, tensor, b.OutputGrad, []engine.Op{engine.Sum, engine.Max}[tensor.Rank()])
			})
			assertFailure(t, err, engine.ErrMismatch, "", 0, 1)
			_ = s.Sync(ctx) // which has the mismatch still, if the peer's word came first
			return nil
		})
	})
}

func TestBufferThatCannotBeAllocatedFailsAllRanks(t *testing.T) {
	onHost(t, 3, func(ctx context.Context, t *testing.T, c *engine.Comm, _ matrix.Stream) error {
		cols := []int{0, 0, 1 << 30, 0}
		return with(ctx, c, pipeline.Config{InputCols: cols[c.Rank()], OutputCols: cols[c.Rank()+1]}, func(p *pipeline.Pipeline[float64]) error {
			assert.ErrorIs(t, p.Forward(ctx, []int{1 << 30}, idle), engine.ErrInvalid)
			return nil
		})
	})
}

// stuckStage is a job whose rank 1 stops in a pass. Its other ranks print whom they blame.
var stuckStage = procs.Define("stuck stage", func(ctx context.Context, _ []string) error {
	c, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer c.Close()
	p, err := pipeline.New[float64](ctx, c, pipeline.Config{InputCols: wide, OutputCols: wide})
	if err != nil {
		return err
	}
	defer p.Close()
	err = p.Train(ctx, slices.Repeat([]int{1}, 8), idle, func(ctx context.Context, b microBatch) error {
		if c.Rank() == 1 && b.Index == 2 {
			fmt.Println("stuck")
			<-ctx.Done()
		}
		return nil
	})
	if failure, ok := errors.AsType[*engine.OpError](err); ok && errors.Is(err, engine.ErrPeerLost) {
		fmt.Println("lost", failure.Ranks)
		return nil
	}
	return err
})

func TestKilledStageIsBlamed(t *testing.T) {
	ctx := testkit.Context(t)
	job := procs.Start(t, procs.Spec{Program: stuckStage, Size: 4})
	require.NoError(t, job[1].Await(ctx, "stuck"))
	require.NoError(t, job[1].Process.Kill())
	for _, rank := range []int{0, 2, 3} {
		require.NoError(t, job[rank].Wait(ctx))
		assert.Contains(t, job[rank].Output(), "lost [1]")
	}
}
