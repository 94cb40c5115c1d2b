//go:build linux

package faulttest

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

// A stage is the workload of one rank of a pipeline. A step is a run, and the first also makes the pipeline.
type stage struct {
	*rank
	round    round
	c        *engine.Comm
	config   pipeline.Config
	pipeline *pipeline.Pipeline[int32]
	aborted  atomic.Bool
}

// newStage makes two pipelines side by side if the job's size is even.
func newStage(r *rank, p round, c *engine.Comm) workload {
	cols := 1 << p.random.IntN(13) // up to messages that wait for their receive
	return &stage{rank: r, round: p, c: c, config: pipeline.Config{
		Schedule:  []pipeline.Schedule{pipeline.OneForwardOneBackward, pipeline.GPipe}[p.random.IntN(2)],
		InputCols: cols, OutputCols: cols,
		Stages: r.keep(r.world.Split(r.ctx, r.me%(2-r.size%2), 0)),
	}}
}

func (w *stage) take(ctx context.Context, number int) error {
	rows := make([]int, 1+w.round.random.IntN(6))
	for i := range rows {
		rows[i] = w.round.random.IntN(24)
	}
	if w.round.isMismatchAt(number) && w.me == w.round.victim {
		rows[0]++
	}
	return w.train(ctx, number, rows)
}

// train has each pass check what it has got, and pass on a ramp of its own.
func (w *stage) train(ctx context.Context, number int, rows []int) error {
	if w.pipeline == nil {
		p, err := pipeline.New[int32](ctx, w.c, w.config)
		if err != nil {
			return err
		}
		w.Cleanup(func() { assert.NoError(w, p.Close()) })
		w.pipeline = p
	}
	stages := w.config.Stages
	previous, next := stages.WorldRank(stages.Rank()-1), stages.WorldRank(stages.Rank()+1)
	sentBy := func(rank, direction int, b pipeline.MicroBatch[int32]) ramp {
		return rampOf(2*(8*number+b.Index)+direction, rank)
	}
	var forwards, backwards int
	err := w.pipeline.Train(ctx, rows, func(_ context.Context, b pipeline.MicroBatch[int32]) error {
		require.Equal(w, forwards, b.Index)
		forwards++
		w.holds(elementsOf(b.Input), sentBy(previous, 0, b), "an input")
		sentBy(w.me, 0, b).fill(elementsOf(b.Output))
		return w.passError()
	}, func(_ context.Context, b pipeline.MicroBatch[int32]) error {
		require.Equal(w, backwards, b.Index)
		backwards++
		w.holds(elementsOf(b.Input), sentBy(previous, 0, b), "a saved input")
		w.holds(elementsOf(b.OutputGrad), sentBy(next, 1, b), "a gradient")
		sentBy(w.me, 1, b).fill(elementsOf(b.InputGrad))
		return w.passError()
	})
	if err == nil {
		require.Equal(w, []int{len(rows), len(rows)}, []int{forwards, backwards})
	}
	return err
}

// elementsOf takes a matrix without padding, or nil.
func elementsOf(m *matrix.Dense[int32]) []int32 {
	if m == nil {
		return nil
	}
	data, _ := m.Raw()
	rows, cols := m.Dims()
	return data[:rows*cols]
}

func (w *stage) abort() { w.aborted.Store(true) }

func (w *stage) passError() error {
	if w.aborted.Load() {
		return errors.New("the loss is NaN")
	}
	return nil
}

func (w *stage) resume(c *engine.Comm) {
	w.aborted.Store(false)
	w.c, w.config.Stages, w.pipeline = c, c, nil
	require.NoError(w, w.train(w.ctx, 0, []int{5, 4, 4}))
}
