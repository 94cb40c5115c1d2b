package ltfb_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
	"github.com/lbcomm/lbcomm/trainer/ltfb"
)

// Two trainers look for the square root of 2, from a poor start and a good one.
func ExampleRun() {
	err := lbcomm.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainers(ctx, 1, 0); err != nil {
			return err
		}
		x := []float64{100, 1}[m.TrainerIndex():][:1]
		left, err := ltfb.Run(ctx, m, ltfb.Config[float64]{
			Rounds: 2,
			State:  []*matrix.Dense[float64]{matrix.NewDense(1, 1, x)},
			Train: func(context.Context, *lbcomm.Manager, int) error {
				x[0] = (x[0] + 2/x[0]) / 2
				return nil
			},
			Score: func(context.Context, *lbcomm.Manager) (float64, error) { return -math.Abs(x[0]*x[0] - 2), nil },
			OnMatch: func(_ context.Context, m *lbcomm.Manager, match ltfb.Match) error {
				if m.IsWorldMaster() {
					fmt.Printf("round %d: adopted %v, x = %.4f\n", match.Round, match.Adopted, x[0])
				}
				return nil
			},
		})
		if err != nil {
			return err
		}
		return left.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// round 0: adopted true, x = 1.5000
	// round 1: adopted false, x = 1.4167
}

// A job plays two rounds of regularized evolution, and a second job goes on from its checkpoint.
func ExampleRun_resume() {
	dir, err := os.MkdirTemp("", "tournament")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	job := func(ctx context.Context, m *lbcomm.Manager, rounds int) error {
		if err := m.SplitTrainers(ctx, 1, 0); err != nil {
			return err
		}
		model := matrix.NewDense(1, 1, []float64{float64(m.TrainerIndex())})
		state := func(m *lbcomm.Manager, progress *ltfb.Progress) checkpoint.State {
			return checkpoint.State{"progress": progress, fmt.Sprint("trainer", m.TrainerIndex()): model}
		}
		var resume ltfb.Progress
		err := checkpoint.Load(ctx, m.World(), dir, state(m, &resume))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if m.IsWorldMaster() {
			fmt.Printf("starting at %+v\n", resume)
		}
		left, err := ltfb.Run(ctx, m, ltfb.Config[float64]{
			Rounds: rounds, Strategy: ltfb.RegularizedEvolution(2), Resume: resume,
			State: []*matrix.Dense[float64]{model},
			Train: func(context.Context, *lbcomm.Manager, int) error {
				model.Set(0, 0, model.At(0, 0)+1)
				return nil
			},
			Score: func(context.Context, *lbcomm.Manager) (float64, error) { return model.At(0, 0), nil },
			Save: func(ctx context.Context, m *lbcomm.Manager, all *engine.Comm, progress ltfb.Progress) error {
				if m.IsWorldMaster() {
					fmt.Printf("saving %+v\n", progress)
				}
				return checkpoint.Save(ctx, all, dir, state(m, &progress))
			},
		})
		if err != nil {
			return err
		}
		return left.Close()
	}
	for _, rounds := range []int{2, 3} {
		err := lbcomm.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
			return job(ctx, m, rounds)
		})
		if err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// starting at {Round:0 Ages:[]}
	// saving {Round:1 Ages:[0 1 1]}
	// saving {Round:2 Ages:[1 0 2]}
	// starting at {Round:2 Ages:[1 0 2]}
	// saving {Round:3 Ages:[2 1 0]}
}
