package optim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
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
