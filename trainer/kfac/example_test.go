package kfac_test

import (
	"context"
	"fmt"
	"log"

	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// One rank fits y = x·(2, −3)ᵀ to badly scaled inputs, while another inverts the factors.
func Example() {
	err := lbcomm.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Primary: 1, Async: true}); err != nil {
			return err
		}
		x := mat.NewDense(3, 2, []float64{1, 0, 0, 0.01, 1, 0.01})
		y := mat.NewDense(3, 1, []float64{2, -0.03, 1.97})
		w, grad, e := mat.NewDense(2, 1, nil), mat.NewDense(2, 1, nil), mat.NewDense(3, 1, nil)
		passes := func(context.Context) ([]kfac.Samples[float64], error) {
			e.Mul(x, w)
			e.Sub(e, y)
			e.Scale(1.0/3, e)
			grad.Mul(x.T(), e) // several primary ranks would average it here
			return []kfac.Samples[float64]{{Inputs: matrix.FromGonum(x), Errors: matrix.FromGonum(e)}}, nil
		}

		layers := []kfac.Layer[float64]{{Name: "line", Weights: matrix.FromGonum(w), WeightGrad: matrix.FromGonum(grad)}}
		p, err := kfac.New(ctx, m, layers, kfac.Config{
			InputDamping: kfac.Damping{Start: 1e-6}, ErrorDamping: kfac.Damping{Start: 1}, Decay: 0.5, MaxStep: 1,
		})
		if err != nil {
			return err
		}
		defer p.Close(ctx)
		const rate = 0.5
		for range 50 {
			if err := p.Step(ctx, rate, passes); err != nil {
				return err
			}
			if m.GridType() == lbcomm.PrimaryGrid {
				grad.Scale(rate, grad)
				w.Sub(w, grad)
			}
		}
		if m.GridType() == lbcomm.PrimaryGrid {
			fmt.Printf("%.3f\n", w.RawMatrix().Data)
		}
		return p.Close(ctx)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [2.000 -3.000]
}
