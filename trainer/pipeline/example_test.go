package pipeline_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

// Two stages with one weight each learn y = 6x.
func Example() {
	x := []float64{-1, -0.5, 0.25, 0.5, 1}
	err := engine.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		p, err := pipeline.New[float64](ctx, c, pipeline.Config{InputCols: 1, OutputCols: 1})
		if err != nil {
			return err
		}
		defer p.Close()
		rows, err := pipeline.Split(len(x), 1, 3) // 2, 2 and 1
		if err != nil {
			return err
		}

		weight, grad := 1.0, 0.0
		forward := func(_ context.Context, b pipeline.MicroBatch[float64]) error {
			if b.Output != nil { // the first stage
				for i := range b.Rows {
					b.Output.Set(i, 0, weight*x[b.Offset+i])
				}
			}
			return nil
		}
		backward := func(_ context.Context, b pipeline.MicroBatch[float64]) error {
			for i := range b.Rows {
				if b.Input == nil {
					grad += b.OutputGrad.At(i, 0) * x[b.Offset+i]
					continue
				}
				dy := 2 * (weight*b.Input.At(i, 0) - 6*x[b.Offset+i]) / float64(len(x)) // of the mean squared error
				grad += dy * b.Input.At(i, 0)
				b.InputGrad.Set(i, 0, dy*weight)
			}
			return nil
		}
		for range 50 {
			if err := p.Train(ctx, rows, forward, backward); err != nil {
				return err
			}
			weight, grad = weight-0.1*grad, 0
		}

		return p.Forward(ctx, []int{1}, func(_ context.Context, b pipeline.MicroBatch[float64]) error {
			if b.Input == nil {
				b.Output.Set(0, 0, weight*7)
			} else {
				fmt.Printf("f(7) = %.3f\n", weight*b.Input.At(0, 0))
			}
			return nil
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: f(7) = 42.000
}
