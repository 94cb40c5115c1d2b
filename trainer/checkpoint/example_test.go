package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/lbcomm"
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

// Rank 1 goes away after three steps, and its successor gets the state from rank 0.
func ExampleRestore() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "restore")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	process := func(rank, lastStep int) {
		weights, step := matrix.NewDense[float32](1, 1, nil), 0
		state := checkpoint.State{"weights": weights, "step": &step}

		m, err := lbcomm.Init(ctx, engine.Config{Rank: rank, Size: 2, Addr: "file:" + filepath.Join(dir, "job"), Token: "secret"})
		for err == nil {
			err = checkpoint.Restore(ctx, m, state) // after ErrNoCopy, a real job would Load
			if rank == 1 {
				fmt.Println("rank 1 has", weights.At(0, 0), "after step", step)
			}
			for err == nil && step < lastStep {
				var gradient float32
				gradient, err = lbcomm.AllReduce(ctx, m.World(), float32(1), engine.Sum)
				if err == nil {
					weights.Set(0, 0, weights.At(0, 0)-gradient)
					step++
				}
			}
			if !errors.Is(err, engine.ErrPeerLost) {
				break
			}
			m, err = m.Heal(ctx)
		}
		if err := errors.Join(err, m.Close()); err != nil {
			log.Fatal(err)
		}
	}

	var survivor sync.WaitGroup
	survivor.Go(func() { process(0, 5) })
	process(1, 3)
	process(1, 5)
	survivor.Wait()
	// Output:
	// rank 1 has 0 after step 0
	// rank 1 has -6 after step 3
}
