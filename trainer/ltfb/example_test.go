package ltfb_test

import (
	"context"
	"fmt"
	"log"
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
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
