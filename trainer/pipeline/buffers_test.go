package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

func address(m *dense) any {
	if ptr, _ := m.Ptr(); ptr != 0 {
		return ptr
	}
	data, _ := m.Raw()
	return &data[0]
}

func TestBuffersAreBoundedByTheSlotsAndReused(t *testing.T) {
	everywhere(t, 3, func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) error {
		return with(ctx, c, pipeline.Config{InputCols: wide, OutputCols: wide, Stream: s}, func(p *pipeline.Pipeline[float64]) error {
			seen := map[any]bool{}
			note := func(_ context.Context, b microBatch) error {
				for _, m := range []*dense{b.Input, b.Output, b.OutputGrad, b.InputGrad} {
					if m != nil {
						seen[address(m)] = true
					}
				}
				return nil
			}
			many := slices.Repeat([]int{2}, 12)
			err := errors.Join(p.Train(ctx, many, note, note), p.Forward(ctx, many, note), p.Train(ctx, []int{1, 2}, note, note), p.Train(ctx, many, note, note))
			assert.Equal(t, 3-c.Rank(), p.Slots(len(many)))
			assert.Len(t, seen, []int{3 + 2, 3 + 2 + 2 + 2, 2 + 2}[c.Rank()])
			return err
		})
	})
}

// Stage 1 ends a pass only once stage 0 has begun one that needs the buffer of the next
// micro-batch again. So that micro-batch must travel during the pass, and its sender
// must not wait for it.
func TestTransfersOverlapWithThePasses(t *testing.T) {
	const microBatches = 6
	everywhere(t, 2, func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) error {
		return with(ctx, c, pipeline.Config{InputCols: wide, OutputCols: wide, Stream: s}, func(p *pipeline.Pipeline[float64]) error {
			return p.Forward(ctx, slices.Repeat([]int{1}, microBatches), func(ctx context.Context, b microBatch) error {
				const lead = 3 // the next micro-batch, and the two buffers of stage 0
				if c.Rank() == 0 && b.Index >= lead || c.Rank() == 1 && b.Index < microBatches-lead {
					return c.Barrier(ctx)
				}
				return nil
			})
		})
	})
}

func TestOutputLastsUntilTheBackwardPass(t *testing.T) {
	onHost(t, 3, func(ctx context.Context, t *testing.T, c *engine.Comm, _ matrix.Stream) error {
		p, err := pipeline.New[int16](ctx, c, pipeline.Config{InputCols: c.Rank() - min(c.Rank(), 1), OutputCols: c.Rank()}) // 0 and 1 wide
		if err != nil {
			return err
		}
		defer p.Close()
		return p.Train(ctx, slices.Repeat([]int{1}, 7), func(_ context.Context, b pipeline.MicroBatch[int16]) error {
			assert.Nil(t, b.OutputGrad)
			assert.Nil(t, b.InputGrad)
			if c.Rank() == 1 {
				b.Output.Set(0, 0, int16(b.Index))
			}
			return nil
		}, func(_ context.Context, b pipeline.MicroBatch[int16]) error {
			assert.Equal(t, b.Index == 6, b.Last)
			if c.Rank() == 1 {
				assert.Equal(t, int16(b.Index), b.Output.At(0, 0))
			}
			return nil
		})
	})
}
