package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// A job starts on four ranks, and resumes on three.
func Example() {
	dir, err := os.MkdirTemp("", "checkpoint")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	train := func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.New(ctx, c, 0)
		if err != nil {
			return err
		}
		weights, err := matrix.NewDist[float32](g, 6, 8, matrix.Layout{Rows: matrix.MC, Cols: matrix.MR})
		if err != nil {
			return err
		}
		step := 0
		state := checkpoint.State{"weights": weights, "step": &step}

		err = checkpoint.Load(ctx, c, dir, state)
		if errors.Is(err, fs.ErrNotExist) { // a fresh start
			err = weights.Fill(func(i, j int) float32 { return float32(10*i + j) })
		}
		if err != nil {
			return err
		}
		if c.Rank() == 1 {
			fmt.Println("step", step, "on", c.Size(), "ranks: rank 1 has", weights.Local().At(1, 1))
		}
		step += 100
		return checkpoint.Save(ctx, c, dir, state)
	}
	for _, ranks := range []int{4, 3} {
		if err := engine.RunLocal(context.Background(), ranks, engine.Config{}, train); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// step 0 on 4 ranks: rank 1 has 32
	// step 100 on 3 ranks: rank 1 has 14
}
