package pipeline_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

func TestNewRefusesOnAllRanks(t *testing.T) {
	everywhere(t, 3, func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) error {
		part, err := c.Split(ctx, c.Rank()/2, 0)
		if err != nil {
			return err
		}
		defer part.Close()
		type refusal struct {
			spoil    func(*pipeline.Config)
			sentinel error
			text     string
			ranks    []int
		}
		refusals := []refusal{
			{func(cfg *pipeline.Config) { cfg.Schedule = 7 }, engine.ErrInvalid, "Schedule(7)", []int{2}},
			{func(cfg *pipeline.Config) { cfg.InputCols = -1 }, engine.ErrInvalid, "InputCols is -1", []int{2}},
			{func(cfg *pipeline.Config) { cfg.Stream = (*cuda.Stream)(nil) }, engine.ErrInvalid, "Stream is nil", []int{2}},
			{func(cfg *pipeline.Config) { cfg.Schedule = pipeline.GPipe }, engine.ErrMismatch, "rank 2 passed the schedule GPipe", []int{2}},
			{func(cfg *pipeline.Config) { cfg.InputCols = 5 }, engine.ErrMismatch, "rank 1 passed OutputCols 4, rank 2 passed InputCols 5", []int{1, 2}},
			{func(cfg *pipeline.Config) { cfg.Replica = 1 }, engine.ErrMismatch, "rank 2 passed Replica 1", []int{1, 2}},
			{func(cfg *pipeline.Config) { cfg.Stages = part }, engine.ErrMismatch, "Stages", []int{1, 2}},
		}
		if s != nil {
			refusals = append(refusals, refusal{func(cfg *pipeline.Config) { cfg.Stream = nil }, engine.ErrMismatch, "rank 2 passed no Stream", []int{2}})
		}
		for _, r := range refusals {
			cfg := pipeline.Config{InputCols: 4, OutputCols: 4, Stream: s}
			if c.Rank() == 2 {
				r.spoil(&cfg)
			}
			_, err := pipeline.New[float64](ctx, c, cfg)
			assertFailure(t, err, r.sentinel, r.text, r.ranks...)
		}

		if c.Rank() == 0 {
			_, err = pipeline.New[float32](ctx, c, pipeline.Config{})
		} else {
			_, err = pipeline.New[float64](ctx, c, pipeline.Config{})
		}
		assertFailure(t, err, engine.ErrMismatch, "rank 0 passed elements of float32", 0)
		_, err = pipeline.New[float64](ctx, part, pipeline.Config{Stages: c})
		assertFailure(t, err, engine.ErrInvalid, "must hold them all", max(1, c.Rank()))
		_, err = pipeline.New[float64](ctx, nil, pipeline.Config{})
		assert.ErrorIs(t, err, engine.ErrInvalid)
		return nil
	})
}

func TestRefusedRunLeavesThePipelineUsable(t *testing.T) {
	onHost(t, 3, func(ctx context.Context, t *testing.T, c *engine.Comm, _ matrix.Stream) error {
		never := func(context.Context, microBatch) error { return errors.New("a pass ran") }
		return with(ctx, c, pipeline.Config{}, func(p *pipeline.Pipeline[float64]) error {
			for _, r := range []struct {
				rows     []int
				backward pipeline.Pass[float64]
				sentinel error
				text     string
			}{
				{[]int{2}, never, engine.ErrMismatch, "rank 1 passed micro-batches of [2] rows"},
				{[]int{1, 2}, never, engine.ErrMismatch, "rank 1 passed micro-batches of [1 2] rows"},
				{[]int{2, -1}, never, engine.ErrInvalid, "micro-batch 1 has -1 rows"},
				{[]int{math.MaxInt, 1}, never, engine.ErrInvalid, "must fit an int"},
				{[]int{2, 1}, nil, engine.ErrInvalid, "the backward pass is nil"},
			} {
				if c.Rank() != 1 {
					r.rows, r.backward = []int{2, 1}, never
				}
				assertFailure(t, p.Train(ctx, r.rows, never, r.backward), r.sentinel, r.text, 1)
			}
			return p.Train(ctx, []int{2, 1}, idle, func(ctx context.Context, _ microBatch) error {
				assert.ErrorIs(t, p.Forward(ctx, nil, never), engine.ErrInvalid)
				assert.ErrorIs(t, p.Close(), engine.ErrInvalid)
				return nil
			})
		})
	})
}

func TestTrainAgainstForwardIsAMismatch(t *testing.T) {
	onHost(t, 3, func(ctx context.Context, t *testing.T, c *engine.Comm, _ matrix.Stream) error {
		return with(ctx, c, pipeline.Config{}, func(p *pipeline.Pipeline[float64]) (err error) {
			if c.Rank() == 2 {
				err = p.Forward(ctx, []int{1}, idle)
			} else {
				err = p.Train(ctx, []int{1}, idle, idle)
			}
			assertFailure(t, err, engine.ErrMismatch, "pipeline forward", 2)
			return nil
		})
	})
}

func TestRunWithoutAContextOrAfterClose(t *testing.T) {
	onHost(t, 1, func(ctx context.Context, t *testing.T, c *engine.Comm, _ matrix.Stream) error {
		return with(ctx, c, pipeline.Config{}, func(p *pipeline.Pipeline[float64]) error {
			var none context.Context
			assert.ErrorIs(t, p.Forward(none, []int{1}, idle), engine.ErrInvalid)
			assert.NoError(t, p.Close())
			assert.ErrorIs(t, p.Train(ctx, []int{1}, idle, idle), engine.ErrClosed)
			return nil
		})
	})
}
