package optim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

func TestARankOfFourHoldsAQuarterOfTheState(t *testing.T) {
	require.NoError(t, engine.RunLocal(testkit.Context(t), 4, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		random, total := rand.New(rand.NewPCG(1, 0)), 0
		var params []Param[float32]
		for i := range 50 {
			rows, cols := random.IntN(3), random.IntN(100)
			if i%20 == 0 {
				rows, cols = 1, 70_001
			}
			params = append(params, Param[float32]{Name: fmt.Sprint(i), Value: matrix.NewDense[float32](rows, cols, nil), Grad: matrix.NewDense[float32](rows, cols, nil)})
			total += rows * cols
		}
		o, err := New(ctx, c, params, Config{Method: AdamW(0.9, 0.999, 1e-8), Data: c, Shard: true})
		if err != nil {
			return err
		}
		held := 0
		for _, p := range o.params {
			for _, m := range p.state {
				data, _ := m.Raw()
				held += cap(data)
			}
		}
		assert.InDelta(t, 2*total/4, held, float64(2*len(o.buckets)))
		return o.Close()
	}))
}

func TestRectanglesTileASpan(t *testing.T) {
	for cols := 1; cols <= 4; cols++ {
		for hi := range 4*cols + 1 {
			for lo := range hi + 1 {
				next, count := lo, 0
				for r := range (span{lo, hi}).rectangles(cols) {
					require.Equal(t, next, r.first)
					for k := range r.rows.Count * r.cols.Count {
						require.Equal(t, []int{next / cols, next % cols}, []int{r.rows.First + k/r.cols.Count, r.cols.First + k%r.cols.Count})
						next++
					}
					count++
				}
				require.Equal(t, hi, next)
				require.LessOrEqual(t, count, 3)
			}
		}
	}
}

// Rank 1 leaves between the norm and the allgather, so rank 0 has only half of the new weights.
func TestAStepThatWasCutShortIsNoCopy(t *testing.T) {
	require.NoError(t, lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		c, w := m.World(), matrix.NewDense[float32](1, 4, nil)
		params := []Param[float32]{{Name: "w", Value: w, Grad: matrix.NewDense(1, 4, []float32{1, 2, 3, 4})}}
		o, err := New(ctx, c, params, Config{Method: SGD(0), Data: c, Shard: true})
		if err != nil {
			return err
		}
		var old checkpoint.State
		if c.Rank() == 0 {
			_, err = o.Step(ctx, 1, 1)
			assert.ErrorIs(t, err, engine.ErrPeerLost)
			old = checkpoint.State{"w": w, "optimizer": o}
		} else {
			weight, err := o.begin(ctx, 1, 1)
			assert.NoError(t, errors.Join(err, o.compareValues(ctx), o.averageGradients(ctx, weight)))
			_, err = o.measureGradients(ctx)
			assert.NoError(t, errors.Join(err, o.Close()))
		}
		err = checkpoint.RestoreFrom(ctx, m, checkpoint.State{"w": w}, old)
		assert.ErrorIs(t, err, checkpoint.ErrNoCopy)
		assert.ErrorContains(t, err, "a step has failed while it changed the weights")
		return nil
	}))
}
