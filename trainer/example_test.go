package trainer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

// Rank 0 has three samples, rank 1 has one, and rank 2 none.
func ExampleSynchronizer() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		grad := matrix.NewDense[float32](1, 1, nil)
		sync, err := trainer.NewSynchronizer(ctx, c, []*matrix.Dense[float32]{grad}, trainer.SyncConfig{})
		if err != nil {
			return err
		}
		defer sync.Close()

		total, err := sync.Begin(ctx, []int{3, 1, 0}[c.Rank()])
		if err != nil {
			return err
		}
		grad.Set(0, 0, []float32{4, 8, 1000}[c.Rank()]) // the backward pass
		if err := sync.Ready(grad); err != nil {
			return err
		}
		err = sync.Wait()
		if c.Rank() == 2 {
			fmt.Println("mean over", total, "samples:", grad.At(0, 0))
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: mean over 4 samples: 5
}

// The backward pass returns its gradient in a new slice at each step.
func ExampleNewSynchronizerLike() {
	err := engine.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		weights := matrix.NewDense[float32](1, 2, nil)
		sync, err := trainer.NewSynchronizerLike(ctx, c, []*matrix.Dense[float32]{weights}, trainer.SyncConfig{})
		if err != nil {
			return err
		}
		defer sync.Close()

		for step := range 2 {
			if _, err := sync.Begin(ctx, 16); err != nil {
				return err
			}
			grad := []float32{float32(step), float32(c.Rank())} // the backward pass
			if err := sync.ReadyAt(0, matrix.NewDense(1, 2, grad)); err != nil {
				return err
			}
			if err := sync.Wait(); err != nil {
				return err
			}
			if c.Rank() == 0 {
				fmt.Println(grad)
			}
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// [0 0.5]
	// [1 0.5]
}

func ExampleSharding() {
	for rank := range 2 {
		steps, err := trainer.Sharding{Samples: 9, Batch: 4, Seed: 1}.Epoch(0, rank, 2)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("rank", rank, steps)
	}
	// Output:
	// rank 0 [[1 4] [3 0] [5]]
	// rank 1 [[2 7] [8 6] []]
}
