package optim_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

// Two data-parallel ranks fit a point to their samples, (0, 4) and (2, 8). Each keeps half of the state.
func Example() {
	err := engine.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		sample := [][]float32{{0, 4}, {2, 8}}[c.Rank()]
		point, grad := matrix.NewDense[float32](1, 2, nil), matrix.NewDense[float32](1, 2, nil)
		opt, err := optim.New(ctx, c, []optim.Param[float32]{{Name: "point", Value: point, Grad: grad}},
			optim.Config{Method: optim.AdamW(0.9, 0.999, 1e-8), MaxNorm: 1, Data: c, Shard: true})
		if err != nil {
			return err
		}
		defer opt.Close()

		const steps = 200
		for step := range steps {
			for j, x := range sample { // the backward pass
				grad.Set(0, j, point.At(0, j)-x)
			}
			result, err := opt.Step(ctx, 0.2*(1-float64(step)/steps), 1)
			if err != nil {
				return err
			}
			if result.Skipped {
				log.Println("the gradient of", result.NonFinite, "is not finite")
			}
		}
		if c.Rank() == 0 {
			fmt.Printf("%.2f %.2f\n", point.At(0, 0), point.At(0, 1))
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 1.00 6.00
}
